"""Fixed draws of the function that a network stands for, with gradients in the inputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from saltus.backends.backend import Backend
from saltus.backends.contract import Draws
from saltus.lowering.binding import LoweredModel
from saltus.posterior.explanation import input_gradients
from saltus.posterior.predictor import Predictor

if TYPE_CHECKING:
    from saltus.tabular.encoder import Encoder


@dataclass(frozen=True, eq=False)
class Functions:
    """Get some from ``Posterior.functions``. Each gives the mean of y, or class probabilities."""

    _lowered: LoweredModel
    _backend: Backend
    _draws: Draws
    _encoder: "Encoder | None"

    def __len__(self) -> int:
        return len(self._draws.weights)

    def _predictor(self, X: Any) -> Predictor:
        inputs = self._backend.place(X if self._encoder is None else self._encoder.transform(X))
        return Predictor(self._lowered, self._backend, self._draws, self._lowered.new_rows(inputs))

    def __call__(self, X: Any) -> np.ndarray:
        """[function, row], with further axes for several targets and for classes."""
        return self._predictor(X).means()

    def gradient(self, X: Any) -> np.ndarray:
        """Shaped as a call's result, with a last axis for the inputs; in the data's units."""
        slopes = None if self._encoder is None else self._encoder.slopes(X)[:, None]
        result = input_gradients(self._predictor(X))
        if self._encoder is not None:
            own = slice(len(self._encoder.names))  # Flags for sentinels follow these inputs.
            result = (result[..., own] * slopes)[..., np.argsort(self._encoder.owners[own])]
        return result.reshape(*result.shape[:2], *self._lowered.targets.shape, -1)

    def __repr__(self) -> str:
        return f"<{len(self)} functions drawn from a posterior>"
