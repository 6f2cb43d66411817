"""Drawn functions, and a network from scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPClassifier, MLPRegressor

import saltus as sl
from saltus import likelihoods
from tests.cases import LIKELIHOODS, sample, targets_for
from tests.estimators.tables import houses, quick

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((70, 3)) * [1, 100, 0.01] + 5


def assert_gradient_matches_differences(functions, X):
    gradient, values = functions.gradient(X), np.asarray(X)
    for column, step in enumerate(np.eye(3) * values.std(axis=0) * 6e-3):
        slope = (functions(X + step) - functions(X - step)) / (2 * step[column])
        np.testing.assert_allclose(gradient[..., column], slope, atol=0.02 * np.abs(slope).max())


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize(("hidden", "targets"), [((), 1), ((6, 4), 2)])
def test_functions_are_draws_with_the_right_gradients(backend, likelihood, hidden, targets):
    model = sl.Model(sl.MLP(hidden), likelihood=LIKELIHOODS[likelihood])
    y = targets_for(model.likelihood, 70, targets, np.random.default_rng(1))[0]
    posterior = sl.sample_prior(
        model,
        X,
        y * (30 if model.likelihood.location_scale else 1),
        draws=6,
        backend=backend.name,
    )
    functions = posterior.functions(6, seed=1)
    np.testing.assert_array_equal(
        np.sort(functions(X), axis=0), np.sort(posterior.predict_draws(X)[0], axis=0)
    )
    assert_gradient_matches_differences(functions, X)


def test_an_estimators_functions_take_its_raw_columns():
    frame = pd.DataFrame(X, columns=["c", "a", "b"]).assign(c=np.exp(X[:, 0]))
    assert_gradient_matches_differences(
        quick(sl.BNNRegressor, frame, X[:, 0] + X[:, 1] / 99).posterior_.functions(4), frame
    )
    table, price = houses()
    with pytest.raises(ValueError, match="numbers alone"):
        quick(sl.BNNRegressor, table, price).posterior_.functions(2).gradient(table)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("classes", "likelihood"),
    [(0, likelihoods.Gaussian()), (2, likelihoods.Bernoulli()), (3, likelihoods.Categorical())],
)
def test_a_scikit_learn_network_comes_in_with_its_predictions(classes, likelihood):
    y = np.arange(70) % (classes or 70)
    mlp = (
        (MLPClassifier if classes else MLPRegressor)(
            (5, 4), "logistic", max_iter=20, random_state=0
        )
        if classes
        else MLPRegressor(hidden_layer_sizes=(5,), max_iter=20, random_state=0)
    )
    network, weights = sl.from_sklearn(mlp.fit(X, y))
    start = sample(
        sl.Model(network, likelihood=likelihood),
        X,
        y,
        sl.HMC(steps=1, step_size=1e-12),
        warmup=0,
        draws=1,
        init=weights,
    )
    np.testing.assert_allclose(
        start.predict_draws(X)[0, 0], (mlp.predict_proba if classes else mlp.predict)(X), atol=1e-3
    )
    with pytest.raises(ValueError, match="'identity'"):
        sl.from_sklearn(mlp.set_params(activation="identity"))
