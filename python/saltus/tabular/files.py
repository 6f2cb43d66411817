"""Reads a table from a CSV, TSV, Excel or Parquet file. Cells of text stay text."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from pyarrow import dataset

from saltus.tabular import cells, sheets
from saltus.tabular.sheets import MAX_TITLE_LINES, NoHeader

EXCEL, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_MAX_TITLE_CHARACTERS = 1 << 16
_SPARE_CELLS = 64  # after a row's last, which may be blank


class Reading(NamedTuple):
    """What the user has said about a file. ``None`` is found from the file itself."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    day_first: bool | None = None


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each record's last line and its cells."""
    if len(separator) > 1:
        return [(at + 1, re.split(separator, line.strip())) for at, line in enumerate(lines)]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, row) for row in reader]
    except csv.Error:  # With the wrong separator, a wide row is one enormous cell.
        return []


def _read_text(path: Path, wanted: Collection[str], reading: Reading) -> sheets.Grid:
    # A pipe can be read only once.
    piped = None if path.is_file() else path.read_bytes()

    def parse(separator: str, width: int, **options: Any) -> pd.DataFrame:
        return pd.read_csv(
            path if piped is None else io.BytesIO(piped),
            sep=separator,
            engine="c" if len(separator.encode()) == 1 else "python",
            encoding=reading.encoding,
            header=None,
            names=range(width),
            dtype=pd.ArrowDtype(pa.large_string()),
            na_filter=False,
            skip_blank_lines=False,
            **options,
        )

    head = parse(_NO_SEPARATOR, 1, nrows=MAX_TITLE_LINES, quoting=csv.QUOTE_NONE)[0]
    lines = (
        head[head.str.len().cumsum().shift(fill_value=0) < _MAX_TITLE_CHARACTERS] + "\n"
    ).tolist()
    given = "\t" if reading.separator in ("tab", "\\t") else reading.separator
    marks = [given] if given else [*(m for m in _SEPARATORS if m in "".join(lines)), _NO_SEPARATOR]
    splits = [_records(lines, mark) for mark in marks]
    best, first = sheets.find_header([[row for _, row in rows] for rows in splits], wanted)
    width = len(splits[best][first][1])
    # A single column has no separator, so a comma in it is a decimal mark.
    separator = marks[best] if width > 1 or given else _NO_SEPARATOR
    options = {"skiprows": first, "skipinitialspace": True}
    try:
        frame = parse(separator, width, **options)
    except pd.errors.ParserError:
        frame = parse(separator, width + _SPARE_CELLS, low_memory=False, **options)
    grid = sheets.Grid.of_text(frame, splits[best][first - 1][0] + 1 if first else 1)
    if (long := grid.filled[:, width:].any(axis=1)).any():
        raise ValueError(
            f"{path} has more cells at line {grid.lines[long][0]} than the {width} of its header. "
            "Put quotes around any cell that holds the separator."
        )
    return grid


def _read_excel(path: Path, wanted: Collection[str], sheet: str | None) -> sheets.Grid:
    failure = NoHeader([])
    with pd.ExcelFile(path) as book:
        for name in book.sheet_names if sheet is None else [sheet]:
            frame = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
            head = frame[:MAX_TITLE_LINES].astype("str").fillna("").to_numpy().tolist()
            try:
                first = sheets.find_header([head], wanted)[1]
            except NoHeader as error:
                failure = error
            else:
                return sheets.Grid.of_values(frame[first:], first + 1)
    raise failure


def _read_parquet(path: Path) -> pd.DataFrame:
    partitioning = None
    if path.is_dir():
        # Folder names are text. Arrow would make 01 a number, and pandas every year a category.
        found = dataset.dataset(path, partitioning="hive")
        if not found.files:
            raise ValueError(f"{path} is a folder with no Parquet files in it.")
        stored = next(found.get_fragments()).physical_schema.names
        keys = [(name, pa.string()) for name in found.schema.names if name not in stored]
        partitioning = dataset.partitioning(pa.schema(keys), flavor="hive") if keys else None
    # Without nullable types, one gap would round a column of 64-bit integers to floats.
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable", partitioning=partitioning)
    return frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)


def read_table(
    path: Path, wanted: Collection[str], reading: Reading, also: Collection[str] = ()
) -> pd.DataFrame:
    """The table whose header holds the ``wanted`` names. A folder is read as Parquet.

    Those, and the ones in ``also``, are matched whatever their case, and keep the given spelling.
    """
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , but is {reading.decimal!r}.")
    suffix = path.suffix.lower()
    path.stat()  # for the operating system's own errors
    try:
        if suffix in PARQUET or path.is_dir():
            frame = _read_parquet(path)
        elif suffix in EXCEL:
            frame = sheets.table(_read_excel(path, wanted, reading.sheet), path)
        else:
            frame = sheets.table(_read_text(path, wanted, reading), path)
    except NoHeader as error:
        raise ValueError(
            f"{path} has no header with {', '.join(map(repr, list(wanted)[:8]))} in its first "
            f"{MAX_TITLE_LINES} lines. The likeliest holds {error.args[0][:20]}."
        ) from None
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {reading.encoding} text ({error}). Give its --encoding."
        ) from None
    except (MemoryError, Warning):
        raise
    except Exception as error:  # Each format's library has its own.
        if str(path) in str(error):
            raise
        raise ValueError(f"Cannot read {path}: {str(error).strip()}") from None
    if frame.empty:
        raise ValueError(f"{path} has a header, but no rows.")
    spelled = {cells.fold(name): name for name in (*also, *wanted)}
    # Parquet allows names that differ only in case.
    exact = {*also, *wanted}.intersection(frame.columns)
    spelled = {key: name for key, name in spelled.items() if name not in exact}
    frame.columns = [spelled.get(cells.fold(name), name) for name in frame.columns.tolist()]
    given = {cells.GIVEN_DECIMAL: reading.decimal, cells.GIVEN_DAY_FIRST: reading.day_first}
    frame.attrs = {key: value for key, value in given.items() if value is not None} | {
        cells.FILE_DECIMAL: frame.attrs.get(cells.FILE_DECIMAL)
    }
    return frame
