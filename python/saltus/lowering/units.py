"""Weights in the data's units, which have the scalings folded into the outer layers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from saltus.data.scaling import Scaling
from saltus.data.targets import TargetCoding
from saltus.lowering.lower import Block, Layout
from saltus.model.specification import Specification


def along_inputs(block: Block, by_channel: np.ndarray) -> np.ndarray:
    """A value for each channel, shaped to multiply weights that read the inputs."""
    return np.resize(by_channel, block.shape[0]).reshape(-1, *[1] * (len(block.shape) - 1))


def _offsets(block: Block, weights: np.ndarray, by_channel: np.ndarray) -> np.ndarray:
    """The sums, [..., output], that inputs with these values at every place would give."""
    inputs = np.broadcast_to(along_inputs(block, by_channel), (*block.shape[:-1], 1)).ravel()
    matrix = weights.reshape(*weights.shape[: -len(block.shape)], len(inputs), -1)
    return np.einsum("i,...io->...o", inputs, matrix)


class Units(NamedTuple):
    """If a ``LayerNorm`` or a ``Residual`` reads the inputs, they stay standardised."""

    model: Specification
    layout: Layout
    inputs: Scaling
    targets: TargetCoding

    @property
    def _first(self) -> list[Block]:
        return self.layout.first if self.layout.graph.absorbs_units else []

    def _of_outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """``output in the data's units = offset + factor * standardised output``."""
        scaling, bias = self.targets.scaling, self.model.network.bias
        center = scaling.center + self.targets.shifts
        return self.model.likelihood.output_units(center, scaling.sd, bias)

    def to_data(self, flat: np.ndarray, group: str) -> np.ndarray:
        """One group of the weights [..., size]. It is a view if its units need no change."""
        block, inputs = self.layout.weights[group], self.inputs
        values = block.of(flat)
        if not self.model.standardize:
            return values
        for first in self._first:
            if first is block:
                values = values * along_inputs(block, inputs.inverse_sd)
            elif first.parameter.beside == group:
                values = values - _offsets(first, first.of(flat), inputs.center * inputs.inverse_sd)
        if self.layout.is_last(block):
            offset, factor = self._of_outputs()
            values = values * factor + (offset if block.role == "bias" else 0)
        return values

    def from_data(self, groups: Mapping[str, np.ndarray]) -> np.ndarray:
        """The standardised weights [chain, size], from each group [chain, ...]."""
        blocks, (offset, factor) = self.layout.weights, self._of_outputs()
        parts = [groups[name].reshape(len(groups[name]), -1) for name in blocks]
        flat = np.concatenate(parts, axis=1, dtype=np.float64)
        for block in filter(self.layout.is_last, blocks.values()):
            block.of(flat)[...] = (block.of(flat) - offset * (block.role == "bias")) / factor
        for block in self._first:
            if biases := blocks.get(block.parameter.beside or ""):
                biases.of(flat)[...] += _offsets(block, block.of(flat), self.inputs.center)
            block.of(flat)[...] *= along_inputs(block, self.inputs.sd)
        return flat

    def standardised_means(self) -> dict[str, np.ndarray]:
        """Of the groups whose priors have one."""
        blocks = self.layout.weights
        groups = {name: np.zeros((1, *block.shape)) for name, block in blocks.items()}
        given = {name: self.model.prior_of(name).mean for name in self.model.groups}
        given = {name: mean for name, mean in given.items() if mean is not None}
        for name, mean in given.items():
            if mean.shape not in ((), blocks[name].shape):
                raise ValueError(
                    f"The prior mean of {name!r} has shape {mean.shape}, but the group has shape "
                    f"{blocks[name].shape}."
                )
            groups[name][...] = mean
        flat = self.from_data(groups)[0]
        return {name: blocks[name].of(flat) for name in given}
