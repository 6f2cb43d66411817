"""The layers that networks are made of. Each states its shapes, and the operations that it is."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from saltus import arguments
from saltus.model import graph
from saltus.model.graph import Axis, Graph, OperationKind, Parameter, Shape, Value

ACTIVATIONS = tuple(each.name.lower() for each in graph.Activation if each)
_AXES = {1: ("steps",), 2: ("height", "width")}
Size = int | Sequence[int]  # for all axes, or for each


class ShapeError(ValueError):
    """A layer cannot take what it is given."""


def shown(shape: Sequence[Any]) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def _activation(name: str | None) -> graph.Activation:
    if name is None:
        return graph.Activation.IDENTITY
    return graph.Activation[arguments.one_of("activation", name, ACTIVATIONS).upper()]


def _each_axis(size: Any, count: int) -> tuple[Any, ...]:
    return size if isinstance(size, tuple) else (size,) * count


def _affine(inputs: Shape, units: int, bias: bool = True) -> tuple[Parameter, ...]:
    weights = Parameter("w", "weight", (*inputs, units), math.prod(inputs))
    return (weights, Parameter("b", "bias", (units,)))[: 1 + bias]


class Layer:
    """What every layer offers. Shapes are those of one row."""

    def parameters(self, channels: int) -> tuple[Parameter, ...]:
        """For inputs with so many channels, in their order in ``theta``."""
        return ()

    def emit(self, graph: Graph, source: Value) -> Value:
        """Adds its operations, and returns their result."""
        raise NotImplementedError

    def walk(self) -> Iterator["Layer"]:
        """Itself, and the layers in it."""
        yield self

    def _check(self, *names: str, axes: int = 0, least: int = 1) -> None:
        """Whole numbers, of which there may be one for each of so many ``axes``."""
        for name in names:
            value = getattr(self, name)
            if axes and isinstance(value, list | tuple):
                if len(value) != axes:
                    raise ValueError(f"{name} needs one number, or {axes}, but is {value!r}.")
                value = tuple(arguments.whole(name, each, least) for each in value)
            else:
                value = arguments.whole(name, value, least)
            object.__setattr__(self, name, value)

    def _misfit(self, source: Value, need: str) -> ShapeError:
        return ShapeError(f"{self!r} needs {need}, but gets rows of shape {source.shape}.")

    def _require_axes(self, source: Value, *counts: int) -> None:
        if len(source.shape) - 1 not in counts:
            shapes = " or ".join(shown((*_AXES[count], "channels")) for count in counts)
            raise self._misfit(source, f"rows of shape {shapes}")

    def _slid(self, source: Value, axes: tuple[Axis, ...]) -> Shape:
        if any(axis.outputs < 1 for axis in axes):
            least = [max(axis.window - axis.before - axis.after, 1) for axis in axes]
            raise self._misfit(source, f"a shape of at least {shown((*least, source.shape[-1]))}")
        return tuple(axis.outputs for axis in axes)


def checked_layers(layers: Any) -> tuple[Layer, ...]:
    if not isinstance(layers, Iterable):
        raise TypeError(f"layers must be a list of layers, but is {layers!r}.")
    layers = tuple(layers)
    for layer in layers:
        arguments.instance("Each of the layers", layer, Layer, "layers.Dense(32, 'relu')")
    return layers


def emit_all(layers: Sequence[Layer], graph: Graph, value: Value) -> Value:
    for number, layer in enumerate(layers):
        try:
            value = layer.emit(graph, value)
        except ShapeError as error:
            raise ShapeError(f"Layer {number} (counted from 0): {error}") from None
    return value


@dataclass(frozen=True)
class Dense(Layer):
    """Connects every channel to every unit. On an image or a sequence, it does so at each place.

    Args:
        activation: ``"tanh"``, ``"relu"``, ``"silu"``, ``"gelu"``, ``"sigmoid"`` or ``None``.
    """

    units: int
    activation: str | None = None
    _bias: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._check("units")
        _activation(self.activation)

    def parameters(self, channels: int) -> tuple[Parameter, ...]:
        return _affine((channels,), self.units, self._bias)

    def emit(self, graph: Graph, source: Value) -> Value:
        *places, channels = source.shape
        kind = OperationKind.CONVOLUTION if places else OperationKind.DENSE
        sums = graph.add(kind, source, (*places, self.units), self.parameters(channels))
        return graph.activate(sums, _activation(self.activation))


class DenseWithoutBias(Dense):
    """For ``MLP(bias=False)``."""

    _bias = False


@dataclass(frozen=True)
class _Convolution(Layer):
    channels: int
    size: Size
    activation: str | None = None
    stride: Size = 1
    padding: str | Size = "valid"
    _axes: ClassVar[int]

    def __post_init__(self) -> None:
        self._check("channels")
        self._check("size", "stride", axes=self._axes)
        _activation(self.activation)
        if isinstance(self.padding, str):
            arguments.one_of("padding", self.padding, ("valid", "same"))
        else:
            self._check("padding", axes=self._axes, least=0)

    def parameters(self, channels: int) -> tuple[Parameter, ...]:
        return _affine((channels, *_each_axis(self.size, self._axes)), self.channels)

    def emit(self, graph: Graph, source: Value) -> Value:
        self._require_axes(source, self._axes)

        def axis(length: int, size: int, stride: int, padding: Any) -> Axis:
            named = {"valid": (0, 0), "same": ((size - 1) // 2, size // 2)}
            return Axis(length, size, stride, *named.get(padding, (padding, padding)))

        settings = (_each_axis(each, self._axes) for each in (self.size, self.stride, self.padding))
        axes = tuple(map(axis, source.shape, *settings))
        shape, parameters = self._slid(source, axes), self.parameters(source.shape[-1])
        sums = graph.add(
            OperationKind.CONVOLUTION, source, (*shape, self.channels), parameters, axes
        )
        return graph.activate(sums, _activation(self.activation))


class Conv1D(_Convolution):
    """A convolution along a sequence. Its arguments are those of ``Conv2D``."""

    _axes = 1


class Conv2D(_Convolution):
    """A convolution over an image.

    Args:
        channels: How many filters it has.
        size: Of the window. Like the stride and the padding, it may be a pair: height and width.
        padding: ``"valid"`` for none, ``"same"`` for enough to keep the size at a stride of 1, or
            the number of zeros on each side.
    """

    _axes = 2


@dataclass(frozen=True)
class _Pool(Layer):
    size: Size
    _kind: ClassVar[OperationKind]

    def __post_init__(self) -> None:
        self._check("size", axes=2)

    def emit(self, graph: Graph, source: Value) -> Value:
        self._require_axes(source, *((2,) if isinstance(self.size, tuple) else (1, 2)))
        sizes = _each_axis(self.size, len(source.shape) - 1)
        axes = tuple(map(Axis, source.shape, sizes, sizes))
        return graph.add(
            self._kind, source, (*self._slid(source, axes), source.shape[-1]), (), axes
        )


class AveragePool(_Pool):
    """Each channel's mean over windows that do not overlap. A remainder at the end is dropped."""

    _kind = OperationKind.AVERAGE_POOL


class MaxPool(_Pool):
    """Each channel's maximum, over the same windows as ``AveragePool``'s."""

    _kind = OperationKind.MAX_POOL


@dataclass(frozen=True)
class GlobalAveragePool(Layer):
    """Each channel's mean over a whole image or sequence."""

    def emit(self, graph: Graph, source: Value) -> Value:
        self._require_axes(source, 1, 2)
        axes = tuple(Axis(size, size, size) for size in source.shape[:-1])
        return graph.add(OperationKind.AVERAGE_POOL, source, source.shape[-1:], (), axes)


@dataclass(frozen=True)
class Flatten(Layer):
    """Lays a row's values end to end, with each place's channels together."""

    def emit(self, graph: Graph, source: Value) -> Value:
        if source.ragged:
            raise ShapeError(
                f"Sequences of unequal length, up to shape {source.shape}, cannot be flattened. "
                "End them with GlobalAveragePool(), or an LSTM or GRU that gives its last state."
            )
        return source._replace(shape=(math.prod(source.shape),))


@dataclass(frozen=True)
class Activation(Layer):
    """An activation by itself, such as ``Activation("relu")`` after a ``LayerNorm``."""

    name: str

    def __post_init__(self) -> None:
        arguments.one_of("name", self.name, ACTIVATIONS)

    def emit(self, graph: Graph, source: Value) -> Value:
        return graph.activate(source, _activation(self.name))


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardises the channels at each place, multiplies each by ``1 + g``, and adds ``b``."""

    def parameters(self, channels: int) -> tuple[Parameter, ...]:
        return tuple(Parameter(prefix, "bias", (channels,), gain=0.1) for prefix in "gb")

    def emit(self, graph: Graph, source: Value) -> Value:
        if source.shape[-1] == 1:
            raise self._misfit(source, "two or more channels, since one would leave a constant")
        parameters = self.parameters(source.shape[-1])
        return graph.add(OperationKind.LAYER_NORM, source, source.shape, parameters)


@dataclass(frozen=True)
class Residual(Layer):
    """Adds what ``layers`` make of its input to that input. They must keep its shape."""

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", checked_layers(self.layers))
        if not self.layers:
            raise ValueError("Residual needs at least one layer.")

    def walk(self) -> Iterator[Layer]:
        yield self
        for layer in self.layers:
            yield from layer.walk()

    def emit(self, graph: Graph, source: Value) -> Value:
        graph.shared = source.buffer
        branch = emit_all(self.layers, graph, source)
        if branch.shape != source.shape:
            raise ShapeError(
                f"{self!r} must keep the shape of its rows, but turns {source.shape} into "
                f"{branch.shape}."
            )
        return graph.join(source, branch)


@dataclass(frozen=True)
class Embedding(Layer):
    """A vector of ``size`` for each code from 0 to ``levels - 1``. It must be the first layer.

    ``X`` holds the codes, as [rows, steps] or a list of arrays. They are not standardised.
    """

    levels: int
    size: int

    def __post_init__(self) -> None:
        arguments.whole("levels", self.levels, 1, 2**24)  # which float32 holds exactly
        self._check("levels", "size")

    def parameters(self, channels: int) -> tuple[Parameter, ...]:
        return (Parameter("w", "weight", (self.levels, self.size)),)

    def emit(self, graph: Graph, source: Value) -> Value:
        if source.buffer or source.shape[1:] != (1,):
            raise self._misfit(source, "to come first, on rows of codes of shape (steps,)")
        shape, codes = (source.shape[0], self.size), source._replace(raw=False)
        result = graph.add(OperationKind.EMBEDDING, codes, shape, self.parameters(1))
        graph.operations[-1].channels = self.levels
        return result


@dataclass(frozen=True)
class _Recurrent(Layer):
    units: int
    return_sequences: bool = False
    _kind: ClassVar[OperationKind]
    _gates: ClassVar[int]

    def __post_init__(self) -> None:
        self._check("units")
        flag = arguments.flag("return_sequences", self.return_sequences)
        object.__setattr__(self, "return_sequences", flag)

    def parameters(self, channels: int) -> tuple[Parameter, ...]:
        width = self._gates * self.units
        state = Parameter("u", "weight", (self.units, width), self.units, on_path=False)
        own = Parameter("c", "bias", (width,))
        return (*_affine((channels,), width), state, own)[: 3 + (self._kind == OperationKind.GRU)]

    def emit(self, graph: Graph, source: Value) -> Value:
        self._require_axes(source, 1)
        shape = (*source.shape[: self.return_sequences], self.units)
        return graph.add(self._kind, source, shape, self.parameters(source.shape[-1]))


class LSTM(_Recurrent):
    """Long short-term memory, with PyTorch's gates: input, forget, candidate and output.

    Args:
        return_sequences: Whether it gives its state at every step, or only at the last.
    """

    _kind, _gates = OperationKind.LSTM, 4


class GRU(_Recurrent):
    """A gated recurrent unit, with PyTorch's gates: reset, update and candidate. See ``LSTM``."""

    _kind, _gates = OperationKind.GRU, 3
