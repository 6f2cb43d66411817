"""What the inputs do to the predictions."""

from dataclasses import replace

import numpy as np

from saltus.backends.contract import Pullback, Readout
from saltus.data.arrays import panel_runs
from saltus.lowering.dense import dense_layers
from saltus.posterior.fit import Fit
from saltus.posterior.predictor import Predictor

_PIECE_VALUES = 1 << 22
_STEP = 2.0**-7


def first_layer_reach(fit: Fit) -> np.ndarray:
    """Each input's sd, times the posterior mean length of the weights that leave it."""
    first = dense_layers(fit.lowered.program)[0]
    weights = first.matrix(fit.weights)[..., : first.inputs, :]
    lengths = np.sqrt(np.einsum("cdio,cdio->cdi", weights, weights, dtype=np.float64))
    sds = fit.stored_summary.input_sds if fit.stored_summary else fit.data.input_sds(first.inputs)
    return lengths.mean(axis=(0, 1)) * sds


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
    """Of each draw's means, [draw, row, column, input], in the data's units."""
    lowered, weights = predictor.lowered, predictor.draws.weights
    if predictor.draws.center is not None:
        raise ValueError(
            "A linearised posterior has no gradient in the inputs. Use sl.sample, or sl.VI()."
        )
    program, first = lowered.program, dense_layers(lowered.program)[0]
    engine, back = predictor.backend.engine(program), first.matrix(weights)[:, : first.inputs].mT
    result = np.empty((len(weights), predictor.data.rows, predictor.columns, first.inputs))
    width = program.hidden_units + predictor.columns * program.outputs
    for rows in panel_runs(predictor.data.rows, _PIECE_VALUES // (len(weights) * width)):
        piece = replace(predictor, data=predictor.data.part(rows))
        jacobian = _mean_jacobian(piece)
        for column in range(predictor.columns):
            deltas = cotangents = np.ascontiguousarray(jacobian[:, :, column], np.float32)
            if program.hidden_units:
                deltas = np.empty((*cotangents.shape[:2], program.hidden_units), np.float32)
                engine.pullback(piece.data, Pullback(weights, cotangents, deltas=deltas))
            result[:, rows, column] = deltas[..., : first.outputs] @ back
    result *= lowered.inputs.inverse_sd
    if lowered.targets.classes is None:
        result *= lowered.targets.scaling.sd[: predictor.columns, None]
    return result
