"""Reads the target column of a file, and decides whether it holds numbers or classes."""

import numpy as np
import pandas as pd

from saltus.tabular import cells

_MOST_NUMBERED_CLASSES = 10
# Among labels, "none" is a class more often than a gap.
_NO_LABEL = cells.MISSING - {"none", "nil"}
_WORDS = {"true", "false", "yes", "no"}


def choose_task(column: pd.Series) -> tuple[str, str]:
    """The task, and the reason for it."""
    keys = cells.categories(column).dropna()
    if keys.empty:
        raise ValueError(f"Column {column.name!r} is empty, so there is nothing to fit.")
    if cells.kind_of(column) == "date":
        raise ValueError(
            f"Column {column.name!r} holds dates, and a target needs numbers or labels."
        )
    if cells.kind_of(column) == "category" or keys.isin(_WORDS).all():
        if keys.nunique() > max(len(keys) / 2, 20):
            raise ValueError(
                f"Column {column.name!r} has {keys.nunique():,} different labels in {len(keys):,} "
                "rows, too many for classes. If they are, give --task classification."
            )
        return "classification", "it holds labels"
    values = np.unique(pd.Series(cells.numbers(column)).dropna())
    if len(values) == 2:
        return "classification", "it has two values"
    if 2 < len(values) <= min(_MOST_NUMBERED_CLASSES, len(keys) / 3) and not np.any(values % 1):
        gaps = np.diff(values)
        # Ratings and counts are evenly spaced too, but seldom start at 0 or 1 and stop so soon.
        if values[0] <= 1 or gaps.max() > 2 * gaps.min():
            return "classification", f"it has only {len(values)} values, all whole"
    return "regression", f"it holds {len(values):,} different numbers"


def read_labels(column: pd.Series, known: np.ndarray | None = None) -> np.ndarray:
    """Each label in its commonest spelling, or in a known one; None where it is missing."""
    keys = cells.categories(column, _NO_LABEL)
    spelled = column.astype("str").str.split().str.join(" ").where(keys.notna())
    counts = pd.DataFrame({"key": keys, "spelled": spelled}).value_counts().sort_index()
    names = dict(counts.sort_values(kind="stable").index.tolist())
    if known is not None:
        names = dict(
            zip(cells.categories(pd.Series(known), frozenset()), known.tolist(), strict=True)
        )
        if (unknown := keys.notna() & ~keys.isin(names)).any():
            cells.refuse(column, unknown, "is not one of the model's classes")
    elif keys.dropna().str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        names = {key: int(key) for key in names}
    return np.array([names.get(key) for key in keys.tolist()], dtype=object)
