"""The twins of cpp/cpu/ops but for the dense one. They are NumPy's, and so need no compiling.

Values are [y, x, channel, row]. An operation's ``backward`` adds to the gradient in its weights,
and returns that in its input.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from saltus.model.graph import Axis, OperationKind

FORWARD, BACKWARD, TANGENT = range(3)
_LEAST_VARIANCE = 1e-5


class Site(NamedTuple):
    """An operation at a tile."""

    kind: OperationKind
    y: Axis
    x: Axis
    channels: int
    units: int
    source: np.ndarray
    lengths: np.ndarray  # of each row along x
    ends_rows: bool  # whether the result has one place
    weights: np.ndarray  # from its own on
    total: np.ndarray  # the gradient in those
    wants_input: bool

    def matrix(self, flat: np.ndarray, rows: int, width: int) -> np.ndarray:
        return flat[: rows * width].reshape(rows, width)

    def each_tap(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Views of padded values, one for each place in the window, shaped as the outputs."""
        y, x = self.y, self.x
        for down, across in np.ndindex(y.window, x.window):
            yield values[down :: y.stride, across :: x.stride][: y.outputs, : x.outputs]


class Convolution:
    def __init__(self, at: Site) -> None:
        y, x = at.y, at.x
        self.at, self.padded = at, at.source
        if y.before + y.after + x.before + x.after:
            self.padded = np.pad(at.source, [y[3:], x[3:], (0, 0), (0, 0)])
        self.depth = at.channels * y.window * x.window
        self.weights = at.matrix(at.weights, self.depth + 1, at.units)

    def _lines(self) -> Iterator[np.ndarray]:
        """The windows of each y, as [x, depth, row]."""
        y, x = self.at.y, self.at.x
        windows = sliding_window_view(self.padded, (y.window, x.window), (0, 1))
        for line in np.moveaxis(windows[:: y.stride, :: x.stride], 3, -1):
            yield line.reshape(len(line), self.depth, -1)

    def forward(self, out: np.ndarray) -> None:
        for line, sums in zip(self._lines(), out, strict=True):
            np.matmul(self.weights[:-1].T, line, out=sums)
            sums += self.weights[-1, :, None]

    def backward(self, deltas: np.ndarray) -> np.ndarray | None:
        at, y, x = self.at, self.at.y, self.at.x
        total = at.matrix(at.total, self.depth + 1, at.units)
        for line, own in zip(self._lines(), deltas, strict=True):
            total[:-1] += (line @ own.mT).sum(axis=0)
        total[-1] += deltas.sum(axis=(0, 1)).sum(axis=-1)
        if not at.wants_input:
            return None
        gradient, taps = (
            np.zeros_like(self.padded),
            self.weights[:-1].reshape(at.channels, -1, at.units),
        )
        for tap, view in enumerate(at.each_tap(gradient)):
            view += taps[:, tap] @ deltas
        return gradient[y.before : y.before + y.size, x.before : x.before + x.size]


class Pool(NamedTuple):
    at: Site

    def _share(self) -> Any:
        at = self.at
        return 1 / (at.y.window * (at.lengths if at.ends_rows else np.float32(at.x.window)))

    def _reduced(self) -> np.ndarray:
        join = np.maximum if self.at.kind == OperationKind.MAX_POOL else np.add
        result, *rest = self.at.each_tap(self.at.source)
        result = result.copy()
        for view in rest:
            join(result, view, out=result)
        return result

    def forward(self, out: np.ndarray) -> None:
        out[...] = self._reduced() * (
            1 if self.at.kind == OperationKind.MAX_POOL else self._share()
        )

    def backward(self, deltas: np.ndarray) -> np.ndarray:
        at, gradient = self.at, np.zeros_like(self.at.source)
        if at.kind == OperationKind.AVERAGE_POOL:
            shared = deltas * self._share()
            for view in at.each_tap(gradient):
                view[...] = shared
            return gradient
        top, left = self._reduced(), deltas.copy()
        for view, values in zip(at.each_tap(gradient), at.each_tap(at.source), strict=True):
            left -= np.multiply(left, values == top, out=view)
        return gradient


class Addition(NamedTuple):
    """The network adds the other term."""

    at: Site

    def forward(self, out: np.ndarray) -> None:
        out[...] = self.at.source

    def backward(self, deltas: np.ndarray) -> np.ndarray:
        return deltas

    def tangent(self, change: np.ndarray) -> np.ndarray:
        return change


class LayerNorm:
    def __init__(self, at: Site) -> None:
        centred = at.source - at.source.mean(axis=2, keepdims=True)
        self.sd = np.sqrt(np.mean(centred**2, axis=2, keepdims=True) + _LEAST_VARIANCE)
        self.at, self.unit = at, centred / self.sd
        excess, self.bias = at.matrix(at.weights, 2, at.units)[..., None]
        self.gain = 1 + excess

    def _differentiated(self, change: np.ndarray) -> np.ndarray:
        shift, stretch = (a.mean(axis=2, keepdims=True) for a in (change, change * self.unit))
        return (change - shift - self.unit * stretch) / self.sd

    def forward(self, out: np.ndarray) -> None:
        out[...] = self.unit * self.gain + self.bias

    def backward(self, deltas: np.ndarray) -> np.ndarray:
        total = self.at.matrix(self.at.total, 2, self.at.units)
        total += [each.sum(axis=(0, 1, 3)) for each in (deltas * self.unit, deltas)]
        return self._differentiated(deltas * self.gain)

    def tangent(self, change: np.ndarray) -> np.ndarray:
        return self._differentiated(change) * self.gain


class Embedding:
    def __init__(self, at: Site) -> None:
        self.at, self.codes = at, at.source[:, :, 0].astype(np.intp)

    def forward(self, out: np.ndarray) -> None:
        out[...] = self.at.matrix(self.at.weights, self.at.channels, self.at.units)[self.codes].mT

    def backward(self, deltas: np.ndarray) -> None:
        np.add.at(
            self.at.matrix(self.at.total, self.at.channels, self.at.units), self.codes, deltas.mT
        )


def _sigmoid(x: np.ndarray) -> np.ndarray:
    """In place."""
    x *= 0.5
    np.tanh(x, out=x)
    x *= 0.5
    x += 0.5
    return x


# From the sums of the input and of the state, the state and the memory, a cell gives the next two
# and its way back. That takes the gradient in those, and gives it in all four.
Cell = tuple[np.ndarray, np.ndarray, Callable[[Any, Any], tuple[Any, ...]]]


def _lstm(of_input: np.ndarray, of_state: np.ndarray, _: np.ndarray, before: np.ndarray) -> Cell:
    sums = np.add(of_input, of_state, out=of_state).reshape(4, *before.shape)
    entry, forget, output = (_sigmoid(sums[gate]) for gate in (0, 1, 3))
    candidate = np.tanh(sums[2], out=sums[2])
    memory = forget * before + entry * candidate
    squashed = np.tanh(memory)

    def back(by_state: np.ndarray, by_memory: np.ndarray) -> tuple[Any, ...]:
        by_output = by_state * output
        by_memory = by_memory + by_output * (1 - squashed**2)
        by_candidate, carried, deltas = by_memory * entry, by_memory * forget, 1 - sums
        deltas[0] *= by_candidate * candidate
        deltas[1] *= carried * before
        deltas[2] *= by_candidate * (1 + candidate)
        deltas[3] *= by_output * squashed
        return *[deltas.reshape(of_state.shape)] * 2, 0, carried

    return output * squashed, memory, back


def _gru(
    of_input: np.ndarray, of_state: np.ndarray, before: np.ndarray, unused: np.ndarray
) -> Cell:
    count = 2 * len(before)
    reset, update = _sigmoid(of_input[:count] + of_state[:count]).reshape(2, *before.shape)
    candidate = np.tanh(of_input[count:] + reset * of_state[count:])

    def back(by_state: np.ndarray, _: np.ndarray) -> tuple[Any, ...]:
        by_candidate = by_state * (1 - update) * (1 - candidate**2)
        gates = (
            by_candidate * of_state[count:] * reset * (1 - reset),
            by_state * (before - candidate) * update * (1 - update),
        )
        deltas = (np.concatenate([*gates, last]) for last in (by_candidate, by_candidate * reset))
        return *deltas, by_state * update, 0

    return candidate + update * (before - candidate), unused, back


class Recurrent:
    """It goes forward afresh for the way back."""

    def __init__(self, at: Site) -> None:
        self.at, self.is_gru = at, at.kind == OperationKind.GRU
        self.inputs = np.insert(at.source[0], at.channels, 1, axis=1)

    def _steps(self) -> Iterator[tuple[np.ndarray, np.ndarray, Callable[..., Any]]]:
        """The state before each, the state after it, and its way back."""
        at, (of_input, of_state) = self.at, self._matrices(self.at.weights)
        cell = _gru if self.is_gru else _lstm
        state = memory = np.zeros((at.units, at.source.shape[-1]), np.float32)
        for values in self.inputs:
            before, own = state, of_state[: at.units].T @ state
            if self.is_gru:
                own += of_state[-1, :, None]
            state, memory, back = cell(np.dot(of_input.T, values), own, before, memory)
            yield before, state, back

    def _matrices(self, flat: np.ndarray) -> list[np.ndarray]:
        at, width = self.at, (4 - self.is_gru) * self.at.units
        both = at.matrix(flat, at.channels + 1 + at.units + self.is_gru, width)
        return np.split(both, [at.channels + 1])

    def forward(self, out: np.ndarray) -> None:
        for t, (_, state, _) in enumerate(self._steps()):
            if not self.at.ends_rows:
                out[0, t] = state
            elif (ending := self.at.lengths == t + 1).any():
                np.copyto(out[0, 0], state, where=ending)

    def backward(self, deltas: np.ndarray) -> np.ndarray:
        at, (of_input, of_state) = self.at, self._matrices(self.at.weights)
        by_input, by_own = self._matrices(at.total)
        gradient = np.empty_like(at.source)
        by_state: Any = 0
        by_memory: Any = 0
        for t, (before, _, back) in reversed([*enumerate(self._steps())]):
            by_state += deltas[0, 0] * (at.lengths == t + 1) if at.ends_rows else deltas[0, t]
            first, second, by_state, by_memory = back(by_state, by_memory)
            by_state += of_state[: at.units] @ second
            by_input += self.inputs[t] @ first.T
            by_own[: at.units] += before @ second.T
            if self.is_gru:
                by_own[-1] += second.sum(axis=1)
            if at.wants_input:
                gradient[0, t] = of_input[:-1] @ first
        return gradient


_TWINS: dict[OperationKind, Any] = {
    OperationKind.CONVOLUTION: Convolution,
    OperationKind.AVERAGE_POOL: Pool,
    OperationKind.MAX_POOL: Pool,
    OperationKind.ADD: Addition,
    OperationKind.LAYER_NORM: LayerNorm,
    OperationKind.EMBEDDING: Embedding,
    OperationKind.LSTM: Recurrent,
    OperationKind.GRU: Recurrent,
}


def run(
    step: int, op: Any, source: np.ndarray, lengths: np.ndarray, weights: np.ndarray,
    result: np.ndarray, change: np.ndarray, total: np.ndarray,
) -> None:  # fmt: skip
    """Arrays are [unit, row]. ``lengths`` is empty unless rows have lengths of their own.

    ``FORWARD`` fills ``result``. ``TANGENT`` fills it from a ``change`` in the input. ``BACKWARD``
    reads the deltas there, adds to the gradient in ``total``, and fills ``change`` if it has rows.
    """
    y, x = (Axis(*(int(op[f"{axis}_{name}"]) for name in Axis._fields)) for axis in "yx")
    rows, units, start = source.shape[1], int(op["units"]), op["start"]
    lengths = lengths if len(lengths) else np.full(rows, x.size, np.float32)
    source, result = (
        source.reshape(y.size, x.size, -1, rows),
        result.reshape(y.outputs, -1, units, rows),
    )
    ends_rows = result.shape[:2] == (1, 1) and x.window in (1, x.size)
    shapes = OperationKind(op["kind"]), y, x, int(op["channels"]), units
    at = Site(
        *shapes, source, lengths, ends_rows, weights[start:], total[start:], bool(len(change))
    )
    with np.errstate(all="ignore"):
        twin = _TWINS[at.kind](at)
        if step == FORWARD:
            twin.forward(result)
        elif step == TANGENT:
            result[...] = twin.tangent(change.reshape(source.shape))
        elif (gradient := twin.backward(result)) is not None and at.wants_input:
            change.reshape(source.shape)[...] = gradient
