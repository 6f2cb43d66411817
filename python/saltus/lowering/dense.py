"""Where a network's dense layers lie, and the weights that dropout acts on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from saltus.lowering.program import ABSENT, Program, span_of
from saltus.model.graph import OperationKind


class DenseLayer(NamedTuple):
    start: int
    inputs: int
    outputs: int
    bias: int  # 0 or 1
    # Among the hidden units. None stands for the network's inputs, or its outputs.
    reads: slice | None = None
    writes: slice | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + (self.inputs + self.bias) * self.outputs)

    def matrix(self, flat: np.ndarray) -> np.ndarray:
        """A view of its weights, [..., input, output], with any biases as a last row."""
        return flat[..., self.span].reshape(*flat.shape[:-1], -1, self.outputs)


def dense_layers(program: Program) -> list[DenseLayer]:
    def units(buffer: int) -> slice | None:
        first, width = program.buffers[buffer][["first_unit", "width"]].item()
        return None if first == ABSENT else slice(first, first + width)

    dense = program.operations[program.operations["kind"] == OperationKind.DENSE]
    fields = ["start", "channels", "units", "bias", "input", "output"]
    return [DenseLayer(*row[:4], *map(units, row[4:])) for row in dense[fields].tolist()]


def droppable(program: Program, flat: np.ndarray) -> Iterator[np.ndarray]:
    """For each layer whose inputs dropout may drop, a view of its weights, [..., input, rest]."""
    for source, start in program.operations[["input", "start"]].tolist():
        if masks := program.buffers[source]["masks"]:
            group = program.groups[program.groups["start"].searchsorted(start)]
            yield flat[..., span_of(group)].reshape(*flat.shape[:-1], masks, -1)
