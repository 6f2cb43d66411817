"""The estimators on images and sequences."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

import saltus as sl
from saltus import layers

pytestmark = pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")


def series(rows, lengths=(12, 13), seed=0):
    """In odd units. The target follows the last step of one channel."""
    random = np.random.default_rng(seed)
    X = [random.normal([300, 0], [4, 1e-3], (n, 2)) for n in random.integers(*lengths, rows)]
    y = np.array([row[-1, 0] for row in X]) + random.standard_normal(rows)
    return (np.array(X) if np.ptp(lengths) == 1 else X), y


def check(fit, X, y, rmse):
    predictive = fit.predictive(X)
    lower, upper = predictive.interval(0.9)
    assert np.sqrt(np.mean((predictive.mean - y) ** 2)) < rmse
    assert 0.84 < np.mean((lower < y) & (y < upper)) < 0.97


def test_images_get_a_convolution():
    X, y = load_digits(return_X_y=True)
    X = X.reshape(-1, 8, 8, 1).astype(np.uint8)
    fit = sl.BNNClassifier(effort=0.5).fit(X[::2], y[::2])
    proba = fit.predict_proba(X[1::2])
    assert isinstance(fit.posterior_.model.network.layers[0], layers.Conv2D)
    assert fit.posterior_.info["temperature"] < 1
    assert fit.score(X[1::2], y[1::2]) > 0.97
    assert -fit.predictive(X[1::2]).log_prob(y[1::2]).mean() < 0.1
    assert np.array_equal(fit.predict_proba(X[1::2, ..., 0]), proba)
    with pytest.raises(ValueError, match="channels-first"):
        fit.predict(np.moveaxis(X, -1, 1))
    with pytest.raises(ValueError, match="channels-first"):
        sl.BNNClassifier().fit(np.moveaxis(X, -1, 1), y)


@pytest.mark.parametrize("lengths", [(12, 13), (47, 48), (1, 20)])
def test_a_forecast_sees_the_last_step(lengths):
    fit = sl.BNNRegressor(effort=0.4).fit(*series(600, lengths))
    check(fit, *series(500, lengths, seed=1), rmse=1.3)


def test_zero_heavy_counts_from_skewed_sequences_keep_their_total_and_get_a_verdict():
    random = np.random.default_rng(0)
    X = [random.lognormal(size=(n, 2)) for n in random.integers(2, 12, 2000)]
    y = np.array([random.poisson(0.3 * row[:, 0].sum()) * (random.random() < 0.7) for row in X])
    fit = sl.BNNRegressor(effort=0.5).fit(X[:600], y[:600])
    assert fit.predict(X[600:]).sum() == pytest.approx(y[600:].sum(), rel=0.12)
    assert fit.predictive(X[600:]).quantile(0.05).min() == 0
    assert fit.posterior_.diagnose().checks


def test_a_short_pattern_is_found_anywhere_in_a_long_sequence():
    random = np.random.default_rng(0)
    X, y = random.standard_normal((1400, 90, 2)), random.integers(2, size=1400)
    for row, label, at in zip(X, y, random.integers(84, size=1400), strict=True):
        row[at : at + 6, 1] += 2.2 * np.resize([1, 1, -1, -1] if label else [1, -1], 6)
    assert sl.BNNClassifier(effort=0.3).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95


@pytest.mark.parametrize("code", [np.nan, -999])
def test_gaps_widen_the_rows_that_have_them(code, tmp_path):
    (X, y), (new, truth) = series(800, (4, 5)), series(4000, (4, 5), seed=1)
    X[::4, -1, 0] = new[::4, -1, 0] = code
    fit = sl.BNNRegressor(effort=0.4, missing_values=-999).fit(X, y)
    check(fit, new[::4], truth[::4], rmse=4.8)
    check(fit, new[1::4], truth[1::4], rmse=1.3)
    fit.save(tmp_path / "fit")
    for again in (sl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert np.array_equal(again.predict(new), fit.predict(new))
    assert again.encoder_.describe() == {0: "number, sometimes missing", 1: "number"}


def test_sequences_take_weights_copies_warm_starts_and_cross_validation(tmp_path):
    X, y = series(120, (2, 9))
    weights, y[:3] = np.arange(120) % 5, np.nan
    estimator = sl.BNNRegressor(
        effort=0.1, network=sl.Sequential([layers.LSTM(4)]), warm_start=True
    )
    with pytest.warns(sl.DataWarning, match="no target"):
        estimator.fit(X, y, weights).save(tmp_path / "fit")
    loaded = sl.load(tmp_path / "fit")
    assert loaded.network == estimator.network
    assert len(loaded.posterior_.with_data(X, y, weights).loo().pointwise) == 120
    assert loaded.fit(*series(150, (2, 14))).score(X[3:], y[3:]) > 0.8
    with pytest.warns(sl.DataWarning, match="copies"):
        assert estimator.fit(X[3:] * 2, np.tile(y[3:], 2)).posterior_.rows == 117
    frames = [pd.DataFrame(row, columns=["heat", "tilt"]) for row in X[3:]]
    assert cross_val_score(estimator, frames, y[3:], cv=2).min() > 0.6
    with pytest.raises(ValueError, match=r"X\[1\] has other columns"):
        estimator.fit([frames[0], frames[1][["tilt", "heat"]]], y[3:5])


def test_codes_go_to_an_embedding_as_they_are():
    random = np.random.default_rng(0)
    X = [random.integers(9, size=n).tolist() for n in random.integers(1, 7, 500)]
    network = sl.Sequential([layers.Embedding(9, 3), layers.GRU(4)])
    fit = sl.BNNClassifier(effort=0.2, network=network).fit(X[:400], [4 in row for row in X[:400]])
    assert fit.score(X[400:], [4 in row for row in X[400:]]) > 0.97
    assert fit.predict(np.array([[4, 1], [2, 1]])).tolist() == [True, False]


def test_a_table_takes_a_network_too():
    X = pd.DataFrame({"x": np.linspace(0, 1, 80), "kind": ["a", "b"] * 40})
    y = 3 * X.x + (X.kind == "a") + np.random.default_rng(0).normal(0, 0.1, 80)
    block = sl.Sequential([layers.Dense(6), layers.Residual([layers.Dense(6, "tanh")])])
    for network in (sl.MLP((4,), skip=True), block):
        fit = sl.BNNRegressor(effort=0.1, network=network).fit(X, y)
        assert fit.posterior_.model.network == network
        assert fit.score(X, y) > 0.97
    with pytest.raises(ValueError, match="set them in network="):
        sl.BNNRegressor(hidden_layer_sizes=(3,)).fit(*series(20))
    with pytest.raises(ValueError, match="inhomogeneous"):
        sl.BNNRegressor().fit([[1, 2], [3], [4, 5]], [1, 2, 3])
