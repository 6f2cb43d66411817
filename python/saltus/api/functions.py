"""Fixed draws of the function that a network stands for, with gradients in the inputs."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from saltus import arguments
from saltus.backends.backend import Backend
from saltus.backends.contract import Draws
from saltus.data.arrays import PANEL_ROWS, panel_runs
from saltus.lowering.binding import LoweredModel
from saltus.posterior.explanation import input_gradients
from saltus.posterior.predictor import Predictor

if TYPE_CHECKING:
    from saltus.tabular.encoder import AnyEncoder


@dataclass(frozen=True, eq=False)
class Functions:
    """Get some from ``Posterior.functions``. Each gives the mean of y, or class probabilities."""

    _lowered: LoweredModel
    _backend: Backend
    _draws: Draws
    _encoder: "AnyEncoder | None"
    _correlation: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self._draws.weights)

    def _predictor(self, X: Any) -> Predictor:
        inputs = self._backend.place(X if self._encoder is None else self._encoder.transform(X))
        data = self._lowered.new_rows(inputs)
        return Predictor(
            self._lowered.taking(data), self._backend, self._draws, data, self._correlation
        )

    def __call__(self, X: Any) -> np.ndarray:
        """[function, row], with further axes for several targets and for classes."""
        return self._predictor(X).means()

    def simulate(self, X: Any, seed: int | None = None) -> np.ndarray:
        """One new observation from each function, with its noise, at its own row of ``X``.

        Feeding the results back in gives paths that each follow one draw. The noise differs from
        call to call, unless there is a ``seed``.
        """
        predictor, parts = self._predictor(X), []
        if self._lowered.targets.classes is not None:
            raise ValueError("simulate needs a posterior of numbers, but this one has classes.")
        if predictor.data.rows != len(self):
            raise ValueError(
                f"X needs a row for each of the {len(self)} functions, but has "
                f"{predictor.data.rows}."
            )
        random = np.random.default_rng(arguments.random_seed(seed))
        for rows in panel_runs(len(self), PANEL_ROWS):
            piece = replace(predictor, draws=self._draws.some(rows), data=predictor.data.part(rows))
            parts.append(piece.simulate(random).diagonal().T)
        return np.concatenate(parts).reshape(len(self), *self._lowered.targets.shape)

    def gradient(self, X: Any) -> np.ndarray:
        """Shaped as a call's result, followed by the shape of a row; in the data's units."""
        result = input_gradients(self._predictor(X))
        if self._encoder is not None:
            result = self._encoder.pull_back(X, result)
        return result.reshape(*result.shape[:2], *self._lowered.targets.shape, *result.shape[3:])

    def __repr__(self) -> str:
        return f"<{len(self)} functions drawn from a posterior>"
