"""The network on one tile of rows at a time, with BLAS for the products."""

from typing import NamedTuple

import numpy as np

from saltus.backends.contract import LOT_RANGE, Readout
from saltus.backends.numba.formulas import activate, predict, score
from saltus.backends.numba.jit import kernel
from saltus.backends.numba.source import (
    Batch,
    Source,
    add_sparse_gradient,
    gather_inputs,
    gather_panels,
    multiply_sparse,
)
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
    errors: np.ndarray  # [target, TILE_ROWS]
    fits: np.ndarray  # [2, TILE_ROWS]

    @classmethod
    def of(cls, table: Table, source: Source) -> "Tile":
        heights, targets = table.widths + 1, len(table.floors)
        if len(source.starts):
            heights[0] = 0
        starts = np.r_[0, np.cumsum(heights)] * TILE_ROWS
        product = max(table.size, int(heights[1:].max()) * TILE_ROWS)
        shapes = starts[-1], starts[-1], product, (targets + 1, TILE_ROWS), (targets, TILE_ROWS)
        values, slopes, products, seen, errors = (np.zeros(n, dtype=np.float32) for n in shapes)
        return cls(starts, values, slopes, products, seen, errors, np.zeros((2, TILE_ROWS)))


@kernel
def _matrix(flat: np.ndarray, start: int, height: int, width: int) -> np.ndarray:
    return flat[start : start + height * width].reshape(height, width)


@kernel
def _layer(table: Table, flat: np.ndarray, layer: int) -> np.ndarray:
    """A layer's weights, with any biases as a last row."""
    start, inputs, outputs = table.groups[layer * (1 + table.bias), :3]
    return _matrix(flat, start, inputs + table.bias, outputs)


@kernel
def _add_up(
    table: Table, tile: Tile, source: Source, rows: np.ndarray, weights: np.ndarray, layer: int,
    out: np.ndarray,
) -> None:  # fmt: skip
    """A layer's sums, [unit, row], from the values below it in the tile."""
    matrix, inputs = _layer(table, weights, layer), table.widths[layer]
    if layer == 0 and len(source.starts):
        multiply_sparse(source, rows, matrix[:inputs], matrix[inputs:], out)
    else:
        np.dot(matrix.T, _matrix(tile.values, tile.starts[layer], len(matrix), len(rows)), out)


@kernel
def _forward(
    table: Table, tile: Tile, source: Source, rows: np.ndarray, weights: np.ndarray,
    lots: np.ndarray, cut: int,
) -> np.ndarray:  # fmt: skip
    """The outputs, [output, row], of the rows that are in the tile."""
    count, unit, units = len(rows), 0, table.widths[1:-1].sum()
    for layer in range(len(table.widths) - 1):
        width, at = table.widths[layer + 1], tile.starts[layer + 1]
        out, end = _matrix(tile.values, at, width, count), at + width * count
        _add_up(table, tile, source, rows, weights, layer, out)
        if layer + 2 == len(table.widths):
            break
        activate(table.activation, tile.values[at:end], tile.slopes[at:end])
        tile.values[end : end + count] = 1
        slopes, boost = _matrix(tile.slopes, at, width, count), LOT_RANGE / (LOT_RANGE - cut)
        for u in range(width if len(lots) else 0):
            for r in range(count):
                factor = boost * (lots[r // PANEL_ROWS * units + unit + u, r % PANEL_ROWS] >= cut)
                out[u, r] *= factor
                slopes[u, r] *= factor
        unit += width
    return out


@kernel
def _linearised(
    table: Table, tile: Tile, source: Source, rows: np.ndarray, center: np.ndarray,
    deviation: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """The outputs at ``center + deviation``, to first order, once the tile has those at center."""
    tangent = np.empty((0, 0), dtype=np.float32)
    for layer in range(len(table.widths) - 1):
        width, at = table.widths[layer + 1], tile.starts[layer + 1]
        below, tangent = tangent, np.empty((width, len(rows)), dtype=np.float32)
        _add_up(table, tile, source, rows, deviation, layer, tangent)
        if layer:
            tangent += _layer(table, center, layer)[: len(below)].T @ below
        if layer + 2 < len(table.widths):
            tangent *= _matrix(tile.slopes, at, width, len(rows))
    return tangent + _matrix(tile.values, at, width, len(rows))


@kernel
def _backward(
    table: Table, tile: Tile, source: Source, rows: np.ndarray, weights: np.ndarray,
    total: np.ndarray,
) -> None:  # fmt: skip
    """Adds the tile's gradient to ``total``. Each layer's deltas overwrite its values."""
    count, product = len(rows), tile.product
    for layer in range(len(table.widths) - 2, -1, -1):
        inputs, width, at = table.widths[layer], table.widths[layer + 1], tile.starts[layer]
        deltas = _matrix(tile.values, tile.starts[layer + 1], width, count)
        sums = _layer(table, total, layer)
        if layer == 0 and len(source.starts):
            add_sparse_gradient(source, rows, deltas, sums[:inputs], sums[inputs:])
            return
        np.dot(
            _matrix(tile.values, at, len(sums), count), deltas.T, _matrix(product, 0, *sums.shape)
        )
        flat = sums.reshape(-1)
        for j in range(len(flat)):
            flat[j] += product[j]
        if layer > 0:
            np.dot(
                _layer(table, weights, layer)[:inputs], deltas, _matrix(product, 0, inputs, count)
            )
            values, slopes = tile.values[at:], tile.slopes[at:]
            for j in range(inputs * count):
                values[j] = product[j] * slopes[j]


@kernel
def _load(table: Table, tile: Tile, source: Source, rows: np.ndarray) -> None:
    if not len(source.starts):
        gather_inputs(source, rows, _matrix(tile.values, 0, table.widths[0] + 1, len(rows)))
    gather_panels(source.targets, rows, tile.targets)
    gather_panels(source.errors, rows, tile.errors)


@kernel
def _score(table: Table, tile: Tile, outputs: np.ndarray, k: int, scale: float) -> None:
    kind, df, shift = table.likelihood, table.likelihood_df, table.shifts[k]
    score(kind, df, shift, scale, k, outputs, tile.targets[k], tile.errors[k], tile.fits)


@kernel
def log_likelihood(
    table: Table, tile: Tile, source: Source, batch: Batch,
    weights: np.ndarray, noise: np.ndarray, sums: np.ndarray, gradient: np.ndarray,
) -> None:  # fmt: skip
    """``sums[2, target]``: the log likelihood, and its slope in the log noise scale.

    An empty ``gradient`` is not computed.
    """
    sums[:] = 0.0
    gradient[:] = 0.0
    row_weights, total = tile.targets[len(noise)], len(batch.picks) or source.rows
    for first in range(0, total, TILE_ROWS):
        end = min(first + TILE_ROWS, total)
        rows = batch.picks[first:end] if len(batch.picks) else np.arange(first, end)
        _load(table, tile, source, rows)
        for r in range(len(rows)):
            row_weights[r] *= source.rows / total
        lots = batch.lots[first // PANEL_ROWS * table.widths[1:-1].sum() :]
        outputs = _forward(table, tile, source, rows, weights, lots, batch.cut)
        for k in range(len(noise)):
            _score(table, tile, outputs, k, noise[k])
            fit = slope = 0.0
            for r in range(len(rows)):
                fit += row_weights[r] * tile.fits[0, r]
                slope += row_weights[r] * tile.fits[1, r]
            sums[0, k] += fit
            sums[1, k] += slope
        if len(gradient):
            for deltas in outputs:
                for r in range(len(rows)):
                    deltas[r] *= row_weights[r]
            _backward(table, tile, source, rows, weights, gradient)


@kernel
def forward(
    table: Table, tile: Tile, source: Source, batch: Batch, rows: np.ndarray, weights: np.ndarray,
    noise: np.ndarray, center: np.ndarray, readout: int, out: np.ndarray,
) -> None:  # fmt: skip
    """Every draw on one tile, into ``out[draw, rows]``. An empty ``center`` is not in use."""
    _load(table, tile, source, rows)
    if len(center):
        _forward(table, tile, source, rows, center, batch.lots, batch.cut)
    unwanted = np.empty((len(rows), out.shape[2]), dtype=np.float32)
    kind, df = table.likelihood, table.likelihood_df
    for draw in range(len(weights)):
        if len(center):
            outputs = _linearised(table, tile, source, rows, center, weights[draw] - center)
        else:
            outputs = _forward(table, tile, source, rows, weights[draw], batch.lots, batch.cut)
        wanted = out[draw, rows[0] : rows[-1] + 1]
        for r in range(len(rows)):
            for column in range(out.shape[2]):
                wanted[r, column] = outputs[column, r] if readout == Readout.OUTPUTS else 0
        for k in range(noise.shape[1]):
            if readout == Readout.LOG_LIKELIHOOD:
                _score(table, tile, outputs, k, noise[draw, k])
                for r in range(len(rows)):
                    wanted[r, 0] += tile.fits[0, r]
            elif readout != Readout.OUTPUTS:
                means, spreads = (
                    (wanted, unwanted) if readout == Readout.MEAN else (unwanted, wanted)
                )
                predict(kind, df, table.shifts[k], noise[draw, k], k, outputs, means, spreads)


@kernel
def _write_units(table: Table, tile: Tile, rows: np.ndarray, out: np.ndarray) -> None:
    unit = 0
    for layer in range(1, len(table.widths) - 1 if len(out) else 0):
        for values in _matrix(tile.values, tile.starts[layer], table.widths[layer], len(rows)):
            for r, row in enumerate(rows):
                out[row, unit] = values[r]
            unit += 1


@kernel
def pullback(
    table: Table, tile: Tile, source: Source, batch: Batch, weights: np.ndarray,
    cotangents: np.ndarray, total: np.ndarray, values: np.ndarray, deltas: np.ndarray,
) -> None:  # fmt: skip
    """For one draw. It adds to ``total``, and fills ``values`` and ``deltas`` if they have rows."""
    for first in range(0, source.rows, TILE_ROWS):
        rows = np.arange(first, min(first + TILE_ROWS, source.rows))
        _load(table, tile, source, rows)
        outputs = _forward(table, tile, source, rows, weights, batch.lots, batch.cut)
        _write_units(table, tile, rows, values)
        for r, row in enumerate(rows):
            for column in range(len(outputs)):
                outputs[column, r] = cotangents[row, column]
        _backward(table, tile, source, rows, weights, total)
        _write_units(table, tile, rows, deltas)
