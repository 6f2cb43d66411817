"""A user's own likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus import arguments
from saltus.model.likelihoods.base import Array, Likelihood, LikelihoodFamily, Outputs


@dataclass(frozen=True)
class Custom(Likelihood):
    """Your own likelihood for a numeric target, which it sees as it is. It needs the cpu backend.

    Args:
        log_prob: ``log_prob(y, *outputs)`` for one row: returns the log probability, and its
            derivative in each output. Numba compiles it, and differences check it. If ``y`` has
            several columns, it gets a tuple of them.
        predictive: ``predictive(*outputs)`` for arrays: returns the frozen SciPy distribution of y,
            or of its first column.
        outputs: How many the network has.
    """

    log_prob: Callable[..., Any]
    predictive: Callable[..., Any]
    outputs: int = 1
    family = LikelihoodFamily.CUSTOM
    user_code = True

    def __post_init__(self) -> None:
        arguments.whole("outputs", self.outputs, 1, 16)
        for name in ("log_prob", "predictive"):
            if not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function, but is {getattr(self, name)!r}.")

    def output_count(self, targets: int, classes: int) -> int:
        return self.outputs

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        return tuple(np.split(at.values, self.outputs, axis=-1))

    def distribution(self, *parameters: Array) -> Any:
        return self.predictive(*parameters)

    def mean_jacobian(self, outputs: Array, shifts: Array) -> Array:
        def mean(at: Array) -> Array:
            return self.predictive(*np.split(at, self.outputs, axis=-1)).mean()

        steps = 1e-5 * np.eye(self.outputs)
        return np.stack([(mean(outputs + h) - mean(outputs - h)) / 2e-5 for h in steps], axis=-1)
