"""PyTorch's trained networks, as Saltus's and the weights for ``init=`` or a prior's mean."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from saltus import layers
from saltus.model.layers import ACTIVATIONS, Layer
from saltus.model.network import MLP, Network, Sequential

_Weights = dict[str, np.ndarray]  # of one layer, by prefix
_NO_EFFECT = "identity", "dropout", "dropout1d", "dropout2d", "contiguous"
_SHAPES = "size", "getattr"
_SWAPS: dict[str, list[tuple[int, ...]]] = {
    "transpose": [(1, 2), (2, 1), (-1, -2), (-2, -1), (1, -1), (-1, 1)],
    "permute": [(0, 2, 1)],
}


class _Unsupported(Exception):
    pass


def _need(condition: object, what: str) -> None:
    if not condition:
        raise _Unsupported(what)


def _values(parameter: Any, units: int = 0) -> np.ndarray:
    return (
        np.zeros(units) if parameter is None else parameter.detach().cpu().double().numpy().copy()
    )


def _one(size: Any) -> Any:
    """A number for all axes, if they agree."""
    return size if isinstance(size, int | str) else size[0] if len(set(size)) == 1 else tuple(size)


class _Reader:
    """Follows a traced module from its input, one step at a time."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.weights: list[_Weights] = []
        self.biased: set[bool] = set()
        self.axes: int | None = None  # of places in a row, once a layer has shown them
        self.channels_first: bool | None = None
        self.channels = 0
        self.shared = 0  # the layers up to a value that is read twice, and so must stay as it is
        self.flattened_first = False  # whether a row is flat, with each channel's places together

    def _expect(self, axes: int | None, channels_first: bool) -> None:
        _need(not self.flattened_first, "only Linear after flattening a convolution's result")
        agrees = self.axes == 0 or self.channels_first in (None, channels_first)
        _need(
            agrees and self.axes in (None, axes or self.axes),
            "a layer that acts along the channels",
        )
        self.axes, self.channels_first = axes or self.axes, channels_first

    def _add(self, layer: Layer, **weights: np.ndarray) -> None:
        self.layers.append(layer)
        if weights:
            self.weights.append(weights)

    @property
    def _last(self) -> Any:
        """The last layer, if it may still be changed."""
        return self.layers[-1] if len(self.layers) > self.shared else None

    def activate(self, name: str) -> None:
        last = self._last
        if getattr(last, "activation", "") is None:
            self.layers[-1] = replace(last, activation=name)
        else:
            self.layers.append(layers.Activation(name))

    def linear(self, module: Any) -> None:
        w = _values(module.weight).T
        if self.flattened_first:
            w = w.reshape(self.channels, -1, w.shape[1]).swapaxes(0, 1).reshape(w.shape)
        self.flattened_first = False
        self._expect(None, False)
        self.biased.add(module.bias is not None)
        self._add(layers.Dense(w.shape[1]), w=w, b=_values(module.bias, w.shape[1]))
        self.channels = w.shape[1]

    def conv(self, module: Any, axes: int) -> None:
        plain = module.groups == 1 and _one(module.dilation) == 1 and module.padding_mode == "zeros"
        _need(plain, "no groups, no dilation and padding with zeros")
        self._expect(axes, True)
        size, stride, padding = map(_one, (module.kernel_size, module.stride, module.padding))
        kind, self.channels = (layers.Conv1D, layers.Conv2D)[axes - 1], module.out_channels
        layer = kind(module.out_channels, size, None, stride, padding or "valid")
        b = _values(module.bias, module.out_channels)
        self._add(layer, w=np.moveaxis(_values(module.weight), 0, -1), b=b)

    def pool(self, kind: type, axes: int, **settings: Any) -> None:
        size = _one(settings.pop("kernel_size"))
        plain = (
            _one(settings.pop("stride", None) or size) == size
            and _one(settings.pop("dilation", 1)) == 1
        )
        others = "padding", "ceil_mode", "divisor_override", "return_indices"
        _need(
            plain and not any(np.any(settings.get(name)) for name in others),
            "a stride equal to the size, and no padding",
        )
        self._expect(axes, True)
        self._add(kind(size))

    def mean(self, dim: Any = None) -> None:
        axes = {axis % ((self.axes or 1) + 2) for axis in np.ravel(dim).tolist() if axis}
        first = 1 + bool(self.channels_first)
        _need(self.axes and axes == set(range(first, first + self.axes)), "a mean over all places")
        self._add(layers.GlobalAveragePool())
        self.axes = 0

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> None:
        _need((start_dim, end_dim) == (1, -1), "a flattening of whole rows")
        if self.axes and self.channels_first:
            _need(self.channels, "a convolution before it")
            self.flattened_first = True
        if self.axes != 0:
            self._add(layers.Flatten())
        self.axes = 0

    def layer_norm(self, module: Any) -> None:
        shape = module.normalized_shape
        _need(len(shape) == 1 and module.eps == 1e-5, "one axis, and the default eps")
        self._expect(None, False)
        excess = _values(module.weight, shape[0]) - (module.weight is not None)
        self._add(layers.LayerNorm(), g=excess, b=_values(module.bias, shape[0]))

    def batch_norm(self, module: Any) -> None:
        """With its running statistics, it is part of the layer before."""
        follows = getattr(self._last, "activation", "") is None
        _need(
            follows and (self.channels_first or not self.axes) and module.running_mean is not None,
            "running statistics, straight after a Linear or a convolution",
        )
        gain = _values(module.weight) if module.affine else 1
        gain, own = gain / np.sqrt(_values(module.running_var) + module.eps), self.weights[-1]
        own["w"] = own["w"] * gain
        own["b"] = (own["b"] - _values(module.running_mean)) * gain + _values(
            module.bias, len(gain)
        )
        self.biased.add(True)

    def embedding(self, module: Any) -> None:
        _need(module.max_norm is None, "no max_norm")
        self._expect(1, False)
        self.channels = module.embedding_dim
        self._add(layers.Embedding(*module.weight.shape), w=_values(module.weight))

    def recurrent(self, module: Any, kind: type) -> None:
        _need(
            module.batch_first and not (module.bidirectional or module.proj_size),
            "batch_first=True, one direction and no projection",
        )
        self._expect(1, False)
        self.channels = module.hidden_size
        for k in range(module.num_layers):
            w, u = (_values(getattr(module, f"weight_{part}_l{k}")).T for part in ("ih", "hh"))
            b, c = (
                _values(getattr(module, f"bias_{part}_l{k}", None), w.shape[1])
                for part in ("ih", "hh")
            )
            biases = {"b": b + c} if kind is layers.LSTM else {"b": b, "c": c}
            self._add(kind(module.hidden_size, True), w=w, u=u, **biases)

    def last_step(self) -> None:
        last = self._last
        _need(
            getattr(last, "return_sequences", False) and not self.channels_first,
            "the last step of an LSTM or a GRU",
        )
        self.layers[-1], self.axes = replace(last, return_sequences=False), 0

    def call(self, name: str, *given: Any, **settings: Any) -> None:
        """A function or a method, or a module that has no weights."""
        if name in ACTIVATIONS and settings.get("approximate", "none") == "none":
            self.activate(name)
        elif name in ("flatten", "mean") and set(settings) <= {"start_dim", "end_dim", "dim"}:
            getattr(self, name)(*given[: 1 + (name == "flatten")], **settings)
        elif (
            name.replace("_", "")[:-2] in ("maxpool", "avgpool")
            and name[-2] in "12"
            and len(given) < 3
        ):
            settings |= dict(zip(("kernel_size", "stride"), given, strict=False))
            self.pool(
                layers.MaxPool if "max" in name else layers.AveragePool, int(name[-2]), **settings
            )
        elif name.replace("_", "") in ("adaptiveavgpool1d", "adaptiveavgpool2d"):
            _need(_one(settings.get("output_size") or given[0]) == 1, "an output of size 1")
            self._expect(int(name[-2]), True)
            self.mean(range(2, 2 + int(name[-2])))
        elif given in _SWAPS.get(name, ()) and self.axes in (None, 1):
            self.channels_first = None if self.channels_first is None else not self.channels_first
        else:
            _need(name in _NO_EFFECT, "")

    def module(self, module: Any) -> None:
        name = type(module).__name__
        if name in ("Conv1d", "Conv2d"):
            self.conv(module, int(name[-2]))
        elif name in ("LSTM", "GRU"):
            self.recurrent(module, getattr(layers, name))
        elif name in ("BatchNorm1d", "BatchNorm2d"):
            self.batch_norm(module)
        elif name in ("Linear", "LayerNorm", "Embedding"):
            getattr(self, name.replace("N", "_n").lower())(module)
        elif name == "Flatten":
            self.flatten(module.start_dim, module.end_dim)
        else:
            self.call(name.lower(), **vars(module))


def _name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _follow(module: Any) -> _Reader:
    from torch import fx, nn

    try:
        traced = fx.symbolic_trace(module)
    except (fx.proxy.TraceError, TypeError, RuntimeError) as error:
        raise ValueError(f"torch.fx cannot trace this {type(module).__name__}: {error}") from None
    for node in reversed(traced.graph.nodes):
        if node.target is operator.getitem and not node.users:
            traced.graph.erase_node(node)
    reader, (current, *nodes, end) = _Reader(), traced.graph.nodes
    # How many layers each value has passed; and the indices that lead from a recurrent layer's
    # tuple to its sequence or its last state, while they are being followed.
    passed, is_lstm = {current: 0}, False
    indices: tuple[Any, ...] | None = None
    for node in nodes:
        called = traced.get_submodule(node.target) if node.op == "call_module" else None
        name, (source, *given) = _name(node), node.args or [None]
        try:
            if sum(_name(user) not in _SHAPES for user in current.users) > 1:
                reader.shared = len(reader.layers)
                in_place = getattr(called, "inplace", False) or node.kwargs.get("inplace")
                _need(not (in_place or name.endswith("_")), "a step that is not in place")
            if name in _SHAPES or (name == "getitem" and source not in passed):
                continue  # A shape, which only a reshaping may use.
            if name in ("add", "iadd") and current in node.args and not node.kwargs:
                trunk = node.args[node.args[0] is current]
                _need(
                    trunk in passed and passed[trunk] < len(reader.layers),
                    "a sum with an earlier value",
                )
                first = passed[trunk]
                reader.layers[first:] = [layers.Residual(reader.layers[first:])]
                reader.shared = first
                passed = {earlier: count for earlier, count in passed.items() if count <= first}
            else:
                _need(source is current and not (called and given), "one path from the input")
                if name == "getitem" and indices is not None:
                    indices = (*indices, given[0])
                    state = (1, 0)[: 1 + is_lstm]
                    if indices == (*state, -1):
                        reader.last_step()
                    _need(
                        indices in ((0,), (*state, -1), state[: len(indices)]),
                        "its sequence, or h[-1]",
                    )
                    indices = None if indices in ((0,), (*state, -1)) else indices
                elif name == "getitem":
                    _need(given[0] in (np.s_[:, -1], np.s_[:, -1, :]), "[:, -1] alone")
                    reader.last_step()
                elif name in ("view", "reshape"):
                    _need(len(given) == 2, "a flattening of whole rows")
                    reader.flatten(1)
                elif called is None:
                    reader.call(name.rstrip("_"), *given, **node.kwargs)
                else:
                    # nn.Sequential cannot unpack the tuple. A Linear then gets the last state.
                    if indices == () and isinstance(called, nn.Linear):
                        reader.last_step()
                    reader.module(called)
                    indices = () if isinstance(called, nn.LSTM | nn.GRU) else None
                    is_lstm = isinstance(called, nn.LSTM)
        except _Unsupported as error:
            reason = (
                f"there Saltus takes only {error}" if str(error) else "Saltus has no such layer"
            )
            what = f"Layer {node.target} is {called!r}" if called else f"The module calls {name}"
            raise ValueError(f"{what}, but {reason}.") from None
        current, passed[node] = node, len(reader.layers)
    if end.args[0] is not current:
        raise ValueError("The module must return just the result of its last layer.")
    return reader


def from_torch(sequential: Any) -> tuple[Network, dict[str, np.ndarray]]:
    """From an ``nn.Sequential``, or any module that ``torch.fx`` traces to one path with residuals.

    The result is an ``MLP`` if it can be, and otherwise a ``Sequential`` that takes its channels
    last. Dropout is left out, and batch normalisation is folded into the layer before it.
    """
    from torch import nn

    if not isinstance(sequential, nn.Module) or not list(sequential.children()):
        raise TypeError(
            "sequential must be a torch.nn.Sequential, or another module with layers, but is "
            f"{sequential!r}."
        )
    reader = _follow(sequential)
    hidden: list[Any] = reader.layers[:-1]
    last: Any = reader.layers[-1] if reader.layers else None
    if not isinstance(last, layers.Dense) or last.activation or reader.axes:
        raise ValueError(
            "The last layer must be Linear, on flat rows, since the likelihood is the link, but "
            f"the layers end in {last}."
        )
    groups = {
        f"{prefix}{k}": values
        for k, own in enumerate(reader.weights)
        for prefix, values in own.items()
    }
    activations: set[Any] = {
        each.activation if isinstance(each, layers.Dense) else None for each in hidden
    }
    if None in activations or len(activations) > 1:
        return Sequential(hidden), groups
    network = MLP(
        [each.units for each in hidden], next(iter(activations), "tanh"), any(reader.biased)
    )
    return network, {name: groups[name] for name in network.roles}
