"""The layers that networks are made of. Each states its shapes, and the operations that it is."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

Shape = tuple[int, ...]  # of one row's values


class Activation(IntEnum):
    IDENTITY = 0
    TANH = 1
    RELU = 2
    SILU = 3
    GELU = 4
    SIGMOID = 5


class OperationKind(IntEnum):
    DENSE = 0


class Parameter(NamedTuple):
    """A group of weights. Its name in a model is ``prefix`` and the number of its layer."""

    prefix: str
    role: Literal["weight", "bias"]
    axes: tuple[Literal["input", "output"], ...]
    shape: Shape
    fan_in: int  # the terms in each sum that it enters


class Builder(Protocol):
    def add(self, kind: OperationKind, source: int, activation: Activation, bias: bool) -> int:
        """Appends an operation that reads buffer ``source``. Returns the one that it writes."""


class Layer(Protocol):
    def output_shape(self, shape: Shape) -> Shape: ...

    def parameters(self, shape: Shape) -> list[Parameter]:
        """For inputs of this shape, in their order in ``theta``."""

    def emit(self, builder: Builder, source: int) -> int:
        """Adds its operations, from buffer ``source``. Returns the buffer of its result."""


@dataclass(frozen=True)
class Dense:
    units: int
    activation: Activation = Activation.IDENTITY
    bias: bool = True

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def parameters(self, shape: Shape) -> list[Parameter]:
        weights = Parameter("w", "weight", ("input", "output"), (*shape, self.units), shape[0])
        return [weights, Parameter("b", "bias", ("output",), (self.units,), 1)][: 1 + self.bias]

    def emit(self, builder: Builder, source: int) -> int:
        return builder.add(OperationKind.DENSE, source, self.activation, self.bias)
