"""Other libraries' trained networks, as an ``MLP`` and the weights for ``init=``."""

from typing import Any

import numpy as np

from saltus.model.network import MLP

_OF_TORCH = {"Tanh": "tanh", "ReLU": "relu", "SiLU": "silu", "GELU": "gelu", "Sigmoid": "sigmoid"}
_OF_SKLEARN = {"tanh": "tanh", "relu": "relu", "logistic": "sigmoid"}


def _network(
    weights: list[Any], biases: list[Any] | None, activation: str
) -> tuple[MLP, dict[str, np.ndarray]]:
    groups = {
        f"{kind}{k}": np.array(values, dtype=np.float64)
        for kind, arrays in (("w", weights), ("b", biases or []))
        for k, values in enumerate(arrays)
    }
    return MLP([each.shape[1] for each in weights[:-1]], activation, biases is not None), groups


def from_torch(sequential: Any) -> tuple[MLP, dict[str, np.ndarray]]:
    """From a ``Sequential`` of ``Linear`` layers with one kind of activation between them."""
    from torch import nn

    if not isinstance(sequential, nn.Sequential):
        raise TypeError(
            f"sequential must be a torch.nn.Sequential, but is a {type(sequential).__name__}."
        )
    layers: list[Any] = list(sequential)
    for place, layer in enumerate(layers):
        # A subclass may compute anything, so only the classes themselves count.
        allowed = list(_OF_TORCH) if place % 2 else ["Linear"]
        if (
            type(layer) not in [getattr(nn, name) for name in allowed]
            or getattr(layer, "approximate", "none") != "none"
        ):
            raise ValueError(
                f"Layer {place} is {layer!r}, where Saltus takes only {', '.join(allowed)}."
            )
    if len(layers) % 2 == 0:
        raise ValueError(
            "The last layer must be Linear, since the likelihood is the link, but the layers "
            f"end in {layers[-1:]}."
        )
    names, linear = {type(layer).__name__ for layer in layers[1::2]}, layers[::2]
    if len(names) > 1:
        raise ValueError(
            f"All activations must be the same, but there are {' and '.join(sorted(names))}."
        )
    if len({layer.bias is None for layer in linear}) > 1:
        raise ValueError("Every Linear layer must have a bias, or none may.")

    def values(parameter: Any) -> np.ndarray:
        return parameter.detach().cpu().double().numpy()

    biases = None if linear[0].bias is None else [values(layer.bias) for layer in linear]
    activation = _OF_TORCH[next(iter(names), "Tanh")]
    return _network([values(layer.weight).T for layer in linear], biases, activation)


def from_sklearn(mlp: Any) -> tuple[MLP, dict[str, np.ndarray]]:
    """From a fitted ``MLPRegressor`` or ``MLPClassifier``. Two classes suit ``Bernoulli``."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.utils.validation import check_is_fitted

    if not isinstance(mlp, MLPClassifier | MLPRegressor):
        raise TypeError(
            f"mlp must be an MLPRegressor or MLPClassifier, but is a {type(mlp).__name__}."
        )
    check_is_fitted(mlp)
    if mlp.activation not in _OF_SKLEARN:
        raise ValueError(
            f"The activation must be one of {', '.join(_OF_SKLEARN)}, but is {mlp.activation!r}."
        )
    return _network(mlp.coefs_, mlp.intercepts_, _OF_SKLEARN[mlp.activation])
