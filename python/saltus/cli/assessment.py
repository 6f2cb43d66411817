"""Scores a fitted estimator on some rows, for ``saltus fit`` and ``saltus report``."""

from typing import Any

import pandas as pd

from saltus import scores
from saltus.cli.targets import read_beside, read_labels
from saltus.data.observations import Observations
from saltus.estimators.base import Estimator
from saltus.tabular import cells


def assess(
    estimator: Estimator, X: Any, given: Observations, target: str, source: str, held_out: bool
) -> scores.Assessment:
    """Held-out rows also become the grounds of the posterior's verdict."""
    columns = {name: getattr(given, name) for name in given.beside}
    if held_out and (verdict := estimator.posterior_.diagnose(X, given.y, **columns)).checks:
        estimator.posterior_._verdict = verdict
    sizes = {name: columns[name] for name in ("exposure", "trials") if name in columns}
    predictive = estimator.predictive(X, **sizes)
    return scores.assess(predictive, given.y, target, source, held_out, given.y_upper)


def assess_file(
    estimator: Estimator, table: pd.DataFrame, target: str, name: str
) -> scores.Assessment:
    if target not in table:
        raise ValueError(f"{name} has no column {target!r} to score against.")
    classes = estimator.posterior_.classes
    y = cells.numbers(table[target]) if classes is None else read_labels(table[target], classes)
    known = ~pd.isna(y)
    if not known.any():
        raise ValueError(f"Column {target!r} is empty, so there is nothing to score against.")
    roles = {k: v for k, v in getattr(estimator, "roles_", {}).items() if k != "y_error"}
    given = Observations(y[known], **read_beside(table[known], roles))
    return assess(estimator, table[known], given, target, f"rows of {name}", True)
