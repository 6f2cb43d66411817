"""How well predictions match targets that the model has not seen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus.posterior.predictive import ClassPredictive, NumericPredictive

_BINS = 15
_LEVELS = np.r_[0.1:0.91:0.1, 0.95]


class Calibration(NamedTuple):
    """How often predictions claimed to be right, how often they were, and on how many rows."""

    claimed: np.ndarray
    observed: np.ndarray
    rows: np.ndarray

    @property
    def error(self) -> float:
        return float(np.average(np.abs(self.claimed - self.observed), weights=self.rows))


def calibration(predictive: ClassPredictive | NumericPredictive, y: ArrayLike) -> Calibration:
    """For labels, in 15 equal bins of confidence. For numbers, of central intervals."""
    if isinstance(predictive, NumericPredictive):
        lower, upper = predictive.quantile(np.array([1 - _LEVELS, 1 + _LEVELS]) / 2)
        values = np.reshape(y, lower.shape[1:])
        inside = ((lower <= values) & (values <= upper)).reshape(len(_LEVELS), -1)
        return Calibration(_LEVELS, inside.mean(axis=1), np.full(len(_LEVELS), len(predictive)))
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
