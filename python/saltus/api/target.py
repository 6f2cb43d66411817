"""The joint log density, for other samplers and optimisers to drive."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus.backends.backend import Backend
from saltus.backends.contract import Draws, Evaluation, Pullback, Readout
from saltus.data.arrays import as_array
from saltus.data.rows import Data
from saltus.fitting.memory import require_memory
from saltus.fitting.start import check_likelihood
from saltus.lowering.binding import BoundModel


class Target:
    """A model bound to data. Get one from ``Model.bind``.

    ``theta`` is ``w0`` row by row, ``b0``, ``w1``, ``b1``, ..., then the log of each learned scale,
    all in standardised units. The density includes every constant and the logs' Jacobians.
    """

    def __init__(self, bound: BoundModel, backend: Backend) -> None:
        self._bound, self._backend, program = bound, backend, bound.program
        require_memory(program, bound.data, backend, chains=1, draws=0)
        check_likelihood(self._bound)
        self._engine = self._backend.engine(program)
        self._weights = program.size
        self._learned = np.flatnonzero(program.learned)
        self._scales = program.typical_scales()

    def __reduce__(self) -> tuple[Any, ...]:
        """An engine belongs to its process."""
        return Target, (self._bound, self._backend)

    @property
    def size(self) -> int:
        """The length of ``theta``."""
        return self._weights + len(self._learned)

    @functools.cached_property
    def names(self) -> list[str]:
        """The name of each entry of ``theta``, such as ``"w0[2,7]"`` or ``"log_scale_noise"``."""
        layout, learned = self._bound.layout, self._bound.program.learned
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

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[-1:] != (self.size,):
            raise ValueError(f"theta has shape {shape}, but needs (chains, {self.size}).")

    def _read(self, theta: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The array, and its weights as kernels take them."""
        theta = as_array("theta", theta)
        self.check_shape(theta.shape)
        if theta.dtype.kind not in "fiu":
            raise TypeError(f"theta must hold real numbers, but holds {theta.dtype}.")
        with np.errstate(over="ignore"):
            weights = theta.reshape(-1, self.size)[:, : self._weights]
            return theta, weights.astype(np.float32, order="C")

    def value_and_grad(self, theta: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The log density, [chains], and its gradient, [chains, size], at ``theta[chains, size]``.

        Any other leading axes, or none, work too. The log density is float64, and the gradient is
        float32 if ``theta`` is. A point that is not finite gives NaN.
        """
        theta, weights = self._read(theta)
        points = theta.reshape(-1, self.size)
        scales = np.repeat(self._scales[None], len(points), axis=0)
        with np.errstate(over="ignore"):
            scales[:, self._learned] = np.exp(points[:, self._weights :], dtype=np.float64)
            evaluation = Evaluation.at(weights, scales)
            self._engine.value_and_grad(self._bound.data, evaluation)
            gradient = np.concatenate(
                [evaluation.weight_gradient, evaluation.scale_gradient[:, self._learned]],
                axis=1,
                dtype=np.float32 if theta.dtype == np.float32 else np.float64,
            )
        return evaluation.log_density.reshape(theta.shape[:-1])[()], gradient.reshape(theta.shape)

    def network(self, X: Any = None) -> "Network":
        """The forward pass at ``X``, or at the bound rows, as a function of ``theta``."""
        data = self._bound.data if X is None else self._bound.new_rows(self._backend.place(X))
        return Network(self, data)

    def __repr__(self) -> str:
        return f"<Target of size {self.size} on {self._bound.data.rows} rows, {self._backend}>"


class Network:
    """Get one from ``Target.network``. Outputs are the last layer's, in standardised units."""

    def __init__(self, target: Target, data: Data) -> None:
        self._target, self._data = target, data
        self._engine = target._backend.engine(target._bound.taking(data).program)
        self.shape = data.rows, target._bound.program.outputs

    def __call__(self, theta: ArrayLike) -> np.ndarray:
        """[..., row, output], in float32, at ``theta[..., size]``."""
        theta, weights = self._target._read(theta)
        outputs = np.empty((len(weights), *self.shape), dtype=np.float32)
        draws = Draws(weights, np.ones((len(weights), self._target._bound.program.targets)))
        self._engine.forward(self._data, draws, Readout.OUTPUTS, outputs)
        return outputs.reshape(*theta.shape[:-1], *self.shape)

    def pullback(self, theta: ArrayLike, cotangents: ArrayLike) -> np.ndarray:
        """The gradient in ``theta`` of the sum of the outputs times ``cotangents``."""
        theta, weights = self._target._read(theta)
        cotangents, gradient = np.asarray(cotangents, np.float32, order="C"), np.empty_like(weights)
        if cotangents.shape != (shape := (*theta.shape[:-1], *self.shape)):
            raise ValueError(f"cotangents has shape {cotangents.shape}, but needs {shape}.")
        pullback = Pullback(weights, cotangents.reshape(-1, *self.shape), gradient)
        self._engine.pullback(self._data, pullback)
        of_scales = theta.shape[-1] - weights.shape[1]
        return np.pad(gradient, ((0, 0), (0, of_scales))).reshape(theta.shape)
