"""What is known of each row beside its inputs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus.data.arrays import as_array, finite_numbers, real_numbers, refuse
from saltus.model.likelihoods.counts import COUNTS


def read_column(name: str, values: ArrayLike, inputs_shape: tuple[int, ...]) -> np.ndarray:
    """An array with one row for each row of ``X``, as [rows] or, with several, [rows, columns]."""
    array = as_array(name, values)
    rows = inputs_shape[0]
    if array.ndim not in (1, 2) or len(array) != rows or array.size == 0:
        raise ValueError(
            f"{name} has shape {array.shape}, but X has shape {inputs_shape}: "
            f"{name} needs {rows} rows."
        )
    return array.reshape(rows) if array.size == rows else array


def not_negative(name: str, values: ArrayLike, inputs_shape: tuple[int, ...]) -> np.ndarray:
    array = finite_numbers(name, read_column(name, values, inputs_shape))
    refuse(name, array, array < 0, "is negative")
    return array


def read_weights(name: str, values: ArrayLike, inputs_shape: tuple[int, ...]) -> np.ndarray:
    weights = not_negative(name, values, inputs_shape)
    if weights.ndim != 1:
        raise ValueError(f"{name} needs one number a row, but has shape {weights.shape}.")
    return weights


def _beside(name: str, values: Any, inputs_shape: tuple[int, ...]) -> np.ndarray:
    """One number may stand for all rows."""
    values = np.full(inputs_shape[0], values) if np.ndim(values) == 0 else values
    if name == "y_upper":
        return real_numbers(name, read_column(name, values, inputs_shape))
    array = not_negative(name, values, inputs_shape)
    if name == "exposure":
        refuse(name, array, (array < 1e-15) | (array > 1e15), "is not from 1e-15 to 1e15")
    if name == "trials":
        refuse(name, array, ~COUNTS.contains(array), f"is not {COUNTS.description}")
    return array


def declared_order(y: Any) -> tuple[Any, ...] | None:
    """The labels of an ordered categorical of pandas's, or of an enum of Polars's."""
    kind = getattr(y, "dtype", None)
    ordered = getattr(kind, "ordered", False) or type(kind).__name__ == "Enum"
    return tuple(kind.categories) if kind is not None and ordered else None


def index_of(values: Any) -> Any:
    """The labels of a pandas object's rows, or None."""
    return values.index if hasattr(values, "iloc") else None


def check_order(index: Any, **columns: Any) -> None:
    """Rows are paired by position. One index in two orders says that this may not be meant."""
    for name, column in columns.items():
        other = index_of(column)
        if index is None or other is None or len(other) != len(index) or other.equals(index):
            continue
        if other.isin(index).all() and index.isin(other).all():
            raise ValueError(
                f"X and {name} have the same index in different orders. To pair the rows by "
                f"label, pass {name}.loc[X.index]. To pair them by position, {name}.to_numpy()."
            )


class Observations(NamedTuple):
    """The targets and the columns beside them, by the names of ``sl.sample``'s arguments."""

    y: Any
    sample_weight: Any = None
    y_error: Any = None
    y_upper: Any = None
    exposure: Any = None
    trials: Any = None

    @property
    def size(self) -> Any:
        return self.trials if self.exposure is None else self.exposure

    @property
    def beside(self) -> list[str]:
        """The names of the columns that were given, and that only some likelihoods take."""
        return [name for name in self._fields[2:] if getattr(self, name) is not None]

    def checked(self, inputs_shape: tuple[int, ...]) -> "Observations":
        """As arrays with a row for each of ``X``. The weights are float32, and always there."""
        y = None if self.y is None and self.beside else read_column("y", self.y, inputs_shape)
        weights = np.broadcast_to(np.float32(1), inputs_shape[0])
        if self.sample_weight is not None:
            weights = read_weights("sample_weight", self.sample_weight, inputs_shape)
            refuse("sample_weight", weights, weights > 1e15, "is too large")
        beside = {name: _beside(name, getattr(self, name), inputs_shape) for name in self.beside}
        return Observations(y, weights.astype(np.float32, copy=False), **beside)

    def of_rows(self, index: Any) -> "Observations":
        return Observations(*(None if each is None else each[index] for each in self))


class Selection(NamedTuple):
    """Which of the rows that were given a fit took, and what it made of their weights."""

    given: int  # rows
    used: np.ndarray | None = None  # a bit for each, if some were left out
    factors: np.ndarray | None = None  # on the weights: one for all rows, or one for each class
    counted: bool = True  # whether a weight above 1 stands for repeats

    @classmethod
    def of(cls, given: int, positions: np.ndarray | None, **rest: Any) -> "Selection":
        if positions is None or len(positions) == given:
            return cls(given, **rest)
        return cls(given, np.packbits(np.bincount(positions, minlength=given)), **rest)

    @property
    def by_estimator(self) -> bool:
        return self.factors is not None

    @property
    def positions(self) -> np.ndarray:
        if self.used is None:
            return np.arange(self.given)
        return np.flatnonzero(np.unpackbits(self.used))

    def weights(self, given: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of the rows in use."""
        if self.factors is None:
            return given
        classes = np.unique(y, return_inverse=True)[1] if len(self.factors) > 1 else 0
        return given * self.factors[classes]

    def again(self, inputs: Any, given: Observations) -> tuple[Any, Observations]:
        """From all the rows that were given, or from just those in use."""
        shape, weights = inputs.shape, given.sample_weight
        given = given._replace(sample_weight=None).checked(shape)
        if weights is not None:
            given = given._replace(sample_weight=read_weights("sample_weight", weights, shape))
        if shape[0] == self.given:
            inputs, given = inputs[self.positions], given.of_rows(self.positions)
        return inputs, given._replace(sample_weight=self.weights(given.sample_weight, given.y))
