"""Finds the rows of a sheet that sum up other rows."""

import numpy as np
import pandas as pd

from saltus.tabular import cells

_TOTAL = r"(?i)(?:^|\W)(?:(?:sub)?totals?|sum|summe|gesamt|totaal|totale)(?:\W|$)"
_AVERAGE = r"(?i)^\W*(?:average|avg|mean)\W*$"
# A sheet shows rounded figures, and adds up the unrounded ones.
_TOLERANCE = 5e-3
# With fewer rows above it, a row is often the largest by chance.
_ROWS_TO_EXCEED = 8


def _numbers(column: pd.Series) -> np.ndarray:
    read = cells.numerals(column)
    comma = (cells.decimal_mark([read]) or column.attrs.get(cells.FILE_DECIMAL)) == ","
    values = read.comma if comma else read.point
    return np.where(np.isfinite(values), values, np.nan)


def label_among(texts: pd.Series) -> str | None:
    """The first of a row's cells that could name a total."""
    return next(iter(texts[texts.str.contains(_TOTAL)]), None)


def find(frame: pd.DataFrame, labels: pd.Series) -> np.ndarray:
    """Marks them. ``labels`` holds the cell that names each row.

    "Total" may also be a category, so the label is not enough: the row's numbers must agree.
    """
    averages = labels.str.contains(_AVERAGE).to_numpy()
    labelled = averages | labels.str.contains(_TOTAL).to_numpy()
    if not labelled.any() or np.sum(~labelled) < 2:
        return np.zeros(len(frame), dtype=bool)
    rows = np.flatnonzero(labelled)
    above = np.cumsum(~labelled)[rows]
    # For each such row, how many of its numbers there are, are sums, are means, and top the rest.
    numbers, sums, means, tops = np.zeros((4, len(rows)))
    for _, column in frame.items():
        values = _numbers(column)
        own, data = values[rows], np.where(labelled, np.nan, values)
        total, count = np.nancumsum(data)[rows], np.cumsum(~np.isnan(data))[rows]
        own = np.where((own != 0) & (count > 0), own, np.nan)
        numbers += ~np.isnan(own)
        subtotal = np.where(np.diff(above, prepend=0) > 1, np.diff(total, prepend=0), np.nan)
        sums += np.isclose(own, total, _TOLERANCE, 0) | np.isclose(own, subtotal, _TOLERANCE, 0)
        means += np.isclose(own, total / np.maximum(count, 1), 4 * _TOLERANCE, 0)
        tops += (np.abs(own) > 2 * np.fmax.reduce(np.abs(data))) & (count >= _ROWS_TO_EXCEED)
    # The last rows, if their labels occur nowhere else, need less proof than those among the data.
    foot = (above == np.sum(~labelled)) & ~labels.iloc[rows].duplicated(keep=False).to_numpy()
    alone = (frame.iloc[rows].count(axis=1).to_numpy() == 1) & (frame.shape[1] > 1)
    added = (2 * sums >= numbers) & (sums > 0) & ~averages[rows]
    averaged = (2 * (sums + means) > numbers) & (above >= _ROWS_TO_EXCEED)
    summary = np.zeros(len(frame), dtype=bool)
    summary[rows] = np.where(
        foot,
        added | averaged | alone | (tops > 0),
        added & added[~foot & ~averages[rows]].all(),
    )
    return summary
