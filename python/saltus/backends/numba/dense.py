"""The twin of cpp/cpu/ops/dense.hpp, with BLAS for the products."""

from typing import Any

import numpy as np

from saltus.backends.numba.jit import kernel
from saltus.backends.numba.source import Source, Tile, add_sparse_gradient, matrix, multiply_sparse
from saltus.lowering.program import Program


@kernel
def _weights(program: Program, op: Any, flat: np.ndarray) -> np.ndarray:
    """With any biases as a last row."""
    inputs, outputs = program.buffers[op.input].width, program.buffers[op.output].width
    return matrix(flat, op.start, inputs + op.bias, outputs)


@kernel
def forward(
    program: Program, op: Any, tile: Tile, source: Source, rows: np.ndarray, flat: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """The sums, [unit, row], from the tile's values."""
    weights, inputs = _weights(program, op, flat), program.buffers[op.input].width
    if op.input == 0 and tile.sparse:
        multiply_sparse(source, rows, weights[:inputs], weights[inputs:], out)
    else:
        np.dot(weights.T, matrix(tile.values, tile.starts[op.input], len(weights), len(rows)), out)


@kernel
def push_forward(program: Program, op: Any, flat: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The change in the sums, from one in the input."""
    return _weights(program, op, flat)[: len(change)].T @ change


@kernel
def backward(
    program: Program, op: Any, tile: Tile, source: Source, rows: np.ndarray, flat: np.ndarray,
    total: np.ndarray,
) -> None:  # fmt: skip
    """Adds to the gradient, and leaves that in a hidden input in ``tile.product``."""
    count, product, sums = len(rows), tile.product, _weights(program, op, total)
    inputs, width = program.buffers[op.input].width, program.buffers[op.output].width
    deltas = matrix(tile.values, tile.starts[op.output], width, count)
    if op.input == 0 and tile.sparse:
        add_sparse_gradient(source, rows, deltas, sums[:inputs], sums[inputs:])
        return
    values = matrix(tile.values, tile.starts[op.input], len(sums), count)
    np.dot(values, deltas.T, matrix(product, 0, *sums.shape))
    entries = sums.reshape(-1)
    for j in range(len(entries)):
        entries[j] += product[j]
    if op.input:
        np.dot(_weights(program, op, flat)[:inputs], deltas, matrix(product, 0, inputs, count))
