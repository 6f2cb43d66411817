"""Writes a table in the format that a file's name asks for. Text stays text."""

import csv
import datetime
import decimal
import tempfile
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
from pandas.api import types

from saltus.io.atomic import replacing
from saltus.tabular.files import EXCEL, PARQUET

_COMPRESSED = (".gz", ".bz2", ".xz", ".zip", ".zst", ".tar")
_OTHER_FORMATS = (*EXCEL, *PARQUET, ".xlsb", ".json", ".jsonl", ".feather", ".arrow", ".7z", ".lz4")
# Excel's limits.
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_DIGITS = 1 << 20, 1 << 14, 32_767, 15


def format_of(path: Path) -> str:
    """``"parquet"``, ``"xlsx"``, ``"tsv"`` or, for any name that claims no other, ``"csv"``."""
    name = Path(path.name.lower())
    if name.suffix in (*PARQUET, ".xlsx"):
        return "xlsx" if name.suffix == ".xlsx" else "parquet"
    while name.suffix in _COMPRESSED:
        name = Path(name.stem)
    if name.suffix in _OTHER_FORMATS:
        raise ValueError(
            f"Cannot write {path} in the format that its name asks for. End the name with .csv, "
            ".tsv, .csv.gz, .xlsx or .parquet."
        )
    return "tsv" if name.suffix == ".tsv" else "csv"


def _defused(column: pd.Series) -> pd.Series:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    if types.is_numeric_dtype(column):
        return column
    text = column.astype("str")
    risky = text.str.match(r"\s*[-=+@]|[\t\r]") & ~text.str.fullmatch(
        r" *[-+]?\d*[.,]?\d+([eE][-+]?\d+)?\s*"
    )
    return text.mask(risky, "'" + text)


def write_text(frame: pd.DataFrame, out: Path | TextIO, separator: str = ",") -> None:
    names = _defused(pd.Series(frame.columns, dtype="str"))
    columns = [_defused(column) for _, column in frame.items()]
    # The csv module quotes a line feed but not a lone carriage return, at which readers split too.
    returns = any(c.str.contains("\r").any() for c in (names, *columns) if c.dtype == "str")
    pd.concat(columns, axis=1).to_csv(
        out,
        sep=separator,
        header=names.tolist(),
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if returns else csv.QUOTE_MINIMAL,
    )


def _for_sheet(value: Any) -> Any:
    """Text for whatever a cell cannot hold exactly."""
    if types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, int | decimal.Decimal):
        digits = decimal.Decimal(value).as_tuple().digits
        return value if len(digits) <= _EXACT_DIGITS else str(value)
    if isinstance(value, float):
        return value if abs(value) < float("inf") else str(value)
    timed = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return value if timed and getattr(value, "tzinfo", None) is None else str(value)


def _write_workbook(frame: pd.DataFrame, out: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    advice = "Write .csv or .parquet."
    if len(frame) >= _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise ValueError(f"A table of shape {frame.shape} does not fit on a sheet. {advice}")
    columns = [list(map(_for_sheet, [name, *column.tolist()])) for name, column in frame.items()]
    for column in columns:
        for text in (value for value in column if isinstance(value, str)):
            if len(text) > _CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
                raise ValueError(
                    f"Column {column[0]!r} has {text[:40]!r}, which is too long for a workbook or "
                    f"holds a control character. {advice}"
                )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            # openpyxl would take "=1+1" for a formula, and "#N/A" for an error.
            value = WriteOnlyCell(sheet, value)
            value.data_type = "s"
        return value

    for row in zip(*columns, strict=True):
        sheet.append(list(map(cell, row)))
    book.save(out)


def _write_parquet(frame: pd.DataFrame, out: Path) -> None:
    # A workbook's column may mix numbers and text, and a Parquet column has one type.
    mixed = [
        name
        for name, column in frame.items()
        if column.dtype == object and column.dropna().map(type).nunique() > 1
    ]
    frame = frame.astype(dict.fromkeys(mixed, "str"))
    frame.attrs = {}
    frame.to_parquet(out, index=False)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    kind = format_of(path)
    # pandas takes the compression, and the name inside an archive, from the file's own name.
    with replacing(path) as temporary, tempfile.TemporaryDirectory(dir=temporary.parent) as folder:
        named = Path(folder, path.name)
        if kind == "parquet":
            _write_parquet(frame, named)
        elif kind == "xlsx":
            _write_workbook(frame, named)
        else:
            write_text(frame, named, "\t" if kind == "tsv" else ",")
        named.replace(temporary)
