"""Time to quality: runs the ladders, prints the ratios, and draws the curves."""

import argparse
import os
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd

from benchmarks.quality import ladder
from benchmarks.quality.scoring import CHAINS
from benchmarks.tables import print_table

MARGIN = 0.05
MIN_ESS = 100
COLORS = {"Saltus": "#c2410c", "NumPyro NUTS": "#1d4ed8", "BlackJAX MCLMC": "#047857"}


def first_to_hold(curve: pd.DataFrame, level: float) -> pd.Series | None:
    """The first budget that reaches the level and holds it at the next, if there is a next."""
    reached = curve.log_likelihood >= level
    holds = reached & reached.shift(-1, fill_value=True)
    return curve[holds].iloc[0] if holds.any() else None


def _level(curve: pd.DataFrame) -> float:
    return curve.log_likelihood.iloc[-1] - MARGIN


def _tunings(curves: pd.DataFrame, dataset: str, peer: str) -> list[pd.DataFrame]:
    return [curves.loc[dataset, name] for name in ladder.CONTENDERS if name.split("/")[0] == peer]


def _race(curves: pd.DataFrame, dataset: str, peer: str):
    """The level is from the peer's best tuning, and its time from any that gets there first."""
    tunings = _tunings(curves, dataset, peer)
    level = max(map(_level, tunings))
    arrivals = [(first_to_hold(curve, level), curve) for curve in tunings]
    theirs, curve = min(((a, c) for a, c in arrivals if a is not None), key=lambda x: x[0].seconds)
    return level, theirs, first_to_hold(curves.loc[dataset, "Saltus"], level), curve


def _print_race(curves: pd.DataFrame, peer: str, over_splits: str) -> None:
    rows, ratios = [], []
    for dataset in ladder.DATASETS:
        level, theirs, ours, _ = _race(curves, dataset, peer)
        row = [dataset, f"{level:.3f}", theirs.name, f"{theirs.seconds:.2f}"]
        if ours is None:
            rows.append([*row, "", "", "not reached"])
            continue
        ratios.append(theirs.seconds / ours.seconds)
        rows.append([*row, ours.name, f"{ours.seconds:.3f}", f"{ratios[-1]:.1f}"])
    if len(ratios) == len(rows):
        rows.append(["geometric mean", *[""] * 5, f"{geometric_mean(ratios):.1f}"])
    header = ["data", "level", "its budget", "its seconds", "Saltus budget", "Saltus seconds"]
    print_table(
        f"Time to the quality of {peer}, by the {over_splits} over splits",
        [*header, "times sooner"],
        rows,
    )


def _print_ess(curves: pd.DataFrame) -> None:
    rows = []
    for name in ("NumPyro NUTS", "Saltus", "Saltus, warmup=500"):
        curve = curves.loc["concrete", name]
        for budget, run in curve[curve.ess > MIN_ESS].iterrows():
            rows.append(
                [
                    name,
                    budget,
                    f"{run.ess:.0f}",
                    f"{run.seconds:.1f}",
                    f"{run.ess / run.seconds:.2f}",
                ]
            )
    title = f"Median bulk ESS of test predictions on concrete, wherever it is over {MIN_ESS}"
    print_table(title, ["sampler", "budget", "ESS", "seconds", "ESS a second"], rows)


def _print_splits(runs: pd.DataFrame) -> None:
    for dataset in ladder.DATASETS:
        chosen = runs[(runs.dataset == dataset) & runs.sampler.isin(["Saltus", "NumPyro NUTS"])]
        rows = []
        for key, cell in chosen.groupby(["sampler", "budget"]):
            scores = cell.sort_values("split").log_likelihood
            rows.append(
                [
                    *key,
                    f"{cell.seconds.mean():.2f}",
                    *(f"{s:.3f}" for s in [scores.mean(), *scores]),
                ]
            )
        header = ["sampler", "budget", "seconds", "mean", *(f"split {k}" for k in ladder.SPLITS)]
        print_table(f"Test log-likelihood on {dataset}", header, rows)


def _plot(curves: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter

    figure = Figure(figsize=(10, 3.3), layout="constrained")
    for axes, dataset in zip(figure.subplots(1, 3), ladder.DATASETS, strict=True):
        for name, color in COLORS.items():
            curve = curves.loc[dataset, "Saltus"]
            if name != "Saltus":
                level, _, _, curve = _race(curves, dataset, name)
                axes.axhline(level, color=color, linewidth=0.8, linestyle=":")
            axes.plot(
                curve.seconds, curve.log_likelihood, "o-", color=color, markersize=3, label=name
            )
        axes.set(title=dataset, xscale="log", xlabel="seconds")
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("test log-likelihood (higher is better)")
    figure.axes[0].legend(frameon=False, loc="lower right", fontsize=9)
    figure.savefig(path, dpi=130)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks quality", description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("build/quality.jsonl"),
                        help="finished runs are kept here, and are not run again")  # fmt: skip
    parser.add_argument("--plot", type=Path, default=Path("build/time-to-quality.png"))
    options = parser.parse_args(arguments)
    for path in (options.results, options.plot):
        path.parent.mkdir(parents=True, exist_ok=True)

    os.environ["JAX_NUM_CPU_DEVICES"] = str(CHAINS)
    ladder.complete(options.results)
    runs = pd.DataFrame(ladder.read(options.results))
    # A run that failed counts as failed, and does not drop out of the mean.
    cells = runs.fillna({"log_likelihood": -np.inf}).groupby(["dataset", "sampler", "budget"])
    curves = cells.mean()
    # The mean is the protocol. The median shows what one split's outlier does to it.
    medians = curves.assign(log_likelihood=cells.log_likelihood.median())
    for over_splits, summary in (("mean", curves), ("median", medians)):
        for peer in list(COLORS)[1:]:
            _print_race(summary, peer, over_splits)
    _print_ess(curves)
    _print_splits(runs)
    _plot(curves, options.plot)
    print(f"\nThe curves are in {options.plot}")
