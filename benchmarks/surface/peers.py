"""Prediction and Gauss-Newton curvature in jitted JAX. Compilation is not timed."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import saltus as sl
from benchmarks.kernels.contenders import jax_network
from benchmarks.kernels.shapes import Shape
from benchmarks.timing import best_of

# Rows at a time, when the draws go one after another and when they go all at once.
_BLOCKS = {False: 2048, True: 32}


def compiled(function: Callable, *arguments) -> Callable[[], object]:
    arguments = jax.device_put(arguments)
    ready = jax.jit(function).lower(*arguments).compile()
    return lambda: jax.block_until_ready(ready(*arguments))


class Predictor:
    """A posterior's draws at some rows, in one of the four ways to lay the work out."""

    FORMS = tuple(itertools.product((False, True), repeat=2))

    def __init__(
        self, shape: Shape, fit: sl.Posterior, X: np.ndarray, features_first: bool, at_once: bool
    ) -> None:
        self._shape, self._at_once, self._axis = shape, at_once, 0 if features_first else 1
        self._network = jax_network(shape, features_first)
        flat = {k: np.float32(v).reshape(-1, *v.shape[2:]) for k, v in fit.weights.items()}
        self._layers = [(flat[f"w{k}"], flat[f"b{k}"]) for k in range(len(shape.widths) - 1)]
        blocks = -(-len(X) // _BLOCKS[at_once])
        self._blocks = np.resize(X, (blocks, -(-len(X) // blocks), X.shape[1]))
        if features_first:
            self._layers = [(w.swapaxes(1, 2).copy(), b[..., None]) for w, b in self._layers]
            self._blocks = self._blocks.swapaxes(1, 2).copy()

    def _outputs(self, layers, X):
        """The predicted mean or probabilities, and the noise's variance where it varies."""
        outputs = self._network(layers, X)
        if self._shape.has_labels:
            return (jax.nn.softmax(outputs, self._axis),)
        mean, *rest = jnp.unstack(outputs, axis=self._axis)
        return mean, *(jnp.exp(2 * log_sd) for log_sd in rest)

    def _log_likelihood(self, layers, X):
        """The first input stands in for the target."""
        y, outputs = jnp.take(X, 0, self._axis), self._network(layers, X)
        if self._shape.has_labels:
            labels = jnp.expand_dims((y > 0).astype(int), self._axis)
            chosen = jnp.take_along_axis(outputs, labels, self._axis).squeeze(self._axis)
            return chosen - jax.nn.logsumexp(outputs, self._axis)
        mean, *log_sd = jnp.unstack(outputs, axis=self._axis)
        return -(((y - mean) * jnp.exp(-sum(log_sd))) ** 2) / 2 - sum(log_sd)

    def _over_draws(self, term: Callable, combine: Callable | None = None) -> Callable[[], object]:
        """Of ``term(layers, X)``: the sum over draws or, with ``combine``, that of all of them."""

        def block(draws, X):
            one = functools.partial(term, X=X)
            if self._at_once or combine:
                terms = jax.vmap(one)(draws) if self._at_once else jax.lax.map(one, draws)
                return jax.tree.map(combine or (lambda each: each.sum(axis=0)), terms)
            zeros = jax.tree.map(jnp.zeros_like, one(jax.tree.map(lambda leaf: leaf[0], draws)))
            add = lambda total, layers: (jax.tree.map(jnp.add, total, one(layers)), None)  # noqa: E731
            return jax.lax.scan(add, zeros, draws)[0]

        def whole(draws, blocks):
            return jax.lax.map(functools.partial(block, draws), blocks)

        return compiled(whole, self._layers, self._blocks)

    def moments(self) -> Callable[[], object]:
        def term(layers, X):
            mean, *variance = self._outputs(layers, X)
            return mean if self._shape.has_labels else (mean, mean * mean + sum(variance))

        return self._over_draws(term)

    def log_prob(self) -> Callable[[], object]:
        return self._over_draws(lambda layers, X: jnp.exp(self._log_likelihood(layers, X)))

    def draws(self) -> Callable[[], np.ndarray]:
        """[block, draw, ...]."""
        return self._over_draws(lambda layers, X: self._outputs(layers, X)[0], lambda each: each)

    def log_likelihoods(self) -> Callable[[], np.ndarray]:
        """[block, row, draw]."""
        return self._over_draws(self._log_likelihood, jnp.transpose)


@functools.cache
def curvature_seconds(shape: Shape, rows: int, in_full: bool) -> float:
    """For one Gauss-Newton matrix and its factorisation, in float32. Kronecker's takes one
    direction.
    """
    network, (X, _), layers = jax_network(shape), shape.data(), shape.start()

    def whole(layers, X):
        jacobian = jax.vmap(jax.jacrev(network), (None, 0))(layers, X)
        rows = jnp.hstack(
            [x.reshape(len(X) * shape.widths[-1], -1) for x in jax.tree.leaves(jacobian)]
        )
        return jnp.linalg.cholesky(rows.T @ rows + jnp.eye(rows.shape[1]))

    def factors(layers, X):
        def outputs(shifts):
            inputs = [X]
            shifted = [(w, b + shift) for (w, b), shift in zip(layers, shifts, strict=True)]
            return network(shifted, X, lambda _, values: inputs.append(values) or values), inputs

        shifts = [jnp.zeros((len(X), width)) for width in shape.widths[1:]]
        values, pullback, inputs = jax.vjp(outputs, shifts, has_aux=True)
        (deltas,) = pullback(jnp.sign(values))
        return [jnp.linalg.eigh(each.T @ each) for each in (*inputs, *deltas)]

    return best_of(2, compiled(whole if in_full else factors, layers, X[:rows]))
