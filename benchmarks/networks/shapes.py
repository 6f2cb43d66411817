"""The networks whose gradients are timed. Only shapes matter, so the data are generated."""

import math
from typing import NamedTuple

import numpy as np

import saltus as sl
from saltus import likelihoods, priors
from saltus.layers import (
    GRU,
    LSTM,
    AveragePool,
    Conv1D,
    Conv2D,
    Dense,
    Flatten,
    GlobalAveragePool,
    LayerNorm,
    MaxPool,
    Residual,
)


class Shape(NamedTuple):
    """The outputs are a softmax."""

    rows: int
    inputs: tuple[int, ...]
    layers: list
    outputs: int

    def __str__(self) -> str:
        return " x ".join(f"{each:,}" for each in (self.rows, *self.inputs))

    def graph(self):
        return sl.Sequential(self.layers).graph(self.inputs, self.outputs)

    @property
    def flops(self) -> int:
        """In the products of one gradient, padding included. None goes back into the inputs."""
        total = 0
        for op in self.graph().operations:
            places = math.prod(axis.outputs for axis in op.axes)
            for each in op.parameters.values():
                passes = (2 if each.beside else 3) * (each.role == "weight")
                total += passes * math.prod(each.shape) * places
        return 2 * self.rows * total

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        X = np.random.default_rng(0).standard_normal((self.rows, *self.inputs), dtype=np.float32)
        return X, np.arange(self.rows) % self.outputs

    def model(self) -> sl.Model:
        return sl.Model(sl.Sequential(self.layers), priors.Normal(1.0), likelihoods.Categorical())

    def start(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(1)
        return {
            name: random.normal(0, each.fan_in**-0.5 / 2, each.shape).astype(np.float32)
            for op in self.graph().operations
            for name, each in op.parameters.items()
        }


STANDARD = {
    "lenet": Shape(
        2000,
        (28, 28, 1),
        [
            Conv2D(6, 5, "relu"),
            AveragePool(2),
            Conv2D(16, 5, "relu"),
            AveragePool(2),
            Flatten(),
            Dense(120, "relu"),
            Dense(84, "relu"),
        ],
        10,
    ),
    "channels": Shape(
        500,
        (28, 28, 1),
        [Conv2D(32, 3, "relu"), AveragePool(2), Conv2D(64, 3, "relu"), GlobalAveragePool()],
        10,
    ),
    "spectra": Shape(3000, (256, 1), [Conv1D(8, 9, "tanh", 2), Conv1D(16, 5, "tanh", 2)], 5),
    "lstm": Shape(1000, (30, 1), [LSTM(32)], 2),
    "gru": Shape(300, (100, 6), [GRU(16)], 4),
}
# The kernels' block and patch sizes were not fitted to these.
UNTUNED = {
    "colour": Shape(
        700,
        (32, 32, 3),
        [
            Conv2D(12, 3, "relu", padding="same"),
            MaxPool(2),
            Conv2D(20, 3, "relu", padding="same"),
            MaxPool(2),
            Flatten(),
            Dense(40, "relu"),
        ],
        7,
    ),
    "residual": Shape(
        450,
        (19, 23, 2),
        [
            Conv2D(10, 3, "silu", 2),
            Residual([Conv2D(10, 3, "silu", padding="same"), Conv2D(10, 3, padding="same")]),
            LayerNorm(),
            GlobalAveragePool(),
        ],
        3,
    ),
    "sensors": Shape(
        1111,
        (128, 9),
        [Conv1D(14, 7, "relu"), MaxPool(3), Conv1D(22, 5, "gelu"), GlobalAveragePool()],
        6,
    ),
    "stacked": Shape(650, (48, 5), [LSTM(20, return_sequences=True), LSTM(12)], 3),
    "mixed": Shape(900, (200, 2), [Conv1D(11, 5, "tanh", 3), GRU(27), Dense(15, "tanh")], 2),
}
SHAPES = STANDARD | UNTUNED
