"""Brings numeric columns to one scale, whatever their units, skew, outliers and gaps."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.data.arrays import chunks
from saltus.data.scaling import varies

_ROWS = 1024  # that shapes are judged on
# Where a column starts to bend, in typical distances from the pivot.
_KNEES = np.array([0.1, 0.5, 3.0])
_WORTHWHILE_GAIN = 0.1  # in log-likelihood a row
_ATOM_SHARE = 0.1


def _distance(values: np.ndarray, pivot: np.ndarray, quantile: float) -> np.ndarray:
    """A quantile of the distances from the pivot that are not zero; NaN without any."""
    distances = np.sort(np.where(values != pivot, np.abs(values - pivot), np.nan), axis=0)
    counts = np.count_nonzero(~np.isnan(distances), axis=0)
    return distances[(quantile * (counts - 1)).astype(int), np.arange(len(pivot))]


def _bend(values: np.ndarray, pivot: np.ndarray, knee: np.ndarray) -> np.ndarray:
    shifted, bent = values - pivot, np.flatnonzero(knee)
    if len(bent):
        shifted[:, bent] = np.arcsinh(shifted[:, bent] / knee[bent])
    return shifted


def _choose_bends(values: np.ndarray, median: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pivot and knee under which each column looks most normal, as Box and Cox choose a power.

    Many equal values would call for the sharpest bend, so they do not count.
    """
    ends = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    free = values.copy()
    for atom in (median, *ends):
        free[(values == atom) & (np.mean(values == atom, axis=0) > _ATOM_SHARE)] = np.nan
    count = np.count_nonzero(~np.isnan(free), axis=0)
    # In units of the range, squares neither overflow nor vanish.
    width = ends[1] - ends[0]
    best = _WORTHWHILE_GAIN + 3 / count - np.log(np.nanstd((free - median) / width, axis=0) * width)
    pivots, knees = median.copy(), np.zeros_like(median)
    for pivot in (median, *ends):
        for knee in np.outer(_KNEES, _distance(values, pivot, 0.5)):
            scaled = (free - pivot) / knee
            slope = -np.nanmean(np.log(np.hypot(1, scaled) * knee), axis=0)
            fit = slope - np.log(np.nanstd(np.arcsinh(scaled), axis=0))
            better = (fit > best) & np.isfinite(fit)
            best[better], pivots[better], knees[better] = fit[better], pivot[better], knee[better]
    return pivots, knees


@dataclass(frozen=True)
class Numbers:
    """``(bend(x - pivot) - center) / spread``, with ``fill`` for a missing x.

    A column with a knee is bent by ``asinh(x / knee)``: straight near the pivot, and a logarithm
    far from it. Unlike ranks, that tells a value beyond the training rows from one at their edge.
    """

    fill: np.ndarray
    pivot: np.ndarray
    knee: np.ndarray  # 0 for a column that is left straight
    center: np.ndarray
    inverse_spread: np.ndarray  # 0 for a constant column

    @classmethod
    def fit(cls, values: np.ndarray) -> "Numbers":
        from sklearn.impute import SimpleImputer

        some = values[np.random.default_rng(0).permutation(len(values))[:_ROWS]].astype(np.float64)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            ends = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)], np.float64)
            some = np.r_[some, ends] if len(values) > _ROWS else some
            fill = SimpleImputer(strategy="median", keep_empty_features=True).fit(some).statistics_
            pivot, knee = _choose_bends(some, fill)
            bent, middle = _bend(some, pivot, knee), _bend(fill[None], pivot, knee)[0]
            # A column that is nearly always the same has a tiny sd, which would blow up the rest.
            least = _distance(bent, middle, 0.9) / 3
            spread = least * np.fmax(np.nanstd((bent - middle) / least, axis=0), 1)
            varying = varies(ends[1] - ends[0], fill) & (spread > 0)
            center = np.nan_to_num(np.nanmean(bent, axis=0))
            return cls(fill, pivot, knee, center, np.where(varying, 1 / spread, 0))

    @classmethod
    def fit_sparse(cls, matrix: Any) -> "Numbers":
        """Scales each column by its largest value, so that zeros stay zeros.

        A common factor then makes the typical row as long as a standardised one. The priors expect
        that, and would otherwise hold the first layer too near zero to learn.
        """
        reach = abs(matrix).max(axis=0).toarray().ravel()
        zeros, inverse = np.zeros(len(reach)), 1 / np.where(reach > 0, reach, np.inf)
        mean_square = matrix.multiply(inverse).power(2).sum() / np.prod(matrix.shape)
        return cls(zeros, zeros, zeros, zeros, inverse / np.sqrt(mean_square or 1))

    @property
    def keeps_zeros(self) -> bool:
        return not (self.pivot.any() or self.knee.any() or self.center.any())

    def slopes(self, values: np.ndarray) -> np.ndarray:
        return self.inverse_spread / np.where(
            self.knee > 0, np.hypot(self.knee, values - self.pivot), 1
        )

    def transform(self, values: np.ndarray, out: np.ndarray) -> None:
        for rows in chunks(values):
            block = _bend(
                np.where(np.isnan(values[rows]), self.fill, values[rows]), self.pivot, self.knee
            )
            block -= self.center
            block *= self.inverse_spread
            # Whatever is larger is refused later, and must get there without overflowing.
            out[rows] = block.clip(-1e30, 1e30)
