"""What users do with a posterior: predict, diagnose, compare and export."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import saltus as sl
from saltus import likelihoods, priors
from tests.cases import SMALL, Linear, sample, sine

X, Y = sine()


@pytest.fixture(scope="module")
def fitted():
    return sl.sample(SMALL, X, Y, progress=False)


def tampered(posterior, change):
    """The posterior after ``change`` has had its way with the standardised weights by group."""
    record = posterior._fit
    weights = record.weights.copy()
    change({name: block.of(weights) for name, block in record.lowered.layout.weights.items()})
    return sl.Posterior(replace(record, weights=weights))


def test_theta_is_what_bind_takes(fitted):
    target = SMALL.bind(X, Y)
    assert target.names[:2] + target.names[-2:] == [
        "w0[0,0]",
        "w0[0,1]",
        "log_scale_b1",
        "log_scale_noise",
    ]
    value, gradient = target.value_and_grad(fitted.theta[:, 7])
    np.testing.assert_allclose(value, fitted.stats["lp"][:, 7], atol=1e-3)
    single = target.value_and_grad(fitted.theta[2, 7].astype(np.float32))
    assert single[1].dtype == np.float32
    np.testing.assert_allclose(single[1], gradient[2], atol=1e-3)
    with pytest.raises(ValueError, match=r"theta has shape \(4, 3\), but needs \(chains, 30\)"):
        target.value_and_grad(np.zeros((4, 3)))


def test_a_posterior_can_be_pickled(fitted):
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict(X).std, fitted.predict(X).std)


def test_fewer_draws_come_from_every_chain(fitted):
    expected = fitted.predict_draws(X)[:, 250].mean(axis=0)
    np.testing.assert_allclose(fitted.predict(X, draws=4).mean, expected, atol=1e-12)


def test_samples_follow_the_quantiles(fitted):
    predictive = fitted.predict(X[:5])
    samples = predictive.sample(20_000, seed=1)
    assert samples.shape == (20_000, 5)
    np.testing.assert_allclose(np.mean(samples < predictive.quantile(0.2), axis=0), 0.2, atol=0.012)
    np.testing.assert_array_equal(samples, predictive.sample(20_000, seed=1))
    assert not np.array_equal(samples[:3], predictive.sample(3, seed=2))


def test_a_new_base_rate_follows_bayess_rule():
    """A test that finds 90% of cases and flags 20% of the healthy, studied on half of each."""
    flagged = np.r_[np.arange(1000) < 900, np.arange(1000) < 200]
    health = ["ill"] * 1000 + ["fine"] * 1000
    model = sl.Model(sl.MLP(()), priors.Normal(5.0), likelihoods.Bernoulli())
    predictive = sample(model, flagged, health).predict([True])
    for prior, expected in ((0.05, 0.191), ([0.7, 0.3], 0.659), ({"ill": 0.5, "fine": 0.5}, 0.818)):
        shifted = predictive.with_class_prior(prior)
        assert shifted.proba[0, 1] == pytest.approx(expected, abs=0.004)
        assert np.exp(shifted.log_prob(["ill"])) == pytest.approx(shifted.proba[0, 1])
        lower, upper = shifted.proba_interval(0.9)
        assert lower[0, 1] < expected < upper[0, 1] < lower[0, 1] + 0.08
    assert shifted.mutual_information == pytest.approx(predictive.mutual_information, rel=0.01)
    with pytest.raises(ValueError, match="adding up to 1"):
        predictive.with_class_prior([0.5, 0.6])


def test_a_good_run_passes_its_diagnosis(fitted):
    diagnosis = fitted.diagnose()
    assert (diagnosis.ok, diagnosis.stable, diagnosis.chains_agree, diagnosis.exact) == (True,) * 4
    assert str(diagnosis).startswith("The predictions can be trusted.")


def test_one_frozen_chain_fails_the_diagnosis(fitted):
    def freeze(groups):
        for values in groups.values():
            values[2] = values[2, 0]

    diagnosis = tampered(fitted, freeze).diagnose()
    assert not diagnosis
    assert diagnosis.frozen_chains == (2,)
    assert "frozen" in str(diagnosis)


def test_permuting_hidden_units_leaves_the_diagnosis_alone(fitted):
    def permute(groups):
        groups["w0"][0], groups["b0"][0] = groups["w0"][0, ..., ::-1], groups["b0"][0, ..., ::-1]
        groups["w1"][0] = groups["w1"][0, :, ::-1]

    before, after = fitted.diagnose(), tampered(fitted, permute).diagnose()
    assert after.ok
    assert after.monte_carlo_error == pytest.approx(before.monte_carlo_error, rel=1e-3)
    np.testing.assert_allclose(after.r_hat, before.r_hat, atol=1e-3)


def test_shifting_one_chain_fails_the_diagnosis(fitted):
    def shifted(sds):
        def shift(groups):
            groups["b1"][1] += sds * 0.3 / Y.std()

        return tampered(fitted, shift).diagnose()

    assert (shifted(1.2).ok, shifted(1.2).stable, shifted(1.2).chains_agree) == (
        False,
        False,
        False,
    )
    assert "would move by" in shifted(1.2).problems[0]
    assert (shifted(0.3).stable, shifted(0.3).chains_agree) == (True, False)


def test_runs_that_cannot_be_trusted_warn():
    options = {"warmup": 0, "draws": 50, "progress": False}
    with pytest.warns(sl.SamplingWarning, match="frozen.*diverged"):
        stuck = sl.sample(SMALL, X, Y, sl.HMC(steps=5, step_size=50.0), **options)
    assert stuck.diagnose().divergences == 200
    with pytest.warns(sl.SamplingWarning, match="noise fell"):
        sl.sample(sl.Model(), X, np.sin(X[:, 0]), warmup=0, draws=100, progress=False)
    for chains in (1, 4):
        with pytest.warns(sl.SamplingWarning, match="frozen"):
            sl.sample(SMALL, X, Y, sl.HMC(steps=1, step_size=1e-5), chains=chains, **options)


def test_the_diagnosis_names_bias_and_the_depth_limit():
    biased = sample(SMALL, X, Y, sl.MCLMC(), chains=1, warmup=50, draws=50).diagnose()
    assert not biased.exact
    assert "bias" in str(biased)
    shallow = sample(SMALL, X, Y, sl.NUTS(max_tree_depth=2), warmup=50, draws=50).diagnose()
    assert shallow.depth_limit_hits > 100
    assert "depth limit" in str(shallow)


def test_loo_matches_exact_leave_one_out():
    linear = Linear()
    design = np.c_[linear.X, np.ones(200)]
    leverage = np.einsum("ri,ij,rj->r", design, linear.covariance, design) / 0.25
    residuals = (linear.y - design @ linear.mean) / (1 - leverage)
    exact = stats.norm.logpdf(residuals, scale=0.5 / np.sqrt(1 - leverage))
    loo = linear.sample(draws=2000).loo()
    np.testing.assert_allclose(loo.pointwise, exact, atol=0.03)
    assert loo.elpd == pytest.approx(exact.sum(), abs=0.3)
    assert loo.p_loo == pytest.approx(4, abs=1)
    assert len(loo.unreliable_rows) == 0


def test_compare_prefers_the_model_that_can_bend(fitted):
    best, other = sl.compare({"line": sample(sl.Model(sl.MLP(())), X, Y), "network": fitted.loo()})
    assert (best.name, best.difference) == ("network", 0)
    assert other.difference < -4 * other.difference_error
    with pytest.raises(ValueError, match="same rows"):
        sl.compare({"all": fitted, "some": sample(sl.Model(sl.MLP(())), X[:50], Y[:50])})


@pytest.mark.filterwarnings("ignore")
def test_arviz_takes_the_datatree(fitted):
    import arviz_plots
    import arviz_stats
    import matplotlib

    matplotlib.use("Agg")
    tree = fitted.to_datatree()
    assert tree["posterior"]["w0"].dims == ("chain", "draw", "units_0", "units_1")
    np.testing.assert_allclose(tree["observed_data"]["y"], Y, atol=1e-6)
    summary = arviz_stats.summary(tree, var_names=["noise"])
    assert float(summary.loc["noise", "mean"]) == pytest.approx(
        fitted.scales["noise"].mean(), abs=0.01
    )
    assert arviz_stats.loo(tree).elpd == pytest.approx(fitted.loo().elpd, abs=0.2)
    for plot in (arviz_plots.plot_trace_dist, arviz_plots.plot_forest):
        drawn = plot(tree, var_names=["noise", "b1"], backend="matplotlib")
        assert drawn.viz["figure"].item().axes


def test_the_datatree_holds_every_kind_of_scale():
    model = sl.Model(sl.MLP((3,)), priors.ARD(priors.Horseshoe()), likelihoods.NegativeBinomial())
    tree = sample(model, X, np.ones((200, 2)), warmup=2, draws=4).to_datatree()
    assert tree["posterior"]["scale_w1_input"].dims[2:] == ("units_1",)
    assert tree["posterior"]["scale_b1_local"].dims[2:] == ("units_2",)
    assert tree["posterior"]["dispersion"].shape == (4, 4, 2)


def test_samples_are_fresh_unless_seeded():
    predictive = sample(SMALL, *sine(), warmup=10, draws=10).predict(sine()[0])
    assert not np.any(predictive.sample() == predictive.sample())
    np.testing.assert_array_equal(predictive.sample(seed=1), predictive.sample(seed=1))


@pytest.mark.parametrize("units", [2, 20, 50])
def test_loo_is_finite_where_draws_are_tied(units):
    model = sl.Model(sl.MLP((units,)))
    loo = sl.approximate(model, *sine(100), sl.Dropout(), progress=False).loo()
    assert np.isfinite([loo.pointwise, loo.pareto_k]).all()
    assert -1.2 < loo.elpd / 100 < 0


def test_loo_numbers_the_rows_as_they_were_given():
    x, y = sine()
    y[150] = 9
    loo = sample(SMALL, x, y, sample_weight=np.arange(200) >= 20, warmup=100, draws=100).loo()
    assert np.argmin(loo.pointwise) == 150
    assert 150 in loo.unreliable_rows


def test_compare_refuses_other_targets_and_takes_other_scalings():
    x, y = sine()
    y = np.round(np.exp(y + 2))

    def loo(y, likelihood):
        return sample(
            sl.Model(sl.MLP((4,)), likelihood=likelihood), x, y, warmup=20, draws=20
        ).loo()

    loos = {"normal": loo(y, likelihoods.Gaussian()), "counts": loo(y, likelihoods.Poisson())}
    assert len(sl.compare(loos)) == 2
    for other in (y[::-1], 2 * y, np.log(y)):
        with pytest.raises(ValueError, match="different targets"):
            sl.compare(loos | {"other": loo(other, likelihoods.Gaussian())})


@pytest.mark.parametrize("likelihood", [likelihoods.Poisson(), likelihoods.NegativeBinomial()])
def test_far_counts_have_intervals_and_samples(likelihood):
    x, y = sine(100)
    y = np.random.default_rng(0).poisson(np.exp(1 + x[:, 0]))
    model = sl.Model(sl.MLP((6,), "relu"), likelihood=likelihood)
    predictive = sample(model, x, y, warmup=50, draws=50).predict([0, 8, 20, 50, 1e3, -1e3, 1e6])
    quantiles, samples = predictive.quantile([0.05, 0.5, 0.95]), predictive.sample(4000, seed=0)
    assert np.isfinite(quantiles).all()
    for level, quantile in zip([0.05, 0.5, 0.95], quantiles, strict=True):
        assert np.all(np.mean(samples < quantile * (1 - 1e-6), axis=0) < level + 0.03)
        assert np.all(np.mean(samples <= quantile * (1 + 1e-6), axis=0) > level - 0.03)
