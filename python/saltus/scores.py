"""How well predictions match targets that the model has not seen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus.data.observations import check_order
from saltus.posterior.predictive import ClassPredictive, NumericPredictive

_BINS = 15
_ROWS_IN_GROUP, _MAX_GROUPS = 20, 12
_LEVELS = np.r_[0.1:0.91:0.1, 0.95]


class Calibration(NamedTuple):
    """How often predictions claimed to be right, how often they were, and on how many rows."""

    claimed: np.ndarray
    observed: np.ndarray
    rows: np.ndarray

    @property
    def error(self) -> float:
        return float(np.average(np.abs(self.claimed - self.observed), weights=self.rows))


def _of_intervals(
    predictive: NumericPredictive, lower: np.ndarray, upper: np.ndarray
) -> Calibration:
    """A censored value, or one with a mass of its own, counts by the share of its mass inside."""
    above = predictive.cdf(upper).ravel()
    below = predictive.cdf(np.nextafter(lower, -np.inf)).ravel()
    low, high = (1 - _LEVELS[:, None]) / 2, (1 + _LEVELS[:, None]) / 2
    shares = (above.clip(low, high) - below.clip(low, high)) / np.maximum(above - below, 1e-9)
    inside = np.where(above - below > 1e-9, shares, (low <= above) & (above <= high))
    return Calibration(_LEVELS, inside.mean(axis=1), np.full(len(_LEVELS), len(predictive)))


def calibration(predictive: ClassPredictive | NumericPredictive, y: ArrayLike) -> Calibration:
    """For labels, in 15 equal bins of confidence. For numbers, of central intervals."""
    check_order(predictive._index, y=y)
    if isinstance(predictive, NumericPredictive):
        values = predictive._values(y)
        return _of_intervals(predictive, values, values)
    confidence, label = predictive.proba.max(axis=-1).ravel(), predictive.label
    right = (label == np.reshape(y, label.shape)).ravel()
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    rows = np.bincount(bins)
    claimed, observed = (
        np.bincount(bins, each)[rows > 0] / rows[rows > 0] for each in (confidence, right)
    )
    return Calibration(claimed, observed, rows[rows > 0])


def calibration_error(predictive: ClassPredictive | NumericPredictive, y: ArrayLike) -> float:
    """The mean gap between the claimed and the observed rates of ``calibration``."""
    return calibration(predictive, y).error


class Assessment(NamedTuple):
    """A summary of how some rows were predicted. It holds none of the rows themselves."""

    target: str
    source: str  # which rows, in words
    held_out: bool
    rows: int
    scores: dict[str, float]
    calibration: Calibration
    confusion: np.ndarray | None  # [pair, 3]: a true class, a predicted one, and their count
    # [group, 6]: for groups of rows in order of their prediction, its mean; the residuals' 5%, 50%
    # and 95% quantiles; and the mean distances from the prediction to the 90% interval's ends.
    residuals: np.ndarray | None


def _confused_pairs(predictive: ClassPredictive, y: ArrayLike) -> np.ndarray:
    check_order(predictive._index, y=y)
    pairs = np.hstack([predictive._coding.encode(np.ravel(each)) for each in (y, predictive.label)])
    return np.column_stack(np.unique(pairs, axis=0, return_counts=True))


def confusion(predictive: ClassPredictive, y: ArrayLike) -> np.ndarray:
    """Counts by true class and predicted class, in the order of ``predictive.classes``."""
    true, predicted, rows = _confused_pairs(predictive, y).T
    counts = np.zeros((len(predictive.classes),) * 2, dtype=np.int64)
    counts[true, predicted] = rows
    return counts


def assess(
    predictive: ClassPredictive | NumericPredictive,
    y: ArrayLike,
    target: str,
    source: str,
    held_out: bool,
    y_upper: np.ndarray | None = None,
) -> Assessment:
    """For one target."""
    if y_upper is not None and isinstance(predictive, NumericPredictive):
        curve = _of_intervals(predictive, np.ravel(y), y_upper)
        log_prob = float(predictive.log_prob(y, y_upper=y_upper).mean())
        scores = {"log-likelihood": log_prob, "calibration error": curve.error}
        return Assessment(target, source, held_out, len(y_upper), scores, curve, None, None)
    curve, y = calibration(predictive, y), np.ravel(y)
    scores = {"log-likelihood": float(predictive.log_prob(y).mean())}
    about = target, source, held_out, len(y)
    if isinstance(predictive, ClassPredictive):
        scores |= {
            "accuracy": float(np.mean(predictive.label == y)),
            "calibration error": curve.error,
        }
        return Assessment(*about, scores, curve, _confused_pairs(predictive, y), None)

    mean, (lower, upper) = predictive.mean, predictive.interval(0.9)
    residuals = y - mean
    scores["RMSE"] = float(np.sqrt(np.mean(residuals**2)))
    scores["predicted mean"], scores["observed mean"] = float(mean.mean()), float(y.mean())
    scores["coverage of the 90% interval"] = float(np.mean((lower <= y) & (y <= upper)))
    groups = np.array_split(np.argsort(mean), np.clip(len(y) // _ROWS_IN_GROUP, 1, _MAX_GROUPS))
    bands = [
        [
            mean[g].mean(),
            *np.quantile(residuals[g], [0.05, 0.5, 0.95]),
            *((end - mean)[g].mean() for end in (lower, upper)),
        ]
        for g in groups
    ]
    return Assessment(*about, scores, curve, None, np.array(bands))
