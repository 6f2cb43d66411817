"""What the defaults promise, on problems whose answer is known."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import saltus as sl
from saltus import likelihoods, priors
from tests.cases import EXACT_SAMPLERS, SMALL, Linear, sample, sine

GRID = np.linspace(-2.8, 2.8, 30)[:, None]


@pytest.fixture(scope="module")
def fitted():
    return sl.sample(SMALL, *sine(), progress=False)


def test_the_default_call_is_silent_and_recovers_the_function(capsys):
    posterior = sl.sample(sl.Model(sl.MLP()), *sine())
    assert "100%" in capsys.readouterr().err
    assert posterior.diagnose().exact
    assert np.abs(posterior.predict(GRID).mean - np.sin(GRID[:, 0])).max() < 0.2
    assert posterior.scales["noise"].mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("sampler", [*EXACT_SAMPLERS, sl.MCLMC])
def test_intervals_cover(sampler):
    X, y = sine(4000, seed=1)
    lower, upper = sample(SMALL, *sine(), sampler(), warmup=150, draws=100).predict(X).interval(0.9)
    assert 0.85 < np.mean((lower < y) & (y < upper)) < 0.95


@pytest.mark.parametrize(
    ("inputs", "factor"),
    [
        (lambda X: X * 1e-12, 1),
        (lambda X: X * 1e-200, 1),
        (lambda X: X + 1.7e9, 1),
        (lambda X: X, 1e6),
        (lambda X: np.c_[X, np.full(len(X), 0.1)], 1),
    ],
)
def test_units_and_constant_columns_do_not_matter(fitted, inputs, factor):
    X, y = sine()
    predictive = sl.sample(SMALL, inputs(X), y * factor, progress=False).predict(inputs(GRID))
    expected = fitted.predict(GRID)
    np.testing.assert_allclose(predictive.mean / factor, expected.mean, atol=0.02)
    np.testing.assert_allclose(predictive.std / factor, expected.std, rtol=0.03)
    log_prob = predictive.log_prob(np.sin(GRID) * factor) + np.log(factor)
    np.testing.assert_allclose(log_prob, expected.log_prob(np.sin(GRID)), atol=0.05)


def test_a_fixed_noise_scale_is_in_the_units_of_y():
    X, y = sine()
    model = replace(SMALL, likelihood=likelihoods.Gaussian(30.0))
    posterior = sample(model, X, 100 * y, warmup=5, draws=5)
    np.testing.assert_allclose(posterior.scales["noise"], 30)
    np.testing.assert_allclose(posterior.predict(GRID).aleatoric_std, 30, rtol=1e-6)


def test_uncertainty_grows_in_a_gap():
    random = np.random.default_rng(0)
    x = random.uniform(1.5, 3, 200) * random.choice([-1, 1], 200)
    y = np.sin(x) + 0.3 * random.standard_normal(200)
    posterior = sl.sample(sl.Model(sl.MLP()), x, y, progress=False)
    assert posterior.predict([0.0]).epistemic_std[0] > 2 * posterior.predict(x).epistemic_std.mean()


@pytest.mark.parametrize("sampler", EXACT_SAMPLERS)
@pytest.mark.parametrize("step_size", [20.0, 1e-9, 1e12])
def test_adaptation_recovers_from_any_step_size(sampler, step_size):
    linear = Linear()
    posterior = linear.sample(sampler(step_size=step_size), draws=1000)
    assert linear.worst_error(posterior) < 4
    assert posterior.stats["n_steps"].mean() < 20


@pytest.mark.parametrize("sampler", EXACT_SAMPLERS)
def test_an_ill_conditioned_linear_model_takes_few_steps(sampler):
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.standard_normal((12, 12)))[0]
    linear = Linear(np.geomspace(0.03, 100, 12)[:, None] * rotation)
    posterior = linear.sample(sampler(), draws=1000)
    assert linear.worst_error(posterior) < 4.5
    assert posterior.stats["n_steps"].mean() < 20


@pytest.mark.parametrize("sampler", [*EXACT_SAMPLERS, sl.MCLMC])
def test_a_single_weight(sampler):
    model = sl.Model(sl.MLP((), bias=False), priors.Normal(1.0), likelihoods.Gaussian(1.0), False)
    draws = sample(model, [1.0, 1.0, 1.0], [1.0, 2.0, 1.0], sampler(), draws=4000).theta
    assert (draws.mean(), draws.std()) == pytest.approx((1, 0.5), abs=0.03)


@pytest.mark.parametrize("sampler", [*EXACT_SAMPLERS, sl.MCLMC])
@pytest.mark.parametrize(("warmup", "draws"), [(0, 1), (0, 7), (1, 1), (2, 3), (5, 2), (19, 1)])
def test_any_count_works(sampler, warmup, draws):
    posterior = sample(SMALL, *sine(), sampler(), chains=3, warmup=warmup, draws=draws)
    assert posterior.weights["w0"].shape == (3, draws, 1, 8)
    assert np.isfinite(posterior.predict(GRID).std).all()


def test_without_warm_up_the_given_settings_are_used_as_they_are(fitted):
    start = fitted.theta[0, -1]
    sampler = sl.HMC(steps=7, step_size=1e-7)
    posterior = sample(SMALL, *sine(), sampler, warmup=0, draws=5, init=start)
    assert np.all(posterior.stats["n_steps"] == 7)
    assert np.all(posterior.stats["step_size"] == 1e-7)
    np.testing.assert_allclose(posterior.theta[..., :25] - start[:25], 0, atol=1e-4)


def test_tuning_is_frozen_after_warm_up(fitted):
    assert np.all(np.ptp(fitted.stats["step_size"], axis=1) == 0)


def test_a_start_in_the_datas_units_survives_a_change_of_scaling(fitted):
    X, y = sine(50, seed=5)
    last = {name: values[:, -1] for name, values in fitted.weights.items()}
    for init in (fitted, last):
        sampler = sl.HMC(steps=1, step_size=1e-9)
        moved = sample(SMALL, X * 2 + 1, y * 3 - 4, sampler, warmup=0, draws=1, init=init)
        expected = fitted.predict_draws(GRID)[:, -1]
        np.testing.assert_allclose(moved.predict_draws(GRID)[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    "prior",
    [priors.Normal(priors.GammaPrecision(3.0, 2.0)), priors.Laplace(0.5), priors.StudentT(5, 2.0)],
)
def test_with_no_data_the_prior_is_recovered(prior):
    model, (X, y) = sl.Model(sl.MLP((3,)), prior), sine(10)
    with pytest.warns(UserWarning, match="samples the prior"):
        sampled = sample(model, X, y, sample_weight=np.zeros(10), draws=10_000, thin=20)
    direct = sl.sample_prior(model, X, y, draws=20_000)
    for index in (0, 7, -1):
        test = stats.ks_2samp(sampled.theta[..., index].ravel(), direct.theta[..., index].ravel())
        assert test.pvalue > 1e-3


X20 = np.linspace(-1, 1, 20)
HARD = {
    "noise-free": (X20, 2 * np.sin(3 * X20)),
    "constant": (X20, np.full(20, 3.0)),
    "zero": (X20, np.zeros(20)),
    "duplicated": (np.tile(X20[::4], 30), np.tile([0.31, 1.7, 0.2, -0.93, 0.55], 30)),
    "two rows": ([0.0, 1.0], [1.0, 3.0]),
    "one row": ([0.5], [1.0]),
}


@pytest.mark.parametrize(
    "likelihood",
    [
        likelihoods.Gaussian(),
        likelihoods.Gaussian(priors.HalfCauchy()),
        likelihoods.Heteroscedastic(),
        likelihoods.StudentT(),
    ],
)
@pytest.mark.parametrize("hidden", [(), (10,)])
@pytest.mark.parametrize("case", HARD)
def test_degenerate_data_give_finite_predictions(case, hidden, likelihood):
    x, y = HARD[case]
    posterior = sample(sl.Model(sl.MLP(hidden), likelihood=likelihood), x, y, warmup=100, draws=50)
    predictive = posterior.predict(x)
    results = predictive.mean, predictive.std, predictive.log_prob(y), *predictive.interval()
    assert np.isfinite(results).all()
    assert np.all(np.abs(predictive.mean - y) < 4 * predictive.std + 1e-5)
    assert repr(posterior.diagnose())


@pytest.mark.parametrize("likelihood", [likelihoods.Bernoulli(), likelihoods.Categorical()])
def test_separable_classes(likelihood):
    predictive = sample(sl.Model(likelihood=likelihood), X20, X20 > 0).predict(X20)
    assert np.array_equal(predictive.label, X20 > 0)
    assert np.isfinite([predictive.log_prob(X20 < 0), predictive.mutual_information]).all()


@pytest.mark.parametrize("likelihood", [likelihoods.Gaussian(), likelihoods.Heteroscedastic()])
def test_noise_does_not_collapse_on_whole_numbers(likelihood):
    x = np.tile(X20, 10)
    posterior = sample(sl.Model(likelihood=likelihood), x, np.round(2 * x), warmup=200, draws=50)
    assert posterior.predict(x).aleatoric_std.min() > 0.999 / np.sqrt(12)


def test_a_hundred_seeds_of_a_deep_network_start_finite():
    model = sl.Model(sl.MLP((30,) * 8, "relu"), priors.Cauchy(2.5), likelihoods.Heteroscedastic())
    for seed in range(100):
        sampler = sl.HMC(steps=1, step_size=1e-6)
        posterior = sample(model, *sine(20), sampler, chains=1, warmup=0, draws=1, seed=seed)
        assert np.isfinite(posterior.stats["lp"]).all()


def test_a_rare_class_stays_calibrated():
    random = np.random.default_rng(0)
    X = random.standard_normal((40_000, 3))
    truth = special.expit(1.5 * X[:, 0] - 4.9)
    y = random.random(len(X)) < truth
    assert y.mean() == pytest.approx(0.02, abs=0.002)
    model = replace(SMALL, likelihood=likelihoods.Bernoulli())
    posterior = sample(model, X[:20_000], y[:20_000], warmup=60, draws=60)
    proba = posterior.predict(X[20_000:]).proba[:, 1]
    bins = np.digitize(proba, [0.01, 0.03, 0.1])
    np.testing.assert_allclose(
        np.bincount(bins, proba), np.bincount(bins, truth[20_000:]), rtol=0.35
    )
    assert proba.mean() == pytest.approx(y[:20_000].mean(), rel=0.05)


@pytest.mark.parametrize(
    ("sampler", "prior"),
    [
        (sl.MAMS(), None),
        (sl.MAMS(), priors.Normal(priors.HalfCauchy(1.0))),
        (sl.HMC(), priors.Laplace()),
        (sl.MCLMC(), None),
    ],
)
def test_scales_that_the_data_hardly_hold_do_not_run_away(sampler, prior):
    model = sl.Model(sl.MLP((100,)), prior, likelihoods.Categorical())
    posterior = sample(model, X20, X20 > 0, sampler, chains=12, draws=200)
    for name in ("w0", "b0"):
        assert np.median(posterior.scales[name], axis=1).max() < 300
    assert posterior.predict([-0.8, 0.8]).proba.diagonal().min() > 0.9


def test_acceptance_holds_while_the_scales_wander():
    """The metric follows them, and warm-up ends on the posterior itself."""
    for seed in range(4):
        rates = sample(sl.Model(), *sine(), seed=seed).stats["acceptance_rate"].mean(axis=1)
        assert rates.min() > 0.7


@pytest.mark.parametrize("sampler", EXACT_SAMPLERS)
def test_a_thousand_short_chains_share_one_tuning(sampler):
    linear = Linear()
    posterior = linear.sample(sampler(pooled=True), chains=1000, superchains=8, warmup=40, draws=1)
    assert np.ptp(posterior.stats["step_size"]) == 0
    whitened = np.linalg.solve(
        np.linalg.cholesky(linear.covariance), (posterior.theta[:, 0] - linear.mean).T
    )
    assert stats.kstest(whitened.ravel(), "norm").pvalue > 1e-3
    diagnosis = posterior.diagnose()
    assert diagnosis.ok
    assert diagnosis.r_hat.max() < 1.02


def test_nested_r_hat_sees_chains_that_remember_their_start():
    sampler = sl.HMC(steps=2, step_size=0.002)
    posterior = Linear().sample(sampler, chains=64, superchains=4, warmup=0, draws=6)
    diagnosis = posterior.diagnose()
    assert not diagnosis.chains_agree
    means, groups = posterior.predict_draws(Linear().X[:1])[..., 0], np.arange(64) // 16
    expected = array_stats.rhat_nested(means, groups, method="identity")
    assert diagnosis.r_hat[0] == pytest.approx(expected, rel=1e-4)


def test_input_dependent_noise_and_two_targets():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 1500)
    sds = np.c_[0.1 * np.exp(x / 2), np.full(1500, 50.0)]
    y = np.c_[x, 100 * np.cos(x)] + sds * random.standard_normal((1500, 2))
    model = replace(SMALL, likelihood=likelihoods.Heteroscedastic())
    predictive = sample(model, x, y, warmup=100, draws=50).predict(x)
    assert np.median(np.abs(predictive.aleatoric_std / sds - 1), axis=0).max() < 0.06
    noise = sample(SMALL, x, y, warmup=100, draws=50).scales["noise"]
    np.testing.assert_allclose(noise.mean(axis=(0, 1)), np.sqrt(np.mean(sds**2, axis=0)), rtol=0.06)


def test_student_t_noise_shrugs_off_outliers():
    X, y = sine()
    y[:8] = 40
    model = replace(SMALL, likelihood=likelihoods.StudentT(3))
    mean = sample(model, X, y, warmup=200, draws=100).predict(GRID).mean
    assert np.abs(mean - np.sin(GRID[:, 0])).max() < 0.25


def test_counts_and_their_dispersion():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 1000)
    y = random.negative_binomial(4, 4 / (4 + 200 * np.exp(np.sin(x))))
    model = replace(SMALL, likelihood=likelihoods.NegativeBinomial())
    posterior = sample(model, x, y, warmup=100, draws=50)
    assert posterior.scales["dispersion"].mean() == pytest.approx(0.5, abs=0.04)
    np.testing.assert_allclose(
        posterior.predict(GRID).mean, 200 * np.exp(np.sin(GRID[:, 0])), rtol=0.2
    )


@pytest.mark.parametrize("prior", [priors.ARD(), priors.Horseshoe()])
def test_relevance_finds_the_inputs_that_matter(prior):
    random = np.random.default_rng(0)
    X = random.standard_normal((300, 8)) * np.geomspace(1e-3, 1e3, 8)
    y = np.sin(2e3 * X[:, 0]) + (X[:, 7] / 1e3) ** 2 + 0.1 * random.standard_normal(300)
    relevance = sample(sl.Model(sl.MLP((12,)), {"w0": prior}), X, y).relevance()
    assert relevance.sum() == pytest.approx(1)
    assert relevance[[0, 7]].min() > 10 * relevance[1:7].max()


def test_every_option_changes_the_draws():
    samplers = [
        sl.MAMS(),
        sl.MAMS(steps=5),
        sl.MAMS(step_size=3.0),
        sl.MAMS(target_accept=0.7),
        sl.MAMS(pooled=True),
        sl.HMC(),
        sl.HMC(steps=5),
        sl.HMC(step_size=3.0),
        sl.HMC(target_accept=0.9),
        sl.NUTS(),
        sl.NUTS(step_size=3.0),
        sl.NUTS(target_accept=0.9),
        sl.NUTS(max_tree_depth=2),
        sl.MCLMC(),
        sl.MCLMC(steps=5),
        sl.MCLMC(step_size=3.0),
        sl.MCLMC(energy_variance=0.01),
    ]
    with warnings.catch_warnings(action="ignore"):
        runs = [sample(SMALL, *sine(30), sampler, warmup=20, draws=5) for sampler in samplers]
    assert len({run.theta.tobytes() for run in runs}) == len(samplers)
