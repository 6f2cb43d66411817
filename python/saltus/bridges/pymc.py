"""A target's density as a PyTensor operation, for a ``pymc.Potential``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from saltus.api.target import Target

try:
    from pytensor import gradient, graph, tensor
except ImportError as error:
    raise ImportError(
        "saltus.bridges.pymc needs PyMC: install Saltus with its pymc extra."
    ) from error


class _Density(graph.Op):
    """Gives the value and the gradient together, so that one call of the kernel serves both."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def make_node(self, theta: Any) -> Any:
        theta = tensor.specify_shape(tensor.cast(theta, "float64"), (self.target.size,))
        return graph.Apply(self, [theta], [tensor.dscalar(), theta.type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = map(np.asarray, self.target.value_and_grad(inputs[0]))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        if not isinstance(cotangents[1].type, gradient.DisconnectedType):
            return [
                gradient.grad_not_implemented(
                    self, 0, inputs[0], "Saltus has no second derivatives."
                )
            ]
        return [cotangents[0] * outputs[1]]

    if not hasattr(graph.Op, "pullback"):  # PyTensor 2 has this name for it.
        L_op = pullback


def log_density(target: Target) -> Callable[[Any], Any]:
    """From a vector ``theta`` to the joint log density."""
    return lambda theta: _Density(target)(theta)[0]
