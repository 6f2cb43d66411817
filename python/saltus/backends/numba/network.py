"""Runs the list of operations on one tile of rows at a time."""

import numba
import numpy as np

from saltus.backends.contract import DROPOUT_RANGE, Readout
from saltus.backends.numba import dense, general
from saltus.backends.numba import source as reader
from saltus.backends.numba.formulas import activate
from saltus.backends.numba.jit import kernel, through_python
from saltus.backends.numba.likelihoods import Observed, predict, score
from saltus.backends.numba.source import TILE_ROWS, Batch, Source, Tile, matrix
from saltus.data.arrays import PANEL_ROWS
from saltus.lowering.program import ABSENT, Formula, Program


@kernel
def _hidden_units(program: Program) -> int:
    return program.buffers["width"][1:-1].sum()


@kernel
def _forward(
    program: Program, tile: Tile, source: Source, rows: np.ndarray, weights: np.ndarray,
    uniforms: np.ndarray, threshold: int,
) -> np.ndarray:  # fmt: skip
    """The outputs, [output, row], of the rows that are in the tile."""
    count, units = len(rows), _hidden_units(program)
    keep_scale = DROPOUT_RANGE / (DROPOUT_RANGE - threshold)
    for op in program.operations:
        buffer, at = program.buffers[op.output], tile.starts[op.output]
        out, end = matrix(tile.values, at, buffer.width, count), at + buffer.width * count
        dense.forward(program, op, tile, source, rows, weights, out)
        if buffer.first_unit == ABSENT:
            break
        activate(buffer.activation, tile.values[at:end], tile.slopes[at:end])
        tile.values[end : end + count] = 1
        slopes = matrix(tile.slopes, at, buffer.width, count)
        for u in range(buffer.width if len(uniforms) else 0):
            for r in range(count):
                own = uniforms[r // PANEL_ROWS * units + buffer.first_unit + u, r % PANEL_ROWS]
                out[u, r] *= keep_scale * (own >= threshold)
                slopes[u, r] *= keep_scale * (own >= threshold)
    return out


@kernel
def _linearised(
    program: Program, tile: Tile, source: Source, rows: np.ndarray, center: np.ndarray,
    deviation: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """The outputs at ``center + deviation``, to first order, once the tile has those at center."""
    tangent = np.empty((0, 0), dtype=np.float32)
    for op in program.operations:
        buffer, at = program.buffers[op.output], tile.starts[op.output]
        below, tangent = tangent, np.empty((buffer.width, len(rows)), dtype=np.float32)
        dense.forward(program, op, tile, source, rows, deviation, tangent)
        if op.input:
            tangent += dense.push_forward(program, op, center, below)
        if buffer.first_unit != ABSENT:
            tangent *= matrix(tile.slopes, at, buffer.width, len(rows))
    return tangent + matrix(tile.values, at, buffer.width, len(rows))


@kernel
def _backward(
    program: Program, tile: Tile, source: Source, rows: np.ndarray, weights: np.ndarray,
    total: np.ndarray,
) -> None:  # fmt: skip
    """Adds the tile's gradient to ``total``. Each buffer's deltas overwrite its values."""
    for op in program.operations[::-1]:
        dense.backward(program, op, tile, source, rows, weights, total)
        values, slopes = tile.values[tile.starts[op.input] :], tile.slopes[tile.starts[op.input] :]
        for j in range(program.buffers[op.input].width * len(rows) if op.input else 0):
            values[j] = tile.product[j] * slopes[j]


@kernel
def _load(program: Program, tile: Tile, source: Source, rows: np.ndarray) -> None:
    if not len(source.starts):
        inputs = matrix(tile.values, 0, program.buffers[0].width + 1, len(rows))
        reader.gather_inputs(source, rows, inputs)
    reader.gather_panels(source.targets, rows, tile.targets)
    reader.gather_panels(source.errors, rows, tile.errors)
    reader.gather_panels(source.facts, rows, tile.facts)


@kernel
def _extras(program: Program, weights: np.ndarray) -> np.ndarray:
    return weights[len(weights) - program.likelihood.extras :]


@through_python
def _score_general(
    formula: Formula, k: int, scale: float, tile: Tile, outputs: np.ndarray, extras: np.ndarray
) -> None:
    with numba.objmode():
        general.score(formula, k, scale, tile, outputs, extras)


@through_python
def _predict_general(
    formula: Formula, k: int, scale: float, tile: Tile, outputs: np.ndarray, extras: np.ndarray,
    means: np.ndarray, aleatorics: np.ndarray,
) -> None:  # fmt: skip
    with numba.objmode():
        general.predict(formula, k, scale, tile, outputs, extras, means, aleatorics)


@kernel
def _score(
    program: Program, tile: Tile, outputs: np.ndarray, k: int, scale: float, weights: np.ndarray
) -> None:
    if program.likelihood.general:
        _score_general(program.likelihood, k, scale, tile, outputs, _extras(program, weights))
    else:
        seen = Observed(k, scale, tile.targets[k], tile.errors[k])
        score(program.likelihood, seen, outputs, tile.fits)


@kernel
def log_likelihood(
    program: Program, tile: Tile, source: Source, batch: Batch,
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
        _load(program, tile, source, rows)
        for r in range(len(rows)):
            row_weights[r] *= source.rows / total
        uniforms = batch.uniforms[first // PANEL_ROWS * _hidden_units(program) :]
        outputs = _forward(program, tile, source, rows, weights, uniforms, batch.threshold)
        for k in range(len(noise)):
            _score(program, tile, outputs, k, noise[k], weights)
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
            _backward(program, tile, source, rows, weights, gradient)
            for e, slopes in enumerate(tile.by_extras):
                for r in range(len(rows)):
                    _extras(program, gradient)[e] += row_weights[r] * slopes[r]


@kernel
def forward(
    program: Program, tile: Tile, source: Source, batch: Batch, rows: np.ndarray,
    weights: np.ndarray, noise: np.ndarray, center: np.ndarray, readout: int, out: np.ndarray,
) -> None:  # fmt: skip
    """Every draw on one tile, into ``out[draw, rows]``. An empty ``center`` is not in use."""
    _load(program, tile, source, rows)
    if len(center):
        _forward(program, tile, source, rows, center, batch.uniforms, batch.threshold)
    unwanted = np.empty((len(rows), out.shape[2]), dtype=np.float32)
    for draw in range(len(weights)):
        if len(center):
            outputs = _linearised(program, tile, source, rows, center, weights[draw] - center)
        else:
            outputs = _forward(program, tile, source, rows, weights[draw], batch.uniforms, 0)
        wanted = out[draw, rows[0] : rows[-1] + 1]
        for r in range(len(rows)):
            for column in range(out.shape[2]):
                wanted[r, column] = outputs[column, r] if readout == Readout.OUTPUTS else 0
        for k in range(noise.shape[1]):
            if readout in (Readout.LOG_LIKELIHOOD, Readout.SLOPES):
                _score(program, tile, outputs, k, noise[draw, k], weights[draw])
                for r in range(len(rows)):
                    wanted[r, 0] += tile.fits[0, r]
            elif readout != Readout.OUTPUTS:
                means = wanted if readout == Readout.MEAN else unwanted
                aleatorics = unwanted if readout == Readout.MEAN else wanted
                formula, scale = program.likelihood, noise[draw, k]
                if formula.general:
                    extras = _extras(program, weights[draw])
                    _predict_general(formula, k, scale, tile, outputs, extras, means, aleatorics)
                else:
                    predict(formula, k, scale, outputs, means, aleatorics)
        for r in range(len(rows) if readout == Readout.SLOPES else 0):
            for c in range(out.shape[2]):
                extra = c - len(outputs)
                wanted[r, c] = outputs[c, r] if extra < 0 else tile.by_extras[extra, r]


@kernel
def _write_units(program: Program, tile: Tile, rows: np.ndarray, out: np.ndarray) -> None:
    for b in range(1, len(program.buffers) - 1 if len(out) else 0):
        buffer = program.buffers[b]
        for u, values in enumerate(matrix(tile.values, tile.starts[b], buffer.width, len(rows))):
            for r, row in enumerate(rows):
                out[row, buffer.first_unit + u] = values[r]


@kernel
def pullback(
    program: Program, tile: Tile, source: Source, batch: Batch, weights: np.ndarray,
    cotangents: np.ndarray, total: np.ndarray, values: np.ndarray, deltas: np.ndarray,
) -> None:  # fmt: skip
    """For one draw. It adds to ``total``, and fills ``values`` and ``deltas`` if they have rows."""
    for first in range(0, source.rows, TILE_ROWS):
        rows = np.arange(first, min(first + TILE_ROWS, source.rows))
        _load(program, tile, source, rows)
        outputs = _forward(program, tile, source, rows, weights, batch.uniforms, batch.threshold)
        _write_units(program, tile, rows, values)
        for r, row in enumerate(rows):
            for column in range(len(outputs)):
                outputs[column, r] = cotangents[row, column]
        _backward(program, tile, source, rows, weights, total)
        _write_units(program, tile, rows, deltas)
