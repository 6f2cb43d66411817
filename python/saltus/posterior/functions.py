"""Fixed draws of the function that a network stands for, with gradients in the inputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from saltus.backends import Backend
from saltus.backends.contract import Draws, Pullback
from saltus.model.arrays import panel_runs
from saltus.model.problem import Setup
from saltus.posterior.mixture import Mixture

_PIECE_VALUES = 1 << 22


class Functions:
    """Get some from ``Posterior.functions``. Each gives the mean of y, or class probabilities."""

    def __init__(self, setup: Setup, backend: Backend, draws: Draws) -> None:
        self._setup, self._backend, self._draws = setup, backend, draws

    def __len__(self) -> int:
        return len(self._draws.weights)

    def _mixture(self, X: Any) -> Mixture:
        return Mixture(
            self._setup, self._backend, self._draws, self._setup.new_rows(self._backend.place(X))
        )

    def __call__(self, X: Any) -> np.ndarray:
        """[function, row], with further axes for several targets and for classes."""
        return self._mixture(X).means()

    def gradient(self, X: Any) -> np.ndarray:
        """Shaped as a call's result, with a last axis for the inputs; in the data's units."""
        setup, table, weights = self._setup, self._setup.table, self._draws.weights
        if self._draws.center is not None:
            raise ValueError(
                "A linearised posterior has no gradient in the inputs. Use sl.sample, or sl.VI()."
            )
        slopes = setup.inputs.inverse_spread * (
            1.0 if setup.encoder is None else setup.encoder.slopes(X)[:, None]
        )
        mixture, engine = self._mixture(X), self._backend.engine(table)
        first, coding = setup.layout.weights["w0"].of(weights), setup.targets
        result = np.empty((len(self), mixture.data.rows, mixture.columns, first.shape[1]))
        width = table.hidden_units + mixture.columns * int(table.widths[-1])
        for rows in panel_runs(mixture.data.rows, _PIECE_VALUES // (len(self) * width)):
            piece = replace(mixture, data=mixture.data.part(rows))
            jacobian = setup.model.likelihood.mean_jacobian(piece.outputs(), table.shifts)
            for column in range(mixture.columns):
                deltas = cotangents = np.ascontiguousarray(jacobian[:, :, column], np.float32)
                if table.hidden_units:
                    deltas = np.empty((*cotangents.shape[:2], table.hidden_units), np.float32)
                    engine.pullback(piece.data, Pullback(weights, cotangents, deltas=deltas))
                result[:, rows, column] = deltas[..., : first.shape[2]] @ first.transpose(0, 2, 1)
        result *= slopes
        if setup.encoder is not None:
            result = result[..., np.argsort(setup.encoder.owners)]
        if coding.classes is None:
            result *= coding.scaling.spread[:, None]
        return result.reshape(len(self), mixture.data.rows, *coding.shape, -1)

    def __repr__(self) -> str:
        return f"<{len(self)} functions drawn from a posterior>"
