"""Every method at its defaults, on the same model and rows."""

import warnings

import numpy as np
from sklearn.datasets import load_digits

import saltus as sl
from benchmarks import datasets
from benchmarks.scores import coverage, with_error
from benchmarks.tables import print_table
from saltus import likelihoods

SAMPLERS = (sl.MAMS(), sl.SGHMC(), sl.SGLD())
APPROXIMATIONS = (
    sl.Evidence(),
    sl.Laplace(),
    sl.Ensemble(),
    sl.Dropout(),
    sl.VI(),
    sl.MAP(),
    sl.MLE(),
)
SPLITS = 5


def fit(model, split, method, seed=0) -> sl.Posterior:
    run = sl.sample if method in SAMPLERS else sl.approximate
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        return run(model, split.X_train, split.y_train, method, seed=seed, progress=False)


def _regression(method, name: str) -> list[str]:
    scores = []
    for index in range(SPLITS):
        split = datasets.uci_split(name, index)
        posterior = fit(sl.Model(sl.MLP()), split, method)
        predictive = posterior.predict(split.X_test)
        likelihood = predictive.log_prob(split.y_test).mean()
        scores.append((likelihood, coverage(predictive, split.y_test), posterior.seconds))
    likelihoods_, covered, seconds = np.transpose(scores)
    return [with_error(likelihoods_, 2), f"{covered.mean():.0%}", f"{seconds.mean():.2f}"]


def _digits(method) -> list[str]:
    X, y = load_digits(return_X_y=True)
    split = datasets.stratified(X / 8 - 0.5, y)
    model = sl.Model(sl.MLP(), likelihood=likelihoods.Categorical(), standardize=False)
    posterior = fit(model, split, method)
    predictive = posterior.predict(split.X_test)
    accuracy = np.mean(predictive.label == split.y_test)
    loss = -predictive.log_prob(split.y_test).mean()
    return [f"{accuracy:.3f}", f"{loss:.3f}", f"{posterior.seconds:.1f}"]


def main(arguments: list[str]) -> None:
    sets = ("concrete", "yacht")
    header = [each for name in sets for each in (f"{name} log-lik.", "coverage", "s")]
    rows = [
        [type(m).__name__, *(cell for name in sets for cell in _regression(m, name)), *_digits(m)]
        for m in (*SAMPLERS, *APPROXIMATIONS)
    ]
    print_table(
        "One layer of 50 tanh units", ["method", *header, "digits accuracy", "NLL", "s"], rows
    )
