"""Forest cover (Singh): conventional and Bayesian networks, with and without selective sampling."""

from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import fetch_covtype
from sklearn.metrics import recall_score

import saltus as sl
from benchmarks import datasets
from benchmarks.scores import with_error
from benchmarks.studies.cover_preparation import COLUMNS, Significant, preparation
from benchmarks.tables import print_table

CLASSES = np.array(["spruce", "lodgepole", "ponderosa", "cottonwood", "aspen", "fir", "krummholz"])
# His own shares are not in the paper. These flatten the classes, and keep a quarter of the rows.
SHARES = dict(zip(CLASSES, (0.3, 0.35, 0.1, 0.02, 0.06, 0.08, 0.09), strict=True))
# Each method, its effort, and his accuracy without and with selective sampling.
METHODS = {
    "conventional": ("mle", 0.3, "0.48", "0.50 to 0.58"),
    "variational": ("vi", 0.3, "0.48 to 0.50", "not run"),
    "sampled": ("sghmc", 0.05, "", ""),
}
BEST, BEST_EFFORT = "sampled, on the raw table", 0.35


def _generated(rows: int = 2500) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    measures = random.normal(180, 50, (rows, 10))
    indicators = [np.eye(count)[random.integers(count, size=rows)] for count in (4, 40)]
    edges = np.quantile(measures[:, 0], [0.35, 0.8, 0.86, 0.88, 0.91, 0.95])
    return np.column_stack([measures, *indicators]), 1 + np.searchsorted(edges, measures[:, 0])


def _selection(selector: Significant, X: pd.DataFrame, y: np.ndarray, effort: float) -> None:
    fit = sl.BNNClassifier(method="sghmc", hidden_layer_sizes=(64, 64), effort=effort).fit(X, y)
    shares = fit.posterior_.relevance()
    ranks, his = 1 + np.argsort(np.argsort(-shares)), ("above water", "E", "SE", "NW")
    rows = [
        [name, "yes" * (name in his), f"{p:.1g}", f"{share:.1%}", rank]
        for name, p, share, rank in zip(X.columns, selector.p_values_, shares, ranks, strict=True)
        if name in his or p > 0.05 or rank <= 3 or rank > len(ranks) - 3
    ]
    header = ["input", "he dropped it", "logistic p", "ARD share", f"ARD rank of {len(ranks)}"]
    print_table(
        "Selecting inputs, on the last split", header, sorted(rows, key=lambda row: row[-1])
    )


def run(small: bool, full_table: bool = False) -> Figure:
    X, y = (
        _generated()
        if small
        else fetch_covtype(return_X_y=True)
        if full_table
        else datasets.table("covertype")
    )
    X, y, share = pd.DataFrame(X, columns=COLUMNS), CLASSES[y.astype(int) - 1], 0.1 if small else 1
    figure, scores = Figure(figsize=(15, 8.4), layout="constrained"), defaultdict(list)
    axes = figure.subplots(2, 4).ravel()
    for seed in range(2 if small else 3):
        split = datasets.stratified(X, y, seed)
        prepare = preparation().fit(split.X_train)
        train, test = map(prepare.transform, (split.X_train, split.X_test))
        selector = Significant().set_output(transform="pandas").fit(train, split.y_train)
        prepared = selector.transform(train), selector.transform(test)
        runs = [
            (
                f"{name}{', selective' * bool(shares)}",
                his,
                prepared,
                {
                    "method": method,
                    "effort": effort * share,
                    "class_proportions": shares,
                    "hidden_layer_sizes": (64, 64),
                },
            )
            for name, (method, effort, *reported) in METHODS.items()
            for shares, his in zip((None, SHARES), reported, strict=True)
        ]
        runs.append(
            (BEST, "cites 0.70", (split.X_train, split.X_test), {"effort": BEST_EFFORT * share})
        )
        for (name, his, (X_train, X_test), settings), place in zip(
            runs, (0, 4, 1, 5, 2, 6, 3), strict=True
        ):
            fit = sl.BNNClassifier(random_state=seed, **settings).fit(X_train, split.y_train)
            labels = fit.predict(X_test)
            recalls = recall_score(split.y_test, labels, labels=CLASSES, average=None)
            scores[name, his].append([np.mean(labels == split.y_test), *recalls])
            if seed == 0:
                sl.plots.confusion(fit, X_test, split.y_test, ax=axes[place]).set_title(name)
    axes[-1].remove()

    rows = []
    for (name, his), values in scores.items():
        accuracy, *recalls = np.transpose(values)
        worst = int(np.argmin(np.mean(recalls, axis=1)))
        rows.append(
            [name, his, with_error(accuracy), with_error(recalls[worst], 2), CLASSES[worst]]
        )
    print_table("Forest cover", ["network", "Singh", "accuracy", "lowest recall", "of"], rows)
    _selection(selector, train, split.y_train, 0.1 * share)
    return figure
