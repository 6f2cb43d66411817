"""Decides from a training column what kind it is, and what a model must remember about it."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from saltus.tabular import categories, cells, missing, times
from saltus.tabular.columns import PERIODS, Column
from saltus.tabular.evidence import Evidence

MAX_CATEGORIES = 64  # the rarest share one more input
_ROWS_FOR_KIND = 4096
_NUMBERING = r"(index|idx|no|nr|num|number)\.?$"
_IDENTIFIER = re.compile(
    rf"(^|[^a-z])(id|uuid|key|row)\.?$|^id[^a-z]|^#?$|^unnamed: \d+$|^(row[^a-z]?)?{_NUMBERING}"
)
# These end both "invoice number" and "Reynolds number".
_PERHAPS_IDENTIFIER = re.compile(rf"[^a-z]{_NUMBERING}")
_SERIAL_DIGITS = 6
_TREND_BINS = 5


class Training(NamedTuple):
    """What is known about the rows besides the column at hand."""

    target: Evidence
    counts: np.ndarray | None  # how many observations each row stands for


def kind_of(column: pd.Series) -> str:
    """Whatever most of the cells are. A column with no values counts as numbers."""
    column = cells.native(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype):
        return "date"
    if types.is_timedelta64_dtype(column):
        return "duration"
    if types.is_numeric_dtype(column):
        return "number"
    for some in (column.iloc[:: len(column) // _ROWS_FOR_KIND + 1], column):
        index, texts = cells.texts(some)
        counts = np.bincount(index, minlength=len(texts)) * np.array(list(map(bool, texts)))
        if counts.sum() > 64 or len(some) == len(column):
            break
    filled = [text for text in texts if text]
    if all(text in cells.TRUTH for text in filled):
        return "number"
    if all(map(str.isdecimal, filled)) and any(len(text) > 1 and text[0] == "0" for text in filled):
        return "category"
    worded = np.array([not text or text in cells.TRUTH for text in texts])[index]
    if np.sum(~(cells.numerals(some).unread | worded)) > counts.sum() / 2:
        return "number"
    return times.kind_of(texts, counts / counts.sum()) or "category"


def _is_identifier(column: pd.Series, kind: str, target: Evidence) -> bool:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(column.name)).casefold().strip()
    sure = _IDENTIFIER.search(name)
    if kind not in ("number", "category") or not (sure or _PERHAPS_IDENTIFIER.search(name)):
        return False
    if len(present := column.dropna()) <= 2 or not present.is_unique:
        return False
    if kind == "category":
        return True
    values = cells.numerals(column).point
    rows = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if len(rows) <= 2 or np.isinf(values).any() or np.any(values[rows] % 1):
        return False
    # Serial numbers run on with few holes, or have one length, and say nothing about the target.
    low, high = values[rows[[0, -1]]]
    serial = high - low < 2 * len(rows) or len(f"{low:.0f}") == len(f"{high:.0f}") >= _SERIAL_DIGITS
    return bool(sure or (serial and not target.tells_apart(np.array_split(rows, _TREND_BINS))))


def cycles_of(seconds: np.ndarray) -> tuple[str, ...]:
    """Those that the dates go through more than once, in at least three phases."""
    seconds = np.unique(seconds[~np.isnan(seconds)])
    # Months and quarters start on any day of the week, which then means nothing.
    days = seconds.astype(np.int64).astype("datetime64[s]")
    monthly = np.all(days == days.astype("datetime64[M]"))
    return tuple(
        name
        for name, period in PERIODS.items()
        if len(seconds) > 2
        and np.ptp(seconds) > 1.5 * period
        and len(np.unique(seconds % period)) > 2
        and not (monthly and name == "week")
    )


def _dates(blank: Column, column: pd.Series) -> Column:
    read = times.stamps(column)
    order = column.attrs.get(cells.GIVEN_DAY_FIRST, times.own_order(column, read))
    clock = times.as_written(column, read, order)
    zone = times.own_zone(column, clock, read.offset)
    cycles = cycles_of(times.in_zone(column, clock, read.offset, zone))
    return replace(blank, cycles=cycles, day_first=order, zone=zone)


def in_order(names: list[str]) -> tuple[str, ...]:
    """Alphabetical, so that neither case nor the order of rows changes the inputs."""
    return tuple(sorted(names, key=lambda name: (cells.fold(name), name)))


def as_categories(blank: Column, column: pd.Series, training: Training) -> Column:
    """A value of one row may be private, and teaches little, so it counts as unseen."""
    grouping = categories.group(column, blank.declared, training.target)
    weights = training.counts
    sizes = {
        name: len(rows) if weights is None else weights[rows].sum()
        for name, rows in grouping.rows.items()
    }
    names = {name: name for name, size in sizes.items() if size > 1 or not name}
    if not blank.declared:
        # Two rows may agree on a category and yet each spell it in a way of its own.
        index, values = cells.distinct(column)
        seen = np.bincount(index, weights, len(values))
        shared = {cells.spell(values[at]).strip() for at in np.flatnonzero(seen > 1)}
        for name in names.keys() - shared - grouping.verbatim - grouping.kept_apart:
            names[name] = cells.loose(cells.fold(name))
    ranked = [names[name] for name in sorted(in_order(list(names)), key=lambda n: -sizes[n])]
    return replace(
        blank,
        kind="category",
        categories=in_order(ranked[:MAX_CATEGORIES]),
        rare=in_order(ranked[MAX_CATEGORIES:]),
        verbatim=in_order([name for name in ranked if name in grouping.verbatim]),
        kept_apart=in_order([name for name in ranked if name in grouping.kept_apart]),
    )


def _categories(blank: Column, column: pd.Series, training: Training) -> Column | str:
    if not blank.declared and training.counts is None:
        keys = cells.categories(column)
        counts = keys.value_counts()
        if len(counts) > 2 and np.sum(counts == 1) > counts.sum() / 2:
            return "free text" if keys.str.count(" ").mean() > 2 else "an identifier"
    found = as_categories(blank, column, training)
    if any(found.categories):
        return found
    return "different in every row" if column.notna().any() else "empty"


def examine(
    place: int, column: pd.Series, codes: tuple[str, ...], training: Training
) -> Column | str:
    """How to read a column, or the reason for leaving it out."""
    column = missing.blank(column, codes)
    kind, declared = kind_of(column), isinstance(column.dtype, pd.CategoricalDtype)
    blank = Column(place, kind, codes, declared=declared)
    if training.counts is None and _is_identifier(column, kind, training.target):
        return "an identifier"
    if kind == "category":
        return _categories(blank, column, training)
    if kind == "number":
        read = cells.numerals(column)
        present = read.point[~np.isnan(read.point)]
        if not types.is_numeric_dtype(column) and np.isin(present, (0, 1)).all():
            # In a column of yes and no, "None" may be a third answer and not a gap.
            answers = as_categories(blank, column, training)
            if answers.kept_apart and not read.unread.any() and np.isnan(read.comma).any():
                return answers
        if not (len(present) or read.unread.any() or np.isfinite(read.comma).any()):
            return "empty"
        return replace(blank, decimal=cells.own_decimal_mark(column, read))
    if column.isna().all():
        return "empty"
    if kind == "date":
        return _dates(blank, column)
    return replace(blank, cycles=("day",) * (kind == "time"))


def with_decimal_marks(columns: list[Column], frame: pd.DataFrame) -> list[Column]:
    """A column that does not show its decimal mark takes that of the table."""
    shown = [column.decimal for column in columns if column.decimal]
    commonest = max(".,", key=shown.count) if shown else None
    mark = frame.attrs.get(cells.GIVEN_DECIMAL) or commonest or frame.attrs.get(cells.FILE_DECIMAL)
    return [c if c.decimal or c.legacy else replace(c, decimal=mark) for c in columns]


def extended(old: Column, column: pd.Series, training: Training) -> Column:
    """With the cycles or categories that more rows have brought. It is read as before."""
    if old.kind == "date":
        cycles = old.cycles + cycles_of(old.seconds(column))
        return replace(old, cycles=tuple(name for name in PERIODS if name in cycles))
    if old.kind != "category":
        return old
    new = as_categories(old, missing.blank(column, old.missing), training)
    find = new.finder()
    absent = [name for name in old.categories + old.rare if find(name) is None]
    room = MAX_CATEGORIES - len(new.categories)
    return replace(
        new,
        categories=in_order([*new.categories, *absent[:room]]),
        rare=in_order([*new.rare, *absent[room:]]),
        verbatim=in_order([*new.verbatim, *set(absent).intersection(old.verbatim)]),
    )
