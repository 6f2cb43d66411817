"""Reads the target column of a file, and decides whether it holds numbers or classes."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from saltus import arguments, likelihoods
from saltus.cli.options import notice
from saltus.model.likelihoods.base import Likelihood
from saltus.tabular import categories, cells, missing, sentinels, times
from saltus.tabular.columns import listed
from saltus.tabular.evidence import Evidence
from saltus.tabular.examine import in_order, kind_of

_MOST_NUMBERED_CLASSES = 10
# Among labels, "none" is a class more often than a gap.
_NO_LABEL = cells.MISSING - {"none", "nil"}
_CLASS_NAME = re.compile(r"\b(class|label|category|type|kind|digit|group|cluster|code|species)\b")
_COUNT_NAME = re.compile(r"\b(count|counts|n|num|number|visits|claims|children|goals)\b")


class Target(NamedTuple):
    task: str
    reason: str  # for the task
    values: np.ndarray  # numbers or labels, with NaN or None where one is missing


def likelihood_named(name: str, order: list[str] | None) -> Likelihood | None:
    """None stands for ``auto``. Case, hyphens and underscores do not count."""
    kinds = {each.lower(): getattr(likelihoods, each) for each in likelihoods.__all__}
    name = re.sub(r"[^a-z]", "", name.lower())
    if order:
        arguments.one_of("With --order, --likelihood", name, ("auto", "ordinal"))
        whole = all(re.fullmatch(r"-?\d+", label) for label in order)
        return likelihoods.Ordinal(tuple(map(int, order) if whole else order))
    base = name.removeprefix("hurdle") or "gamma"
    names = ("auto", *(each for each in kinds if each not in ("custom", "hurdle")))
    if arguments.one_of("--likelihood", base, names) == "auto":
        return None
    return likelihoods.Hurdle(kinds[base]()) if name.startswith("hurdle") else kinds[base]()


def read_beside(table: pd.DataFrame, roles: dict[str, str]) -> dict[str, np.ndarray]:
    """The columns of these names, by the arguments that take them."""
    columns = {}
    for role, name in roles.items():
        if name not in table:
            raise ValueError(f"There is no column {name!r}, which the model takes its {role} from.")
        column = table[name]
        endless = column.astype(str).str.fullmatch(r"(?i)\s*\+?inf(inity)?\s*") & (
            role == "y_upper"
        )
        values = np.where(endless, np.inf, read_numbers(column.mask(endless)))
        if (bad := np.isnan(values) | (values < 0) & (role != "y_upper")).any():
            cells.refuse(column, bad, "is missing or negative")
        columns[role] = values
    return columns


def _is_count(name: str, values: np.ndarray, rows: np.ndarray) -> bool:
    """Whether a few whole numbers count something. ``rows`` says how often each occurs."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).casefold()
    if values[0] not in (0, 1) or _CLASS_NAME.search(words):
        return False
    if _COUNT_NAME.search(words):
        return True
    # Counts thin out from their commonest value, apart from extra zeros. Numbered classes do not.
    # The square root of a frequency has an sd of a half.
    roots = np.sqrt(rows[1:] if values[0] == 0 else rows)
    peak = int(np.argmax(roots))
    single_peak = np.all(np.r_[np.diff(roots[peak:]), -np.diff(roots[: peak + 1])] < 2)
    return bool(len(values) > 3 and single_peak and 3 * rows[-1] < rows.max())


def choose_task(column: pd.Series, real_values: Any = None) -> tuple[str, str]:
    """The task, and the reason for it."""
    keys, kind = cells.categories(column).dropna(), kind_of(column)
    if keys.empty:
        raise ValueError(f"Column {column.name!r} is empty, so there is nothing to fit.")
    if kind in ("date", "time"):
        raise ValueError(
            f"Column {column.name!r} holds {kind}s, and a target needs numbers or labels."
        )
    if kind == "category" or keys.isin(cells.TRUTH).all():
        if keys.nunique() > max(len(keys) / 2, 20):
            raise ValueError(
                f"Column {column.name!r} has {keys.nunique():,} different labels in {len(keys):,} "
                "rows, too many for classes. If they are, give --task classification."
            )
        return "classification", "it holds labels"
    numbers = read_numbers(column)
    values, rows = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) == 2:
        return "classification", "it has two values"
    few = 2 < len(values) <= min(_MOST_NUMBERED_CLASSES, len(keys) / 3) and not np.any(values % 1)
    # A code like -999 must not pass for a class. The regressor refuses it, and says what to do.
    if few and kind == "number" and np.isin(sentinels.customary(numbers), real_values or []).all():
        if _is_count(str(column.name), values, rows):
            return "regression", f"it is a count from {values[0]:.0f} to {values[-1]:.0f}"
        steps = np.diff(values)
        # Ratings are evenly spaced too, but seldom start at 0 or 1 and stop so soon.
        if values[0] <= 1 or steps.max() > 2 * steps.min():
            return "classification", f"it has only {len(values)} values, all whole"
    return "regression", f"it holds {len(values):,} different numbers"


def read_numbers(column: pd.Series) -> np.ndarray:
    """A duration is its seconds."""
    return times.spans(column, True) if kind_of(column) == "duration" else cells.numbers(column)


def _as_evidence(inputs: pd.DataFrame) -> Evidence:
    def columns() -> Iterator[np.ndarray]:
        for _, column in inputs.items():
            read = cells.numerals(column)
            yield (
                cells.distinct(column)[0] if read.unread.any() else np.fmin(read.point, read.comma)
            )

    return Evidence(columns())


def read_labels(
    column: pd.Series, known: np.ndarray | None = None, inputs: pd.DataFrame | None = None
) -> np.ndarray:
    """Each label in its commonest spelling, or in a known one; None where it is missing.

    Spellings merge unless the column is categorical, or the ``inputs`` tell them apart.
    """
    column = cells.native(column)
    index, values = cells.distinct(column)
    signs = "+" in values or (known is not None and "+" in known.tolist())
    gaps = _NO_LABEL - {"-"} if signs else _NO_LABEL
    if known is not None:
        classes = {cells.spell(label): label for label in known.tolist()}
        found = list(map(categories.finder([*classes, ""], gaps=gaps), values))
        if (unknown := np.array([name is None for name in found])[index]).any():
            cells.refuse(column, unknown, "is not one of the model's classes")
        return np.array([classes.get(name or "") for name in found], dtype=object)[index]

    declared = isinstance(column.dtype, pd.CategoricalDtype)
    evidence = Evidence() if inputs is None else _as_evidence(inputs)
    grouping = categories.group(column, declared, evidence, gaps)
    names = [name for name in grouping.rows if cells.fold(name) not in ([""] if declared else gaps)]
    if len(apart := in_order([name for name in names if name in grouping.kept_apart])) > 1:
        notice(f"In {column.name!r}, {listed(apart)} are kept apart, since their rows differ.")
    whole = [re.fullmatch(r"(0|-?[1-9]\d{0,17})(?:[.,]0+)?", name) for name in names]
    numbered = [int(match[1]) for match in whole if match]
    labels = np.full(len(column), None, dtype=object)
    for name, label in zip(
        names, numbered if len(set(numbered)) == len(names) else names, strict=True
    ):
        labels[grouping.rows[name]] = label
    return labels


def read_target(
    column: pd.Series, inputs: pd.DataFrame, task: str, missing_values: Any, real_values: Any
) -> Target:
    """The target for ``saltus fit``, whose ``task`` may be ``"auto"``."""
    codes = missing.codes_for(missing_values, column.name)
    column, reason = missing.blank(column, codes), "--task says so"
    if task == "auto":
        task, reason = choose_task(column, real_values)
    if task == "classification":
        return Target(task, reason, read_labels(column, inputs=inputs))
    values = read_numbers(column)
    coded = missing.among(values, missing.as_numbers(codes))
    return Target(task, reason, np.where(coded, np.nan, values))


def as_fitted(table: pd.DataFrame, target: str, estimator: Any) -> pd.DataFrame:
    """The table, with its target read by the codes and the decimal mark of a model's own file."""
    if target not in table:
        return table
    column = table[target]
    if mark := estimator.encoder_.decimal:
        column.attrs = table.attrs | {cells.FILE_DECIMAL: table.attrs[cells.FILE_DECIMAL] or mark}
    if estimator.posterior_.classes is not None:
        codes = missing.codes_for(estimator.missing_values, target)
        return table.assign(**{target: missing.blank(column, codes)})
    read = read_target(column, table, "regression", estimator.missing_values, None)
    return table.assign(**{target: read.values})
