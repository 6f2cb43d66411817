"""What a model remembers about one column, and how it reads that column again."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from saltus.tabular import categories, cells, missing, times

PERIODS = {"day": times.DAY, "week": 7 * times.DAY, "year": 365.2425 * times.DAY}
_MOST_SHOWN = 8


@dataclass(frozen=True)
class Column:
    place: int  # among the table's columns
    kind: str  # "number", "date", "time" (of day), "duration" or "category"
    missing: tuple[str, ...] = ()  # codes for a gap, as the user named them
    decimal: str | None = None  # the mark, if the training table showed one

    categories: tuple[str, ...] = ()  # those with an input of their own; the gap is ""
    rare: tuple[str, ...] = ()  # those that share one more input
    declared: bool = False  # whether the column had the category type
    verbatim: tuple[str, ...] = ()  # categories that no other spelling may stand for
    kept_apart: tuple[str, ...] = ()  # spellings that the target kept from merging

    cycles: tuple[str, ...] = ()
    day_first: bool | None = None
    zone: str | None = None
    # From a file of format 1, which knew neither its zone nor its decimal mark. Such a column
    # drops a typed zone, converts a written one to UTC, and takes notations from the rows at hand.
    legacy: bool = False

    def describe(self) -> str:
        if self.kind == "category":
            count = len(set(self.categories + self.rare) - {""})
            shared = f", of which the {len(self.rare):,} rarest share one input" * bool(self.rare)
            apart = f", with {listed(self.kept_apart)} kept apart" if self.kept_apart else ""
            return f"category of {count:,} value{'s' * (count != 1)}{shared}{apart}"
        if self.kind == "time":
            return "time of day"
        zone = f" in {self.zone}" if self.zone else ""
        cycles = f", with the time of {' and '.join(self.cycles)}" if self.cycles else ""
        return f"{self.kind}{zone}{cycles}"

    def show(self, value: float) -> str:
        """One of the column's numbers, for a message."""
        if self.kind == "date":
            return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00")
        return missing.show(value)

    @functools.cached_property
    def missing_numbers(self) -> np.ndarray:
        """The named codes, in the units that the column is read in."""
        if self.kind == "date" and self.missing:
            return times.stamps(pd.Series(self.missing)).day_first
        return missing.as_numbers(self.missing if self.kind == "number" else ())

    def seconds(self, column: pd.Series) -> np.ndarray:
        """Of a date on the model's clock, of a time of day, or of a duration."""
        typed_zone = isinstance(column.dtype, pd.DatetimeTZDtype)
        column = missing.blank(column, self.missing)
        if self.kind != "date":
            return times.spans(column, bare_seconds=self.kind == "duration")
        read = times.stamps(column)
        order = column.attrs.get(cells.GIVEN_DAY_FIRST, self.day_first)
        if self.legacy and (own := times.own_order(column, read)) is not None:
            order = own
        clock = times.as_written(column, read, order)
        clock[missing.among(clock, self.missing_numbers)] = np.nan
        if self.legacy:
            return clock if typed_zone else clock - np.nan_to_num(read.offset)
        return times.in_zone(column, clock, read.offset, self.zone)

    def waves(self, seconds: np.ndarray) -> np.ndarray:
        """A sine for each cycle and then a cosine, and zeros for a missing date."""
        angles = 2 * np.pi * seconds[:, None] / np.array([PERIODS[name] for name in self.cycles])
        return np.nan_to_num(np.c_[np.sin(angles), np.cos(angles)])

    @property
    def extra_inputs(self) -> list[tuple[str, str]]:
        """A label for each input besides a number's own."""
        waves = [(wave, cycle) for wave in ("sine", "cosine") for cycle in self.cycles]
        own = [("category", name) for name in self.categories]
        return waves + own + [("rare", "")] * bool(self.rare)

    @functools.cached_property
    def _inputs(self) -> dict[str | None, int]:
        places: dict[str | None, int] = {name: at for at, name in enumerate(self.categories)}
        return places | dict.fromkeys(self.rare, len(places))

    def finder(self) -> Callable[[object], str | None]:
        return categories.finder(self.categories + self.rare, self.verbatim)

    def input_of(self, column: pd.Series) -> np.ndarray:
        """Which of the column's indicators each cell sets, or -1 for an unknown category."""
        index, values = cells.distinct(missing.blank(column, self.missing))
        find = self.finder()
        return np.array([self._inputs.get(find(value), -1) for value in values])[index]

    def indicators(self, column: pd.Series) -> np.ndarray:
        return self.input_of(column)[:, None] == np.arange(len(self.extra_inputs))


def listed(names: Sequence[str]) -> str:
    shown = [repr(name) if name else "the gaps" for name in names[:_MOST_SHOWN]]
    if len(names) > _MOST_SHOWN:
        shown.append(f"{len(names) - _MOST_SHOWN:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def read_numbers(pairs: Sequence[tuple[Column, pd.Series]], rows: int) -> np.ndarray:
    """[row, column], for columns that are not categories, with NaN for gaps and named codes."""
    values = np.empty((len(pairs), rows))
    numerals = {}
    for at, (column, series) in enumerate(pairs):
        if column.kind != "number":
            values[at] = column.seconds(series)
        elif isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
            values[at] = series.to_numpy()
            if np.isinf(values[at]).any():
                cells.refuse(series, np.isinf(values[at]), "is not finite")
        else:
            numerals[at] = cells.numerals(missing.blank(series, column.missing))

    def disagrees(at: int, mark: str | None) -> bool:
        return bool(numerals[at].only_with("." if mark == "," else ",").any())

    # Other cells never change how one is read. They can only show that it would be misread.
    disputed = any(disagrees(at, pairs[at][0].decimal) for at in numerals)
    for at, read in numerals.items():
        column, series = pairs[at]
        given = series.attrs.get(cells.GIVEN_DECIMAL)
        if column.legacy:
            mark = cells.decimal_mark([read]) or given or series.attrs.get(cells.FILE_DECIMAL)
        elif given:
            mark = cells.DISPUTED if disagrees(at, given) else given
        else:
            mark = cells.DISPUTED if disputed else column.decimal
        values[at] = cells.settle(series, read, mark)
    for row, (column, _) in zip(values, pairs, strict=True):
        if column.kind == "number" and column.missing:
            row[missing.among(row, column.missing_numbers)] = np.nan
    return values.T
