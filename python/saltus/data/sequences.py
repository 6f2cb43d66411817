"""Sequences of unequal length."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.data import arrays
from saltus.data.rows import Sparse
from saltus.data.scaling import Scaling


@dataclass(frozen=True)
class Sequences:
    """They stand in for an array [row, step, channel], and hold no padding."""

    steps: np.ndarray  # [step, channel], of one row after another
    lengths: np.ndarray

    @classmethod
    def of(cls, X: Any) -> "Sequences | None":
        """From a list of arrays, each [steps, channels] or [steps]. None if it is anything else."""
        if isinstance(X, Sequences):
            return X
        of_objects = getattr(X, "ndim", None) == 1 and X.dtype == object
        if not (isinstance(X, list | tuple) or of_objects) or not len(X):
            return None
        if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in X):
            return None
        lengths, first = np.array([len(row) for row in X]), next(iter(X))
        for number, row in enumerate(X if arrays.column_names(first) else ()):
            if arrays.column_names(row) != arrays.column_names(first):
                raise ValueError(f"X[{number}] has other columns than X[0], or another order.")
        if not (np.ptp(lengths) or of_objects):
            return None
        rows = [arrays.as_array(f"X[{number}]", row) for number, row in enumerate(X)]
        for number, row in enumerate(rows):
            if row.ndim > 2 and row.shape != rows[0].shape:
                raise ValueError(
                    f"Images must all have one shape, but X[0] has {rows[0].shape}, and "
                    f"X[{number}] has {row.shape}."
                )
            if row.shape[1:] != rows[0].shape[1:] or not row.size:
                raise ValueError(
                    "Sequences need the same channels, and at least one step, but X[0] has shape "
                    f"{rows[0].shape}, and X[{number}] has {row.shape}. Channels come last."
                )
        if rows[0].ndim > 2:
            raise TypeError("X is an array of objects that holds images. Pass np.stack(X).")
        steps = np.concatenate(rows)
        return cls(steps.reshape(len(steps), -1), lengths)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), int(self.lengths.max()), self.steps.shape[1]

    @property
    def starts(self) -> np.ndarray:
        return np.r_[0, self.lengths.cumsum()]

    def __len__(self) -> int:
        return len(self.lengths)

    def _places(self) -> np.ndarray:
        """Of each step within its row."""
        return np.arange(len(self.steps)) - self.starts[:-1].repeat(self.lengths)

    def __getitem__(self, rows: np.ndarray) -> "Sequences":
        lengths = self.lengths[rows]
        shifts = self.starts[:-1][rows] - (lengths.cumsum() - lengths)
        return Sequences(self.steps[np.arange(lengths.sum()) + shifts.repeat(lengths)], lengths)

    def checked(self, check: Any) -> "Sequences":
        """With ``check(name, values)`` as its steps. An error names the row that it is in."""
        try:
            return Sequences(check("X", self.steps), self.lengths)
        except ValueError:
            for number, row in enumerate(np.split(self.steps, self.starts[1:-1])):
                check(f"X[{number}]", row)
            raise

    def features(self, scaling: Scaling) -> Sparse:
        _, longest, channels = self.shape
        entries = self.checked(scaling.standardised).steps
        columns = self._places()[:, None] * channels + np.arange(channels)
        parts = self.starts * channels, columns.astype(np.int32).ravel(), entries.ravel()
        return Sparse(*parts, None, longest * channels, ragged=True)
