"""The same networks in PyTorch and JAX, each as a function that takes one gradient on all rows."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.networks.shapes import Shape
from saltus.model.graph import Activation
from saltus.model.graph import OperationKind as Kind

Gradient = Callable[[], object]
CHUNKS = (32, 128, 512, 10**6)  # rows at a time. Smaller ones stay in cache.


def _weights(op, weights: dict) -> list:
    return [weights[name] for name in op.parameters]


def torch_network(graph, weights: dict, channels_last: bool = False):
    """What lays ``X`` out as [row, channel, y, x], the network on that, and its parameters."""
    import torch
    from torch.nn import functional

    layout = torch.channels_last if channels_last else torch.contiguous_format
    parameters = []

    def leaf(values, **options):
        parameters.append(torch.tensor(np.array(values)).contiguous(**options).requires_grad_())
        return parameters[-1]

    def step(op):
        own, (y, x) = _weights(op, weights), op.axes
        if op.kind == Kind.DENSE:
            w, b = leaf(own[0].T), leaf(own[1])
            return lambda v, _: functional.linear(v.movedim(1, -1).flatten(1), w, b)
        if op.kind == Kind.CONVOLUTION:
            kernel = np.moveaxis(own[0].reshape(op.channels, y.window, x.window, -1), -1, 0)
            w, b = leaf(kernel, memory_format=layout), leaf(own[1])
            return lambda v, _: functional.conv2d(
                v, w, b, (y.stride, x.stride), (y.before, x.before)
            )
        if op.kind in (Kind.AVERAGE_POOL, Kind.MAX_POOL):
            if len(op.result.shape) == 1:
                return lambda v, _: v.mean((2, 3))
            pool = functional.max_pool2d if op.kind == Kind.MAX_POOL else functional.avg_pool2d
            return lambda v, _: pool(v, (y.window, x.window))
        if op.kind == Kind.ADD:
            return lambda v, buffers: v + buffers[op.other]
        if op.kind == Kind.LAYER_NORM:
            g, b = leaf(1 + own[0]), leaf(own[1])
            return lambda v, _: functional.layer_norm(v.movedim(1, -1), g.shape, g, b).movedim(
                -1, 1
            )
        cell = getattr(torch.nn, op.kind.name)(op.channels, op.result.shape[-1], batch_first=True)
        w, b, u, c = (*own, 0 * own[1])[:4]
        names = "weight_ih_l0", "bias_ih_l0", "weight_hh_l0", "bias_hh_l0"
        cell.load_state_dict(
            {k: torch.tensor(v) for k, v in zip(names, (w.T, b, u.T, c), strict=True)}
        )
        parameters.extend(cell.parameters())
        if len(op.result.shape) == 1:
            return lambda v, _: cell(v[:, :, 0].mT)[0][:, -1]
        return lambda v, _: cell(v[:, :, 0].mT)[0].mT[:, :, None]

    steps = list(map(step, graph.operations))

    def prepare(X):
        X = torch.as_tensor(X)
        return (X if X.ndim == 4 else X[:, None]).movedim(-1, 1).contiguous(memory_format=layout)

    def network(X):
        buffers = [X]
        for op, apply in zip(graph.operations, steps, strict=True):
            value = apply(buffers[op.source.buffer], buffers)
            if op.activation == Activation.RELU:
                value = value.relu_()
            elif op.activation:
                value = getattr(functional, op.activation.name.lower())(value)
            buffers.append(value)
        return buffers[-1]

    return prepare, network, parameters


def pytorch(shape: Shape, threads: int) -> Iterator[Gradient]:
    """In each memory format and size of chunk."""
    import torch

    torch.set_num_threads(threads)
    X, y = shape.data()

    def gradient(network, parameters, pieces):
        for each in parameters:
            each.grad = None
        for inputs, labels in pieces:
            torch.nn.functional.cross_entropy(network(inputs), labels, reduction="sum").backward()

    for channels_last, chunk in itertools.product((False, True), CHUNKS):
        prepare, *rest = torch_network(shape.graph(), shape.start(), channels_last)
        pieces = [*zip(prepare(X).split(chunk), torch.tensor(y).split(chunk), strict=True)]
        yield functools.partial(gradient, *rest, pieces)


def _jax_recurrent(op, own, values, rows_last: bool):
    import jax
    import jax.numpy as jnp

    w, b, u, *c = own
    if rows_last:
        steps, axis = values[:, 0].transpose(1, 2, 0), 0

        def affine(v, w, b):
            return w.T @ v + jnp.reshape(b, (-1, 1))
    else:
        steps, axis = values[:, 0].transpose(1, 0, 2), 1

        def affine(v, w, b):
            return v @ w + b

    def lstm(carried, x):
        sums = affine(x, w, b) + affine(carried[0], u, 0.0)
        entry, forget, candidate, output = jnp.split(sums, 4, axis)
        memory = jax.nn.sigmoid(forget) * carried[1] + jax.nn.sigmoid(entry) * jnp.tanh(candidate)
        state = jax.nn.sigmoid(output) * jnp.tanh(memory)
        return (state, memory), state

    def gru(state, x):
        new, old = jnp.split(affine(x, w, b), 3, axis), jnp.split(affine(state, u, c[0]), 3, axis)
        reset, update = (jax.nn.sigmoid(new[k] + old[k]) for k in range(2))
        candidate = jnp.tanh(new[2] + reset * old[2])
        return (candidate + update * (state - candidate),) * 2

    zeros = jnp.zeros((len(values), len(u))[:: -1 if rows_last else 1])
    last, states = jax.lax.scan(gru, zeros, steps) if c else jax.lax.scan(lstm, (zeros,) * 2, steps)
    if len(op.result.shape) == 1:
        last = last if c else last[0]
        return last.T if rows_last else last
    return states.transpose((2, 0, 1) if rows_last else (1, 0, 2))[:, None]


def jax_network(graph, variant: bool):
    """``network(weights, X)``, on [row, y, x, channel].

    The ``variant`` has rows last in a recurrence, and convolves by a product of shifted slices.
    """
    import jax
    import jax.numpy as jnp

    def convolve(op, v, w):
        y, x = op.axes
        w = jnp.moveaxis(w.reshape(op.channels, y.window, x.window, -1), 0, 2)
        if not variant:
            names = "NHWC", "HWIO", "NHWC"
            return jax.lax.conv_general_dilated(
                v, w, (y.stride, x.stride), (y[3:], x[3:]), dimension_numbers=names
            )
        v = jnp.pad(v, ((0, 0), y[3:], x[3:], (0, 0)))
        taps = [
            v[:, i :: y.stride, j :: x.stride][:, : y.outputs, : x.outputs]
            for i, j in np.ndindex(y.window, x.window)
        ]
        return jnp.concatenate(taps, -1) @ w.reshape(-1, w.shape[-1])

    def apply(op, own, v, buffers):
        y, x = op.axes
        if op.kind == Kind.DENSE:
            return v.reshape(len(v), -1) @ own[0] + own[1]
        if op.kind == Kind.CONVOLUTION:
            return convolve(op, v, own[0]) + own[1]
        if op.kind in (Kind.AVERAGE_POOL, Kind.MAX_POOL):
            v = v[:, : y.outputs * y.window, : x.outputs * x.window]
            v = v.reshape(len(v), y.outputs, y.window, x.outputs, x.window, -1)
            return v.max((2, 4)) if op.kind == Kind.MAX_POOL else v.mean((2, 4))
        if op.kind == Kind.ADD:
            return v + buffers[op.other]
        if op.kind == Kind.LAYER_NORM:
            return jax.nn.standardize(v) * (1 + own[0]) + own[1]
        return _jax_recurrent(op, own, v, variant)

    def network(weights, X):
        buffers = [X if X.ndim == 4 else X[:, None]]
        for op in graph.operations:
            value = apply(op, _weights(op, weights), buffers[op.source.buffer], buffers)
            if op.activation == Activation.GELU:
                value = jax.nn.gelu(value, approximate=False)
            elif op.activation:
                value = getattr(jax.nn, op.activation.name.lower())(value)
            buffers.append(value)
        return buffers[-1]

    return network


def jax_jit(shape: Shape, threads: int) -> Iterator[Gradient]:
    """In each variant and size of chunk. It takes the cores that the process has."""
    import jax

    X, y = shape.data()
    weights, labels = jax.device_put(shape.start()), np.eye(shape.outputs, dtype=np.float32)[y]

    def gradient(compiled, pieces):
        jax.block_until_ready([compiled(weights, *piece) for piece in pieces])

    for variant in (False, True):
        network = jax_network(shape.graph(), variant)

        def fit(weights, X, y, network=network):
            return (jax.nn.log_softmax(network(weights, X)) * y).sum()

        for count in {-(-len(X) // chunk) for chunk in CHUNKS}:
            # Equal chunks compile once. The few rows that are left over go to JAX's credit.
            parts = (np.split(each[: len(X) // count * count], count) for each in (X, labels))
            pieces = jax.device_put([*zip(*parts, strict=True)])
            yield functools.partial(gradient, jax.jit(jax.grad(fit)), pieces)
