"""Tests whether groups of rows differ in something, such as the target."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import special

# Keeping two spellings apart by mistake costs one input, so the level need not be strict.
_SIGNIFICANCE = 0.01


def _p_of_ranks(ranks: np.ndarray, group: np.ndarray) -> float:
    """The one-way analysis of variance."""
    sizes = np.bincount(group)
    means = np.bincount(group, ranks) / sizes
    between, within = sizes @ (means - ranks.mean()) ** 2, np.sum((ranks - means[group]) ** 2)
    degrees = len(sizes) - 1, len(ranks) - len(sizes)
    if degrees[1] < 2 or np.ptp(ranks) == 0:
        return 1.0
    return special.betainc(degrees[1] / 2, degrees[0] / 2, within / (within + between))


def _p_of_labels(labels: np.ndarray, group: np.ndarray) -> float:
    """Pearson's test of independence."""
    labels = np.unique(labels, return_inverse=True)[1]
    sizes, totals = np.bincount(group), np.bincount(labels)
    if len(totals) < 2:
        return 1.0
    # Only the cells that hold rows are listed, since both sides may have thousands of values.
    pairs, counts = np.unique(group * len(totals) + labels, return_counts=True)
    expected = sizes[pairs // len(totals)] * totals[pairs % len(totals)] / len(labels)
    statistic = max(np.sum(counts**2 / expected) - len(labels), 0)
    return special.chdtrc((len(sizes) - 1) * (len(totals) - 1), statistic)


class Evidence:
    """Columns to judge by. Floats are compared by rank, and anything else as labels.

    They are read only when first needed, which for most tables is never.
    """

    def __init__(self, columns: Iterable[np.ndarray] = ()) -> None:
        self._columns = columns

    @classmethod
    def of_target(cls, y: np.ndarray | None, labels: bool) -> "Evidence":
        if y is None:
            return cls()
        return cls(list(np.asarray(y, object if labels else np.float64).reshape(len(y), -1).T))

    @functools.cached_property
    def _scores(self) -> list[np.ndarray]:
        return [
            pd.Series(column).rank(na_option="top").to_numpy()
            if column.dtype.kind == "f"
            else pd.factorize(column)[0]
            for column in self._columns
        ]

    def tells_apart(self, groups: Sequence[np.ndarray]) -> bool:
        """Each group is its rows' numbers. One row shows nothing."""
        groups = [rows for rows in groups if len(rows) > 1]
        if len(groups) < 2:
            return False
        rows = np.concatenate(groups)
        group = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        return any(
            (_p_of_ranks if scores.dtype.kind == "f" else _p_of_labels)(scores[rows], group)
            < _SIGNIFICANCE / len(self._scores)
            for scores in self._scores
        )
