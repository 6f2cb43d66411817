"""What the inputs do to the predictions."""

from dataclasses import replace

import numpy as np

from saltus.backends.contract import Pullback
from saltus.data.arrays import panel_runs
from saltus.lowering.dense import dense_layers
from saltus.posterior.fit import Fit
from saltus.posterior.predictor import Predictor

_PIECE_VALUES = 1 << 22


def first_layer_reach(fit: Fit) -> np.ndarray:
    """Each input's sd, times the posterior mean length of the weights that leave it."""
    first = dense_layers(fit.lowered.program)[0]
    weights = first.matrix(fit.weights)[..., : first.inputs, :]
    lengths = np.sqrt(np.einsum("cdio,cdio->cdi", weights, weights, dtype=np.float64))
    sds = fit.stored_summary.input_sds if fit.stored_summary else fit.data.input_sds(first.inputs)
    return lengths.mean(axis=(0, 1)) * sds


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
        jacobian = lowered.likelihood.mean_jacobian(piece.outputs(), lowered.targets.shifts)
        for column in range(predictor.columns):
            deltas = cotangents = np.ascontiguousarray(jacobian[:, :, column], np.float32)
            if program.hidden_units:
                deltas = np.empty((*cotangents.shape[:2], program.hidden_units), np.float32)
                engine.pullback(piece.data, Pullback(weights, cotangents, deltas=deltas))
            result[:, rows, column] = deltas[..., : first.outputs] @ back
    result *= lowered.inputs.inverse_sd
    if lowered.targets.classes is None:
        result *= lowered.targets.scaling.sd[:, None]
    return result
