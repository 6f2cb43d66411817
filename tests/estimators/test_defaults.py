"""The default rule is safe on awkward data."""

import contextlib

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.datasets import load_digits

import saltus as sl
from tests.cases import sine
from tests.estimators.tables import quick


def awkward(case, rows, seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, {"irrelevant": 30, "wide": 150}.get(case, 3)))
    y = 2 * np.sin(X[:, 0]) + X[:, 1] + 0.5 * random.standard_normal(rows)
    if case == "skewed":
        X = np.exp(3 * X)
    if case in ("whole", "tied"):
        y = np.round(y) if case == "whole" else np.maximum(y, 0)
    if seed == 0 and case == "outliers":
        y[:2], X[2, 0] = (1e6, -40), 1e7
    return X, y


@pytest.mark.parametrize("case", ["whole", "tied", "outliers", "skewed", "irrelevant", "wide"])
def test_awkward_tables_give_honest_and_useful_predictions(case):
    wild = pytest.warns(sl.DataWarning, match="wild values below -.* or above")
    with wild if case == "outliers" else contextlib.nullcontext():
        fit = quick(sl.BNNRegressor, *awkward(case, 100 if case == "wide" else 250, 0), effort=0.5)
    X, y = awkward(case, 1000, 1)
    predictive = fit.predictive(X)
    lower, upper = predictive.interval(0.9)
    assert 0.8 < np.mean((lower <= y) & (y <= upper)) < (0.99 if case == "whole" else 0.97)
    assert predictive.log_prob(y).mean() > (-1.9 if case == "wide" else -1.15)
    assert np.median(predictive.std) < y.std() * (1.1 if case == "wide" else 0.7)


def test_copies_count_once_and_replicates_count_in_full():
    X, y = awkward("plain", 250, 0)
    X[-60:], y[-60:] = X[:60], y[:60]
    with pytest.warns(sl.DataWarning, match="60 of 250 rows are exact copies"):
        fit = sl.BNNRegressor(effort=0.5).fit(X, y)
    X_new, y_new = awkward("plain", 1000, 1)
    lower, upper = fit.predictive(X_new).interval(0.9)
    assert 0.85 < np.mean((lower < y_new) & (y_new < upper)) < 0.95

    assert quick(sl.BNNRegressor, X, y, {"counts": np.ones(250)}).posterior_.rows == 250
    y[-20:] += 1
    assert quick(sl.BNNRegressor, X, y).posterior_.rows == 250


def test_a_wide_sparse_table_is_learned():
    random = np.random.default_rng(0)
    y = np.arange(1500) % 7 == 0
    words = np.c_[
        random.integers(20, size=(1500, 2)) + 20 * y[:, None], random.integers(3000, size=(1500, 8))
    ]
    X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(0, words.size + 1, 10)))
    assert quick(sl.BNNClassifier, X[:1000], y[:1000], effort=0.3).score(X[1000:], y[1000:]) > 0.97


def test_uncertainty_grows_away_from_the_data():
    fit = sl.BNNRegressor(effort=0.5).fit(*sine())
    inside, outside = fit.predictive([[0.0], [8.0]]).epistemic_std
    assert outside > 3 * inside


def test_known_errors_are_honoured():
    random = np.random.default_rng(0)
    x, errors = random.uniform(-3, 3, (300, 1)), np.where(np.arange(300) % 3, 2.0, 0.05)
    y = np.sin(x[:, 0]) + errors * random.standard_normal(300)
    blind, told = (
        quick(sl.BNNRegressor, x, y, each, effort=0.3).predictive(x)
        for each in ({}, {"y_error": errors})
    )
    assert np.abs(told.mean - np.sin(x[:, 0])).mean() < 0.03
    assert told.std.mean() < 0.15 < blind.std.mean()
    assert told.log_prob(y, errors).mean() > blind.log_prob(y).mean() + 0.3


def rare(rows, seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 2))
    proba = special.expit(1.5 * X[:, 0] - 4.9)
    return X, random.random(rows) < proba, proba


@pytest.mark.parametrize(
    "settings", [{}, {"class_weight": "balanced"}, {"class_proportions": {False: 0.8, True: 0.2}}]
)
def test_two_percent_prevalence_stays_calibrated_or_is_brought_back(settings):
    X, y, _ = rare(4000, 0)
    fit = quick(sl.BNNClassifier, X, y, effort=0.1, hidden_layer_sizes=(4,), **settings)
    X_new, _, truth = rare(4000, 1)
    predictive = fit.predictive(X_new)
    assert fit.class_prior_[1] == pytest.approx(y.mean())
    assert (predictive.proba[:, 1].mean() > 3 * truth.mean()) == bool(settings)
    restored = predictive.with_class_prior(fit.class_prior_).proba[:, 1]
    assert restored.mean() == pytest.approx(truth.mean(), rel=0.25)
    assert np.abs(restored - truth).mean() < 0.01
    if "class_proportions" in settings:
        assert fit.posterior_.rows == 5 * y.sum()


def test_no_label_is_ruled_out_and_no_probability_is_sharpened():
    X, y = load_digits(return_X_y=True)
    fit = quick(sl.BNNClassifier, X[::3], y[::3], activation="relu")
    far = np.r_[X[1::3], 30 * X[:20]]
    allowing, plain = fit.predictive(far), fit.posterior_.predict(far)
    assert plain.proba.min() < 1e-6 < 1e-4 < allowing.proba.min()
    assert np.all(allowing.proba.max(axis=1) <= plain.proba.max(axis=1))
    np.testing.assert_allclose(allowing.proba, plain.proba, atol=1 / 600)
    np.testing.assert_allclose(allowing.log_prob(0 * far[:, 0]), np.log(allowing.proba[:, 0]))
    restored = allowing.with_class_prior(fit.class_prior_)
    np.testing.assert_allclose(restored.proba, allowing.proba, atol=1e-6)
    off = quick(sl.BNNClassifier, X[::3], y[::3], activation="relu", calibrate=False)
    np.testing.assert_array_equal(off.predict_proba(far), plain.proba)

    sharp = plain.sharpened(2)
    np.testing.assert_allclose(sharp.proba, plain.proba**2 / np.sum(plain.proba**2, 1)[:, None])
    lower, upper = sharp.proba_interval(0.99)
    assert np.mean((lower <= sharp.proba + 1e-3) & (sharp.proba <= upper + 1e-3)) > 0.97


@pytest.mark.parametrize("labels", [[-1, 1], [3, 7, 42], ["no", "yes"], [False, True], [0.0, 1.0]])
def test_labels_round_trip_even_with_a_class_of_one_row(labels, tmp_path):
    codes = np.r_[np.arange(39) * (len(labels) - 1) // 39, len(labels) - 1]
    X, y = codes[:, None] * 1.0, [labels[code] for code in codes]
    quick(sl.BNNClassifier, X, y).save(tmp_path / "model")
    fit = sl.load(tmp_path / "model")
    assert [(type(c), c) for c in fit.classes_.tolist()] == [(type(c), c) for c in labels]
    assert fit.predict(X[:1]).tolist() == labels[:1]
