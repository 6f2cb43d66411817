"""What the inputs do to the predictions."""

from dataclasses import replace

import numpy as np

from saltus.backends.contract import Pullback, Readout
from saltus.data.arrays import panel_runs
from saltus.data.rows import Sparse
from saltus.lowering.dense import dense_layers
from saltus.posterior.fit import Fit
from saltus.posterior.predictor import Predictor

_PIECE_VALUES = 1 << 22
_STEP = 2.0**-7


def first_layer_reach(fit: Fit) -> np.ndarray:
    """Each channel's sd, times the posterior mean length of the weights that leave it."""
    lowered, channels = fit.lowered, fit.lowered.shape[-1]
    if not lowered.layout.first:
        raise ValueError("relevance needs a network whose first weights multiply its inputs.")
    squares = np.zeros((*fit.weights.shape[:2], channels))
    for block in lowered.layout.first:
        weights = block.of(fit.weights).reshape(*squares.shape[:2], block.shape[0], -1)
        own = np.einsum("cdio,cdio->cdi", weights, weights, dtype=np.float64)
        squares += own.reshape(*squares.shape[:2], -1, channels).sum(axis=2)
    summary = fit.stored_summary
    sds = summary.input_sds if summary else fit.data.input_sds(lowered.program.inputs)
    return np.sqrt(squares).mean(axis=(0, 1)) * sds.reshape(-1, channels).mean(axis=0)


def _mean_jacobian(piece: Predictor) -> np.ndarray:
    """[draw, row, column, output]. Without a formula, by differences in the last biases."""
    lowered, weights = piece.lowered, piece.draws.weights
    if lowered.likelihood.plain:
        return lowered.likelihood.mean_jacobian(piece.outputs(), lowered.targets.shifts)
    last = dense_layers(lowered.program)[-1]
    if not last.bias:
        raise ValueError(f"With {lowered.likelihood}, a gradient needs a network with biases.")

    def means(output: int, step: float) -> np.ndarray:
        moved = weights.copy()
        last.matrix(moved)[:, -1, output] += step
        return replace(piece, draws=piece.draws._replace(weights=moved)).read(Readout.MEAN)

    slopes = [(means(o, _STEP) - means(o, -_STEP)) / (2 * _STEP) for o in range(last.outputs)]
    return np.stack(slopes, axis=-1)


def input_gradients(predictor: Predictor) -> np.ndarray:
    """Of each draw's means, [draw, row, column, ...] with a row's shape, in the data's units."""
    lowered, weights = predictor.lowered, predictor.draws.weights
    if predictor.draws.center is not None:
        raise ValueError(
            "A linearised posterior has no gradient in the inputs. Use sl.sample, or sl.VI()."
        )
    if lowered.specification.network.levels:
        raise ValueError("The inputs of an Embedding are codes, which have no gradient.")
    first = [layer for layer in dense_layers(lowered.program) if layer.reads is None]
    program, data = lowered.program, predictor.data
    if copies := len(first) < program.buffers[0]["readers"]:
        program = lowered.with_network(lowered.shape, data.ragged, copy=True).program
    engine = predictor.backend.engine(program)
    result = np.zeros((len(weights), data.rows, predictor.columns, program.inputs))
    width = program.hidden_units + predictor.columns * program.outputs
    for rows in panel_runs(predictor.data.rows, _PIECE_VALUES // (len(weights) * width)):
        piece = replace(predictor, data=predictor.data.part(rows))
        jacobian = _mean_jacobian(piece)
        for column in range(predictor.columns):
            deltas = cotangents = np.ascontiguousarray(jacobian[:, :, column], np.float32)
            if program.hidden_units:
                deltas = np.empty((*cotangents.shape[:2], program.hidden_units), np.float32)
                engine.pullback(piece.data, Pullback(weights, cotangents, deltas=deltas))
            if copies:
                result[:, rows, column] = deltas[..., : program.inputs]
            for layer in [] if copies else first:
                own = cotangents if layer.writes is None else deltas[..., layer.writes]
                result[:, rows, column] += own @ layer.matrix(weights)[:, : layer.inputs].mT
    if isinstance(data.features, Sparse) and data.ragged:
        past_end = np.arange(program.inputs) >= np.diff(data.features.starts)[:, None]
        result = np.where(past_end[:, None], 0, result)
    result *= np.resize(lowered.inputs.inverse_sd, program.inputs)
    if lowered.targets.classes is None:
        result *= lowered.targets.scaling.sd[: predictor.columns, None]
    return result.reshape(*result.shape[:3], *lowered.shape)
