"""Drawn functions as a BoTorch model, for Bayesian optimisation."""

from typing import Any

from saltus.api.posterior import Posterior
from saltus.bridges import torch as bridge

try:
    from botorch.models.ensemble import EnsembleModel
except ImportError as error:
    raise ImportError(
        "saltus.bridges.botorch needs BoTorch: install Saltus with its botorch extra."
    ) from error


class FunctionModel(EnsembleModel):
    """``n`` functions from a posterior of numbers, for Monte Carlo acquisition functions."""

    def __init__(self, posterior: Posterior, n: int = 128, seed: int | None = 0) -> None:
        super().__init__()
        if posterior.classes is not None:
            raise ValueError(
                "FunctionModel needs a posterior of numbers, but this one has classes."
            )
        self._functions = bridge.functions(posterior.functions(n, seed))
        self._num_outputs = posterior._fit.lowered.targets.count

    def forward(self, X: Any) -> Any:
        """From [..., q, input] to [..., function, q, target]."""
        values = self._functions(X.reshape(-1, X.shape[-1]))
        return values.reshape(len(values), *X.shape[:-1], self._num_outputs).movedim(0, -3)
