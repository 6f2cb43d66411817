"""The algebra that holds for dense layers alone. It refuses a network that has any other."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from saltus.lowering.binding import LoweredModel
from saltus.lowering.program import Program
from saltus.model.layers import OperationKind


class DenseLayer(NamedTuple):
    start: int
    inputs: int
    outputs: int
    bias: int  # 0 or 1
    units: slice  # its own among the hidden units, of which the last layer has none

    def matrix(self, flat: np.ndarray) -> np.ndarray:
        """A view of its weights, [..., input, output], with any biases as a last row."""
        span = slice(self.start, self.start + (self.inputs + self.bias) * self.outputs)
        return flat[..., span].reshape(*flat.shape[:-1], -1, self.outputs)


def dense_layers(program: Program) -> list[DenseLayer]:
    layers = []
    for operation in program.operations:
        if (kind := OperationKind(operation["kind"])) != OperationKind.DENSE:
            raise ValueError(f"This needs dense layers alone, but there is a {kind.name.lower()}.")
        source, result = (program.buffers[operation[end]] for end in ("input", "output"))
        units = slice(result["first_unit"], result["first_unit"] + result["width"])
        start, bias = operation[["start", "bias"]].item()
        layers.append(DenseLayer(start, int(source["width"]), int(result["width"]), bias, units))
    return layers


def _output_units(lowered: LoweredModel) -> tuple[np.ndarray, np.ndarray]:
    """``output in the data's units = offset + factor * standardised output``."""
    targets, bias = lowered.targets, lowered.specification.network.bias
    center = targets.scaling.center + targets.shifts
    return lowered.likelihood.output_units(center, targets.scaling.sd, bias)


def to_data_units(lowered: LoweredModel, flat: np.ndarray, group: str) -> np.ndarray:
    """One group of the weights [..., size], with the scalings folded into the outer layers.

    It is a view if its units need no change.
    """
    block, inputs = lowered.layout.weights[group], lowered.inputs
    values, layers = block.of(flat), dense_layers(lowered.program)
    if not lowered.specification.standardize or block.role == "extra":
        return values
    if block.layer == 0 and block.role == "weight":
        values = values * inputs.inverse_sd[:, None]
    elif block.layer == 0:
        first = layers[0].matrix(flat)[..., :-1, :]
        values = values - np.einsum("i,...io->...o", inputs.center * inputs.inverse_sd, first)
    if block.layer == len(layers) - 1:
        offset, factor = _output_units(lowered)
        values = values * factor + (offset if block.role == "bias" else 0)
    return values


def from_data_units(lowered: LoweredModel, groups: Mapping[str, np.ndarray]) -> np.ndarray:
    """The standardised weights [chain, size], from each group [chain, ...] in the data's units."""
    parts = [groups[name].reshape(len(groups[name]), -1) for name in lowered.layout.weights]
    flat, layers = np.concatenate(parts, axis=1, dtype=np.float64), dense_layers(lowered.program)
    first, last, count = layers[0].matrix(flat), layers[-1].matrix(flat), layers[0].inputs
    offset, factor = _output_units(lowered)
    last[:, layers[-1].inputs :] -= offset
    last /= factor
    first[:, count:] += np.einsum("i,cio->co", lowered.inputs.center, first[:, :count])[:, None]
    first[:, :count] *= lowered.inputs.sd[:, None]
    return flat
