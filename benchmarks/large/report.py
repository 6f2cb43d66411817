"""Minibatch methods on large data. The settings were chosen on validation rows."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import saltus as sl
from benchmarks import datasets
from benchmarks.large import memory_map
from benchmarks.tables import print_table
from saltus import likelihoods
from saltus.scores import calibration_error


def _row(name: str, posterior: sl.Posterior, split: datasets.Split) -> list[str]:
    predictive, y = posterior.predict(split.X_test), split.y_test
    scores = (
        np.mean(predictive.label == y),
        -predictive.log_prob(y).mean(),
        calibration_error(predictive, y),
    )
    return [
        name,
        posterior.method,
        *(f"{score:.3f}" for score in scores),
        f"{posterior.seconds:.0f}",
    ]


def covertype() -> list[str]:
    split = datasets.stratified(*datasets.table("covertype"))
    model = sl.Model(sl.MLP((128, 128, 128)), likelihood=likelihoods.Categorical())
    options = {"chains": 2, "warmup": 12, "draws": 12, "progress": False}
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        posterior = sl.sample(
            model, split.X_train, split.y_train, sl.SGHMC(cyclical=True), **options
        )
    return _row("covertype sample, 54-128-128-128-7 tanh", posterior, split)


def fashion() -> list[str]:
    split = datasets.fashion_mnist()
    model = sl.Model(sl.MLP((256, 128), "relu"), likelihood=likelihoods.Categorical())
    method = sl.Ensemble(6, epochs=40)
    posterior = sl.approximate(model, split.X_train, split.y_train, method, progress=False)
    return _row("Fashion-MNIST, 784-256-128-10 relu", posterior, split)


def main(arguments: list[str]) -> None:
    if "memory" not in arguments:
        header = ["data", "method", "accuracy", "NLL", "calibration error", "s"]
        print_table("Classification", header, [covertype(), fashion()])
    # A new process for each, so that none inherits another's memory.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        cases = [(method, rows) for method in ("SGHMC", "VI") for rows in (10**6, 10**7)]
        rows = [pool.submit(memory_map.measure, *case).result() for case in cases]
    header = ["method", "rows", "12 epochs, s", "an epoch, s", "a row, ns", "peak MB", "coverage"]
    print_table("Generated rows from a memory map, 20-32-1 tanh", header, rows)
