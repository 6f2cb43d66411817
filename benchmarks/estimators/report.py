"""The estimators at their defaults. Name some of the parts to run only those."""

import warnings

import numpy as np
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import saltus as sl
from benchmarks import datasets
from benchmarks.estimators import protocol
from benchmarks.scores import coverage, rmse, with_error
from benchmarks.tables import print_table
from benchmarks.timing import timed

UCI = {"concrete": 20, "energy": 20, "wine-quality-red": 20, "yacht": 20}
UCI |= {"kin8nm": 5, "naval": 5, "power": 5, "protein": 5}


def uci() -> None:
    rows = []
    for name, splits in UCI.items():
        results = []
        for index in range(splits):
            X, y, X_test, y_test = datasets.uci_split(name, index)
            with warnings.catch_warnings(record=True, action="always") as raised:
                fit = sl.BNNRegressor().fit(X, y)
            p = fit.predictive(X_test)
            scores = p.log_prob(y_test).mean(), rmse(p, y_test), coverage(p, y_test)
            results.append((*scores, bool(raised)))
        likelihood, error, covered, warned = np.transpose(results)
        cells = with_error(likelihood, 2), f"{error.mean():.3g}", f"{covered.mean():.1%}"
        rows.append([name, splits, fit.method_, *cells, f"{warned.sum():.0f}"])
    header = ["data", "splits", "method", "log-likelihood", "RMSE", "coverage", "warned"]
    print_table("The standard splits", header, rows)


def times() -> None:
    rows = []
    for count in (200, 1000, 50_000):
        X, y = make_friedman1(count, 12, noise=1.0, random_state=0)
        fits = [timed(sl.BNNRegressor().fit, X, y), timed(sl.BNNClassifier().fit, X, y > 14)]
        rows.append([f"{count:,}", *(f"{seconds:.1f} ({fit.method_})" for fit, seconds in fits)])
    print_table("Seconds a fit, on 12 generated columns", ["rows", "regressor", "classifier"], rows)


def classification() -> None:
    rows = []
    for name in ("digits", "spambase", "ionosphere", "phoneme"):
        X, y, X_test, y_test = datasets.stratified(
            *(load_digits(return_X_y=True) if name == "digits" else datasets.table(name))
        )
        peers = LogisticRegression(max_iter=1000), MLPClassifier((128, 128), random_state=0)
        logistic, network = (make_pipeline(StandardScaler(), peer) for peer in peers)
        ours = sl.BNNClassifier()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits = [
                each.fit(X, y)
                for each in (logistic, HistGradientBoostingClassifier(), network, ours)
            ]
        *theirs, mine = (log_loss(y_test, fit.predict_proba(X_test)) for fit in fits)
        rows.append(
            [name, *(f"{loss:.3f}" for loss in (*theirs, mine)), f"{mine / min(theirs):.2f}"]
        )
    header = ["data", "logistic", "boosting", "MLP", "Saltus", "Saltus / best peer"]
    print_table("NLL on a stratified 70/30 split", header, rows)


def covertype() -> None:
    X, y, X_test, y_test = datasets.stratified(*datasets.table("covertype"))
    fit, seconds = timed(sl.BNNClassifier().fit, X, y)
    p = fit.predictive(X_test)
    scores = (
        np.mean(p.label == y_test),
        -p.log_prob(y_test).mean(),
        sl.scores.calibration_error(p, y_test),
    )
    row = [fit.method_, *(f"{score:.3f}" for score in scores), f"{seconds:.0f}"]
    print_table(
        "The covertype sample", ["method", "accuracy", "NLL", "calibration error", "s"], [row]
    )


PARTS = {
    "times": times,
    "bde": protocol.report,
    "covertype": covertype,
    "classification": classification,
    "uci": uci,
}


def main(arguments: list[str]) -> None:
    for name in arguments or PARTS:
        PARTS[name]()
