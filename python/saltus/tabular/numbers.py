"""Brings numeric columns to one scale, whatever their units, skew, outliers and gaps."""

import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from saltus.data.arrays import chunks
from saltus.data.scaling import varies

_ROWS = 1024  # that shapes are judged on
# Where asinh turns from a line into a logarithm, in typical distances from the location.
_ASINH_SCALES = np.array([0.1, 0.5, 3.0])
_WORTHWHILE_GAIN = 0.1  # in log-likelihood a row
_ATOM_SHARE = 0.1


def _quantile(values: np.ndarray, level: float) -> np.ndarray:
    """By column, and midway between two rows, so that a model stores no single row's value."""
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    upper = np.minimum((level * last).astype(int) + 1, last)
    return ordered[np.maximum(upper - 1, 0), columns] / 2 + ordered[upper, columns] / 2


def _coarse(sizes: np.ndarray) -> np.ndarray:
    """Rounded up to one of four steps in each doubling, for a size that one row has set."""
    with np.errstate(divide="ignore"):
        return np.exp2(np.ceil(4 * np.log2(sizes)) / 4)


def _distance(values: np.ndarray, location: np.ndarray, level: float) -> np.ndarray:
    """A quantile of the distances from the location that are not zero; NaN without any."""
    distances = np.where(values != location, np.abs(values - location), np.nan)
    quantile = _quantile(distances, level)
    return np.where(np.count_nonzero(distances > 0, axis=0) > 1, quantile, _coarse(quantile))


def _asinh(values: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
    shifted, chosen = values - location, np.flatnonzero(scale)
    if len(chosen):
        shifted[:, chosen] = np.arcsinh(shifted[:, chosen] / scale[chosen])
    return shifted


def _choose_asinh(values: np.ndarray, median: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The location and scale that make each column most normal, as Box and Cox choose a power.

    Many equal values would call for the smallest scale, so they do not count.
    """
    anchors = median, _quantile(values, 0), _quantile(values, 1)
    free = values.copy()
    for atom in anchors:
        free[(values == atom) & (np.mean(values == atom, axis=0) > _ATOM_SHARE)] = np.nan
    count = np.count_nonzero(~np.isnan(free), axis=0)
    # In units of the range, squares neither overflow nor vanish.
    width = np.nanmax(values, axis=0) - np.nanmin(values, axis=0)
    best = _WORTHWHILE_GAIN + 3 / count - np.log(np.nanstd((free - median) / width, axis=0) * width)
    locations, scales = median.copy(), np.zeros_like(median)
    for location in anchors:
        for scale in np.outer(_ASINH_SCALES, _distance(values, location, 0.5)):
            scaled = (free - location) / scale
            slope = -np.nanmean(np.log(np.hypot(1, scaled) * scale), axis=0)
            fit = slope - np.log(np.nanstd(np.arcsinh(scaled), axis=0))
            better = (fit > best) & np.isfinite(fit)
            best[better], scales[better] = fit[better], scale[better]
            locations[better] = location[better]
    return locations, scales


def _sample(values: np.ndarray) -> np.ndarray:
    """Some of the rows, and each column's extremes if those rows lack them."""
    some = values[np.random.default_rng(0).permutation(len(values))[:_ROWS]].astype(np.float64)
    if len(values) <= _ROWS:
        return some
    low, high = (end(values, axis=0).astype(np.float64) for end in (np.nanmin, np.nanmax))
    lacks_low, lacks_high = ~(some == low).any(axis=0), ~(some == high).any(axis=0) & (high > low)
    return np.r_[some, [np.where(lacks_low, low, np.nan), np.where(lacks_high, high, np.nan)]]


@dataclass(frozen=True)
class Numbers:
    """``(asinh((x - location) / asinh_scale) - center) * inverse_sd``, with ``fill`` for a gap.

    asinh is straight near the location, and a logarithm far from it. Unlike ranks, that tells a
    value beyond the training rows from one at their edge.
    """

    fill: np.ndarray
    location: np.ndarray
    asinh_scale: np.ndarray  # 0 for a column that takes plain x - location
    center: np.ndarray
    inverse_sd: np.ndarray  # 0 for a constant column

    @classmethod
    def fit(cls, values: np.ndarray) -> "Numbers":
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            some = _sample(values)
            # Every statistic of a lone value would be that value.
            some[:, np.count_nonzero(~np.isnan(some), axis=0) == 1] = np.nan
            fill = np.nan_to_num(_quantile(some, 0.5))
            location, scale = _choose_asinh(some, fill)
            even, middle = _asinh(some, location, scale), _asinh(fill[None], location, scale)[0]
            # A column that is nearly always the same has a tiny sd, which would blow up the rest.
            least = _distance(even, middle, 0.9) / 3
            sd = least * np.fmax(np.nanstd((even - middle) / least, axis=0), 1)
            varying = varies(np.nanmax(some, axis=0) - np.nanmin(some, axis=0), fill) & (sd > 0)
            # If one row alone differs from the rest, the mean would give its value away.
            several = np.count_nonzero(np.abs(even - middle) > 0, axis=0) > 1
            center = np.where(several, np.nanmean(even, axis=0), middle)
            return cls(fill, location, scale, center, np.where(varying, 1 / sd, 0))

    @classmethod
    def fit_sparse(cls, matrix: Any) -> "Numbers":
        """Scales each column by about its largest value, so that zeros stay zeros.

        A common factor then makes the typical row as long as a standardised one. The priors expect
        that, and would otherwise hold the first layer too near zero to learn.
        """
        reach = _coarse(abs(matrix).max(axis=0).toarray().ravel().astype(np.float64))
        zeros, inverse = np.zeros(len(reach)), 1 / np.where(reach > 0, reach, np.inf)
        mean_square = matrix.multiply(inverse).power(2).sum() / np.prod(matrix.shape)
        return cls(zeros, zeros, zeros, zeros, inverse / np.sqrt(mean_square or 1))

    def keeping(self, old: "Numbers", sources: np.ndarray) -> "Numbers":
        """With the old scaling of column ``sources[i]`` for column i, unless that is -1."""
        parts = [getattr(self, field.name).copy() for field in fields(self)]
        for part, field in zip(parts, fields(self), strict=True):
            part[sources >= 0] = getattr(old, field.name)[sources[sources >= 0]]
        return Numbers(*parts)

    @property
    def keeps_zeros(self) -> bool:
        return not (self.location.any() or self.asinh_scale.any() or self.center.any())

    def slopes(self, values: np.ndarray) -> np.ndarray:
        return self.inverse_sd / np.where(
            self.asinh_scale > 0, np.hypot(self.asinh_scale, values - self.location), 1
        )

    def transform(self, values: np.ndarray, out: np.ndarray) -> None:
        for rows in chunks(values):
            filled = np.where(np.isnan(values[rows]), self.fill, values[rows])
            block = _asinh(filled, self.location, self.asinh_scale)
            block -= self.center
            block *= self.inverse_sd
            # Whatever is larger is refused later, and must get there without overflowing.
            out[rows] = block.clip(-1e30, 1e30)
