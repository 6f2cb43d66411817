"""Reads a column's cells as text or numbers, however people have spelled them."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable
from numbers import Number
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "<na>", "#n/a", "#na",
     "#div/0!", "#value!", "#null!", "#num!", "#ref!", "#name?", "?", "-", "--", "\u2013", "\u2014",
     ".", "\\n")
)  # fmt: skip
TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Keys of a frame's ``attrs``: what the user has said, and what the rest of its file shows.
GIVEN_DECIMAL, GIVEN_DAY_FIRST, FILE_DECIMAL = "decimal", "day_first", "file_decimal"
# In place of a decimal mark, where a table's cells disagree with the one that was expected.
DISPUTED = "disputed"
MEND = "Mend the cell or, if the column holds codes, mark it as categorical"

_ORNAMENTS = re.compile("[$\u20ac\u00a3\u00a5'\u2019 ]")
_PADDED = re.compile(r"(-?)0*(\d+)(?:[.,]0+|(\.\d*[1-9])0*)?")
_NUMERALS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
    )
    for mark, other in (".,", ",.")
}


def refuse(column: pd.Series, bad: Any, problem: str) -> NoReturn:
    """Raises for the first cell that ``bad`` marks. A file's rows are indexed by their line."""
    at = int(np.argmax(bad))
    place = (
        f"line {column.index[at]}" if column.index.name == "line" else f"row {at} (counted from 0)"
    )
    value = column.iloc[at]
    shown = value.item() if isinstance(value, np.generic) else value
    raise ValueError(f"Column {column.name!r} has {shown!r} at {place}, which {problem}.")


def native(column: pd.Series) -> pd.Series:
    """In pandas' own type, if the column is one of Arrow's or of like Python objects."""
    if isinstance(column.dtype, pd.ArrowDtype):
        values = pa.array(column.array).to_pandas(date_as_object=False)
        return values.set_axis(column.index).rename(column.name).__finalize__(column)
    return column.infer_objects() if column.dtype == object else column


def spell(value: object) -> str:
    """As text. A gap turns a column's whole numbers into floats, which must not respell them."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def fold(text: object) -> str:
    """Without differences of case, spacing and Unicode form."""
    plain = unicodedata.normalize("NFKC", str(text)).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(plain.split()).casefold()


def loose(text: str, gaps: frozenset[str] = MISSING) -> str:
    """What all spellings of a folded text share: 01, 1 and 1.0 are "1", and every gap is ""."""
    if padded := _PADDED.fullmatch(text):
        return "".join(padded.groups(""))
    return "" if text in gaps else text.removesuffix(".") or text


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each cell's index in a list of the values. The list ends with "", for the empty cells."""
    try:
        index, values = pd.factorize(column)
    except (TypeError, NotImplementedError):
        refuse(column, ~column.map(types.is_scalar).to_numpy(bool), "is not a single value")
    return np.where(index < 0, len(values), index), [*values.tolist(), ""]


def texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """As ``distinct``, but folded, and with "" for every spelling of a gap."""
    index, values = distinct(column)
    return index, ["" if (text := fold(spell(value))) in MISSING else text for value in values]


def categories(column: pd.Series) -> pd.Series:
    """Each cell's loose spelling, or NaN where it is missing."""
    index, folded = texts(native(column))
    keys = pd.array([loose(text) or None for text in folded], dtype="str")
    return pd.Series(keys[index], column.index, name=column.name)


class Numerals(NamedTuple):
    """A column's numbers under each decimal mark, and NaN where that mark gives none."""

    point: np.ndarray
    comma: np.ndarray
    unread: np.ndarray  # marks cells that are neither a number nor a gap

    def only_with(self, mark: str) -> np.ndarray:
        """Marks the cells that show their decimal mark to be this one."""
        this, other = (self.point, self.comma) if mark == "." else (self.comma, self.point)
        return np.isnan(other) & ~np.isnan(this)


def _numeral(value: Any) -> tuple[float, float, bool]:
    if isinstance(value, Number) and not isinstance(value, complex):
        return float(value), float(value), False  # type: ignore[arg-type]
    text = fold(value)
    if text in MISSING or text in TRUTH:
        return TRUTH.get(text, np.nan), TRUTH.get(text, np.nan), False
    text = _ORNAMENTS.sub("", text).replace("\u2212", "-")
    text = f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text
    bare, unit = text.removesuffix("%"), 100 if text.endswith("%") else 1
    point, comma = (
        float(bare.replace(other, "").replace(mark, ".")) / unit
        if _NUMERALS[mark].fullmatch(bare)
        else np.nan
        for mark, other in (".,", ",.")
    )
    return point, comma, point != point and comma != comma


def numerals(column: pd.Series) -> Numerals:
    """True and yes are 1, and a typed duration is its seconds."""
    column, none = native(column), np.zeros(len(column), dtype=bool)
    if types.is_complex_dtype(column):
        refuse(column, column.notna(), "is not a real number")
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if types.is_numeric_dtype(column):
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
        return Numerals(values, values, none)
    if isinstance(column.dtype, pd.StringDtype):
        # Most files hold plain numbers, which Arrow reads many times faster than the loop below.
        with contextlib.suppress(pa.ArrowInvalid):
            text = pa.array(column.array)
            point = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
            dotted, grouped = (
                np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))
                for pattern in (r"\.", r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
            )
            comma = np.where(dotted, np.nan, point)
            comma[grouped] = np.round(1000 * point[grouped])
            return Numerals(point, comma, none)
    index, found = distinct(column)
    point, comma, unread = np.array([_numeral(value) for value in found]).T[:, index]
    return Numerals(point, comma, unread > 0)


def decimal_mark(columns: Iterable[Numerals]) -> str | None:
    """The one that most of these numbers show, if any does."""
    lead = sum(int(c.only_with(",").sum()) - int(c.only_with(".").sum()) for c in columns)
    return None if lead == 0 else ".,"[lead > 0]


def own_decimal_mark(column: pd.Series, read: Numerals) -> str | None:
    """The one that a column shows. It must not show both."""
    mark = decimal_mark([read])
    if (odd := read.only_with("." if mark == "," else ",")).any():
        refuse(column, odd, "has another decimal mark than the other numbers in the column")
    return mark


def settle(column: pd.Series, read: Numerals, decimal: str | None) -> np.ndarray:
    """The numbers, with NaN for gaps. ``decimal`` decides only cells like 1,250 and 1.250.

    With no mark, 1.250 is what Python takes it for.
    """
    if read.unread.any():
        refuse(column, read.unread, f"is not a number. {MEND}")
    doubtful = np.abs(read.point) > np.abs(read.comma)
    if decimal == DISPUTED:
        doubtful |= np.abs(read.point) < np.abs(read.comma)
    if decimal in (None, DISPUTED) and doubtful.any():
        why = ", as other cells do not have the expected decimal mark" if decimal else ""
        refuse(
            column,
            doubtful,
            f"could have a decimal comma or point, or a thousands separator{why}. Convert the "
            "column to numbers, or give the command --decimal",
        )
    first, second = (read.comma, read.point) if decimal == "," else (read.point, read.comma)
    values = np.where(np.isnan(first), second, first)
    if np.isinf(values).any():
        refuse(column, np.isinf(values), "is not finite")
    return values


def numbers(column: pd.Series) -> np.ndarray:
    """Those of a column that no model remembers, such as a target or weights."""
    read, told = numerals(column), column.attrs
    mark = own_decimal_mark(column, read) or told.get(GIVEN_DECIMAL) or told.get(FILE_DECIMAL)
    return settle(column, read, mark)
