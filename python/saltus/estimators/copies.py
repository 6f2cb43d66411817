"""Finds rows that are copies of others, and not new observations.

A copy has no noise of its own, so a network takes it as proof that the noise there is small. True
replicates look different: their inputs agree, and their targets often do not.
"""

from typing import Any

import numpy as np
import pandas as pd

from saltus.data import sparse

_COPIES_A_REPLICATE, _LEAST_SHARE = 9, 0.02
# With fewer, as in a small design without noise, the repeats are most of what is known.
_LEAST_DISTINCT = 32


def _keys(values: Any) -> pd.Series:
    if sparse.is_sparse(values):
        values = values @ np.random.default_rng(0).random(values.shape[1])
    return pd.util.hash_pandas_object(pd.DataFrame(values, copy=False), index=False)


def find_copies(inputs: Any, y: np.ndarray) -> np.ndarray:
    """Marks each row whose inputs and targets came before, unless chance would explain them."""
    keys = pd.DataFrame({"inputs": _keys(inputs), "y": _keys(y)})
    copies, repeats = keys.duplicated().to_numpy(), keys.duplicated("inputs").sum()
    replicates = repeats - copies.sum()
    by_chance = copies.sum() < max(_COPIES_A_REPLICATE * replicates, _LEAST_SHARE * len(y))
    return copies & (not by_chance and len(y) - repeats >= _LEAST_DISTINCT)
