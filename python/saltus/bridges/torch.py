"""A target's density and forward pass, and drawn functions, as PyTorch operations with autograd."""

from collections.abc import Callable
from typing import Any

import numpy as np

from saltus.api.functions import Functions
from saltus.api.target import Target

try:
    import torch
except ImportError as error:
    raise ImportError(
        "saltus.bridges.torch needs PyTorch: install Saltus with its torch extra."
    ) from error

# From an array to the result, and to a function from the result's gradient to the array's.
_Rule = Callable[[np.ndarray], tuple[Any, Callable[[np.ndarray], np.ndarray]]]


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, argument: Any, rule: _Rule) -> Any:
        if not argument.is_floating_point():
            raise TypeError(f"The tensor must hold floats, but holds {argument.dtype}.")
        result, context.pullback = rule(argument.detach().cpu().numpy().copy())
        return argument.new_tensor(np.asarray(result))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, cotangent: Any) -> Any:
        return cotangent.new_tensor(context.pullback(cotangent.cpu().numpy())), None


def _operation(rule: _Rule) -> Callable[[Any], Any]:
    return lambda argument: _Operation.apply(argument, rule)


def log_density(target: Target) -> Callable[[Any], Any]:
    """From ``theta[..., size]`` to the joint log density."""

    def rule(theta: np.ndarray) -> Any:
        value, gradient = target.value_and_grad(theta)
        return value, lambda cotangent: cotangent[..., None] * gradient

    return _operation(rule)


def forward(target: Target, X: Any = None) -> Callable[[Any], Any]:
    """From ``theta[..., size]`` to outputs [..., row, output], at ``X`` or the target's rows."""
    network = target.network(X)
    return _operation(
        lambda theta: (network(theta), lambda cotangents: network.pullback(theta, cotangents))
    )


def functions(drawn: Functions) -> Callable[[Any], Any]:
    """From ``X[row, input]`` to what ``drawn(X)`` gives."""

    def pullback(X: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        gradient = drawn.gradient(X).reshape(len(drawn), len(X), -1, X.shape[1])
        return np.einsum("frc,frci->ri", cotangents.reshape(gradient.shape[:3]), gradient)

    return _operation(lambda X: (drawn(X), lambda cotangents: pullback(X, cotangents)))
