"""The network, and its priors, that an estimator takes for inputs of each shape.

The constants were chosen inside the training rows of the benchmarks' first splits, and on generated
data.
"""

import math
from typing import Any

import numpy as np

from saltus.data.sequences import Sequences
from saltus.model.graph import Shape
from saltus.model.layers import (
    GRU,
    AveragePool,
    Conv1D,
    Conv2D,
    Dense,
    Flatten,
    Layer,
    LayerNorm,
    MaxPool,
)
from saltus.model.network import MLP, Network, Sequential, refuse_channels_first
from saltus.model.priors import ARD, GammaPrecision, Normal

_SMALL_ROWS, _DEEP_ROWS, _MAX_WIDTH = 5000, 10_000, 128
_LAST_SIDE, _LARGE_SIDE, _FEW_STEPS, _WINDOW = 8, 64, 32, 7
_COLD_GAIN = 0.4
# The temperature for labelled images and sequences. At 1, the chains are less accurate than they
# could be, and less sure than they should be.
COLD = 0.15
TABLE_PRIOR = {"w0": ARD(local=GammaPrecision(0.5, 0.5))}


def _width(rows: int, labels: bool, outputs: int) -> int:
    width = max((32 if labels else 24) * max(rows / _SMALL_ROWS, 1) ** 0.43, outputs)
    return 4 * round(min(width, _MAX_WIDTH) / 4)


def _for_images(rows: int, shape: Shape, labels: bool) -> Sequential:
    """Two or more stages, each of which halves the sides that are still long."""
    layers: list[Layer] = []
    sides, channels, stages = shape[:2], 32 if labels else 8, 0
    while stages < 2 or max(sides) > _LAST_SIDE:
        stride = tuple(1 + (side > _LARGE_SIDE) for side in sides)
        pool = tuple(1 + (side >= _LAST_SIDE) for side in sides)
        width, stages = channels * (1 + (stages > 0)), stages + 1
        layers += [Conv2D(width, 3, "relu" if labels else "silu", stride, "same")]
        layers += [(MaxPool if labels else AveragePool)(pool)] * (2 in pool) + [
            LayerNorm()
        ] * labels
        sides = tuple(-(-side // s) // p for side, s, p in zip(sides, stride, pool, strict=True))
    return Sequential(layers + [Flatten(), Dense(4 * channels, "relu")] * (rows > _DEEP_ROWS))


def _for_sequences(steps: float, width: int) -> Sequential:
    """A recurrence alone seldom finds a short pattern far from the end, so filters look first."""
    if steps <= _FEW_STEPS:
        return Sequential([GRU(width)])
    pool = math.ceil(steps**0.5)
    # The padding keeps the last steps out of the remainder that pooling drops.
    filters = Conv1D(width // 2, _WINDOW, "relu", padding=_WINDOW // 2 + pool - 1)
    return Sequential([filters, MaxPool(pool), GRU(width)])


def default_network(inputs: Any, labels: bool, outputs: int) -> Network:
    rows, shape = inputs.shape[0], tuple(inputs.shape[1:])
    width = _width(rows, labels, outputs)
    if len(shape) == 1:
        return MLP((width,) * (2 + (rows > _DEEP_ROWS)))
    if isinstance(inputs, Sequences):
        return _for_sequences(float(np.median(inputs.lengths)), width)
    refuse_channels_first(shape)
    return _for_images(rows, shape, labels) if len(shape) == 3 else _for_sequences(shape[0], width)


def cold_priors(network: Network, shape: Shape, outputs: int) -> dict[str, Normal]:
    """For ``COLD``. They are fixed, since cold chains would learn too wide a scale."""
    return {
        name: Normal((_COLD_GAIN / each.fan_in) ** 0.5 if each.role == "weight" else 1.0)
        for operation in network.graph(shape, outputs).operations
        for name, each in operation.parameters.items()
    }
