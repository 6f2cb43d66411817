"""A plain float64 model of every layer, on values [row, ..., channel]. It has no way back."""

import itertools

import numpy as np
from scipy import special

from saltus import layers
from tests.reference import ACTIVATIONS


def _each(size, count):
    return size if isinstance(size, tuple) else (size,) * count


def _windows(values, sizes, strides):
    """[row, ..., channel, *window]."""
    axes = tuple(range(1, 1 + len(sizes)))
    windows = np.lib.stride_tricks.sliding_window_view(values, sizes, axes)
    return windows[(slice(None), *(slice(None, None, stride) for stride in strides))]


def _convolve(layer, values, w, b):
    count = values.ndim - 2
    sizes, pads = _each(layer.size, count), []
    for size, padding in zip(sizes, _each(layer.padding, count), strict=True):
        total = (
            {"valid": 0, "same": size - 1}.get(padding) if isinstance(padding, str) else 2 * padding
        )
        pads.append((total // 2, total - total // 2))
    windows = _windows(np.pad(values, [(0, 0), *pads, (0, 0)]), sizes, _each(layer.stride, count))
    return np.tensordot(windows, w, count + 1) + b


def _recur(layer, values, w, b, u, c=None):
    state = memory = np.zeros((len(values), layer.units))
    states = []
    for step in values.swapaxes(0, 1):
        if c is None:
            i, f, g, o = np.split(step @ w + b + state @ u, 4, axis=1)
            memory = special.expit(f) * memory + special.expit(i) * np.tanh(g)
            state = special.expit(o) * np.tanh(memory)
        else:
            new, old = np.split(step @ w + b, 3, axis=1), np.split(state @ u + c, 3, axis=1)
            r, z = special.expit(new[0] + old[0]), special.expit(new[1] + old[1])
            state = (1 - z) * np.tanh(new[2] + r * old[2]) + z * state
        states.append(state)
    return np.stack(states, axis=1) if layer.return_sequences else state


def _apply(layer, values, take):
    if isinstance(layer, layers.Residual):
        return values + _through(layer.layers, values, take)
    if isinstance(layer, layers.Dense):
        w, *b = take("wb")
        return values @ w + sum(b)
    if isinstance(layer, layers.Conv1D | layers.Conv2D):
        return _convolve(layer, values, *take("wb"))
    if isinstance(layer, layers.AveragePool | layers.MaxPool):
        sizes = _each(layer.size, values.ndim - 2)
        reduce = np.max if isinstance(layer, layers.MaxPool) else np.mean
        return reduce(_windows(values, sizes, sizes), tuple(range(-len(sizes), 0)))
    if isinstance(layer, layers.GlobalAveragePool):
        return values.mean(tuple(range(1, values.ndim - 1)))
    if isinstance(layer, layers.Flatten):
        return values.reshape(len(values), -1)
    if isinstance(layer, layers.Activation):
        return ACTIVATIONS[layer.name](values)
    if isinstance(layer, layers.LayerNorm):
        (g, b), sd = take("gb"), np.sqrt(values.var(-1, keepdims=True) + 1e-5)
        return (values - values.mean(-1, keepdims=True)) / sd * (1 + g) + b
    if isinstance(layer, layers.Embedding):
        return take("w")[0][values.reshape(values.shape[:2]).astype(int)]
    assert isinstance(layer, layers.LSTM | layers.GRU)
    return _recur(layer, values, *take("wbuc"))


def _through(some, values, take):
    for layer in some:
        values = _apply(layer, values, take)
        if name := getattr(layer, "activation", None):
            values = ACTIVATIONS[name](values)
    return values


def outputs(network, weights, X):
    """[row, output], from the weights by group. A list of sequences goes a row at a time."""
    if isinstance(X, list):
        return np.concatenate([outputs(network, weights, row[None]) for row in X])
    numbers = itertools.count()

    def take(prefixes):
        k = next(numbers)
        return [weights[f"{p}{k}"].astype(np.float64) for p in prefixes if f"{p}{k}" in weights]

    X = X.astype(np.float64)
    result = _through([*network.layers, layers.Flatten(), layers.Dense(1)], X, take)
    return result + X @ weights["skip"] if "skip" in weights else result
