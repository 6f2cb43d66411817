"""What is known of each row beside its inputs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus.data.arrays import as_array, finite_numbers, refuse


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


def _not_negative(name: str, values: ArrayLike, inputs_shape: tuple[int, ...]) -> np.ndarray:
    array = finite_numbers(name, read_column(name, values, inputs_shape))
    refuse(name, array, array < 0, "is negative")
    return array


class Observations(NamedTuple):
    """The targets and the columns beside them, by the names of ``sl.sample``'s arguments."""

    y: Any
    sample_weight: Any = None
    y_error: Any = None

    def checked(self, inputs_shape: tuple[int, ...]) -> "Observations":
        """As arrays with a row for each of ``X``. The weights are float32, and always there."""
        y, errors = read_column("y", self.y, inputs_shape), self.y_error
        weights = np.broadcast_to(np.float32(1), len(y))
        if self.sample_weight is not None:
            weights = _not_negative("sample_weight", self.sample_weight, inputs_shape)
            if weights.ndim != 1:
                raise ValueError(
                    f"sample_weight needs one number a row, but has shape {weights.shape}."
                )
            refuse("sample_weight", weights, weights > 1e15, "is too large")
        if errors is not None:
            errors = np.full(len(y), errors) if np.ndim(errors) == 0 else errors
            errors = _not_negative("y_error", errors, inputs_shape)
        return Observations(y, weights.astype(np.float32, copy=False), errors)

    def of_rows(self, index: Any) -> "Observations":
        return Observations(*(None if each is None else each[index] for each in self))
