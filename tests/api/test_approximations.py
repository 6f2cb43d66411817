"""The approximate methods and the minibatch samplers, through the public API."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.linear_model import BayesianRidge, Lasso, LinearRegression, Ridge

import saltus as sl
from saltus import likelihoods, priors
from saltus.mcmc.state import Sampler
from tests.cases import LIKELIHOODS, PRIORS, SMALL, Linear, sample, sine, targets_for

DEFAULT = sl.Model(sl.MLP())
LINEAR = Linear()
METHODS = [sl.MLE, sl.MAP, sl.Ensemble, sl.Evidence, sl.Laplace, sl.VI, sl.Dropout]
EVERY = [sl.SGHMC, sl.SGLD, *METHODS]


def fit(model, X, y, method, **options):
    if isinstance(method, Sampler):
        return sample(model, X, y, method, **{"warmup": 100, "draws": 100} | options)
    return sl.approximate(model, X, y, method, progress=False, **options)


def brief(method, **settings):
    """The method, with the options that make its run short."""
    if issubclass(method, Sampler):
        return method(**{"steps": 10} | settings), {"warmup": 10, "draws": 10, "chains": 2}
    return method(**{"epochs": 40} | settings), {"draws": 20}


def fit_briefly(model, X, y, method, settings=None, **options):
    method, defaults = brief(method, **settings or {})
    return fit(model, X, y, method, **defaults | options)


def log_evidence(X, y):
    design = np.c_[X, np.ones(len(X))]
    return stats.multivariate_normal(cov=design @ design.T + 0.25 * np.eye(len(X))).logpdf(y)


@pytest.mark.parametrize("method", [sl.Laplace(), sl.Evidence(), sl.Laplace(curvature="kronecker")])
def test_curvature_methods_are_exact_on_a_linear_model(method):
    posterior = fit(LINEAR.model, LINEAR.X, LINEAR.y, method)
    theta = posterior.theta[0]
    np.testing.assert_allclose(theta.mean(axis=0), LINEAR.mean, atol=1e-5)
    np.testing.assert_allclose(np.cov(theta.T, ddof=0), LINEAR.covariance, atol=1e-7)
    assert posterior.info["log_evidence"] == pytest.approx(
        log_evidence(LINEAR.X, LINEAR.y), abs=1e-3
    )
    assert posterior.info["effective_parameters"] == pytest.approx(4 - np.trace(LINEAR.covariance))


def test_evidence_agrees_with_bayesian_ridge_in_the_units_of_y():
    random = np.random.default_rng(0)
    X = stats.zscore(random.standard_normal((60, 30)))
    y = X @ random.standard_normal(30) + 3 * random.standard_normal(60)
    flat = priors.GammaPrecision(1e-9, 1e-9)
    model = sl.Model(sl.MLP((), bias=False), priors.Normal(flat), likelihoods.Gaussian(flat))
    posterior = fit(model, X, y, sl.Evidence())
    ridge = BayesianRidge(fit_intercept=False, tol=1e-9, compute_score=True).fit(X, y)
    np.testing.assert_allclose(
        posterior.weights["w0"][0].mean(axis=0)[:, 0], ridge.coef_, atol=2e-3
    )
    assert posterior.scales["noise"][0, 0] == pytest.approx(ridge.alpha_**-0.5, rel=2e-3)
    assert posterior.info["log_evidence"] == pytest.approx(ridge.scores_[-1], abs=0.01)


def test_vi_has_the_exact_mean_and_with_orthogonal_inputs_the_evidence():
    posterior = fit(LINEAR.model, LINEAR.X, LINEAR.y, sl.VI())
    errors = (posterior.theta[0].mean(axis=0) - LINEAR.mean) / np.sqrt(np.diag(LINEAR.covariance))
    assert np.abs(errors).max() < 0.03
    X = np.linalg.qr(np.c_[np.ones(200), LINEAR.X])[0][:, 1:] * 14
    posterior = fit(LINEAR.model, X, LINEAR.y, sl.VI(batch_size=200))
    assert posterior.info["elbo"][-1] == pytest.approx(log_evidence(X, LINEAR.y), abs=0.01)
    mean, sd = posterior.theta[0].mean(axis=0), posterior.theta[0].std(axis=0)
    assert posterior.info["kl"] == pytest.approx(
        np.sum((mean**2 + sd**2 - 1) / 2 - np.log(sd)), abs=0.1
    )


@pytest.mark.parametrize(
    ("method", "prior", "peer"),
    [
        (sl.MLE(), priors.Normal(0.01), LinearRegression(fit_intercept=False)),
        (sl.MAP(), priors.Normal(0.1), Ridge(0.25 / 0.01, fit_intercept=False)),
        (sl.MAP(), priors.Laplace(0.01), Lasso(0.25 / 0.01 / 200, fit_intercept=False, tol=1e-9)),
    ],
)
def test_point_estimates_agree_with_scikit_learn(method, prior, peer):
    model = sl.Model(sl.MLP((), bias=False), prior, likelihoods.Gaussian(0.5), standardize=False)
    weights = fit(model, LINEAR.X, LINEAR.y, method).weights["w0"]
    assert weights.shape == (1, 1, 3, 1)
    tolerance = 1e-3 if isinstance(prior, priors.Laplace) else 1e-5
    np.testing.assert_allclose(weights.ravel(), peer.fit(LINEAR.X, LINEAR.y).coef_, atol=tolerance)


@pytest.mark.parametrize("method", [sl.SGHMC, sl.SGLD, sl.VI, sl.Laplace])
def test_the_batch_size_does_not_change_the_width(method):
    X, y = np.r_[LINEAR.X, LINEAR.X[:3]], np.r_[LINEAR.y, LINEAR.y[:3]]
    design = np.c_[X, np.ones(203)]
    precision = design.T @ design / 0.25 + np.eye(4)
    variance = 1 / np.diag(precision) if method is sl.VI else np.diag(np.linalg.inv(precision))
    for batch_size in (1, 32, 203, 500):
        theta = fit(LINEAR.model, X, y, method(batch_size=batch_size), draws=400).theta
        np.testing.assert_allclose(theta.std(axis=(0, 1)), np.sqrt(variance), rtol=0.1)


def test_temperature_tempers_the_likelihood_and_is_recorded():
    plain, cold = (
        LINEAR.sample(sampler) for sampler in (sl.SGHMC(32), sl.SGHMC(32, temperature=0.25))
    )
    assert (plain.info["temperature"], cold.info["temperature"]) == (1, 0.25)
    assert LINEAR.worst_error(plain) < 4
    np.testing.assert_allclose(cold.theta.std((0, 1)) / plain.theta.std((0, 1)), 0.5, rtol=0.1)


@pytest.mark.parametrize(
    "method",
    [*(each() for each in EVERY), sl.SGHMC(32, cyclical=True), sl.Laplace(curvature="kronecker")],
    ids=repr,
)
def test_intervals_cover_and_each_draw_is_one_function(method):
    posterior, (X, y) = fit(DEFAULT, *sine(), method), sine(2000, seed=1)
    lower, upper = posterior.predict(X).interval(0.9)
    assert 0.85 < np.mean((lower < y) & (y < upper)) < 0.95
    assert np.sqrt(np.mean((posterior.predict(X).mean - np.sin(X[:, 0])) ** 2)) < 0.2
    together = posterior.predict_draws(X[:300])
    np.testing.assert_array_equal(together, posterior.predict_draws(X[:300]))
    np.testing.assert_allclose(
        posterior.predict_draws(X[170:171])[..., 0], together[..., 170], atol=1e-5
    )
    assert type(method).__name__ in repr(posterior.diagnose())
    assert not posterior.diagnose().exact


def test_dropout_stays_on_at_prediction():
    posterior = fit(DEFAULT, *sine(), sl.Dropout(0.2))
    assert np.mean(posterior.weights["w1"] == 0) == pytest.approx(0.2, abs=0.01)
    assert posterior.predict([[0.5], [2.0]]).epistemic_std.min() > 0.03


@pytest.mark.parametrize("curvature", ["full", "kronecker"])
def test_laplace_classifies_as_well_as_its_mode(curvature):
    X, y = load_iris(return_X_y=True)
    model = sl.Model(sl.MLP(), likelihood=likelihoods.Categorical())
    mode, laplace = (
        np.mean(fit(model, X[::2], y[::2], method).predict(X[1::2]).label == y[1::2])
        for method in (sl.MAP(), sl.Laplace(curvature=curvature))
    )
    assert mode > 0.9
    assert abs(laplace - mode) <= 0.03


@pytest.mark.parametrize("method", [sl.SGHMC, sl.SGLD, sl.Evidence, sl.Laplace, sl.VI, sl.Dropout])
def test_more_weights_than_rows_leave_no_point_mass(method):
    random = np.random.default_rng(0)
    X = random.standard_normal((40, 7))[:, [0, 0, 1, 2, 3, 4, 5, 6]]
    y = X[:20, 0] + 0.1 * random.standard_normal(20)
    predictive = fit(DEFAULT, X[:20], y, method()).predict(X[20:])
    assert np.all(predictive.epistemic_std > 0.003)
    assert np.all(predictive.std < 10)


@pytest.mark.parametrize("method", EVERY)
def test_every_method_runs_on_every_backend(backend, method):
    model = sl.Model(sl.MLP((3,)))
    mine, twin = (
        fit_briefly(model, *sine(40), method, {"batch_size": 16}, backend=name).predict(
            [[0.0], [1.0]]
        )
        for name in (backend.name, "numba")
    )
    np.testing.assert_allclose(mine.mean, twin.mean, atol=0.05)
    np.testing.assert_allclose(mine.std, twin.std, rtol=0.1)


@pytest.mark.parametrize("method", EVERY)
def test_every_prior_and_likelihood_works_or_is_refused_at_once(method):
    random = np.random.default_rng(0)
    X = random.standard_normal((40, 2))
    models = [sl.Model(sl.MLP((4,)), prior) for prior in PRIORS.values()]
    models += [sl.Model(sl.MLP((4,)), likelihood=each) for each in LIKELIHOODS.values()]
    for model in models:
        y, prior = targets_for(model.likelihood, 40, 2, random)[0], model.prior_of("b0")
        refused = isinstance(prior, priors.Horseshoe) and method in (
            sl.MAP,
            sl.Ensemble,
            sl.Dropout,
        )
        if refused or (
            method in (sl.Laplace, sl.Evidence) and not isinstance(prior, priors.Normal)
        ):
            with pytest.raises(ValueError, match=f"cannot take the {type(prior).__name__} prior"):
                fit_briefly(model, None, None, method)
        else:
            assert np.isfinite(fit_briefly(model, X, y, method).predict(X).log_prob(y)).all()


@pytest.mark.parametrize(
    "likelihood",
    ["heteroscedastic", "student", "bernoulli", "categorical", "poisson", "negative-binomial"],
)
def test_laplace_has_the_width_of_an_exact_run_on_much_data(likelihood):
    from tests.reference import simulate

    random, likelihood = np.random.default_rng(0), LIKELIHOODS[likelihood]
    X = random.standard_normal((3000, 2))
    outputs = X @ random.normal(0, 0.5, (2, targets_for(likelihood, 9, 2, random)[1]))
    y = simulate(likelihood, outputs, 0.7, random)
    model = sl.Model(sl.MLP(()), priors.Normal(1.0), likelihood)
    exact = sample(model, X, y, warmup=200).predict_draws(X[:20])
    laplace = fit(model, X, y, sl.Laplace(epochs=50)).predict_draws(X[:20])
    np.testing.assert_allclose(laplace.std(axis=(0, 1)), exact.std(axis=(0, 1)), rtol=0.12)


@pytest.mark.parametrize("method", [sl.Evidence, sl.VI])
def test_ard_finds_the_inputs_that_matter(method):
    random = np.random.default_rng(0)
    X = random.standard_normal((300, 6))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * random.standard_normal(300)
    relevance = fit(sl.Model(sl.MLP((10,)), {"w0": priors.ARD()}), X, y, method()).relevance()
    assert relevance[:2].min() > 3 * relevance[2:].max()


@pytest.mark.parametrize("first", [sl.MLE, sl.Laplace, sl.VI, sl.Dropout, sl.SGHMC])
@pytest.mark.parametrize(
    "second", [sl.MAMS(), sl.SGHMC(), sl.MAP(epochs=1), sl.VI(epochs=1)], ids=repr
)
def test_any_fit_can_start_another(first, second):
    X, y = sine()
    start = fit(SMALL, X, y, first())
    options = {"warmup": 3, "draws": 4} if isinstance(second, Sampler) else {}
    posterior = fit(SMALL, X, y, second, init=start, **options)
    assert np.abs(posterior.predict(X).mean - np.sin(X[:, 0])).mean() < 0.2


@pytest.mark.parametrize(
    "method",
    [
        sl.MAP(learning_rate=1e9),
        sl.VI(learning_rate=1e4),
        sl.SGLD(step_size=1e6),
        sl.SGHMC(step_size=1e3),
    ],
    ids=repr,
)
def test_a_diverging_run_recovers_with_a_smaller_step(method):
    X, y = sine()
    predictive = fit(sl.Model(sl.MLP((8,), "relu")), X, y, method).predict(X)
    assert np.abs(predictive.mean - np.sin(X[:, 0])).mean() < 0.2


def test_a_run_that_cannot_recover_raises():
    model = sl.Model(sl.MLP((8, 8, 8), "relu"), standardize=False)
    with pytest.raises(FloatingPointError, match="MAP diverged"):
        fit(model, *sine(), sl.MAP(), init=np.full(169, 1e14))


@pytest.mark.parametrize("method", EVERY)
def test_results_do_not_depend_on_threads(method):
    model, (X, y) = sl.Model(sl.MLP((40, 40))), sine(3000)
    settings = {"batch_size": 2048} | ({} if issubclass(method, Sampler) else {"epochs": 2})
    settings |= {"curvature": "kronecker"} if issubclass(method, sl.Laplace) else {}
    one, three = (fit_briefly(model, X, y, method, settings, threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.theta, three.theta)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *(
            (sl.SGHMC, {k: v})
            for k, v in {
                "batch_size": 7,
                "steps": 11,
                "tolerance": 1,
                "cyclical": True,
                "temperature": 2,
                "step_size": 1e-3,
                "pooled": True,
            }.items()
        ),
        *(
            (sl.VI, {k: v})
            for k, v in {"batch_size": 7, "epochs": 41, "learning_rate": 0.01}.items()
        ),
        (sl.Laplace, {"curvature": "kronecker"}),
        (sl.Dropout, {"rate": 0.3}),
        (sl.Ensemble, {"members": 3}),
    ],
)
def test_every_option_changes_the_result_and_a_bad_one_is_named(method, settings):
    plain, changed = (fit_briefly(SMALL, *sine(), method, each) for each in ({}, settings))
    assert not np.array_equal(plain.theta, changed.theta)
    (name,) = settings
    with pytest.raises((TypeError, ValueError), match=name):
        method(**{name: -1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sl.approximate(SMALL, *sine(), sl.SGHMC()), "method must be something like"),
        (lambda: sl.sample(SMALL, *sine(), sl.VI()), "sampler must be something like"),
        (lambda: sl.approximate(LINEAR.model, *sine(), sl.Dropout()), "drops hidden units"),
        (lambda: sl.approximate(SMALL, *sine(), sample_weight=np.zeros(200)), "nothing to fit"),
        (
            lambda: sl.approximate(
                sl.Model(sl.MLP((99, 99))), *sine(), sl.Laplace(curvature="full")
            ),
            "at most 8,192",
        ),
    ],
)
def test_bad_requests_name_their_cause(call, message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        call()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", ["noise-free", "constant", "two rows", "one row", "separable"])
def test_degenerate_data_give_finite_predictions(method, case):
    X = np.linspace(-1, 1, {"two rows": 2, "one row": 1}.get(case, 30))
    y = {"constant": 0 * X + 3, "separable": X > 0}.get(case, 2 * X)
    model = (
        sl.Model(sl.MLP((8,)), likelihood=likelihoods.Bernoulli()) if case == "separable" else SMALL
    )
    assert np.isfinite(fit(model, X, y, method()).predict(X).log_prob(y)).all()
