"""The shape of a network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from saltus import arguments
from saltus.model import layers
from saltus.model.graph import Graph, OperationKind, Parameter, Shape, Value
from saltus.model.layers import ACTIVATIONS, Dense, Layer, ShapeError

SKIP = "skip"
_MOST_COLOURS, _LEAST_SIDE = 4, 8


class Network:
    """What every network offers. The output layer is not among its ``layers``."""

    layers: Sequence[Layer]
    bias, skip = True, False

    @property
    def _dense(self) -> type[Dense]:
        return Dense if self.bias else layers.DenseWithoutBias

    def _walk(self) -> list[Layer]:
        return [each for layer in (*self.layers, self._dense(1)) for each in layer.walk()]

    @property
    def depth(self) -> int:
        """How many layers have weights."""
        return sum(bool(layer.parameters(1)) for layer in self._walk())

    @property
    def levels(self) -> int | None:
        """How many codes its inputs choose among, if they are codes."""
        return None

    @property
    def roles(self) -> dict[str, str]:
        """Of each group of weights, by its name, in their order in ``theta``."""
        weighted = enumerate(filter(None, (layer.parameters(1) for layer in self._walk())))
        groups = [{f"{each.prefix}{k}": each.role for each in own} for k, own in weighted]
        groups[-1:-1] = [{SKIP: "weight"}] * (self.skip and len(groups) > 1)
        return {name: role for own in groups for name, role in own.items()}

    def graph(self, shape: Shape, outputs: int, ragged: bool = False, copy: bool = False) -> Graph:
        """On rows of this shape. With ``copy``, the first operation copies the inputs."""
        residuals = sum(isinstance(layer, layers.Residual) for layer in self._walk())
        graph = Graph(value := Value(0, shape, ragged, raw=True), self.depth, residuals)
        if copy:
            value, graph.shared = graph.add(OperationKind.ADD, value, shape), 1
        hidden = layers.Flatten().emit(graph, layers.emit_all(self.layers, graph, value))
        path = self._skip(graph, value, outputs) if self.skip and self.layers else None
        parameters = self._dense(outputs).parameters(hidden.shape[0])
        graph.add(OperationKind.DENSE, hidden, (outputs,), parameters, other=path)
        return graph

    def _skip(self, graph: Graph, inputs: Value, outputs: int) -> Value:
        """It counts as part of the output layer."""
        path = graph.add(OperationKind.DENSE, inputs._replace(raw=False), (outputs,))
        count, operation = inputs.shape[0], graph.operations[-1]
        weights = Parameter("", "weight", (count, outputs), count, 1.0, False, f"b{graph.layer}")
        operation.parameters, operation.layer = {SKIP: weights}, graph.layer
        return path

    def check(self, shape: Shape, ragged: bool = False) -> None:
        """Refuses rows of a shape that it cannot take."""
        raise NotImplementedError


@dataclass(frozen=True)
class MLP(Network):
    """A multilayer perceptron. Its input and output widths follow from the data.

    Args:
        hidden: The width of each hidden layer. ``()`` is a linear model.
        activation: ``"tanh"``, ``"relu"``, ``"silu"``, ``"gelu"`` or ``"sigmoid"``.
        bias: Whether the layers have biases.
        skip: Adds a linear path from the inputs to the outputs, whose group is ``"skip"``.
    """

    hidden: Sequence[int] = (50,)
    activation: str = "tanh"
    bias: bool = True
    skip: bool = False

    def __post_init__(self) -> None:
        widths = self.hidden if isinstance(self.hidden, Iterable) else (self.hidden,)
        hidden = tuple(arguments.whole("Each width in hidden", width, 1) for width in widths)
        object.__setattr__(self, "hidden", hidden)
        arguments.one_of("activation", self.activation, ACTIVATIONS)
        for name in ("bias", "skip"):
            object.__setattr__(self, name, arguments.flag(name, getattr(self, name)))

    @property
    def layers(self) -> Sequence[Layer]:  # type: ignore[override]
        return [self._dense(width, self.activation) for width in self.hidden]

    def check(self, shape: Shape, ragged: bool = False) -> None:
        if len(shape) > 1:
            raise ShapeError(
                f"X must have shape (rows, inputs) for an MLP, but its rows have shape {shape}. "
                "Images and sequences need sl.Sequential."
            )


@dataclass(frozen=True)
class Sequential(Network):
    """Any layers from ``saltus.layers``, in turn. Their result is flattened into the output layer.

    The shape of the inputs follows from ``X``, whose channels come last: [rows, steps, channels],
    a list of [steps, channels], or [rows, height, width, channels].
    """

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", layers.checked_layers(self.layers))

    @property
    def levels(self) -> int | None:
        return next(
            (each.levels for each in self._walk() if isinstance(each, layers.Embedding)), None
        )

    def _misfit(self, shape: Shape, ragged: bool) -> ShapeError | None:
        try:
            self.graph(shape, 1, ragged)
        except ShapeError as error:
            return error
        return None

    def check(self, shape: Shape, ragged: bool = False) -> None:
        misfit, turned = self._misfit(shape, ragged), (*shape[1:], shape[0])
        may_turn = len(shape) > 1 and not ragged and shape[0] < shape[-1]
        flattens = not self.layers or isinstance(self.layers[0], layers.Flatten)
        if may_turn and not flattens and not self._misfit(turned, False):
            refuse_channels_first(shape, misfit)
        if misfit is None:
            return
        hint = " If it has one channel, pass X[..., None]."
        hint *= len(shape) < 3 and not self._misfit((*shape, 1), ragged)
        raise ShapeError(f"{misfit} X has rows of shape {shape}.{hint}")


def channels_first(shape: Shape) -> str:
    return (
        f"X has rows of shape {shape}, which looks channels-first, but Saltus takes channels last. "
        "Pass np.moveaxis(X, 1, -1)."
    )


def refuse_channels_first(shape: Shape, misfit: ShapeError | None = None) -> None:
    """If they do not fit, or have one step, or a height that is more like a count of colours."""
    if misfit is not None:
        raise ShapeError(f"{misfit} {channels_first(shape)}")
    if shape[0] <= (_MOST_COLOURS if len(shape) == 3 else 1) and min(shape[1:]) >= _LEAST_SIDE:
        other = "X.swapaxes(1, 2), if its images are" if len(shape) == 3 else "X[:, 0], if it is"
        raise ShapeError(f"{channels_first(shape)} Or pass {other} really that short.")
