"""Reads users' arrays, and says exactly where a bad one is bad."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus.data import devices

PANEL_ROWS = 64
# Temporaries of this many elements stay in cache, and keep memory from growing with the rows.
# On a GPU they are larger, to be worth a launch.
_CHUNK_ELEMENTS, _GPU_CHUNK_ELEMENTS = 1 << 16, 1 << 23


class DataWarning(UserWarning):
    """Some rows or columns were left out of a fit."""


def panel_runs(rows: int, most: int) -> Iterator[slice]:
    """Runs of whole panels that cover the rows, each of at most ``most`` rows or one panel."""
    step = max(most // PANEL_ROWS, 1) * PANEL_ROWS
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def chunks(values: np.ndarray, rows: int | None = None) -> Iterator[slice]:
    """Runs of whole panels that cover the rows of ``values``, or this many like them."""
    rows = len(values) if rows is None else rows
    elements = _GPU_CHUNK_ELEMENTS if devices.is_on_gpu(values) else _CHUNK_ELEMENTS
    return panel_runs(rows, elements // max(values[:1].size, 1))


def is_mapped(values: Any) -> bool:
    """Whether an array is a view of a file."""
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


def as_array(name: str, values: Any) -> np.ndarray:
    if hasattr(values, "tocsr"):
        raise TypeError(f"{name} is sparse, which only X may be. Pass {name}.toarray().")
    if isinstance(values, np.ma.MaskedArray):
        refuse(name, values.data, np.ma.getmaskarray(values), "is masked")
    try:
        array = np.asarray(devices.to_host(values))
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length: {error}") from None
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        # NumPy has made text of any numbers among the strings, and "nan" of a missing label.
        return np.asarray(values, dtype=object)
    return array


def refuse(
    name: str, values: np.ndarray, bad: np.ndarray, problem: str, first_row: int = 0
) -> None:
    """Raises for the first entry that ``bad`` marks, if there is one."""
    if not bad.any():
        return
    values, bad = devices.to_host(values), devices.to_host(bad)
    index = np.unravel_index(np.argmax(bad), bad.shape)
    place = f"row {first_row + index[0]}" + (f", column {index[1]}" if len(index) == 2 else "")
    place += f", position {tuple(map(int, index[1:]))}" * (len(index) > 2)
    value = values[index]
    shown = value.item() if isinstance(value, np.generic) else value
    text = "NaN" if isinstance(shown, float) and np.isnan(shown) else repr(shown)
    raise ValueError(f"{name} has {text} at {place} (counted from 0), which {problem}.")


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def real_numbers(name: str, values: np.ndarray, first_row: int = 0) -> np.ndarray:
    """``values`` in some real type. Real arrays are not copied."""
    if values.dtype.kind in "OUS":
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            refuse(name, values, ~np.vectorize(_is_number)(values), "is not a number", first_row)
    if values.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, but holds {values.dtype}.")
    return values


def finite_numbers(name: str, values: np.ndarray, first_row: int = 0) -> np.ndarray:
    values = real_numbers(name, values, first_row)
    for rows in chunks(values):
        part = values[rows]
        refuse(name, part, ~np.isfinite(part), "is not finite", first_row + rows.start)
    return values


def is_arrow(X: Any) -> bool:
    return hasattr(type(X), "column_names")


def column_names(X: Any) -> tuple[Any, ...] | None:
    """A data frame's columns."""
    # An Arrow table's `columns` are the values.
    names = getattr(X, "column_names" if is_arrow(X) else "columns", None)
    return None if names is None else tuple(names)


def take_rows(X: Any, positions: np.ndarray) -> Any:
    return X.iloc[positions] if hasattr(X, "iloc") else X[positions]


def read_inputs(X: ArrayLike) -> np.ndarray:
    """``X`` with two to four axes. One axis means one input. A CuPy array stays one."""
    values: Any = X if devices.is_on_gpu(X) else as_array("X", X)
    if not 1 <= values.ndim <= 4:
        raise ValueError(
            "X must have shape (rows, inputs), (rows, steps, channels) or (rows, height, width, "
            f"channels), but has shape {values.shape}."
        )
    if values.size == 0:
        missing = "rows" if len(values) == 0 else "columns"
        raise ValueError(f"X has no {missing}: its shape is {values.shape}.")
    return finite_numbers("X", values[:, None] if values.ndim == 1 else values)


def evenly_spaced(total: int, most: int) -> np.ndarray:
    """The middles of at most ``most`` equal parts of ``range(total)``."""
    count = min(total, most)
    return (2 * np.arange(count) + 1) * total // (2 * count)
