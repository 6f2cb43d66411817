"""scikit-learn's trained networks, as an ``MLP`` and the weights for ``init=``."""

from typing import Any

import numpy as np

from saltus.model.network import MLP

_OF_SKLEARN = {"tanh": "tanh", "relu": "relu", "logistic": "sigmoid"}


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
    groups = {
        f"{kind}{k}": np.array(values, dtype=np.float64)
        for kind, arrays in (("w", mlp.coefs_), ("b", mlp.intercepts_))
        for k, values in enumerate(arrays)
    }
    return MLP([each.shape[1] for each in mlp.coefs_[:-1]], _OF_SKLEARN[mlp.activation]), groups
