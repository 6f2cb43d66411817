"""Runs the list of operations on one tile of rows at a time."""

import numba
import numpy as np

from saltus.backends.contract import DROPOUT_RANGE, Readout
from saltus.backends.numba import dense, general, operations
from saltus.backends.numba import source as reader
from saltus.backends.numba.formulas import activate
from saltus.backends.numba.jit import kernel, through_python
from saltus.backends.numba.likelihoods import Observed, predict, score
from saltus.backends.numba.source import Batch, Source, Tile, matrix
from saltus.data.arrays import PANEL_ROWS
from saltus.lowering.program import ABSENT, Formula, Program
from saltus.model.graph import OperationKind


@kernel
def _of(program: Program, tile: Tile, flat: np.ndarray, b: int, count: int) -> np.ndarray:
    """Buffer b's part of the tile's values, or of an array like them, as [unit, row]."""
    return matrix(flat, tile.starts[b], program.buffers[b].width, count)


@through_python
def _in_numpy(
    step: int, operation: np.ndarray, source: np.ndarray, lengths: np.ndarray,
    weights: np.ndarray, result: np.ndarray, change: np.ndarray, total: np.ndarray,
) -> None:  # fmt: skip
    with numba.objmode():
        operations.run(step, operation[0], source, lengths, weights, result, change, total)


@kernel
def _run(
    step: int, program: Program, o: int, tile: Tile, weights: np.ndarray, result: np.ndarray,
    change: np.ndarray, total: np.ndarray,
) -> None:  # fmt: skip
    """Any operation but a dense one. ``operations.run`` describes the arguments."""
    b, count = program.operations[o].input, result.shape[1]
    lengths = tile.lengths[b, : count if program.buffers[b].step_width else 0]
    source = _of(program, tile, tile.values, b, count)
    _in_numpy(step, program.operations[o : o + 1], source, lengths, weights, result, change, total)


@kernel
def _clear_past_ends(program: Program, tile: Tile, b: int, values: np.ndarray) -> None:
    step_width = program.buffers[b].step_width
    for r in range(values.shape[1] if step_width else 0):
        values[int(tile.lengths[b, r]) * step_width :, r] = 0


@kernel
def _forward(
    program: Program, tile: Tile, source: Source, rows: np.ndarray, weights: np.ndarray,
    uniforms: np.ndarray, threshold: int,
) -> np.ndarray:  # fmt: skip
    """The outputs, [output, row], of the rows that are in the tile."""
    count, masks = len(rows), program.buffers["masks"].sum()
    keep_scale = DROPOUT_RANGE / (DROPOUT_RANGE - threshold)
    for o, op in enumerate(program.operations):
        buffer, at = program.buffers[op.output], tile.starts[op.output]
        out, end = matrix(tile.values, at, buffer.width, count), at + buffer.width * count
        if op.kind == OperationKind.DENSE:
            dense.forward(program, op, tile, source, rows, weights, out)
        else:
            _run(operations.FORWARD, program, o, tile, weights, out, out, np.empty(0))
        if op.other != ABSENT:
            out += _of(program, tile, tile.values, op.other, count)
        if not buffer.readers:
            break
        activate(buffer.activation, tile.values[at:end], tile.slopes[at:end])
        tile.values[end : end + count] = 1
        slopes = matrix(tile.slopes, at, buffer.width, count)
        for u in range(buffer.width if len(uniforms) and buffer.masks else 0):
            mask = buffer.first_mask + u % buffer.masks
            for r in range(count):
                own = uniforms[r // PANEL_ROWS * masks + mask, r % PANEL_ROWS]
                out[u, r] *= keep_scale * (own >= threshold)
                slopes[u, r] *= keep_scale * (own >= threshold)
        for r in range(count if buffer.step_width else 0):
            room = tile.lengths[op.input, r] + op.x_before + op.x_after - op.x_window
            tile.lengths[op.output, r] = room // op.x_stride + 1
        _clear_past_ends(program, tile, op.output, out)
        _clear_past_ends(program, tile, op.output, slopes)
    return out


@kernel
def _linearised(
    program: Program, tile: Tile, source: Source, rows: np.ndarray, center: np.ndarray,
    deviation: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """To first order in the dense layers' ``deviation``, once the tile has the values at center."""
    count, tangents, changed = len(rows), np.zeros_like(tile.values), False
    for o, op in enumerate(program.operations):
        below = _of(program, tile, tangents, op.input if op.input else op.output, count)
        tangent = _of(program, tile, tangents, op.output, count)
        if op.kind == OperationKind.DENSE:
            changed = True
            dense.forward(program, op, tile, source, rows, deviation, tangent)
            if op.input:
                tangent += dense.push_forward(program, op, center, below)
        elif changed and op.input:
            _run(operations.TANGENT, program, o, tile, center, tangent, below, np.empty(0))
        if op.other > 0:
            tangent += _of(program, tile, tangents, op.other, count)
        if program.buffers[op.output].readers:
            tangent *= _of(program, tile, tile.slopes, op.output, count)
    return tangent + _of(program, tile, tile.values, op.output, count)


@kernel
def _hand_back(tile: Tile, b: int, gradient: np.ndarray, shared: bool) -> None:
    """A reader's gradient in buffer b waits for the others', or else becomes its deltas."""
    at, flat = tile.starts[b], gradient.reshape(-1)
    values, slopes = tile.values[at:], tile.slopes[at:]
    if shared:
        tile.gathered[at : at + len(flat)] += flat
        return
    for j in range(len(flat)):
        values[j] = flat[j] * slopes[j]


@kernel
def _backward(
    program: Program, tile: Tile, source: Source, rows: np.ndarray, weights: np.ndarray,
    total: np.ndarray,
) -> None:  # fmt: skip
    """Adds the tile's gradient to ``total``. Each buffer's deltas overwrite its values."""
    count, buffers = len(rows), program.buffers
    tile.gathered[:] = 0
    for o in range(len(program.operations) - 1, -1, -1):
        op = program.operations[o]
        if buffers[op.output].readers > 1:
            gathered = _of(program, tile, tile.gathered, op.output, count)
            _hand_back(tile, op.output, gathered, False)
        deltas = _of(program, tile, tile.values, op.output, count)
        product = matrix(tile.product, 0, buffers[op.input].width if op.input else 0, count)
        if op.kind == OperationKind.DENSE:
            dense.backward(program, op, tile, source, rows, weights, total)
        else:
            _run(operations.BACKWARD, program, o, tile, weights, deltas, product, total)
        for b, gradient in ((op.input, product), (op.other, deltas)):
            if b > 0:
                _hand_back(tile, b, gradient, buffers[b].readers > 1)


@kernel
def _load(program: Program, tile: Tile, source: Source, rows: np.ndarray) -> None:
    if not tile.sparse:
        inputs = matrix(tile.values, 0, program.buffers[0].width + 1, len(rows))
        reader.gather_inputs(source, rows, inputs)
    step_width = program.buffers[0].step_width
    for r in range(len(rows) if step_width else 0):
        tile.lengths[0, r] = (source.starts[rows[r] + 1] - source.starts[rows[r]]) // step_width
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
    for first in range(0, total, tile.rows):
        end = min(first + tile.rows, total)
        rows = batch.picks[first:end] if len(batch.picks) else np.arange(first, end)
        _load(program, tile, source, rows)
        for r in range(len(rows)):
            row_weights[r] *= source.rows / total
        uniforms = batch.uniforms[first // PANEL_ROWS * program.buffers["masks"].sum() :]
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
        width = 0 if buffer.first_unit == ABSENT else buffer.width
        for u, values in enumerate(matrix(tile.values, tile.starts[b], width, len(rows))):
            for r, row in enumerate(rows):
                out[row, buffer.first_unit + u] = values[r]


@kernel
def pullback(
    program: Program, tile: Tile, source: Source, batch: Batch, weights: np.ndarray,
    cotangents: np.ndarray, total: np.ndarray, values: np.ndarray, deltas: np.ndarray,
) -> None:  # fmt: skip
    """For one draw. It adds to ``total``, and fills ``values`` and ``deltas`` if they have rows."""
    for first in range(0, source.rows, tile.rows):
        rows = np.arange(first, min(first + tile.rows, source.rows))
        _load(program, tile, source, rows)
        outputs = _forward(program, tile, source, rows, weights, batch.uniforms, batch.threshold)
        _write_units(program, tile, rows, values)
        for r, row in enumerate(rows):
            for column in range(len(outputs)):
                outputs[column, r] = cotangents[row, column]
        _backward(program, tile, source, rows, weights, total)
        _write_units(program, tile, rows, deltas)
