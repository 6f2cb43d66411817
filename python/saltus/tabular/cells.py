"""Reads a column's cells as numbers, dates or categories, however people have spelled them."""

import contextlib
import re
import unicodedata
import warnings
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "<na>", "#n/a", "#na",
     "#div/0!", "#value!", "#null!", "#num!", "?", "-", "--", "\u2013", "\u2014", ".", "\\n")
)  # fmt: skip
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_ORNAMENTS = "[$\u20ac\u00a3\u00a5'\u2019 ]"
_DATE = (
    r"(?:\d{1,4}[-/. ](?:\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}|[a-z]{3,9} \d{1,2},? \d{4})(?:[t ].*)?"
)
# A lone comma or point before three digits could mark either decimals or thousands.
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_CODE = r"0\d+"
_WHOLE = re.compile(r"^(-?\d+)[.,]0+$")


def refuse(column: pd.Series, bad: Any, problem: str) -> NoReturn:
    """Raises for the first cell that ``bad`` marks. A file's rows are indexed by their line."""
    at = int(np.argmax(bad))
    place = (
        f"line {column.index[at]}" if column.index.name == "line" else f"row {at} (counted from 0)"
    )
    value = column.iloc[at]
    shown = value.item() if isinstance(value, np.generic) else value
    raise ValueError(f"Column {column.name!r} has {shown!r} at {place}, which {problem}.")


def fold(text: object) -> str:
    """Without differences of case, spacing and Unicode form."""
    plain = unicodedata.normalize("NFKC", str(text)).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(plain.split()).casefold()


def _distinct_texts(
    column: pd.Series, missing: frozenset[str]
) -> tuple[np.ndarray, list[str | None]]:
    """Each cell's place in a list of folded texts, in which a missing one is None."""
    typed = isinstance(column.dtype, pd.StringDtype)
    codes, distinct = pd.factorize(column.array if typed else column.to_numpy(dtype=object))
    folded = [None if (text := fold(value)) in missing else text for value in distinct.tolist()]
    return codes, [*folded, None]


def _spread(column: pd.Series, codes: np.ndarray, distinct: list[str | None]) -> pd.Series:
    return pd.Series(pd.array(distinct, dtype="str")[codes], column.index, name=column.name)


def texts(column: pd.Series) -> pd.Series:
    """The folded text of each cell, or NaN where it is missing."""
    return _spread(column, *_distinct_texts(column, MISSING))


def _grouped(mark: str, other: str) -> str:
    """A pattern for a number with this decimal mark, and perhaps the other between thousands."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)"
    return rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"


def _bare(text: pd.Series) -> pd.Series:
    """Without currency signs, percent signs and spaces."""
    text = text.str.replace("\u2212", "-").str.replace(_ORNAMENTS, "", regex=True)
    return text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.removesuffix("%")


def decimal_marks(text: pd.Series) -> tuple[int, int]:
    """How many cells are numbers only with a decimal point, and how many only with a comma."""
    text = _bare(text.dropna())
    point, comma = (text.str.fullmatch(_grouped(*marks)) for marks in (".,", ",."))
    return int((point & ~comma).sum()), int((comma & ~point).sum())


def _parse_numbers(column: pd.Series, text: pd.Series) -> np.ndarray:
    """NaN where a cell is missing or is no number. ``attrs["decimal"]`` settles a doubt."""
    bare = _bare(text)
    points, commas = decimal_marks(text) if bare.str.contains(",", regex=False).any() else (1, 0)
    either = bare.str.fullmatch(_EITHER)
    mark = "," if commas > points else "."
    if (
        either.any()
        and (column.attrs.get("decimal") or "," in "".join(bare[either]))
        and not any(decimal_marks(text))
    ):
        mark = column.attrs.get("decimal", "")
        if not mark:
            refuse(
                column,
                either,
                "could have a decimal comma or a thousands separator. Save it without "
                "separators, or give --decimal",
            )
    other = "." if mark == "," else ","
    readable = bare.str.fullmatch(f"{_grouped(mark, other)}|[-+]?inf(?:inity)?")
    plain = bare.where(readable).str.replace(other, "").str.replace(mark, ".")
    values = plain.astype(object).astype(np.float64).to_numpy()
    return np.where(text.str.endswith("%"), values / 100, values)


def _is_typed_number(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column) or types.is_timedelta64_dtype(column)


def _plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The quick way, for cells that Python reads as they are."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
        return np.asarray(column.array, dtype=np.float64)
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds().to_numpy()
    if types.is_complex_dtype(column):
        refuse(column, column.notna(), "is not a real number")
    if _is_typed_number(column) or column.attrs.get("decimal") != ",":
        with contextlib.suppress(TypeError, ValueError):
            if isinstance(column.dtype, pd.StringDtype):
                return column.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
            # Python also reads 1_000.
            if _is_typed_number(column) or "_" not in "".join(map(str, column.iloc[:64])):
                return column.to_numpy(dtype=np.float64, na_value=np.nan)
    return None


def numbers(column: pd.Series) -> np.ndarray:
    """NaN where a cell is missing. True and yes are 1."""
    values = _plain_numbers(column)
    if values is None:
        text = texts(column)
        truth = text.map(_TRUTH).to_numpy(dtype=np.float64)
        values = np.where(np.isnan(truth), _parse_numbers(column, text), truth)
        if (bad := np.isnan(values) & text.notna()).any():
            refuse(
                column,
                bad,
                "is not a number. Mend the cell or, if the column holds codes, mark it as "
                "categorical",
            )
    if np.isinf(values).any():
        refuse(column, np.isinf(values), "is not finite")
    return values


def _read_dates(text: pd.Series, format: str) -> pd.Series:
    return pd.to_datetime(text.str.upper(), format=format, errors="coerce", utc=True)


def dates(column: pd.Series, day_first: bool | None = None) -> tuple[np.ndarray, bool | None]:
    """Seconds since 1970, or NaN; and whether the day came first, if the cells had to say."""
    if not types.is_datetime64_any_dtype(column):
        text = texts(column)
        unread = text.notna().to_numpy()
        readings: dict[bool | None, pd.Series] = {None: _read_dates(text, "ISO8601")}
        if (rest := text[readings[None].isna() & unread]).size:
            readings = {}
            example = re.sub("[A-Z]{3,}", lambda word: word[0].title(), rest.iloc[0].upper())
            # The guesser takes no year of two digits.
            short = re.match(r"(\d\d?[-/.]\d\d?[-/.])(\d\d)(?!\d)(.*)", example)
            example = f"{short[1]}20{short[2]}{short[3]}" if short else example
            for first in (True, False):
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    format = guess_datetime_format(example, dayfirst=first) or "ISO8601"
                # Nobody writes the year and then the day, or the month first between points.
                if not re.match(r"%Y.%d|%m\.%d", format):
                    readings[first] = _read_dates(
                        text, format.replace("%Y", "%y") if short else format
                    )
        whole = {
            first: read for first, read in readings.items() if read.notna().sum() == unread.sum()
        }
        if not whole:
            best = max(
                readings.values(),
                key=lambda read: read.notna().sum(),
                default=text[:0].reindex(text.index),
            )
            refuse(column, best.isna().to_numpy() & unread, "is not a date like the others")
        if len(whole) == 2 and not whole[True].equals(whole[False]):
            if day_first is None:
                problem = "could have the day or the month first. Write dates as 2024-12-31"
                refuse(column, (whole[True] != whole[False]).to_numpy() & unread, problem)
            whole = {day_first: whole[day_first]}
        day_first, column = next(iter(whole.items())) if len(whole) == 1 else (None, whole[True])
    # A clock's time of day counts, so a typed time zone is dropped and not converted.
    elapsed = column.dt.tz_localize(None) - pd.Timestamp("1970-01-01").as_unit("s")
    return elapsed.dt.total_seconds().to_numpy(), day_first


def distinct_categories(
    column: pd.Series, missing: frozenset[str] = MISSING
) -> tuple[np.ndarray, list[str | None]]:
    """Each cell's place in a list of folded texts, in which 1 and 1.0 are the same."""
    codes, distinct = _distinct_texts(column, missing)
    return codes, [text and _WHOLE.sub(r"\1", text) for text in distinct]


def categories(column: pd.Series, missing: frozenset[str] = MISSING) -> pd.Series:
    """Each cell's, or NaN where it is missing."""
    return _spread(column, *distinct_categories(column, missing))


def kind_of(column: pd.Series) -> str:
    """``"number"``, ``"date"`` or ``"category"``: whatever most of the cells are."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_datetime64_any_dtype(column):
        return "date"
    if _is_typed_number(column):
        return "number"
    text = texts(column.iloc[:: len(column) // 4096 + 1]).dropna()
    text = text if len(text) > 64 else texts(column).dropna()
    if text.isin(_TRUTH).all():
        return "number"
    if text.str.fullmatch(_CODE).any() and text.str.fullmatch(r"\d+").all():
        return "category"
    bare = _bare(text)
    if bare.str.fullmatch(f"{_grouped('.', ',')}|{_grouped(',', '.')}").mean() > 0.5:
        return "number"
    return "date" if text.str.fullmatch(_DATE).mean() > 0.5 else "category"
