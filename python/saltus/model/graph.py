"""A network on inputs of a known shape: a list of operations, each of which writes one buffer."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from saltus.model.priors import Spread

Shape = tuple[int, ...]  # of one row's values, with the channels last
ABSENT = -1
# Up to this many layers with weights, the outputs are of order one under the plainest priors.
_SHALLOW = 4


class Activation(IntEnum):
    IDENTITY = 0
    TANH = 1
    RELU = 2
    SILU = 3
    GELU = 4
    SIGMOID = 5

    @property
    def gain(self) -> float:
        """What makes up for the variance that it loses (He, Zhang, Ren and Sun 2015)."""
        return 2.0 if self in (Activation.RELU, Activation.SILU, Activation.GELU) else 1.0


class OperationKind(IntEnum):
    DENSE = 0
    CONVOLUTION = 1
    AVERAGE_POOL = 2
    MAX_POOL = 3
    ADD = 4
    LAYER_NORM = 5
    EMBEDDING = 6
    LSTM = 7
    GRU = 8


class Axis(NamedTuple):
    """How a window slides along one axis. The input is padded with zeros before and after."""

    size: int = 1
    window: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.window) // self.stride + 1


class Parameter(NamedTuple):
    """A group of weights. Its name in a model is ``prefix`` and the number of its layer."""

    prefix: str
    role: Literal["weight", "bias"]
    shape: Shape  # of a weight, its inputs first and its outputs last
    fan_in: int = 1  # the terms in each sum that it enters
    gain: float = 1.0  # its typical variance, in units of 1 / fan_in
    on_path: bool = True  # whether all that comes before it is multiplied by it
    # If it multiplies the network's inputs themselves, the biases beside which it does.
    beside: str | None = None


class Value(NamedTuple):
    """One row's share of a buffer."""

    buffer: int
    shape: Shape
    ragged: bool = False  # whether rows have lengths of their own, of which this is the longest
    gain: float = 1.0  # that the next weights need
    raw: bool = False  # whether it is the inputs, or follows any change of their units


@dataclass
class Operation:
    kind: OperationKind
    source: Value
    result: Value
    channels: int
    axes: tuple[Axis, Axis]  # y and x. A sequence lies along x.
    activation: Activation = Activation.IDENTITY
    other: int = ABSENT  # a buffer that it adds to its sums
    parameters: dict[str, Parameter] = field(default_factory=dict)
    layer: int = ABSENT  # among those that have weights

    @property
    def products(self) -> int:
        """Roughly, the multiply-adds that take one row forward."""
        if not self.parameters or self.kind == OperationKind.EMBEDDING:
            return math.prod(self.result.shape if self.parameters else self.source.shape)
        weights = sum(math.prod(each.shape) for each in self.parameters.values())
        return weights * math.prod(axis.outputs for axis in self.axes)


@dataclass
class Graph:
    inputs: Value
    depth: int  # layers with weights
    residuals: int  # blocks
    operations: list[Operation] = field(default_factory=list)
    layer: int = 0  # the number of the next that has weights
    shared: int = 0  # the last buffer that a residual block has set out from
    # Whether the first weights can take the inputs' units into themselves: at all, and at the
    # edges too, where padding stands for a channel's mean.
    absorbs_units: bool = True
    absorbs_exactly: bool = True

    @property
    def is_deep(self) -> bool:
        return self.depth > _SHALLOW

    @property
    def values(self) -> list[Value]:
        """From the inputs to the outputs, without a skip path's."""
        results = (
            op.result for op in self.operations if op.result.buffer != self.operations[-1].other
        )
        return [self.inputs, *results]

    def spread(self, parameter: Parameter) -> Spread:
        """Of its default prior. The scales of a deep network multiply, so each is held closer."""
        return Spread(parameter.fan_in / parameter.gain, self.depth if self.is_deep else 1)

    def add(
        self,
        kind: OperationKind,
        source: Value,
        shape: Shape,
        parameters: tuple[Parameter, ...] = (),
        axes: tuple[Axis, ...] | None = None,
        other: Value | None = None,
    ) -> Value:
        """Without ``axes``, it takes each place alone."""
        pools = kind in (OperationKind.AVERAGE_POOL, OperationKind.MAX_POOL)
        axes = tuple(map(Axis, source.shape[:-1])) if axes is None else axes
        ragged, gain = source.ragged and len(shape) > 1, 1.0 if parameters else source.gain
        result = Value(len(self.operations) + 1, shape, ragged, gain, source.raw and pools)
        y, x = (Axis(), Axis(), *axes)[-2:]
        operation = Operation(kind, source, result, source.shape[-1], (y, x))
        if other is not None:
            operation.other = other.buffer
        if parameters:
            operation.layer, self.layer = self.layer, self.layer + 1
            operation.parameters = {
                f"{each.prefix}{operation.layer}": self._adapted(each, operation)
                for each in parameters
            }
        linear = any(each.beside for each in operation.parameters.values())
        if (source.raw and not (pools or linear)) or (other is not None and other.raw):
            self.absorbs_units = self.absorbs_exactly = False
        if source.raw and any(axis.before or axis.after for axis in axes):
            self.absorbs_exactly = False
        self.operations.append(operation)
        return result

    def _adapted(self, parameter: Parameter, operation: Operation) -> Parameter:
        if parameter.prefix == "w" and operation.source.raw:
            parameter = parameter._replace(beside=f"b{operation.layer}")
        if not self.is_deep or (parameter.role == "bias" and operation.layer + 1 == self.depth):
            return parameter
        factor = operation.source.gain if parameter.prefix == "w" else 1.0
        factor = 1 / self.depth if parameter.prefix in "bc" else factor
        return parameter._replace(gain=parameter.gain * factor)

    def activate(self, value: Value, activation: Activation) -> Value:
        """As its buffer is written, if nothing else has read that or will."""
        if activation == Activation.IDENTITY:
            return value
        if value.buffer <= self.shared or self.operations[-1].activation != Activation.IDENTITY:
            value = self.add(OperationKind.ADD, value, value.shape)
        if value.raw:
            self.absorbs_units = self.absorbs_exactly = False
        self.operations[-1].activation = activation
        return value._replace(gain=activation.gain, raw=False)

    def join(self, trunk: Value, branch: Value) -> Value:
        """Ends a residual block. All of them together add about as much variance as one would."""
        weighted = [each for each in self.operations[trunk.buffer :] if each.parameters]
        # A rectified branch has a mean, and means add up faster than variances.
        share = self.residuals ** (-2 if branch.gain > 1 else -1)
        for operation in weighted:
            factor = share if operation is weighted[-1] else 1
            operation.parameters = {
                name: each._replace(gain=each.gain * factor, on_path=False)
                for name, each in operation.parameters.items()
            }
        return self.add(OperationKind.ADD, branch, trunk.shape, other=trunk)._replace(
            gain=trunk.gain
        )
