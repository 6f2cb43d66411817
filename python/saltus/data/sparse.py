"""SciPy's sparse inputs. They are standardised exactly as dense ones are, and stay sparse."""

from typing import Any

import numpy as np

from saltus.arguments import LARGEST
from saltus.data.rows import Sparse
from saltus.data.scaling import TOO_FAR, Scaling, varies


def is_sparse(values: Any) -> bool:
    return hasattr(type(values), "tocsr")


def _refuse(matrix: Any, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        at = int(np.argmax(bad))
        row = np.searchsorted(matrix.indptr, at, side="right") - 1
        raise ValueError(
            f"X has {matrix.data[at]} at row {row}, column {matrix.indices[at]} (counted from 0), "
            f"which {problem}."
        )


def read(X: Any) -> Any:
    """A checked copy, in compressed rows of float64."""
    from scipy import sparse

    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (rows, inputs), but has shape {X.shape}.")
    if X.dtype.kind not in "fiub":
        raise TypeError(f"X must hold real numbers, but holds {X.dtype}.")
    matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    _refuse(matrix, ~np.isfinite(matrix.data), "is not finite")
    return matrix


def fit_scaling(matrix: Any, weights: np.ndarray, centered: bool) -> Scaling:
    """What ``Scaling.fit`` gives for the dense table."""
    weights = weights if weights.any() else np.ones_like(weights)
    shares = np.repeat(weights / weights.sum(dtype=np.float64), np.diff(matrix.indptr))
    counted = shares > 0
    columns, entries, shares = matrix.indices[counted], matrix.data[counted], shares[counted]

    def total(terms: np.ndarray | None) -> np.ndarray:
        return np.bincount(columns, terms, matrix.shape[1])

    has_zeros = total(None) < np.count_nonzero(weights)
    zeros = np.maximum(1 - total(shares), 0) * has_zeros
    center = total(shares * entries) * centered
    # A second round takes the rounding out of a large mean.
    center += (total(shares * (entries - center[columns])) - zeros * center) * centered
    reach = np.abs(center) * has_zeros
    np.maximum.at(reach, columns, np.abs(entries - center[columns]))
    unit = np.where(varies(reach, center), reach, np.inf)
    variance = total(shares * ((entries - center[columns]) / unit[columns]) ** 2)
    return Scaling(center, np.sqrt(variance + zeros * (center / unit) ** 2) * reach)


def features(matrix: Any, scaling: Scaling, kept: np.ndarray | None) -> Sparse:
    """The rows, or those numbered in ``kept``."""
    from scipy import sparse

    inverse = scaling.inverse_sd
    offsets = scaling.center * inverse
    # Taking a large offset away in float32 would lose the column. Such a column is more than half
    # full, so it is centred here.
    full = np.flatnonzero(np.abs(offsets) > 1)
    shift = np.zeros(len(offsets))
    shift[full], offsets[full] = scaling.center[full], 0
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.abs((matrix.data - shift[matrix.indices]) * inverse[matrix.indices])
    used = (
        np.ones(matrix.shape[0], dtype=bool)
        if kept is None
        else np.isin(range(matrix.shape[0]), kept)
    )
    _refuse(matrix, ~(sizes <= LARGEST) & np.repeat(used, np.diff(matrix.indptr)), TOO_FAR)

    matrix = matrix if kept is None else matrix[kept]
    if len(full):
        ones = sparse.csr_array(np.ones((matrix.shape[0], 1)))
        matrix = matrix - ones @ sparse.csr_array(shift[None])
    scaled = sparse.csr_array(matrix @ sparse.diags_array(inverse))
    scaled.sort_indices()
    return Sparse.of(scaled, offsets.astype(np.float32) if offsets.any() else None)
