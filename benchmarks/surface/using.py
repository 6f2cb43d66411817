"""What users do with a posterior of 1,000 draws, beside JAX, ArviZ and NumPy."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp

import saltus as sl
from benchmarks.kernels.shapes import Shape
from benchmarks.surface.peers import Predictor
from benchmarks.timing import Race, quickest

DRAWS = 1000
# They keep each call to a second or so.
_MOST_PRODUCTS, _MOST_VALUES, _MOST_FITTED_ROWS = 1.4e10, 2e7, 3000
_CHECKED_ROWS = 128  # as in `diagnose`


def _predictions(shape: Shape, fit: sl.Posterior, X: np.ndarray, y: np.ndarray) -> Iterator[Race]:
    def moments(rows: np.ndarray) -> object:
        predictive = fit.predict(rows)
        return predictive.proba if shape.has_labels else (predictive.mean, predictive.std)

    def interval() -> object:
        predictive = fit.predict(X)
        return predictive.proba_interval() if shape.has_labels else predictive.interval()

    def peer(rows: np.ndarray, operation: str) -> float:
        forms = (Predictor(shape, fit, rows, *form) for form in Predictor.FORMS)
        return min(quickest(getattr(each, operation)()) for each in forms)

    ours = quickest(moments, X)
    yield Race("mean and sd", ours, peer(X, "moments"))
    yield Race("interval, beside 3 times that", quickest(interval), 3 * ours)
    yield Race("one row", quickest(moments, X[:1]), peer(X[:1], "moments"))
    yield Race("log_prob", quickest(lambda: fit.predict(X).log_prob(y)), peer(X, "log_prob"))
    few = X[: int(_MOST_VALUES / DRAWS / shape.widths[-1])]
    yield Race("predict_draws", quickest(fit.predict_draws, few), peer(few, "draws"))


def _checks(shape: Shape, fit: sl.Posterior, X: np.ndarray) -> Iterator[Race]:
    def diagnose(draws) -> object:
        values = np.asarray(draws(), np.float64)[0]
        values = (values[:, 0] if shape.has_labels else values).reshape(2, DRAWS // 2, -1)
        return [f(values, chain_axis=0, draw_axis=1) for f in (array_stats.rhat, array_stats.ess)]

    def loo(log_likelihoods) -> object:
        values = np.asarray(log_likelihoods(), np.float64).reshape(-1, DRAWS)
        return logsumexp(array_stats.psislw(values)[0] + values, axis=1), logsumexp(values, axis=1)

    draws = Predictor(shape, fit, X[:_CHECKED_ROWS], True, False).draws()
    yield Race("diagnose", quickest(fit.diagnose), quickest(diagnose, draws))
    values = Predictor(shape, fit, X, True, False).log_likelihoods()
    yield Race("loo", quickest(fit.loo), quickest(loo, values))


def _files(fit: sl.Posterior) -> Iterator[Race]:
    """Beside NumPy's archive, which has checksums too. A file also holds the diagnosis."""
    arrays = {"theta": np.float32(fit.theta), **fit.scales}

    def save(path: Path) -> None:
        fit.diagnose()
        with path.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())

    def load(path: Path) -> object:
        with np.load(path) as archive:
            return dict(archive)

    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        yield Race("save", quickest(fit.save, ours), quickest(save, theirs))
        yield Race("load", quickest(sl.load, ours), quickest(load, theirs))


def races(shape: Shape) -> Iterator[Race]:
    X, y = shape.data()
    fitted = np.s_[:_MOST_FITTED_ROWS]
    options = {"draws": DRAWS, "threads": 1, "progress": False}
    fit = sl.approximate(shape.model(True), X[fitted], y[fitted], sl.VI(epochs=60), **options)
    rows = int(_MOST_PRODUCTS / DRAWS / fit.theta.shape[-1])
    yield from _predictions(shape, fit, X[:rows], y[:rows])
    yield from _checks(shape, fit, X[fitted])
    yield from _files(fit)
