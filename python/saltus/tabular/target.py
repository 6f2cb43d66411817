"""Finds the rows whose target is missing, and refuses a target that may hide more of them."""

from typing import Any

import numpy as np
import pandas as pd

from saltus.data.arrays import column_names
from saltus.tabular import missing, sentinels


def names_of(y: Any) -> list[Any]:
    """What ``missing_values`` calls the target's columns."""
    if names := column_names(y):
        return list(names)
    name = getattr(y, "name", None)
    return ["y" if name in (None, "") else name]


def missing_cells(X: Any, y: np.ndarray, names: list[Any], missing_values: Any) -> np.ndarray:
    """[row, target]: marks the cells of ``y`` that hold a gap or a named code."""
    missing.check_names(missing_values, [*getattr(X, "columns", range(X.shape[-1])), *names])
    columns = y.reshape(len(y), -1).T
    gaps = pd.isna(columns)
    for k, name in enumerate(np.resize(np.array(names, object), len(columns))):
        if codes := missing.codes_for(missing_values, name):
            gaps[k] |= missing.marks(pd.Series(columns[k]), codes)
    return gaps.T


def refuse_sentinels(y: np.ndarray, real_values: Any) -> None:
    """Only the user knows whether -999 in a numeric target was measured."""
    real = missing.as_numbers(missing.as_codes("real_values", real_values))
    for column in y.reshape(len(y), -1).T:
        column = column[np.isfinite(column)]
        found = sentinels.in_target(column)
        if len(suspect := found[~missing.among(found, real)]):
            rest = column[~missing.among(column, found)]
            codes = list(map(missing.show, suspect))
            listed, rows = ", ".join(codes), missing.among(column, suspect).sum()
            as_missing, as_real = (
                " ".join(f"{option} {code}" for code in codes) for option in ("--missing", "--real")
            )
            raise ValueError(
                f"The target is {' or '.join(codes)} in {rows:,} of {len(column):,} rows, far from "
                f"its other values ({rest.min():.4g} to {rest.max():.4g}). If that means missing, "
                f"give missing_values=[{listed}] ({as_missing} in the command). If it was "
                f"measured, give real_values=[{listed}] ({as_real})."
            )
