"""With no settings, the regressor finds the target's shape."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

import saltus as sl
from saltus import likelihoods
from saltus.data.shape import fit_warp
from tests.estimators.tables import quick

ROWS = 1000


def table(case, seed=0):
    """X, y, the true mean, and what the fit should say."""
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (3 * ROWS, 2))
    f, z, u = X[:, 0] - 0.5 * X[:, 1], random.standard_normal(len(X)), random.random(len(X))
    chance, a = 0.16 + 0.1 * f, 3 + 1.5 * f
    return X, *{
        "zeros": ((u < chance) * random.gamma(4, 250, len(X)), 1000 * chance, "point mass at 0"),
        "skewed": (np.exp(6 + f + z), np.exp(6.5 + f), "numbers from 0"),
        "decades": (np.exp(3 * f + z / 2), np.exp(3 * f + 1 / 8), "long tail"),
        "counts": (random.poisson(np.exp(f - 0.5)), np.exp(f - 0.5), "whole numbers from 0"),
        "ratings": (
            1 + random.binomial(4, special.expit(f)),
            1 + 4 * special.expit(f),
            "from 1 up to 5",
        ),
        "shares": (random.beta(a, 0.8), a / (a + 0.8), "from 0 up to 1"),
        "two peaks": (f + 3 * (u < 0.3) + 0.2 * z, f + 0.9, "mixture"),
        "gains and losses": ((u < 0.5) * (1 + f + z), (1 + f) / 2, "point mass at 0"),
    }[case]


@pytest.mark.parametrize(
    "case",
    ["zeros", "skewed", "decades", "counts", "ratings", "shares", "two peaks", "gains and losses"],
)
def test_the_mean_is_the_mean_and_intervals_are_possible_and_honest(case, tmp_path):
    X, y, truth, words = table(case)
    fit = quick(sl.BNNRegressor, X[:ROWS], y[:ROWS], effort=0.25)
    assert words in fit.describe_target()
    assert fit.predict(X[:ROWS]).mean() == pytest.approx(
        y[:ROWS].mean(), rel=0.05, abs=2 * y.std() / ROWS**0.5
    )
    assert not fit.posterior_.diagnose().misfits
    fit.save(tmp_path / "fit")
    predictive, new = sl.load(tmp_path / "fit").predictive(X[ROWS:]), y[ROWS:]
    assert np.std(predictive.mean - truth[ROWS:]) < 0.25 * np.std(new)
    assert sl.scores.calibration_error(predictive, new) < 0.035
    values = np.r_[predictive.interval(0.9), predictive.sample(5)]
    assert np.all(values % 1 == 0) == np.all(y % 1 == 0)
    assert values.min() >= 0 or y.min() < 0
    assert values.max() <= np.ceil(y.max()) or case not in ("ratings", "shares")
    if case == "two peaks":
        gap = predictive.cdf(truth[ROWS:] + 1.1) - predictive.cdf(truth[ROWS:] + 0.1)
        assert gap.mean() < 0.01


@pytest.mark.parametrize("method", ["sghmc", "laplace", "vi", "ensemble"])
@pytest.mark.parametrize("case", ["zeros", "skewed", "counts"])
def test_other_methods_keep_the_total_too(case, method):
    X, y, *_ = table(case)
    fit = quick(sl.BNNRegressor, X, y, method=method, effort=0.1)
    assert fit.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    assert fit.predictive(X[:50]).interval()[0].min() >= 0


def test_a_simulator_is_not_taken_for_noise():
    def simulate(X):
        return np.exp(-30 * (X[:, 0] + X[:, 1] - 0.5) ** 2) * X[:, 1] + 0.01 * X[:, 0]

    X, X_new = np.split(np.random.default_rng(0).random((1150, 2)), [150])
    fits = (
        quick(sl.BNNRegressor, X, simulate(X), effort=1, likelihood=each)
        for each in (None, likelihoods.Gaussian())
    )
    default, plain = (np.std(fit.predict(X_new) - simulate(X_new)) for fit in fits)
    assert default < 1.5 * plain


@pytest.mark.parametrize("skewed", [False, True])
def test_the_sum_of_correlated_targets_is_covered_and_gaps_lose_no_row(skewed):
    random = np.random.default_rng(0)
    X, shared = random.standard_normal((1400, 2)), random.standard_normal((1400, 1))
    Y = X[:, :1] * [1, 2, -1] + shared + 0.4 * random.standard_normal((1400, 3))
    logs, Y = Y * skewed, np.exp(Y) if skewed else Y
    gappy = pd.DataFrame(Y[:400]).mask(np.arange(1200).reshape(400, 3) % 7 == 0)
    fit = quick(sl.BNNRegressor, X[:400], gappy, effort=0.3)
    assert fit.posterior_.rows == 400
    assert isinstance(fit.likelihood_, likelihoods.Mixture) == skewed
    predictive, total = fit.predictive(X[400:]), Y[400:].sum(axis=1)
    lower, upper = np.quantile(predictive.sample(300, seed=0).sum(axis=-1), [0.05, 0.95], axis=0)
    assert 0.85 < np.mean((lower < total) & (total < upper)) < 0.95
    exact = -1.5 * np.log(2 * np.pi * np.e) - np.log(3.16 * 0.16**2) / 2
    found = np.mean(predictive.log_prob(Y[400:]) + logs[400:].sum(axis=1))
    assert found == pytest.approx(exact, abs=0.3)


def test_censoring_exposure_and_trials_reach_the_default():
    random = np.random.default_rng(0)
    x, size = random.uniform(-1, 1, (ROWS, 1)), random.integers(1, 20, ROWS)
    time = random.exponential(np.exp(x[:, 0]))
    fit = quick(
        sl.BNNRegressor,
        x,
        time.clip(max=1),
        {"y_upper": np.where(time > 1, np.inf, time)},
        effort=0.2,
    )
    assert np.abs(fit.predictive(x).cdf(0.9) + np.expm1(-0.9 / np.exp(x[:, 0]))).mean() < 0.04
    for name, y in [
        ("exposure", random.poisson(size * special.expit(x[:, 0]))),
        ("trials", random.binomial(size, special.expit(x[:, 0]))),
    ]:
        fit = quick(sl.BNNRegressor, x, y, {name: size})
        assert np.abs(fit.predict(x) - special.expit(x[:, 0])).mean() < 0.03
        np.testing.assert_allclose(fit.predict(x, **{name: size}), size * fit.predict(x), rtol=1e-4)


def test_a_warm_start_leaves_a_shape_that_new_rows_contradict():
    X, y, *_ = table("counts")
    fit = quick(sl.BNNRegressor, X[:300], y[:300], warm_start=True, effort=0.3)
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        assert "whole" in fit.fit(X[:400], y[:400]).describe_target()
        fit.fit(X[:600], y[:600] - np.linspace(0, 3, 600))
    assert fit.describe_target().startswith("numbers.")
    assert fit.predict(X[:600]).mean() == pytest.approx(y[:600].mean() - 1.5, abs=0.15)


def test_the_classifier_keeps_the_order_of_ordered_labels():
    X, y, *_ = table("ratings")
    names = ["poor", "fair", "good", "fine", "best"]
    labels = pd.Categorical.from_codes(y[:600] - 1, names, ordered=True)
    fit = quick(sl.BNNClassifier, X[:600], labels, likelihood=likelihoods.Ordinal())
    assert fit.classes_.tolist() == names
    np.testing.assert_allclose(fit.predict_proba(X[:600]).mean(axis=0), fit.class_prior_, atol=0.02)


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-20), (0, 1e20), (-1e6, 1)])
def test_the_targets_units_do_not_matter(offset, unit):
    X, y, *_ = table("two peaks")
    plain, moved = (quick(sl.BNNRegressor, X[:300], each[:300]) for each in (y, offset + unit * y))
    np.testing.assert_allclose((moved.predict(X) - offset) / unit, plain.predict(X), atol=0.3)


def test_a_few_claims_are_no_point_masses_and_multiples_are():
    claims = np.r_[np.zeros(294), 2075.3, 2589.6, 3810.1, 9000.5, 15e3, 47e3]
    assert fit_warp(claims)[0].describe().startswith("numbers from 0, with a point mass at 0")
    assert fit_warp(claims)[0].atoms.tolist() == [0]
    warp = fit_warp(1000.0 * np.random.default_rng(0).poisson(1, 500))[0]
    assert np.mean(warp(np.linspace(-3, 3, 1000)) % 1000 == 0) > 0.99


def test_symmetric_noise_keeps_the_total_of_a_skewed_target():
    X, y, *_ = table("zeros")
    known = quick(sl.BNNRegressor, X, y, {"y_error": 10.0}, effort=0.1)
    signed = quick(sl.BNNRegressor, X, -y, method="map", effort=0.1)
    for fit, sign in ((known, 1), (signed, -1)):
        assert fit.predict(X).mean() == pytest.approx(sign * y.mean(), rel=0.1)
