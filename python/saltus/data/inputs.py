"""``X`` in any of its forms: a table, dense or sparse; images; or sequences."""

import math
from typing import Any

import numpy as np

from saltus.data import arrays, devices, sparse
from saltus.data.rows import ELEMENTS, Sparse, Strided
from saltus.data.scaling import Scaling
from saltus.data.sequences import Sequences
from saltus.model.network import MLP, Network

# A memory map of more than this is never copied.
_COPIED_BYTES = 1 << 28


def read(X: Any, network: Network) -> Any:
    """Checked values, whose ``shape`` starts with the rows and ends with the channels."""
    values: Any = None if isinstance(network, MLP) else Sequences.of(X)
    if values is not None:
        values = values.checked(arrays.finite_numbers)
    elif sparse.is_sparse(X):
        values = sparse.read(X)
    else:
        values = arrays.read_inputs(X)
    return values if network.levels is None else _codes(values, network.levels)


def _codes(values: Any, levels: int) -> Any:
    def check(name: str, codes: np.ndarray) -> np.ndarray:
        for rows in arrays.chunks(codes):
            part = codes[rows]
            bad, problem = (part < 0) | (part >= levels) | (part % 1 != 0), f"0 to {levels - 1}"
            arrays.refuse(
                name, part, bad, f"is not one of the Embedding's codes, {problem}", rows.start
            )
        return codes

    if sparse.is_sparse(values):
        raise TypeError("An Embedding needs codes, but X is sparse.")
    if isinstance(values, Sequences):
        return values.checked(check)
    return check("X", values).reshape(*values.shape, *[1] * (values.ndim == 2))


def as_table(values: Any) -> Any:
    """With one row of numbers, dense or sparse, for each row."""
    if isinstance(values, Sequences):
        return values.features(Scaling.identity(values.shape[-1])).matrix()
    return values if values.ndim == 2 else values.reshape(len(values), -1)


def fit_scaling(values: Any, weights: np.ndarray, centered: bool) -> Scaling:
    """By channel."""
    if sparse.is_sparse(values):
        return sparse.fit_scaling(values, weights, centered)
    if isinstance(values, Sequences):
        return Scaling.fit(values.steps, weights.repeat(values.lengths), centered)
    each = Scaling.fit(values.reshape(len(values), -1), weights, centered)
    if values.ndim == 2:
        return each
    places = Scaling(*(a.reshape(-1, values.shape[-1]) for a in (each.center, each.sd)))
    return places.pooled(np.ones(len(places.sd)))


def stays_on_disk(values: Any, by_rows: bool) -> bool:
    return arrays.is_mapped(values) and (
        values.nbytes > _COPIED_BYTES
        or (by_rows and values.dtype in ELEMENTS and values.flags.aligned)
    )


def features(
    values: Any, scaling: Scaling, kept: np.ndarray | None, by_rows: bool
) -> np.ndarray | Strided | Sparse:
    """The rows, or those numbered in ``kept``, as kernels read them."""
    if sparse.is_sparse(values):
        return sparse.features(values, scaling, kept)
    if isinstance(values, Sequences):
        return (values if kept is None else values[kept]).features(scaling)
    on_disk, width = stays_on_disk(values, by_rows), math.prod(values.shape[1:])
    if values.ndim > 2 and on_disk and not values[0].flags.c_contiguous:
        if values.nbytes > _COPIED_BYTES:
            raise ValueError(
                "X is a view of a memory map that is too large to copy, and each row's values do "
                "not lie together in order. Store it with its channels last."
            )
        on_disk = False
    values = values.reshape(len(values), width)
    if width > len(scaling.center):
        scaling = Scaling(np.resize(scaling.center, width), np.resize(scaling.sd, width))
    if on_disk:
        if values.dtype not in ELEMENTS or not values.flags.aligned:
            raise TypeError(
                f"X is a memory map of {values.dtype}, too large to convert. Store it aligned, as "
                f"one of {', '.join(map(str, ELEMENTS))}."
            )
        scaling.check_reach("X", values, None)
    elif by_rows:
        scaling.check_reach("X", values, kept)
        element = values.dtype if values.dtype in ELEMENTS else np.float64
        rows = slice(None) if kept is None else devices.namespace(values).asarray(kept)
        values = values[rows].astype(element, order="C", copy=kept is None)
    else:
        return scaling.panels("X", values, kept)
    return Strided(values, scaling.center, scaling.inverse_sd)
