"""A target's density and forward pass as JAX functions, for ``jit``, ``vmap`` and ``grad``.

They take ``theta[..., size]``. Second derivatives and forward mode are not offered.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from saltus.api.target import Target

try:
    import jax
    import jax.numpy as jnp
except ImportError as error:
    raise ImportError("saltus.bridges.jax needs JAX: install Saltus with its jax extra.") from error


def _on_host(
    function: Callable[..., Any], shapes: list[tuple[int, ...]], theta: Any, *more: Any
) -> Any:
    """Under ``vmap``, the whole batch is one call. Results have the type of ``theta``."""
    results = [jax.ShapeDtypeStruct(theta.shape[:-1] + shape, theta.dtype) for shape in shapes]

    def call(theta: Any, *more: Any) -> list[np.ndarray]:
        arrays = map(np.asarray, (theta, *more))
        return [np.asarray(each, theta.dtype) for each in function(*arrays)]

    return jax.pure_callback(call, results, theta, *more, vmap_method="broadcast_all")


def _checked(function: Callable[[Any], Any], target: Target) -> Callable[[Any], Any]:
    def call(theta: Any) -> Any:
        theta = jnp.asarray(theta)
        target.check_shape(theta.shape)
        return function(theta.astype(jnp.result_type(theta, float)))

    return call


def log_density(target: Target) -> Callable[[Any], Any]:
    """The joint log density. It has the type of ``theta``, so enable float64 if it is large."""

    def both(theta: Any) -> Any:
        return tuple(_on_host(target.value_and_grad, [(), (target.size,)], theta))

    function = jax.custom_vjp(lambda theta: both(theta)[0])
    function.defvjp(both, lambda gradient, cotangent: (cotangent[..., None] * gradient,))
    return _checked(function, target)


def forward(target: Target, X: Any = None) -> Callable[[Any], Any]:
    """The network's outputs, [..., row, output], at ``X`` or the target's own rows."""
    network = target.network(X)

    def outputs(theta: Any) -> Any:
        return _on_host(lambda theta: [network(theta)], [network.shape], theta)[0]

    def backward(theta: Any, cotangents: Any) -> Any:
        shapes: Any = [(target.size,)]
        return tuple(_on_host(lambda *each: [network.pullback(*each)], shapes, theta, cotangents))

    function = jax.custom_vjp(outputs)
    function.defvjp(lambda theta: (outputs(theta), theta), backward)
    return _checked(function, target)
