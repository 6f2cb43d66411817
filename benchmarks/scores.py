"""Scores of a prediction on held-out rows."""

from collections.abc import Sequence

import numpy as np

import saltus as sl


def coverage(predictive: sl.NumericPredictive, y: np.ndarray) -> float:
    """Of the 90% interval."""
    lower, upper = predictive.interval(0.9)
    return float(np.mean((lower <= y) & (y <= upper)))


def rmse(predictive: sl.NumericPredictive, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predictive.mean - y) ** 2)))


def with_error(values: Sequence[float], digits: int = 3) -> str:
    """The mean and its standard error."""
    error = np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"
