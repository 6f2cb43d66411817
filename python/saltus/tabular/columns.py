"""What each column of a data frame is, and the inputs that it becomes."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from saltus.tabular import cells

MAX_CATEGORIES = 64  # the rarest share one more input
_IDENTIFIER = re.compile(
    r"(^|[^a-z])(id|uuid|key|index|idx|row|no|nr|num|number)\.?$|^id[^a-z]|^#?$|^unnamed: \d+$"
)
_DAY = 86400.0
_PERIODS = {"day": _DAY, "week": 7 * _DAY, "year": 365.2425 * _DAY}


@dataclass(frozen=True)
class Column:
    place: int  # among the table's columns
    kind: str  # "number", "date" or "category"
    categories: tuple[str, ...] = ()  # the missing one is ""
    rare: tuple[str, ...] = ()
    cycles: tuple[str, ...] = ()
    day_first: bool | None = None

    def describe(self) -> str:
        if self.kind == "category":
            return f"category of {len(set(self.categories + self.rare) - {''}):,} values"
        if self.cycles:
            return f"date, with the time of {' and '.join(self.cycles)}"
        return self.kind

    def read(self, column: pd.Series) -> np.ndarray:
        """A number, or a date's seconds."""
        return (
            cells.numbers(column)
            if self.kind == "number"
            else cells.dates(column, self.day_first)[0]
        )

    def waves(self, seconds: np.ndarray) -> np.ndarray:
        """A sine and a cosine for each cycle, and zeros for a missing date."""
        angles = 2 * np.pi * seconds[:, None] / np.array([_PERIODS[name] for name in self.cycles])
        return np.nan_to_num(np.c_[np.sin(angles), np.cos(angles)])

    @property
    def extra_inputs(self) -> int:
        """Besides a number's own."""
        return 2 * len(self.cycles) + len(self.categories) + bool(self.rare)

    @functools.cached_property
    def _inputs(self) -> dict[str, int]:
        places = {name: place for place, name in enumerate(self.categories)}
        return places | dict.fromkeys(self.rare, len(places))

    def indicators(self, column: pd.Series) -> np.ndarray:
        """A category that training did not have is all zeros."""
        codes, distinct = cells.distinct_categories(column)
        inputs = np.array([self._inputs.get(name or "", -1) for name in distinct])
        return inputs[codes, None] == np.arange(self.extra_inputs)


def _cycles(seconds: np.ndarray) -> tuple[str, ...]:
    """Those that the dates go through more than once, in at least three phases."""
    seconds = seconds[~np.isnan(seconds)]
    return tuple(
        name
        for name, period in _PERIODS.items()
        if len(seconds) and np.ptp(seconds) > 1.5 * period and len(np.unique(seconds % period)) > 2
    )


def examine(place: int, column: pd.Series) -> Column | str:
    """How to read a column, or the reason for leaving it out."""
    kind, present = cells.kind_of(column), column.dropna()
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(column.name)).casefold().strip()
    if kind != "date" and _IDENTIFIER.search(name) and len(present) > 2 and present.is_unique:
        fractional = kind == "number" and cells.categories(present).str.contains("[.,]").any()
        if not fractional:
            return "an identifier"
    if kind == "number":
        return "empty" if np.isnan(cells.numbers(column)).all() else Column(place, kind)
    if kind == "date":
        seconds, day_first = cells.dates(column)
        return Column(place, kind, cycles=_cycles(seconds), day_first=day_first)

    keys = cells.categories(column)
    counts = keys.fillna("").value_counts().sort_index().sort_values(ascending=False, kind="stable")
    chosen = isinstance(column.dtype, pd.CategoricalDtype)
    if not chosen and keys.nunique() > 2 and np.sum(counts == 1) > keys.count() / 2:
        return "free text" if keys.str.count(" ").mean() > 2 else "an identifier"
    common = counts.index[:MAX_CATEGORIES]
    return Column(place, kind, tuple(sorted(common)), tuple(sorted(counts.index[MAX_CATEGORIES:])))
