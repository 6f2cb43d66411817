"""The network on one tile of rows at a time, with BLAS for the products."""

from typing import NamedTuple

import numpy as np

from saltus.backends.contract import Readout
from saltus.backends.numba.formulas import activate, predict, score
from saltus.backends.numba.jit import kernel
from saltus.model.arrays import PANEL_ROWS
from saltus.model.table import Table

TILE_ROWS = 8 * PANEL_ROWS


class Tile(NamedTuple):
    """A tile's buffers. Layer l is [width + 1, rows] from ``starts[l]``; its last row is ones."""

    starts: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    product: np.ndarray
    targets: np.ndarray  # [target + 1, TILE_ROWS]
    fits: np.ndarray  # [2, TILE_ROWS]

    @classmethod
    def of(cls, table: Table) -> "Tile":
        starts = np.r_[0, np.cumsum(table.widths + 1)] * TILE_ROWS
        product = max(table.size, int(table.widths.max()) * TILE_ROWS)
        lengths = starts[-1], starts[-1], product, (len(table.floors) + 1, TILE_ROWS)
        values, slopes, products, targets = (np.zeros(n, dtype=np.float32) for n in lengths)
        return cls(starts, values, slopes, products, targets, np.zeros((2, TILE_ROWS)))


@kernel
def _matrix(flat: np.ndarray, start: int, height: int, width: int) -> np.ndarray:
    return flat[start : start + height * width].reshape(height, width)


@kernel
def _gather(panels: np.ndarray, first_row: int, rows: int, out: np.ndarray) -> None:
    for offset in range(0, rows, PANEL_ROWS):
        panel = panels[(first_row + offset) // PANEL_ROWS]
        for column in range(len(panel)):
            source, target = panel[column], out[column, offset:]
            for r in range(min(PANEL_ROWS, rows - offset)):
                target[r] = source[r]


@kernel
def _forward(table: Table, tile: Tile, weights: np.ndarray, rows: int) -> np.ndarray:
    """The outputs, [output, row], of the inputs that are in the tile."""
    start, depth = 0, len(table.widths) - 1
    for layer in range(depth):
        fan, width, at = (
            table.widths[layer] + table.bias,
            table.widths[layer + 1],
            tile.starts[layer + 1],
        )
        below = _matrix(tile.values, tile.starts[layer], fan, rows)
        np.dot(_matrix(weights, start, fan, width).T, below, _matrix(tile.values, at, width, rows))
        start += fan * width
        if layer + 1 < depth:
            end = at + width * rows
            activate(table.activation, tile.values[at:end], tile.slopes[at:end])
            tile.values[end : end + rows] = 1
    return _matrix(tile.values, tile.starts[depth], table.widths[depth], rows)


@kernel
def _backward(table: Table, tile: Tile, weights: np.ndarray, rows: int, total: np.ndarray) -> None:
    """Adds the tile's gradient to ``total``. Each layer's deltas overwrite its values."""
    start = len(weights)
    for layer in range(len(table.widths) - 2, -1, -1):
        inputs, width, at = table.widths[layer], table.widths[layer + 1], tile.starts[layer]
        fan = inputs + table.bias
        start -= fan * width
        deltas = _matrix(tile.values, tile.starts[layer + 1], width, rows)
        product, sums = tile.product, total[start:]
        np.dot(
            _matrix(tile.values, at, fan, rows),
            deltas.T,
            product[: fan * width].reshape(fan, width),
        )
        for j in range(fan * width):
            sums[j] += product[j]
        if layer > 0:
            below = product[: inputs * rows].reshape(inputs, rows)
            np.dot(_matrix(weights, start, inputs, width), deltas, below)
            values, slopes = tile.values[at:], tile.slopes[at:]
            for j in range(inputs * rows):
                values[j] = product[j] * slopes[j]


@kernel
def _load(tile: Tile, features: np.ndarray, targets: np.ndarray, first: int, rows: int) -> None:
    _gather(features, first, rows, _matrix(tile.values, tile.starts[0], features.shape[1], rows))
    if len(targets):
        _gather(targets, first, rows, tile.targets)


@kernel
def _score(table: Table, tile: Tile, outputs: np.ndarray, k: int, scale: float) -> None:
    kind, df, shift = table.likelihood, table.likelihood_df, table.shifts[k]
    score(kind, df, shift, scale, k, outputs, tile.targets[k], tile.fits)


@kernel
def log_likelihood(
    table: Table, tile: Tile, features: np.ndarray, targets: np.ndarray, total_rows: int,
    weights: np.ndarray, noise: np.ndarray, sums: np.ndarray, gradient: np.ndarray,
) -> None:  # fmt: skip
    """``sums[2, target]``: the log likelihood, and its slope in the log noise scale.

    An empty ``gradient`` is not computed.
    """
    sums[:] = 0.0
    gradient[:] = 0.0
    row_weights = tile.targets[len(noise)]
    for first in range(0, total_rows, TILE_ROWS):
        rows = min(TILE_ROWS, total_rows - first)
        _load(tile, features, targets, first, rows)
        outputs = _forward(table, tile, weights, rows)
        for k in range(len(noise)):
            _score(table, tile, outputs, k, noise[k])
            fit = slope = 0.0
            for r in range(rows):
                fit += row_weights[r] * tile.fits[0, r]
                slope += row_weights[r] * tile.fits[1, r]
            sums[0, k] += fit
            sums[1, k] += slope
        if len(gradient):
            for deltas in outputs:
                for r in range(rows):
                    deltas[r] *= row_weights[r]
            _backward(table, tile, weights, rows, gradient)


@kernel
def forward(
    table: Table, tile: Tile, features: np.ndarray, targets: np.ndarray, first: int, rows: int,
    weights: np.ndarray, noise: np.ndarray, readout: int, out: np.ndarray,
) -> None:  # fmt: skip
    """Every draw on one tile, into ``out[draw, first:first + rows]``."""
    _load(tile, features, targets, first, rows)
    unwanted = np.empty((rows, out.shape[2]), dtype=np.float32)
    kind, df = table.likelihood, table.likelihood_df
    for draw in range(len(weights)):
        outputs = _forward(table, tile, weights[draw], rows)
        wanted = out[draw, first : first + rows]
        for r in range(rows):
            for column in range(out.shape[2]):
                wanted[r, column] = outputs[column, r] if readout == Readout.OUTPUTS else 0
        for k in range(noise.shape[1]):
            if readout == Readout.LOG_LIKELIHOOD:
                _score(table, tile, outputs, k, noise[draw, k])
                for r in range(rows):
                    wanted[r, 0] += tile.fits[0, r]
            elif readout != Readout.OUTPUTS:
                means, spreads = (
                    (wanted, unwanted) if readout == Readout.MEAN else (unwanted, wanted)
                )
                predict(kind, df, table.shifts[k], noise[draw, k], k, outputs, means, spreads)
