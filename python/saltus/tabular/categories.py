"""Decides which spellings are one category, and finds a cell's category again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from saltus.tabular import cells
from saltus.tabular.evidence import Evidence


class Grouping(NamedTuple):
    """A column's categories. Each is named by its commonest spelling, and the gap by ""."""

    rows: dict[str, np.ndarray]  # the rows' numbers, by category
    verbatim: set[str]  # those that no other spelling may stand for
    kept_apart: set[str]  # those that only the evidence kept from merging


def _by(key: Callable[[str], str], spellings: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for spelling in spellings:
        groups[key(spelling)].append(spelling)
    return groups


def _rows_by_spelling(column: pd.Series, declared: bool) -> dict[str, np.ndarray]:
    """The commonest comes first."""
    index, values = cells.distinct(column)
    spelled = [cells.spell(value) if declared else cells.spell(value).strip() for value in values]
    merged, spellings = pd.factorize(np.array(spelled, dtype=object), sort=True)
    index = merged[index]
    counts = np.bincount(index, minlength=len(spellings))
    rows = np.split(np.argsort(index, kind="stable"), np.cumsum(counts)[:-1])
    return {spellings[at]: rows[at] for at in np.argsort(-counts, kind="stable") if counts[at]}


def group(
    column: pd.Series, declared: bool, evidence: Evidence, gaps: frozenset[str] = cells.MISSING
) -> Grouping:
    """Declared categories stay as written. Other spellings merge unless the evidence objects."""
    rows = _rows_by_spelling(column, declared)
    if declared:
        listed = map(cells.spell, getattr(column.dtype, "categories", ()))
        alike = _by(cells.fold, {*rows, *listed}).values()
        return Grouping(rows, {name for names in alike if len(names) > 1 for name in names}, set())

    result = Grouping({}, set(), set())

    def joined(spellings: list[str]) -> np.ndarray:
        return np.concatenate([rows[spelling] for spelling in spellings])

    def split(parts: list[list[str]]) -> list[list[str]]:
        """The parts, or all as one. A spelling seen once goes with the commonest."""
        if len(parts) == 1 or not evidence.tells_apart(list(map(joined, parts))):
            return [[spelling for part in parts for spelling in part]]
        lone = [part[0] for part in parts[1:] if len(joined(part)) == 1]
        return [parts[0] + lone, *(part for part in parts[1:] if len(joined(part)) > 1)]

    for key, spellings in _by(lambda text: cells.loose(cells.fold(text), gaps), rows).items():
        # First "None" against a gap and 01 against 1, and then AA against Aa.
        families = split(list(_by(cells.fold, spellings).values()))
        parts = []
        for family in families:
            cases = split([[spelling] for spelling in family])
            result.verbatim.update(part[0] for part in cases[1:])
            parts += cases
        for part in parts:
            name = "" if "" in part or (key == "" and len(parts) == 1) else part[0]
            result.rows[name] = joined(part)
            if len(parts) > 1:
                result.kept_apart.add(name)
    return result


def finder(
    names: Iterable[str], verbatim: Collection[str] = (), gaps: frozenset[str] = cells.MISSING
) -> Callable[[object], str | None]:
    """A function from a cell to the name that is spelled most like it, if any is."""
    exact, verbatim = dict.fromkeys(names), set(verbatim)
    folded = {cells.fold(name): name for name in reversed(exact) if name not in verbatim}
    # A gap is never taken for a category that is only spelled like one.
    padded = {key: name for text, name in folded.items() if (key := cells.loose(text, gaps))}
    similar = padded | folded

    def find(value: object) -> str | None:
        spelling = cells.spell(value)
        for text in (spelling, spelling.strip()):
            if text in exact:
                return text
        text = cells.fold(spelling)
        if text in similar:
            return similar[text]
        key = cells.loose(text, gaps)
        return key if key in exact else similar.get(key)

    return find
