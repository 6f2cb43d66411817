"""Which rows count, and how much."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import saltus as sl
from saltus.data.copies import multiplicities
from saltus.data.observations import Observations
from tests.cases import SMALL, sample, sine
from tests.estimators.tables import houses, quick

pytestmark = pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")
KINDS = [sl.BNNRegressor, sl.BNNClassifier]


def table(kind):
    X, y = houses()
    return X, (y > 300) if kind is sl.BNNClassifier else y


def theta(*arguments, **settings):
    return quick(*arguments, **settings).posterior_.theta


def independent(random, rows=4000):
    """Tables in which many rows agree, though none was copied."""
    few, many = (random.integers(5, size=(rows, width)) for width in (3, 9))
    subjects = random.normal(size=(rows // 8, 3)).repeat(8, axis=0)
    design = np.tile(np.indices((6, 6, 2)).reshape(3, -1).T, (4, 1))
    cost = (random.random(rows) < 0.05) * random.gamma(4, 250, rows)
    return {
        "zeros": (few, cost),
        "zeros in a fine grid": (many, cost),
        "zeros in a panel": (subjects, cost),
        "columns that move together": (np.tile(few, 4), cost),
        "rare events": (many, random.random(rows) < 0.002),
        "labels in a panel": (subjects, random.logistic(2 * subjects[:, 0]) > 0),
        "a rule": (few, few.sum(axis=1) > 6),
        "a price list": (np.eye(60)[kinds := random.integers(60, size=rows)], kinds**1.5),
        "a balanced design": (design, design @ [1, 0.37, 2.1]),
        "rounded": (x := random.normal(size=(rows, 1)).round(2), random.normal(x[:, 0]).round(1)),
    }


@pytest.mark.parametrize(
    "case",
    [
        "zeros",
        "zeros in a fine grid",
        "zeros in a panel",
        "columns that move together",
        "rare events",
        "labels in a panel",
        "a rule",
        "a price list",
        "a balanced design",
        "rounded",
    ],
)
def test_rows_that_agree_by_chance_all_count(case):
    for seed in range(10):
        X, y = independent(np.random.default_rng(seed))[case]
        assert np.all(multiplicities(X, y) == 1)
        assert np.all(multiplicities(X, y, 1.0 + (y > 0)) == 1)


@pytest.mark.parametrize("case", ["zeros", "labels in a panel", "rounded", "a rule"])
def test_a_table_that_was_pasted_three_times_counts_once(case):
    X, y = independent(np.random.default_rng(0))[case]
    stands_for = multiplicities(np.tile(X, (3, 1)), np.tile(y, 3))
    assert set(stands_for) == {0, 3}
    assert np.tile(y, 3)[stands_for > 0].mean() == pytest.approx(y.mean())


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("width", [1, 2, 40])
def test_some_copies_are_found_whatever_their_targets(form, width):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, width)), random.normal(size=300).clip(-0.5 - 3 * (width == 1))
    rows = np.r_[np.arange(300), random.integers(300, size=100)]
    expected = np.r_[np.bincount(rows), np.zeros(100)]
    np.testing.assert_array_equal(multiplicities(form(X[rows]), y[rows]), expected)


def test_real_zeros_keep_the_mean():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"region": random.choice(list("abcdefgh"), 3000), "band": np.arange(3000) % 6})
    y = random.poisson(0.03 + 0.01 * X.band)
    fit = quick(sl.BNNRegressor, X, y, likelihood=sl.likelihoods.Poisson())
    assert fit.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", [None, np.linspace(1, 3, 120)])
def test_a_repeated_table_gives_the_same_fit(kind, weights):
    X, y = table(kind)
    rows = np.tile(np.arange(120), 3)
    again = {"sample_weight": None if weights is None else weights[rows]}
    with pytest.warns(sl.DataWarning, match="240 of 360 rows are exact copies"):
        repeated = theta(kind, X.iloc[rows], y.iloc[rows], again)
    np.testing.assert_array_equal(repeated, theta(kind, X, y, {"sample_weight": weights}))


def test_loo_leaves_a_row_out_together_with_its_copies():
    x, y = sine(60)
    loo = sample(sl.Model(sl.MLP(())), np.tile(x, (3, 1)), np.tile(y, 3), draws=2000).loo()
    np.testing.assert_array_equal(loo.row_weights, np.arange(180) < 60)
    for row in np.argsort(loo.pointwise[:60])[:2]:
        rest = np.tile(np.delete(np.arange(60), row), 3)
        refit = sample(sl.Model(sl.MLP(())), x[rest], y[rest], draws=2000)
        assert loo.pointwise[row] == pytest.approx(
            refit.predict(x[[row]]).log_prob(y[[row]])[0], abs=0.06
        )


@pytest.mark.parametrize("kind", KINDS)
def test_the_scale_of_the_weights_changes_nothing(kind):
    X, y = table(kind)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 120)
    expected = theta(kind, X, y, {"sample_weight": weights})
    for other in (
        weights / weights.sum(),
        1e3 * weights,
        1e-60 * weights,
        pl.Series(1e30 * weights),
    ):
        np.testing.assert_array_equal(theta(kind, X, y, {"sample_weight": other}), expected)
    np.testing.assert_array_equal(
        theta(kind, X, y, {"sample_weight": [7] * 120}), theta(kind, X, y)
    )


def test_survey_weights_give_honest_intervals_and_counts_give_narrow_ones():
    (x, y), (x_new, y_new) = sine(), sine(1000, 1)
    survey = np.random.default_rng(0).lognormal(7, 0.7, 200)
    weighted = quick(sl.BNNRegressor, x, y, {"sample_weight": survey}, effort=0.3).predictive(x_new)
    lower, upper = weighted.interval(0.9)
    assert 0.85 < np.mean((lower < y_new) & (y_new < upper)) < 0.96
    line = {"hidden_layer_sizes": (), "likelihood": sl.likelihoods.Gaussian(), "effort": 0.3}
    once, often = (
        quick(sl.BNNRegressor, x, y, {"counts": [n] * 200}, **line).predictive(x) for n in (1, 16)
    )
    assert np.mean(once.epistemic_std / often.epistemic_std) == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (sl.BNNRegressor, {}),
        (sl.BNNClassifier, {"class_weight": "balanced"}),
        (sl.BNNClassifier, {"class_proportions": "balanced"}),
    ],
)
def test_loo_and_a_loaded_fit_speak_of_the_rows_that_were_given(kind, settings, tmp_path):
    X, y = table(kind)
    y, weights = y.astype(float).mask(y.index < 10), np.arange(120) % 5
    with pytest.warns(sl.DataWarning, match="10 of 120 rows have no target"):
        fit = quick(kind, X, y, {"sample_weight": weights}, directory=tmp_path / "run", **settings)
    loo = fit.posterior_.loo()
    used = np.flatnonzero(loo.row_weights)
    assert (len(loo.pointwise), len(used)) == (120, fit.posterior_.rows)
    assert np.all((used >= 10) & (used % 5 > 0))
    fitted = fit.posterior_.predict(X.iloc[used]).log_prob(y.iloc[used])
    assert np.corrcoef(fitted, loo.pointwise[used])[0, 1] > 0.8
    fit.save(tmp_path / "fit")
    loaded = sl.load(tmp_path / "fit").posterior_.with_data(X, y, weights)
    resumed = sl.resume(tmp_path / "run", X, y, sample_weight=weights, progress=False)
    for other in (loaded, resumed):
        np.testing.assert_allclose(other.loo().pointwise, loo.pointwise, atol=1e-5)


def test_one_index_in_two_orders_is_refused_wherever_rows_are_paired():
    X, y = houses()
    fit, mixed = quick(sl.BNNRegressor, X, y), X.sort_values("area")
    for call in (
        lambda: quick(sl.BNNRegressor, mixed, y),
        lambda: quick(sl.BNNClassifier, mixed, y > 300),
        lambda: quick(sl.BNNRegressor, X, y, {"counts": mixed.area}),
        lambda: sample(SMALL, mixed[["area"]], y),
        lambda: SMALL.bind(X[["area"]], y, sample_weight=mixed.area),
        lambda: fit.score(mixed, y),
        lambda: fit.predictive(mixed).log_prob(y),
        lambda: sl.scores.calibration(fit.predictive(mixed), y),
        lambda: fit.posterior_.with_data(mixed, y),
    ):
        with pytest.raises(ValueError, match=r"different orders.*loc\[X.index\].*to_numpy"):
            call()
    assert fit.score(mixed, y.loc[mixed.index]) == pytest.approx(fit.score(X, y))
    assert fit.score(X[60:], y[60:].reset_index(drop=True)) > 0.9


def test_an_array_after_a_frame_warns():
    X, y = houses()
    X = X[["area", "income"]]
    for fit in (quick(sl.BNNRegressor, X, y), sample(SMALL, X, y, warmup=5, draws=5)):
        with pytest.warns(UserWarning, match="X does not have valid feature names"):
            fit.predict(X.to_numpy())
        with warnings.catch_warnings(action="error"):
            fit.predict(X)


def test_a_warm_start_uses_a_column_that_was_constant_and_a_new_category():
    X, y = houses(300)
    X = X.assign(pool=np.where(X.index < 150, 0, X.index % 2))
    X.loc[250:, "town"] = "Bay"
    y = 2 * X.area + 200 * X.pool + 150 * (X.town == "Bay") + np.sin(X.index) * 10
    fit = quick(sl.BNNRegressor, X[:150], y[:150], warm_start=True, effort=0.3)
    assert fit.score(X, y) < 0.6
    assert fit.fit(X, y).score(X, y) > 0.98


def test_a_warm_start_begins_at_the_same_functions():
    X, y = houses(300)
    X.loc[250:, "town"] = "Bay"
    fit = quick(sl.BNNRegressor, X[:150], y[:150], warm_start=True)
    before = fit.posterior_.predict_draws(X[:150])[:, -1]
    training = fit._training(fit._rows(X, Observations(y)), 0)
    start = sl.Posterior(training.earlier, training.job.encoder)
    np.testing.assert_allclose(start.predict_draws(X[:150])[:, -1], before, rtol=1e-5)
