"""Reads a table from a CSV, TSV, Excel or Parquet file. Cells of text stay text."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from saltus.tabular import cells

MAX_TITLE_LINES = 100
_EXCEL, _PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_CELLS_FOR_DECIMALS = 1000
# A title is short, and splitting a wide table's lines one by one is slow.
_MAX_TITLE_CHARACTERS = 1 << 16
_SPARE_CELLS = 64  # after a row's last, which may be blank


class Reading(NamedTuple):
    """What the user has said about a file. ``None`` is found from the file itself."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None


class _NoHeader(Exception):
    """Holds the likeliest row."""


def _find_header(rows: Iterable[list[Any]], wanted: Collection[str]) -> int:
    """The first row with the most of the wanted names. A title may hold one, but has few cells."""
    filled = [
        [str(cell) for cell in row if not pd.isna(cell) and str(cell).strip()] for row in rows
    ]
    folded, widest = {cells.fold(name) for name in wanted}, max(filled, key=len, default=[])
    marks = [
        (len(folded.intersection(map(cells.fold, row))), 2 * len(row) > len(widest))
        for row in filled
    ]
    if not marks or max(marks)[0] == 0:
        raise _NoHeader(widest)
    return marks.index(max(marks))


def _split(text: str, separator: str | None, **options: Any) -> pd.DataFrame:
    """With no separator, pandas finds it from the first line."""
    engine = "c" if separator and len(separator.encode()) == 1 else "python"
    options |= {"dtype": "str", "na_filter": False, "skipinitialspace": True, "engine": engine}
    return pd.read_csv(
        io.StringIO(text), sep=separator, header=None, skip_blank_lines=False, **options
    )


def _read_text(
    path: Path, wanted: Collection[str], separator: str | None, encoding: str
) -> pd.DataFrame:
    try:
        with (
            get_handle(path, "rb", compression="infer", is_text=False) as file,
            io.TextIOWrapper(file.handle, encoding) as reader,
        ):
            text = reader.read()
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). Give its --encoding.") from None
    lines = text.removesuffix("\n").split("\n")

    def candidates() -> Iterator[list[Any]]:
        starts = np.cumsum([0, *map(len, lines[:MAX_TITLE_LINES])])[:-1]
        for line in lines[: starts.searchsorted(_MAX_TITLE_CHARACTERS)]:
            alone = line.strip().strip('"')
            if not any(mark in line for mark in separator or _SEPARATORS) or alone in wanted:
                yield [alone]
                continue
            try:
                row = _split(line, separator).iloc[0].tolist()
            except (ValueError, csv.Error):
                row = [alone]
            # pandas splits prose at its spaces.
            yield row if separator or len(row) <= max(map(line.count, _SEPARATORS)) + 1 else [alone]

    rows = list(candidates())
    first = _find_header(rows, wanted)
    width, lines = len(rows[first]), lines[first:]
    # The one that pandas found, for its faster reader. A single column has none.
    marks = (m for m in _SEPARATORS if width > 1 and [*_split(lines[0], m).iloc[0]] == rows[first])
    separator = separator or next(marks, "\x1f")
    most = np.clip(max(line.count(separator) for line in lines) + 1, width, width + _SPARE_CELLS)
    frame = _split("\n".join(lines) + "\n", separator, names=range(most)).fillna("")
    frame.index += first + 1
    if len(frame) < len(lines):
        breaks = sum(frame[place].str.count("\n").to_numpy() for place in frame)
        frame.index += np.r_[0, np.cumsum(breaks)[:-1]]
    spare = (frame.pop(place).str.strip() != "" for place in range(width, most))
    if (long := pd.Series(sum(spare), frame.index) > 0).any():
        raise ValueError(
            f"{path} has more cells at line {long.idxmax()} than the {width} of its header. "
            "Put quotes around any cell that holds the separator."
        )
    return frame


def _read_excel(path: Path, wanted: Collection[str], sheet: str | None) -> pd.DataFrame:
    failure = _NoHeader([])
    with pd.ExcelFile(path) as book:
        for name in book.sheet_names if sheet is None else [sheet]:
            frame = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
            frame.index += 1
            try:
                return frame.iloc[
                    _find_header(frame[:MAX_TITLE_LINES].to_numpy().tolist(), wanted) :
                ]
            except _NoHeader as error:
                failure = error
    raise failure


def _under_header(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Without blank rows and columns, repeats of the header, or notes at the foot."""
    text = grid.astype("str").apply(lambda column: column.str.strip())
    filled = text.notna() & (text != "")
    names = [
        " ".join(name.replace("\ufeff", "").split()) if present else f"Unnamed: {place}"
        for place, (name, present) in enumerate(zip(text.iloc[0], filled.iloc[0], strict=True))
    ]
    data = filled.any(axis=1) & (text.fillna("") != text.iloc[0].fillna("")).any(axis=1)
    if filled.any().sum() > 1:
        lone = (filled.sum(axis=1) == 1) & filled.loc[:, filled.any().idxmax()]
        words = text.loc[lone, filled.any().idxmax()].str.contains(r"[^\W\d]\W*\s|^#")
        note = words.reindex(text.index, fill_value=False)
        data &= ~(note & (data & ~note)[::-1].cumsum()[::-1].eq(0))
    frame = grid.set_axis(names, axis=1).loc[data.to_numpy(), filled.any().to_numpy()]
    folded = pd.Index(map(cells.fold, frame.columns))
    if folded.has_duplicates:
        twice = frame.columns[folded.duplicated()][0]
        raise ValueError(f"{path} has two columns named {twice!r} at line {grid.index[0]}.")
    return frame.mask(~filled.loc[data, filled.any()].to_numpy()).rename_axis("line")


def _decimal_mark(frame: pd.DataFrame) -> str | None:
    """The one that the file's numbers use, if any of them tells."""
    sample = frame[:_CELLS_FOR_DECIMALS]
    counts = [cells.decimal_marks(cells.texts(sample[name])) for name in sample]
    points, commas = np.sum(counts, axis=0)
    return None if points == commas else ".,"[int(commas > points)]


def read_table(
    path: Path, wanted: Collection[str], reading: Reading, also: Collection[str] = ()
) -> pd.DataFrame:
    """The table whose header holds the ``wanted`` names.

    Those, and the ones in ``also``, are matched whatever their case, and keep the given spelling.
    """
    separator, decimal, encoding, sheet = reading
    separator = "\t" if separator in ("tab", "\\t") else separator
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , but is {decimal!r}.")
    suffix = path.suffix.lower()
    with path.open("rb"):  # for the operating system's own errors
        pass
    try:
        if suffix in _PARQUET:
            frame = pd.read_parquet(path).rename(columns=str)
            frame = frame.reset_index(drop=not any(frame.index.names))
        elif suffix in _EXCEL:
            frame = _under_header(_read_excel(path, wanted, sheet), path)
        else:
            frame = _under_header(_read_text(path, wanted, separator, encoding), path)
            decimal = decimal or _decimal_mark(frame)
    except _NoHeader as error:
        raise ValueError(
            f"{path} has no header with {', '.join(map(repr, list(wanted)[:8]))} in its first "
            f"{MAX_TITLE_LINES} lines. The likeliest holds {error.args[0][:20]}."
        ) from None
    except (OSError, MemoryError):
        raise
    except Exception as error:  # Each format's library has its own.
        if str(path) in str(error):
            raise
        raise ValueError(f"Cannot read {path}: {error}") from None
    if frame.empty:
        raise ValueError(f"{path} has a header, but no rows.")
    spelled = {cells.fold(name): name for name in (*also, *wanted)}
    frame = frame.rename(columns=lambda name: spelled.get(cells.fold(name), name))
    frame.attrs["decimal"] = decimal
    return frame
