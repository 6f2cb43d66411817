"""``saltus predict``."""

import sys
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

import saltus as sl
from saltus.cli.options import notice
from saltus.cli.targets import read_beside
from saltus.estimators.base import Estimator
from saltus.tabular import cells, missing, output
from saltus.tabular.encoder import Encoder


def load_estimator(path: Path, backend: str = "auto", threads: int | None = None) -> Estimator:
    estimator = sl.load(path, backend=backend, threads=threads)
    if not isinstance(estimator, Estimator) or not hasattr(estimator, "feature_names_in_"):
        raise ValueError(
            f"{path} does not know its columns by name. The command needs a model from saltus fit, "
            "or an estimator that was fitted on a data frame."
        )
    return estimator


def input_names(estimator: Estimator) -> list[str]:
    encoder = cast(Encoder, estimator.encoder_)
    return [encoder.names[column.place] for column in encoder.columns]


def _columns(predictive: Any, interval: float) -> dict[str, np.ndarray]:
    if isinstance(predictive, sl.NumericPredictive):
        parts = predictive.mean, predictive.std, *predictive.interval(interval)
        named = dict(zip(("mean", "std", "lower", "upper"), parts, strict=True))
        if predictive.mean.ndim == 1:
            return named
        return {
            f"{name}_{k}": each for name, part in named.items() for k, each in enumerate(part.T)
        }
    proba = predictive.proba
    chosen = np.arange(len(proba)), proba.argmax(axis=1)
    lower, upper = (end[chosen] for end in predictive.proba_interval(interval))
    columns = {
        "label": predictive.label,
        "probability": proba[chosen],
        "lower": lower,
        "upper": upper,
    }
    return columns | {
        f"probability_{c}": p for c, p in zip(predictive.classes, proba.T, strict=True)
    }


def _notice_unseen(estimator: Estimator, table: pd.DataFrame) -> None:
    encoder = cast(Encoder, estimator.encoder_)
    for column in encoder.columns:
        if column.kind == "category":
            name = encoder.names[column.place]
            values = missing.blank(table[name], column.missing)
            filled = cells.categories(values).notna().to_numpy()
            if len(unseen := values[filled & (column.input_of(values) < 0)]):
                notice(
                    f"In {len(unseen):,} row(s), {name!r} is one that the fit saw once or never, "
                    f"such as {cells.spell(unseen.iloc[0])!r}. It counts as none of the known ones."
                )


def run(
    estimator: Estimator, table: pd.DataFrame, keep: list[str], interval: float, out: Path | None
) -> None:
    if absent := [name for name in keep if name not in table]:
        raise ValueError(
            f"There is no column {absent[0]!r} to keep. The columns are {list(table.columns)}."
        )
    roles = {
        k: v for k, v in getattr(estimator, "roles_", {}).items() if k in ("exposure", "trials")
    }
    predictive = estimator.predictive(table, **read_beside(table, roles))
    results = pd.DataFrame(_columns(predictive, interval), index=table.index)
    _notice_unseen(estimator, table)
    kept = table[list(dict.fromkeys(keep))]
    kept = kept.rename(columns=lambda name: f"input_{name}" if name in results else name)
    written = pd.concat([kept, results], axis=1)
    if out is None:
        output.write_text(written, sys.stdout)
    else:
        output.write_table(written, out)
