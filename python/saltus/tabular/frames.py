"""The kinds of table that an estimator takes."""

from typing import Any

import numpy as np
import pandas as pd

from saltus.data import arrays


def as_frame(X: Any) -> pd.DataFrame | None:
    """A pandas, Polars or Arrow table as the first, or None for anything else."""
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if not isinstance(X, pd.DataFrame):
        return None
    if X.columns.has_duplicates:
        raise ValueError(f"X has two columns named {X.columns[X.columns.duplicated()][0]!r}.")
    if X.empty:
        raise ValueError(f"X has no {'columns' if len(X) else 'rows'}: its shape is {X.shape}.")
    return X


def as_matrix(X: Any) -> np.ndarray:
    values = arrays.as_array("X", X)
    if values.ndim != 2 or values.size == 0:
        raise ValueError(f"X must have shape (rows, columns), but has shape {values.shape}.")
    if values.dtype.kind == "f":
        arrays.refuse("X", values, np.isinf(values), "is not finite")
    return values
