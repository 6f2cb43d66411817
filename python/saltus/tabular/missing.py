"""Codes for a missing value that the user has named."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from saltus.tabular import cells


def as_codes(argument: str, values: Any) -> tuple[str, ...]:
    """One value or several, as text."""
    listed = list(values) if types.is_list_like(values) else [] if values is None else [values]
    if not all(isinstance(value, str | Real) for value in listed):
        raise TypeError(f"{argument} must hold numbers or strings, but is {values!r}.")
    return tuple(dict.fromkeys(cells.spell(value) for value in listed if value == value))


def codes_for(missing_values: Any, name: Any) -> tuple[str, ...]:
    """A column's codes. A mapping has them by column, and those for every column under None."""
    if not isinstance(missing_values, Mapping):
        return as_codes("missing_values", missing_values)
    shared, own = (as_codes("missing_values", missing_values.get(key)) for key in (None, name))
    return tuple(dict.fromkeys(shared + own))


def check_names(missing_values: Any, names: Collection[Any]) -> None:
    for name in missing_values if isinstance(missing_values, Mapping) else ():
        if name is not None and name not in names:
            raise ValueError(
                f"Missing values are named for {name!r}, which is neither an input nor the "
                f"target. Those are {list(names)[-20:]}."
            )


def as_numbers(codes: tuple[str, ...]) -> np.ndarray:
    """Those that are numbers."""
    if not codes:
        return np.empty(0)
    read = cells.numerals(pd.Series(codes))
    values = np.where(np.isnan(read.point), read.comma, read.point)
    return values[~np.isnan(values)]


def show(code: float) -> str:
    """As a user would type it, without the digits that float32 adds to -999.9."""
    with np.errstate(over="ignore"):
        single = np.float32(code)
    return (
        str(single) if code % 1 and float(single) == code else repr(float(code)).removesuffix(".0")
    )


def equals(values: np.ndarray, code: Any) -> np.ndarray:
    """Even if one of the two has been through float32, as -999.9 may have."""
    with np.errstate(over="ignore"):
        code = np.asarray(code, dtype=np.float64)
        rounded = (values == code.astype(np.float32)) | (values.astype(np.float32) == code)
    return (values == code) | (rounded & (code % 1 != 0))


def among(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    found = np.zeros(values.shape, dtype=bool)
    for code in codes:
        found |= equals(values, code)
    return found


def marks(column: pd.Series, codes: tuple[str, ...]) -> np.ndarray:
    """Marks the cells that hold one of the codes, in any spelling."""
    column = cells.native(column)
    if not codes:
        return np.zeros(len(column), dtype=bool)
    if types.is_numeric_dtype(column):
        return among(cells.numerals(column).point, as_numbers(codes))
    keys = {cells.loose(cells.fold(code), frozenset()) for code in codes}
    index, values = cells.distinct(column)
    spelled = (cells.loose(cells.fold(cells.spell(value)), frozenset()) for value in values)
    return np.array([key in keys for key in spelled])[index]


def blank(column: pd.Series, codes: tuple[str, ...]) -> pd.Series:
    """In pandas' own type, and with gaps in place of the codes."""
    column = cells.native(column)
    return column.mask(marks(column, codes)) if codes else column
