"""``saltus fit``."""

import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from saltus import arguments
from saltus.cli.assessment import assess
from saltus.cli.options import notice, say
from saltus.cli.targets import read_beside, read_target
from saltus.data.arrays import DataWarning
from saltus.data.observations import Observations
from saltus.estimators.base import Estimator, Training
from saltus.estimators.classifier import BNNClassifier
from saltus.estimators.regressor import BNNRegressor
from saltus.model.likelihoods.base import LABELS
from saltus.tabular import cells

_ROWS_TO_ASSESS = 20_000
_GROUP_HOLDOUT = 0.2


class Roles(NamedTuple):
    """What the user has said about columns, by their names."""

    target: str
    group: str | None
    weight: str | None
    counts: str | None
    error: str | None
    upper: str | None
    exposure: str | None
    trials: str | None
    drop: list[str]
    categorical: list[str]

    @property
    def not_inputs(self) -> list[str]:
        return [name for name in (*self[:-2], *self.drop) if name is not None]

    @property
    def beside(self) -> dict[str, str]:
        """The columns that go with the target, by the arguments that take them."""
        names = zip(("sample_weight", "counts", *Observations._fields[2:]), self[2:-2], strict=True)
        return {argument: name for argument, name in names if name is not None}


def _held_out(
    count: int, share: float, groups: pd.Series | None, labels: np.ndarray | None, seed: int
) -> np.ndarray:
    """Marks the rows to score on. A class keeps its share of them, and some rows to train on."""
    from sklearn.model_selection import GroupShuffleSplit

    held, random = np.zeros(count, dtype=bool), np.random.default_rng(seed)
    if groups is not None:
        keys = cells.categories(groups)
        if keys.isna().any():
            cells.refuse(groups, keys.isna(), "names no group")
        if keys.nunique() < 2:
            raise ValueError(f"Column {groups.name!r} has only one group, so none can be held out.")
        splitter = GroupShuffleSplit(1, test_size=share, random_state=seed % 2**32)
        held[next(splitter.split(held, groups=keys.to_numpy(dtype=object)))[1]] = True
        return held
    codes = np.zeros(count) if labels is None else pd.factorize(labels, sort=True)[0]
    for rows in pd.Series(codes).groupby(codes).indices.values():
        size = min(round(share * len(rows)), len(rows) - 1)
        held[random.choice(rows, size, replace=False)] = True
    if not held.any():
        raise ValueError(f"--holdout {share} of {count:,} rows leaves none to score on.")
    return held


def _show_columns(table: pd.DataFrame, roles: Roles, notes: dict[Any, str]) -> None:
    notes = notes | dict.fromkeys(roles.drop, "left out: dropped")
    for role in roles._fields[-3::-1]:
        notes[getattr(roles, role)] = f"the {role}"
    width = min(max(len(name) for name in table.columns), 40)
    for name in table.columns:
        say(f"  {name:<{width}}  {notes[name]}")


def _run(estimator: Estimator, training: Training, out: Path) -> Estimator:
    try:
        return estimator._run(training)
    except KeyboardInterrupt as interrupt:
        if posterior := getattr(interrupt, "posterior", None):
            partial = out.with_stem(f"{out.stem}.partial")
            estimator._adopt(posterior, **training.findings).save(partial)
            notice(f"Interrupted. The {posterior.draws:,} draws a chain so far are in {partial}.")
        raise


def run(
    table: pd.DataFrame,
    roles: Roles,
    task: str,
    holdout: float | None,
    out: Path,
    settings: dict[str, Any],
) -> None:
    arguments.one_of("--task", task, ("auto", "regression", "classification"))
    if absent := [name for name in roles.not_inputs + roles.categorical if name not in table]:
        raise ValueError(
            f"There is no column {absent[0]!r}. The columns are {list(table.columns)}."
        )
    table = table.astype(dict.fromkeys(roles.categorical, "category"))
    codes = settings["missing_values"], settings["real_values"]
    X = table.drop(columns=roles.not_inputs)
    likelihood, implied = settings["likelihood"], None
    for_numbers = [name for name in roles._fields[4:-2] if getattr(roles, name)]
    if task == "auto" and (likelihood or for_numbers):
        task = "classification" if likelihood and likelihood.support is LABELS else "regression"
        implied = f"--{'likelihood' if likelihood else for_numbers[0]} calls for it"
    task, reason, y = read_target(table[roles.target], X, task, *codes)
    reason = implied or reason
    if classifies := task == "classification":
        settings = {name: value for name, value in settings.items() if name != "real_values"}
    if classifies and for_numbers:
        raise ValueError(f"--{for_numbers[0]} is for a regression, and the task is classification.")
    if (missing := pd.isna(y)).any():
        notice(f"{missing.sum():,} of {len(y):,} rows have no {roles.target!r}, and are left out.")
        table, X, y = table[~missing], X[~missing], y[~missing]
    beside = read_beside(table, roles.beside)
    counts = beside.pop("counts", None)
    given = Observations(pd.Series(y, X.index, name=roles.target), **beside)

    kind = BNNClassifier if classifies else BNNRegressor
    estimator = kind(verbose=sys.stderr.isatty(), **settings)
    with warnings.catch_warnings(action="always", category=DataWarning):
        # Copies go before the split, or held-out rows would be training rows.
        usable, seed = estimator._rows(X, given, counts), estimator._seed()
        X, y = usable.X, usable.given.y
        held = np.zeros(len(y), dtype=bool)
        if holdout is not None or roles.group:
            share = arguments.fraction("--holdout", _GROUP_HOLDOUT if holdout is None else holdout)
            groups = table[roles.group].iloc[usable.positions] if roles.group else None
            held = _held_out(len(y), share, groups, y if classifies else None, seed)
        training = estimator._training(usable.where(~held), seed)
    training.findings["roles_"] = {k: v for k, v in roles.beside.items() if k in given.beside}
    encoder = training.job.encoder
    assert encoder is not None
    if held.any():  # So that a bad cell stops the command before the fit, and not after it.
        encoder.transform(X[held])
    say(f"Read {len(table):,} rows and {table.shape[1]} columns:")
    _show_columns(table, roles, encoder.describe())
    say(f"Task: {task} of {roles.target!r}, since {reason}. --task overrides that.")
    posterior = _run(estimator, training, out).posterior_
    posterior._verdict = posterior.diagnose()
    estimator.save(out)  # Whatever happens to the scoring, the fit is kept.
    exact = "exact" if posterior._fit.exact else "approximate"
    say(
        f"Fitted {posterior.rows:,} rows by {posterior.method} ({exact}) in "
        f"{posterior.seconds:.1f} s."
    )

    if isinstance(estimator, BNNRegressor):
        say(f"Target: {estimator.describe_target()}. --likelihood overrides that.")

    rows = np.flatnonzero(held)
    source = f"rows from held-out groups of {roles.group}" if roles.group else "held-out rows"
    if posterior.classes is not None and (unseen := ~np.isin(y[rows], posterior.classes)).any():
        notice(
            f"{unseen.sum():,} held-out rows are of classes that the fit never saw, and are not "
            "scored."
        )
        rows = rows[~unseen]
    is_held_out = len(rows) > 0
    if not is_held_out:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(~held))[:_ROWS_TO_ASSESS]
        source = "training rows"
    scored = usable.given.of_rows(rows)
    assessment = assess(estimator, X.iloc[rows], scored, roles.target, source, is_held_out)
    estimator._adopt(posterior, assessment_=assessment)
    advice = "" if is_held_out else ", which flatter it (--holdout 0.2 does not)"
    say(f"On {len(rows):,} {source}{advice}:")
    for name, value in assessment.scores.items():
        say(f"  {name:<30}{value:.4g}")
    estimator.save(out)
    verdict = posterior.diagnose()
    say(" ".join(["Verdict:", verdict.sentences()[0], *verdict.misfits]))
    say(f"Saved {out}")
