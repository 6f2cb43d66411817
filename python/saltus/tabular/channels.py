"""The estimators' preprocessing of images and sequences, which is only of their gaps."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from saltus.data import arrays
from saltus.data.sequences import Sequences
from saltus.tabular import missing


def as_places(X: Any, expected: bool = True) -> np.ndarray | Sequences | None:
    """``X`` if it holds images or sequences, and otherwise None.

    Unless they are ``expected``, lists of numbers are a table's rows, whatever their lengths.
    """
    first: Any = X[0] if isinstance(X, list | tuple) and X else None
    if not expected and isinstance(first, list | tuple) and not (first and np.ndim(first[0])):
        return None
    if (sequences := Sequences.of(X)) is not None:
        return sequences.checked(arrays.real_numbers)
    if getattr(X, "ndim", 0) < 3 and np.ndim(first) < 2:
        return None
    values = arrays.real_numbers("X", arrays.as_array("X", X))
    if not values.size:
        raise ValueError(f"X is empty: its shape is {values.shape}.")
    return values


@dataclass(frozen=True, eq=False)
class ChannelEncoder:
    """A gap gets its channel's mean, and a channel that had gaps in training a flag for them."""

    means: np.ndarray
    gaps: np.ndarray  # the channels that have flags, which follow all the others
    missing: tuple[tuple[str, ...], ...]  # each channel's codes for a gap
    axes: int  # of a row
    named: ClassVar[bool] = False

    @classmethod
    def fit(cls, X: Any, *, missing_values: Any = None) -> "ChannelEncoder":
        channels = range(X.shape[-1])
        codes = tuple(missing.codes_for(missing_values, channel) for channel in channels)
        blank, (totals, counts) = (
            cls(np.zeros(len(codes)), np.empty(0, np.int64), codes, len(X.shape) - 1),
            np.zeros((2, len(codes))),
        )
        values = blank._values(X)
        for rows in arrays.chunks(values):
            part = values[rows].reshape(-1, len(codes))
            present = ~blank._absent(part)
            totals += part.sum(axis=0, dtype=np.float64, where=present & np.isfinite(part))
            counts += present.sum(axis=0)
        gaps = np.flatnonzero(counts < values.size // len(codes))
        return replace(blank, means=totals / np.maximum(counts, 1), gaps=gaps)

    @property
    def names(self) -> tuple[int, ...]:
        return tuple(range(len(self.means)))

    @property
    def owners(self) -> np.ndarray:
        return np.r_[self.names, self.gaps]

    def _values(self, X: Any) -> np.ndarray:
        return X.steps if isinstance(X, Sequences) else X

    def _absent(self, values: np.ndarray) -> np.ndarray:
        absent = pd.isna(values)
        for channel, codes in enumerate(self.missing):
            if codes:
                absent[..., channel] |= missing.among(
                    values[..., channel], missing.as_numbers(codes)
                )
        return absent

    def transform(self, X: Any) -> Any:
        """Without gaps it is ``X`` itself, so a memory map stays on disk."""
        places: Any = as_places(X)
        if places is None:
            places = arrays.real_numbers("X", arrays.as_array("X", X))
        if len(self.means) == 1 and places.shape[-1] != 1 and len(places.shape) <= self.axes:
            places = places[..., None]
        values = self._values(places)
        if places.shape[-1] != len(self.means):
            if not len(self.gaps):
                return places  # The model refuses it, and knows its whole shape.
            raise ValueError(
                f"X has shape {places.shape}, but the model needs {len(self.means)} channel(s), "
                "which come last."
            )
        if not len(self.gaps) and not any(
            self._absent(values[r]).any() for r in arrays.chunks(values)
        ):
            return places
        absent = self._absent(values)
        filled = np.where(absent, self.means.astype(np.result_type(values, np.float32)), values)
        filled = np.concatenate([filled, absent[..., self.gaps]], axis=-1)
        return replace(places, steps=filled) if isinstance(places, Sequences) else filled

    def pull_back(self, X: Any, gradient: np.ndarray) -> np.ndarray:
        if len(self.gaps):
            raise ValueError("A gradient in the inputs needs channels with no gaps.")
        return gradient

    def describe(self) -> dict[Any, str]:
        """How each channel is read."""
        return {k: "number" + ", sometimes missing" * (k in self.gaps) for k in self.names}

    def notices(self) -> list[str]:
        return []
