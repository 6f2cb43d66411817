"""From a table as users have it to a network's inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from saltus.data import arrays, sparse
from saltus.io import schema
from saltus.tabular.columns import Column, examine
from saltus.tabular.numbers import Numbers


def as_frame(X: Any) -> pd.DataFrame | None:
    """A pandas or Polars data frame as the former, or None for anything else."""
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if not isinstance(X, pd.DataFrame):
        return None
    if X.columns.has_duplicates:
        raise ValueError(f"X has two columns named {X.columns[X.columns.duplicated()][0]!r}.")
    if X.empty:
        raise ValueError(f"X has no {'columns' if len(X) else 'rows'}: its shape is {X.shape}.")
    return X


def _as_matrix(X: Any) -> np.ndarray:
    values = arrays.as_array("X", X)
    if values.ndim != 2 or values.size == 0:
        raise ValueError(f"X must have shape (rows, columns), but has shape {values.shape}.")
    if values.dtype.kind == "f":
        arrays.refuse("X", values, np.isinf(values), "is not finite")
    return values


@dataclass(frozen=True)
class Encoder:
    """The inputs are the numbers and dates, then flags for their gaps, then cycles and categories.

    Named columns are taken in sorted order, so that their order in the table changes nothing.
    """

    names: tuple[Any, ...]  # of all the table's columns; their places, for an array
    named: bool
    columns: tuple[Column, ...]  # those in use
    left_out: tuple[tuple[Any, str], ...]  # the others' names, each with the reason
    numbers: Numbers
    gaps: np.ndarray  # the numbers and dates that had missing values, by their place among those

    @classmethod
    def fit(cls, X: Any) -> "Encoder":
        frame, none = as_frame(X), np.empty(0, dtype=np.int64)
        if frame is None:
            values = sparse.read(X) if sparse.is_sparse(X) else _as_matrix(X)
            names = tuple(range(values.shape[1]))
            columns = tuple(Column(place, "number") for place in names)
            if sparse.is_sparse(values):
                return cls(names, False, columns, (), Numbers.fit_sparse(values), none)
            left_out: tuple[tuple[Any, str], ...] = ()
        else:
            names = tuple(frame.columns)
            order = sorted(
                range(len(names)), key=lambda place: (len(str(names[place])), str(names[place]))
            )
            found = {names[place]: examine(place, frame.iloc[:, place]) for place in order}
            columns = tuple(each for each in found.values() if isinstance(each, Column))
            left_out = tuple((name, each) for name, each in found.items() if isinstance(each, str))
            if not columns:
                reasons = "; ".join(f"{name!r} is {reason}" for name, reason in left_out)
                raise ValueError(f"No column can serve as an input: {reasons}.")
            values = _read_numbers(frame, names, columns)
        numbers = Numbers.fit(values) if values.size else Numbers(*np.empty((5, 0)))
        gaps = np.flatnonzero(np.isnan(values).any(axis=0))
        return cls(names, frame is not None, columns, left_out, numbers, gaps)

    @property
    def owners(self) -> np.ndarray:
        """The column that each input comes from."""
        numeric = np.array([c.place for c in self.columns if c.kind != "category"], dtype=np.int64)
        extra = np.repeat([c.place for c in self.columns], [c.extra_inputs for c in self.columns])
        return np.r_[numeric, numeric[self.gaps], extra]

    def describe(self) -> dict[Any, str]:
        """How each column is read."""
        numeric = [column.place for column in self.columns if column.kind != "category"]
        notes = {column.place: column.describe() for column in self.columns}
        for at in np.flatnonzero(self.numbers.knee):
            notes[numeric[at]] += ", with its tail drawn in"
        for at in np.flatnonzero(self.numbers.inverse_spread == 0):
            notes[numeric[at]] += ", constant"
        for place in [
            *(numeric[at] for at in self.gaps),
            *(c.place for c in self.columns if "" in c.categories),
        ]:
            notes[place] += ", sometimes missing"
        reasons = dict(self.left_out)
        return {
            name: notes.get(p) or f"left out: {reasons[name]}" for p, name in enumerate(self.names)
        }

    def _check_width(self, shape: tuple[int, ...]) -> None:
        if shape[1] != len(self.names):
            raise ValueError(f"X has shape {shape}, but the model needs (rows, {len(self.names)}).")

    def _frame(self, X: Any) -> pd.DataFrame:
        """With the training table's names."""
        frame = as_frame(X)
        if frame is None or not self.named:
            frame = pd.DataFrame(_as_matrix(X)) if frame is None else frame
            self._check_width(frame.shape)
            return frame.set_axis(list(self.names), axis=1)
        present, used = set(frame.columns.tolist()), (self.names[c.place] for c in self.columns)
        if missing := [name for name in used if name not in present]:
            raise ValueError(f"X lacks the column(s) {missing} that the model was fitted on.")
        return frame

    def transform(self, X: Any) -> Any:
        """In float32. A data frame's columns are matched by name, and an array's by place."""
        if sparse.is_sparse(X):
            X = sparse.read(X)
            self._check_width(X.shape)
            if not self.named and self.numbers.keeps_zeros and not len(self.gaps):
                return X.multiply(self.numbers.inverse_spread).tocsr()
            X = X.toarray()
        extras: list[np.ndarray] = []
        if (
            not (self.named or hasattr(X, "columns"))
            and (values := _as_matrix(X)).dtype.kind in "fiub"
        ):
            self._check_width(values.shape)
        else:
            frame = self._frame(X)
            values = _read_numbers(frame, self.names, self.columns)
            numeric = iter(values.T)
            for column in self.columns:
                if column.kind == "category":
                    extras.append(column.indicators(frame[self.names[column.place]]))
                    continue
                seconds = next(numeric)
                if column.cycles:
                    extras.append(column.waves(seconds))
        blocks = [np.isnan(values[:, self.gaps]), *extras]
        count = values.shape[1]
        inputs = np.empty(
            (len(values), count + sum(block.shape[1] for block in blocks)), np.float32
        )
        self.numbers.transform(values, inputs[:, :count])
        np.concatenate(blocks, axis=1, out=inputs[:, count:], casting="same_kind")
        return inputs

    def slopes(self, X: Any) -> np.ndarray:
        if any(c.kind != "number" for c in self.columns) or len(self.gaps) or self.left_out:
            raise ValueError(
                "A gradient in the inputs needs a table of numbers alone, with no gaps."
            )
        return self.numbers.slopes(_read_numbers(self._frame(X), self.names, self.columns))

    def to_records(self) -> Any:
        return schema.to_records(self, TAGS)


# Changing a tag or a field needs a migration.
TAGS: schema.Tags = {
    "encoder": (Encoder, "names named columns left_out numbers gaps"),
    "column": (Column, "place kind categories rare cycles day_first"),
    "numbers": (Numbers, "fill pivot knee center inverse_spread"),
}


def _read_numbers(
    frame: pd.DataFrame, names: tuple[Any, ...], columns: tuple[Column, ...]
) -> np.ndarray:
    read = [c.read(frame[names[c.place]]) for c in columns if c.kind != "category"]
    return np.array(read, dtype=np.float64).reshape(len(read), len(frame)).T
