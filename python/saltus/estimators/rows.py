"""The rows that an estimator is given, the ones that it fits, and their weights."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from saltus.data import arrays
from saltus.data.copies import multiplicities
from saltus.data.inputs import as_table
from saltus.data.observations import Observations, Selection, read_weights
from saltus.data.targets import distinct
from saltus.tabular import target
from saltus.tabular.encoder import AnyEncoder


def warn(message: str) -> None:
    """At the line that called ``fit``, from two calls further in."""
    warnings.warn(message, arrays.DataWarning, stacklevel=5)


class Encoded(NamedTuple):
    encoder: AnyEncoder
    inputs: Any
    sources: np.ndarray | None = None  # see `Encoder.updated`, if a warm start has new inputs


class Rows(NamedTuple):
    X: Any
    given: Observations  # with the product of the relative weights and the counts, in float64
    counts: np.ndarray | None
    positions: np.ndarray  # among all that were given
    total: int
    order: tuple[Any, ...] | None = None  # of the labels, if their type declared one
    encoded: Encoded | None = None  # of just these rows

    @property
    def evidence(self) -> np.ndarray:
        """The targets, with a usual value for one that is missing or infinite."""
        y = self.given.y
        if y.dtype.kind != "f" or np.isfinite(y).all():
            return y
        y = np.where(np.isfinite(y), y, np.nan)
        return np.where(np.isnan(y), np.median(y[~np.isnan(y)]) if np.isfinite(y).any() else 0, y)

    @classmethod
    def usable(
        cls, X: Any, given: Observations, counts: Any, names: list[Any], codes: Any
    ) -> "Rows":
        """Those that have a target and some weight. ``names`` are the target's."""
        relative, weights = given.sample_weight, np.ones(X.shape[0])
        given = given._replace(sample_weight=None).checked(X.shape)
        if relative is not None:
            weights *= read_weights("sample_weight", relative, X.shape)
        if counts is not None:
            weights *= (counts := read_weights("counts", counts, X.shape))
        if not weights.any():
            name = "sample_weight" if counts is None or counts.any() else "count"
            raise ValueError(f"Every {name} is zero, so there is nothing to fit.")
        gaps = target.missing_cells(X, given.y, names, codes)
        missing = np.asarray(gaps.all(axis=1))
        if gaps[~missing].any():
            given = given._replace(y=np.where(gaps, np.nan, given.y))
        if missing[weights > 0].all():
            raise ValueError("Input y contains NaN in every row, so there is nothing to fit.")
        if missing.any():
            warn(f"{missing.sum():,} of {len(missing):,} rows have no target, and are left out.")
        given = given._replace(sample_weight=weights)
        rows = cls(X, given, counts, np.arange(len(weights)), len(weights))
        return rows.where(~missing & (weights > 0))

    def where(self, kept: np.ndarray) -> "Rows":
        if kept.all():
            return self
        at = np.flatnonzero(kept)
        X, counts = arrays.take_rows(self.X, at), None if self.counts is None else self.counts[at]
        return Rows(X, self.given.of_rows(at), counts, self.positions[at], self.total, self.order)

    def with_y(self, y: np.ndarray) -> "Rows":
        return self._replace(given=self.given._replace(y=y))

    def without_copies(self, encoded: Encoded, labels: bool) -> "Rows":
        y, *beside = self.given
        kept = (
            multiplicities(as_table(encoded.inputs), distinct(y)[1] if labels else y, *beside) > 0
        )
        if not kept.all():
            warn(
                f"{np.sum(~kept):,} of {len(kept):,} rows are exact copies, more than chance "
                "explains, and are left out. If all should count, give counts (--counts)."
            )
        return self._replace(encoded=encoded).where(kept)

    def selection(self, class_factors: np.ndarray | None = None) -> Selection:
        """Unequal weights hold less evidence, so they add up to Kish's effective sample size."""
        weights, counts = self.given.sample_weight, 1 if self.counts is None else self.counts
        shares = weights / weights.max()
        size = shares.sum() ** 2 / np.sum(shares**2 / counts)
        factors = np.ones(1) if class_factors is None else class_factors
        selection = Selection.of(
            self.total, self.positions, factors=factors, counted=self.counts is not None
        )
        total = selection.weights(weights, self.given.y).sum()
        return selection._replace(factors=factors * (size / total))
