"""The joint log density, for other samplers and optimisers to drive."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from saltus import backends
from saltus.backends.contract import Evaluation
from saltus.inference.memory import require_memory
from saltus.model.arrays import as_array
from saltus.model.model import Model
from saltus.model.problem import prepare


class Target:
    """A model bound to data. Get one from ``Model.bind``.

    ``theta`` is ``w0`` row by row, ``b0``, ``w1``, ``b1``, ..., then the log of each learned scale,
    all in standardised units. The density includes every constant and the logs' Jacobians.
    """

    def __init__(
        self,
        model: Model,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        y_error: ArrayLike | None,
        backend: str,
        threads: int | None,
    ) -> None:
        self._backend = backends.choose(backend, threads)
        self._problem = prepare(model, self._backend.place(X), y, sample_weight, y_error)
        table = self._problem.table
        require_memory(self._problem, self._backend, chains=1, draws=0)
        self._engine = self._backend.engine(table)
        self._weights = table.size
        self._learned = np.flatnonzero(table.learned)
        self._scales = table.typical_scales()

    @property
    def size(self) -> int:
        """The length of ``theta``."""
        return self._weights + len(self._learned)

    @functools.cached_property
    def names(self) -> list[str]:
        """The name of each entry of ``theta``, such as ``"w0[2,7]"`` or ``"log_scale_noise"``."""
        layout, learned = self._problem.layout, self._problem.table.learned
        blocks = layout.weights | {
            f"log_scale_{name}": block
            for name, block in layout.scales.items()
            if learned[block.start]
        }
        return [
            f"{name}[{','.join(map(str, index))}]" if index else name
            for name, block in blocks.items()
            for index in np.ndindex(block.shape)
        ]

    def value_and_grad(self, theta: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The log density, [chains], and its gradient, [chains, size], at ``theta[chains, size]``.

        One point of shape [size] gives results without the first axis. The log density is float64,
        and the gradient is float32 if ``theta`` is. A point that is not finite gives NaN.
        """
        theta = as_array("theta", theta)
        if theta.ndim not in (1, 2) or theta.shape[-1] != self.size:
            raise ValueError(f"theta has shape {theta.shape}, but needs (chains, {self.size}).")
        if theta.dtype.kind not in "fiu":
            raise TypeError(f"theta must hold real numbers, but holds {theta.dtype}.")
        points = theta.reshape(-1, self.size)
        scales = np.repeat(self._scales[None], len(points), axis=0)
        with np.errstate(over="ignore"):
            scales[:, self._learned] = np.exp(points[:, self._weights :], dtype=np.float64)
            weights = np.array(points[:, : self._weights], dtype=np.float32, order="C")
            evaluation = Evaluation.at(weights, scales)
            self._engine.value_and_grad(self._problem.data, evaluation)
            gradient = np.concatenate(
                [evaluation.weight_gradient, evaluation.scale_gradient[:, self._learned]],
                axis=1,
                dtype=np.float32 if theta.dtype == np.float32 else np.float64,
            )
        if theta.ndim == 1:
            return evaluation.log_density[0], gradient[0]
        return evaluation.log_density, gradient

    def __repr__(self) -> str:
        return f"<Target of size {self.size} on {self._problem.data.rows} rows, {self._backend}>"
