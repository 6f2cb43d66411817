"""A target's density and forward pass, and drawn functions, as PyTorch operations with autograd."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from saltus.api.functions import Functions
from saltus.api.target import Target

try:
    import torch
except ImportError as error:
    raise ImportError(
        "saltus.bridges.torch needs PyTorch: install Saltus with its torch extra."
    ) from error


class _Rule(NamedTuple):
    """Functions of arrays, each of which returns a tuple of arrays."""

    apply: Callable[..., Any]  # gives the result, and whatever else the pullback needs
    # From the argument, the result's cotangent and that rest. None if this is itself a pullback.
    pullback: Callable[..., Any] | None
    broadcasts: bool  # over leading axes


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(rule: _Rule, *tensors: Any) -> Any:
        if not tensors[0].is_floating_point():
            raise TypeError(f"The tensor must hold floats, but holds {tensors[0].dtype}.")
        results = rule.apply(*(each.detach().cpu().numpy() for each in tensors))
        return tuple(tensors[0].new_tensor(np.asarray(each)) for each in results)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.rule = inputs[0]
        context.save_for_backward(inputs[1], *output[1:])
        context.mark_non_differentiable(*output[1:])

    @staticmethod
    def backward(context: Any, cotangent: Any, *_: Any) -> Any:
        rule, (argument, *rest) = context.rule, context.saved_tensors
        if rule.pullback is None:
            raise NotImplementedError("Saltus has no second derivatives.")
        back = _Rule(rule.pullback, None, rule.broadcasts)
        return None, *_Operation.apply(back, argument, cotangent, *rest)

    @staticmethod
    def vmap(info: Any, axes: Any, rule: _Rule, *tensors: Any) -> Any:
        batches = [
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(tensors, axes[1:], strict=True)
        ]
        if rule.broadcasts:
            return _Operation.apply(rule, *batches), 0
        results = (_Operation.apply(rule, *each) for each in zip(*batches, strict=True))
        return tuple(map(torch.stack, zip(*results, strict=True))), 0


def _result(rule: _Rule, argument: Any) -> Any:
    return _Operation.apply(rule, argument)[0]


def _alone(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> tuple[np.ndarray]:
    return (function(*arrays),)


def _scaled(_: np.ndarray, cotangent: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray]:
    return (cotangent[..., None] * gradient,)


def _to_inputs(drawn: Functions, X: np.ndarray, cotangents: np.ndarray) -> tuple[np.ndarray]:
    gradient = drawn.gradient(X).reshape(len(drawn), len(X), -1, X[0].size)
    return (
        np.einsum("frc,frci->ri", cotangents.reshape(gradient.shape[:3]), gradient).reshape(
            X.shape
        ),
    )


def log_density(target: Target) -> Callable[[Any], Any]:
    """From ``theta[..., size]`` to the joint log density."""
    return partial(_result, _Rule(target.value_and_grad, _scaled, True))


def forward(target: Target, X: Any = None) -> Callable[[Any], Any]:
    """From ``theta[..., size]`` to outputs [..., row, output], at ``X`` or the target's rows."""
    network = target.network(X)
    return partial(
        _result, _Rule(partial(_alone, network), partial(_alone, network.pullback), True)
    )


def functions(drawn: Functions) -> Callable[[Any], Any]:
    """From ``X[row, ...]`` to what ``drawn(X)`` gives."""
    return partial(_result, _Rule(partial(_alone, drawn), partial(_to_inputs, drawn), False))
