"""Finds the table in a grid of cells, among titles, blank rows, totals and notes."""

import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from saltus.data.arrays import DataWarning
from saltus.tabular import cells, totals

MAX_TITLE_LINES = 100
_CELLS_TO_SEARCH, _CELLS_TO_READ = 1 << 15, 200  # for the file's decimal mark
# Ends as a number does whose mark cannot be a thousands separator.
_TELLING = (
    r"^\D{0,4}(?:[\d ']*(?:[.,]\d{3})*[.,](?:\d\d?|\d{4,})|0[.,]\d+|\d+(?:[.,]\d{3}){2,})\D{0,4}$"
)
_NOTE = re.compile(r"[^\W\d]\W*\s|^#|^```")


class NoHeader(Exception):
    """Holds the likeliest row."""


def find_header(splits: list[list[list[str]]], wanted: Collection[str]) -> tuple[int, int]:
    """Of several ways to split a file's first rows, the best, and its header's row.

    That is the first with the most of the wanted names. A title may hold one, but has few cells.
    """
    folded = {cells.fold(name) for name in wanted}
    filled = [[[cell for cell in row if cell.strip()] for row in rows] for rows in splits]
    widest = max((row for rows in filled for row in rows), key=len, default=[])
    marks = {}
    for split, rows in enumerate(filled):
        widths = np.array([len(row) for row in splits[split]])
        for at, row in enumerate(rows):
            # One call for the row, since a wide table has thousands of cells.
            names = cells.fold("\0".join(row)).split("\0")
            if found := len(folded.intersection(map(str.strip, names))):
                # The right separator cuts the rows below into as many cells as the header.
                below = widths[at + 1 :]
                regular = 2 * np.sum(below >= widths[at]) >= np.count_nonzero(below)
                wide = 2 * len(row) > max(map(len, rows))
                marks[split, at] = found, len(row) > 1 and regular, wide, -at, len(row)
    if not marks:
        raise NoHeader([cell.strip() for cell in widest])
    return max(marks, key=marks.__getitem__)


class Grid(NamedTuple):
    """The cells from the header down. One array holds them all, so no step loops over columns."""

    text: pa.Array  # column after column, trimmed
    filled: np.ndarray  # [row, column]
    lines: np.ndarray  # each row's number in the file
    values: pd.DataFrame | None = None  # of a workbook, whose cells have types

    @classmethod
    def of_text(cls, frame: pd.DataFrame, first_line: int) -> "Grid":
        parts = [column.array.__arrow_array__() for _, column in frame.items()]
        text = pa.concat_arrays([chunk for part in parts for chunk in part.chunks])
        text = pc.utf8_trim(text.fill_null(""), " \u00a0")

        def by_row(values: pa.Array) -> np.ndarray:
            return np.asarray(values).reshape(frame.shape, order="F")

        heights = 1 + by_row(pc.count_substring(text, "\n")).sum(axis=1)
        filled = (by_row(pc.binary_length(text)) > 0) & ~by_row(pc.utf8_is_space(text))
        return cls(text, filled, first_line + np.cumsum(heights) - heights)

    @classmethod
    def of_values(cls, frame: pd.DataFrame, first_line: int) -> "Grid":
        grid = cls.of_text(frame.astype("str"), first_line)
        return grid._replace(lines=first_line + np.arange(len(frame)), values=frame)

    def at(self, rows: np.ndarray | int, columns: np.ndarray | int) -> pa.Array:
        """The text of these cells, and null for the empty ones."""
        index = np.ravel(columns * len(self.lines) + rows)
        return self.text.take(pa.array(index, mask=~np.ravel(self.filled[rows, columns])))


def _data_rows(grid: Grid, columns: np.ndarray) -> np.ndarray:
    """Those that are not blank, the header again, or a note at the foot."""
    rows = again = np.flatnonzero(grid.filled.any(axis=1))[1:]
    for column in columns:
        if not len(again):
            break
        header = (grid.at(0, column)[0].as_py() or "").lstrip("\ufeff")
        text = pc.utf8_ltrim(grid.at(again, column).fill_null(""), "\ufeff")
        again = again[np.asarray(pc.equal(text, header))]
    rows = np.setdiff1d(rows, again, assume_unique=True)
    while len(rows) and len(columns) > 1 and not grid.filled[rows[-1], columns[1:]].any():
        if not _NOTE.search(grid.at(rows[-1], columns[0])[0].as_py()):
            break
        rows = rows[:-1]
    return rows


def _decimal_mark(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> str | None:
    """The one that the file's numbers use, if any of them tells."""
    text = grid.at(rows[:: len(rows) * len(columns) // _CELLS_TO_SEARCH + 1], columns[:, None])
    telling = text.filter(pc.match_substring_regex(text, _TELLING))
    some = telling[:: len(telling) // _CELLS_TO_READ + 1]
    return cells.decimal_mark([cells.numerals(pd.Series(some, dtype="str"))])


def _labels(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> pd.Series:
    """Each row's first cell. The last row's may be a sum, with the word "Total" further right."""
    labels = pd.Series(grid.at(rows, grid.filled[rows].argmax(axis=1)), dtype="str")
    if len(rows) and (
        word := totals.label_among(pd.Series(grid.at(rows[-1], columns), dtype="str"))
    ):
        labels.iloc[-1] = word
    return labels


def table(grid: Grid, path: Path) -> pd.DataFrame:
    """The rows of data, indexed by their line, and the columns that hold anything."""
    columns = np.flatnonzero(grid.filled.any(axis=0))
    names = [
        " ".join((name or f"Unnamed: {place}").replace("\ufeff", "").split())
        for place, name in zip(columns, grid.at(0, columns).to_pylist(), strict=True)
    ]
    folded = pd.Index(map(cells.fold, names))
    if folded.has_duplicates:
        twice = names[np.argmax(folded.duplicated())]
        raise ValueError(f"{path} has two columns named {twice!r} at line {grid.lines[0]}.")
    rows = _data_rows(grid, columns)
    if grid.values is None:
        text = pd.array(grid.at(rows, columns[:, None]), dtype="str")
        parts = (text[at * len(rows) : (at + 1) * len(rows)] for at in range(len(columns)))
        frame = pd.DataFrame(dict(zip(names, parts, strict=True)), copy=False)
        frame.attrs[cells.FILE_DECIMAL] = _decimal_mark(grid, rows, columns)
    else:
        frame = grid.values.where(grid.filled).iloc[rows, columns].set_axis(names, axis=1)
    frame.index = pd.Index(grid.lines[rows], name="line")
    labels = _labels(grid, rows, columns)
    if (summary := totals.find(frame, labels)).any():
        first, more = np.argmax(summary), summary.sum() - 1
        others = f", as are {more:,} more like it" if more else ""
        message = f"Line {frame.index[first]} of {path} ({labels[first]!r}) sums up other rows"
        warnings.warn(f"{message}, and is skipped{others}.", DataWarning, stacklevel=2)
        frame = frame[~summary]
    return frame
