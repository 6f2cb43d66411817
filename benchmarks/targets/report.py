"""The default regressor on targets of awkward shapes. Name some of the parts to run only those."""

import warnings

import numpy as np

import saltus as sl
from benchmarks.tables import print_table
from benchmarks.targets import peers, survival, tables
from benchmarks.timing import timed

_MOST_SCORED = 4000  # rows, for CRPS


def shapes() -> None:
    rows, ratios = [], []
    for name in (*tables.FROM_TABARENA, *tables.FROM_R):
        X, y = tables.load(name)
        (train, test), numbers = tables.split(len(y), 0), peers.numbers(X)
        scored = test[:_MOST_SCORED]
        with warnings.catch_warnings(action="ignore", category=sl.DataWarning):
            fit, seconds = timed(sl.BNNRegressor().fit, X.iloc[train], y[train])
        mean, predictive = fit.predict(X.iloc[test]), fit.predictive(X.iloc[scored])
        ours = predictive.crps(y[scored]).mean()
        theirs = [
            np.nanmin(
                [peers.crps(q, y[scored]) for q in peer(numbers[train], y[train], numbers[scored])]
            )
            for peer in peers.PEERS.values()
        ]
        ratios.append(ours / min(theirs))
        error = np.std(mean - y[test]) / np.sqrt(len(test)) / y[test].mean()
        total = f"{mean.mean() / y[test].mean():.3f} ± {error:.3f}"
        impossible = f"{np.mean(predictive.interval(0.9)[0] < 0):.0%}"
        scores = (f"{score:.4g}" for score in (*theirs, ours))
        rows.append([name, total, impossible, *scores, f"{ratios[-1]:.3f}", f"{seconds:.1f}"])
    rows.append(["geometric mean", *[""] * 6, f"{np.exp(np.mean(np.log(ratios))):.3f}", ""])
    header = [
        "data",
        "total over true",
        "lower ends below 0",
        *peers.PEERS,
        "Saltus",
        "over best peer",
        "s",
    ]
    print_table("CRPS on a held-out quarter", header, rows)


def copies() -> None:
    """Many of wine_quality's test rows are copies of training rows, which a forest remembers."""
    X, y = tables.load("wine_quality")
    (train, test), numbers = tables.split(len(y), 0), peers.numbers(X)
    seen = {row.tobytes() for row in numbers[train]}
    copied = np.array([row.tobytes() in seen for row in numbers[test]])
    with warnings.catch_warnings(action="ignore", category=sl.DataWarning):
        ours = sl.BNNRegressor().fit(X.iloc[train], y[train]).predictive(X.iloc[test]).crps(y[test])
    forests, rows = peers.forest(numbers[train], y[train], numbers[test]), []
    for name, part in (("copies of training rows", copied), ("new", ~copied)):
        theirs = min(peers.crps(quantiles[:, part], y[test][part]) for quantiles in forests)
        rows.append([name, part.sum(), f"{theirs:.4f}", f"{ours[part].mean():.4f}"])
    print_table("CRPS on wine_quality", ["test rows", "count", "forest", "Saltus"], rows)


PARTS = {
    "shapes": shapes,
    "copies": copies,
    "survival": survival.survival,
    "ordinal": survival.ordinal,
}


def main(arguments: list[str]) -> None:
    for name in arguments or PARTS:
        PARTS[name]()
