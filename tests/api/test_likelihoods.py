"""With no hidden layer, each likelihood is a classical model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import saltus as sl
from saltus import likelihoods as L
from tests.cases import sample

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
ROWS = 600
X = np.random.default_rng(0).normal(2, 1.5, (ROWS, 2))
DESIGN, F = np.c_[X, np.ones(ROWS)], X @ [0.4, -0.3] + 0.2
EXPOSURE = np.random.default_rng(1).uniform(0.3, 3, ROWS)


def linear(likelihood):
    return sl.Model(sl.MLP(()), sl.priors.Normal(10.0), likelihood)


def coefficients(posterior, output=0):
    """[draw, coefficient], with the intercept last."""
    w, b = (posterior.weights[name][..., output] for name in ("w0", "b0"))
    return np.concatenate([w, b[..., None]], axis=-1).reshape(-1, 3)


def assert_agrees(draws, estimates, errors):
    np.testing.assert_allclose((draws.mean(axis=0) - estimates) / errors, 0, atol=0.3)
    np.testing.assert_allclose(draws.std(axis=0) / errors, 1, atol=0.2)


def classical(name, random):
    """A likelihood, its y and columns, and statsmodels' fit."""
    mean, share, exposed = np.exp(F) * EXPOSURE, special.expit(F), {"exposure": EXPOSURE}
    if name == "log-normal":
        y = random.lognormal(np.log(mean), 0.5)
        return L.LogNormal(), y, exposed, sm.OLS(np.log(y / EXPOSURE), DESIGN).fit()
    if name == "gamma":
        y, family = random.gamma(3, mean / 3), sm.families.Gamma(sm.families.links.Log())
        return L.Gamma(), y, exposed, sm.GLM(y, DESIGN, family, **exposed).fit()
    if name == "beta":
        y = random.beta(8 * share, 8 * (1 - share))
        return L.Beta(), y, {}, BetaModel(y, DESIGN).fit(disp=0)
    if name == "binomial":
        y = random.binomial(trials := random.integers(1, 5000, ROWS), share)
        fit = sm.GLM(np.c_[y, trials - y], DESIGN, sm.families.Binomial()).fit()
        return L.Binomial(), y, {"trials": trials}, fit
    if name == "poisson":
        y = random.poisson(mean)
        return L.Poisson(), y, exposed, sm.Poisson(y, DESIGN, **exposed).fit(disp=0)
    y = random.negative_binomial(2, 2 / (2 + mean))
    return L.NegativeBinomial(), y, exposed, sm.NegativeBinomial(y, DESIGN, **exposed).fit(disp=0)


@pytest.mark.parametrize("name", ["log-normal", "gamma", "beta", "binomial", "poisson", "negative"])
def test_each_agrees_with_statsmodels(name, tmp_path):
    likelihood, y, columns, theirs = classical(name, np.random.default_rng(2))
    posterior = sample(linear(likelihood), X, y, **columns)
    assert_agrees(coefficients(posterior), theirs.params[:3], theirs.bse[:3])
    assert posterior.predict(X, **columns).mean.sum() == pytest.approx(y.sum(), rel=0.04)
    assert posterior.diagnose().ok

    best = sl.approximate(linear(likelihood), X, y, sl.MLE(), progress=False, **columns)
    np.testing.assert_allclose(
        (coefficients(best)[0] - theirs.params[:3]) / theirs.bse[:3], 0, atol=0.05
    )
    laplace = sl.approximate(linear(likelihood), X, y, progress=False, **columns)
    assert_agrees(coefficients(laplace), theirs.params[:3], theirs.bse[:3])

    posterior.save(tmp_path / "fit")
    loaded = sl.load(tmp_path / "fit").with_data(X, y, **columns)
    assert loaded.loo().elpd == pytest.approx(posterior.loo().elpd)
    if name != "log-normal":  # whose twin is of the log
        assert loaded.loo().elpd == pytest.approx(theirs.llf - 4, abs=4)


@pytest.mark.parametrize(
    ("likelihood", "law"), [(L.Weibull(), stats.gumbel_l), (L.LogNormal(), stats.norm)]
)
def test_censored_times_agree_with_the_accelerated_failure_time_model(likelihood, law):
    random = np.random.default_rng(2)
    time, limit = (
        np.exp(5 + F + 0.7 * law.rvs(size=ROWS, random_state=random)),
        random.uniform(20, 500, ROWS),
    )
    y, upper = np.minimum(time, limit), np.where(time > limit, np.inf, time)

    def loss(point):
        own = law(DESIGN @ point[:3], np.exp(point[3]))
        return -np.where(time > limit, own.logsf(np.log(y)), own.logpdf(np.log(y))).sum()

    best = optimize.minimize(loss, [0, 0, 5, 0]).x
    errors = np.sqrt(np.diag(np.linalg.inv(sm.tools.numdiff.approx_hess(best, loss))))
    posterior = sample(linear(likelihood), X, y, y_upper=upper)
    draws = np.c_[coefficients(posterior), np.log(posterior.scales["noise"].ravel())]
    assert_agrees(draws, best, errors)
    assert posterior.diagnose().ok


def test_a_hurdle_is_a_logistic_regression_and_a_truncated_one():
    random = np.random.default_rng(2)
    counts = stats.poisson.isf(random.random(ROWS) * -np.expm1(-np.exp(F)), np.exp(F))
    y = counts * (random.logistic(1 - F) > 0)
    posterior = sample(linear(L.Hurdle(L.Poisson())), X, y)
    parts = (
        TruncatedLFPoisson(y[y > 0], DESIGN[y > 0]).fit(disp=0),
        sm.Logit(y > 0, DESIGN).fit(disp=0),
    )
    for output, theirs in enumerate(parts):
        assert_agrees(coefficients(posterior, output), theirs.params, theirs.bse)
    assert pickle.loads(pickle.dumps(posterior)).model == posterior.model


def test_a_hurdles_mean_is_in_proportion_to_the_exposure():
    random = np.random.default_rng(2)
    y = random.gamma(4 * random.poisson(0.1 * np.exp(F) * EXPOSURE), 250)
    posterior = sample(linear(L.Hurdle(L.Gamma())), X, y, exposure=EXPOSURE, warmup=200, draws=100)
    np.testing.assert_allclose(
        posterior.predict(X, exposure=EXPOSURE).mean,
        EXPOSURE * posterior.predict(X).mean,
        rtol=1e-4,
    )
    assert posterior.predict(X).mean.mean() == pytest.approx(100 * np.exp(F).mean(), rel=0.15)


def test_ordered_labels_agree_with_the_ordered_logit():
    names = ["low", "fair", "good", "best"]
    codes = np.digitize(np.random.default_rng(2).logistic(2 * F), [-0.5, 0.3, 2])
    y = pd.Series(pd.Categorical.from_codes(codes, names, ordered=True))
    posterior, theirs = (
        sample(linear(L.Ordinal()), X, y),
        OrderedModel(codes, X, distr="logit").fit(method="bfgs", disp=0),
    )
    draws = coefficients(posterior)
    first = posterior.likelihood_parameters["cut_points"][..., 0].ravel() - draws[:, 2]
    assert_agrees(np.c_[draws[:, :2], first], theirs.params[:3], theirs.bse[:3])
    np.testing.assert_allclose(posterior.predict(X).proba, theirs.predict(X), atol=0.01)
    assert posterior.classes.tolist() == names
    with pytest.raises(ValueError, match="no order of their own"):
        sample(linear(L.Ordinal()), X, y.to_numpy())


def test_correlated_targets_agree_with_least_squares_and_help_where_one_is_missing():
    covariance = np.array([[1, 9], [9, 100]])
    Y = np.c_[F, 50 - 10 * F] + np.random.default_rng(2).multivariate_normal(
        [0, 0], covariance, ROWS
    )
    posterior = sample(linear(L.MultivariateGaussian()), X, Y)
    for k in range(2):
        theirs = sm.OLS(Y[:, k], DESIGN).fit()
        assert_agrees(coefficients(posterior, k), theirs.params, theirs.bse)
    found = posterior.likelihood_parameters["covariance"].mean(axis=(0, 1))
    np.testing.assert_allclose(found, covariance, rtol=0.15)
    samples = posterior.predict(X[:1]).sample(4000, seed=0)[:, 0]
    np.testing.assert_allclose(np.cov(samples.T), found, rtol=0.1)

    Y[100:, 1] = np.nan
    joint, apart = (sample(linear(each), X, Y) for each in (L.MultivariateGaussian(), L.Gaussian()))
    for k, rows in enumerate((ROWS, 100)):
        theirs = sm.OLS(Y[:rows, k], DESIGN[:rows]).fit()
        assert_agrees(coefficients(apart, k), theirs.params, theirs.bse)
    assert np.all(coefficients(joint, 1).std(axis=0) < 0.7 * theirs.bse)


def test_a_custom_likelihood_takes_several_columns():
    def log_prob(y, output):
        time, event = y
        hazard = time * np.exp(-output)
        return -event * output - hazard, hazard - event

    time = np.random.default_rng(2).exponential(np.exp(F))
    y, event = np.minimum(time, 2), time < 2
    custom = L.Custom(log_prob, lambda output: stats.expon(scale=np.exp(output)))
    posterior = sample(linear(custom), X, np.c_[y, event])
    theirs = sm.Poisson(event, DESIGN, exposure=y).fit(disp=0)
    assert_agrees(coefficients(posterior), -theirs.params, theirs.bse)
    np.testing.assert_allclose(
        posterior.predict(X).median, np.log(2) / np.exp(DESIGN @ theirs.params), rtol=0.05
    )
    assert posterior.predict(X).log_prob(np.c_[y, event]).shape == (ROWS,)


@pytest.mark.parametrize(
    ("likelihood", "bad", "columns", "message"),
    [
        (L.Gamma(), 0, {}, "0.0 at row 3 .* not a number above 0"),
        (L.LogNormal(), np.inf, {}, "row 3 .* not finite"),
        (L.Beta(), 1, {}, "row 3 .* between 0 and 1"),
        (L.Hurdle(L.Weibull()), -1, {}, "row 3 .* 0 or a number above 0"),
        (L.Binomial(), 5, {"trials": 4}, "row 3 .* more than its trials"),
        (L.Binomial(), 0.5, {"trials": 4}, "row 3 .* whole number"),
        (L.Gamma(), 3, {"y_upper": 2}, "y_upper has 2 at row 3 .* at least y"),
        (L.Poisson(), 1, {"exposure": [1, 1, 1, 0, 1]}, "exposure has 0 at row 3"),
        (L.Gaussian(), 1, {"exposure": 2}, "exposure needs a likelihood for counts or amounts"),
        (L.Poisson(), 1, {"trials": 2}, "trials needs the Binomial"),
        (L.Mixture(), 1, {"y_error": 2}, "y_error needs"),
    ],
)
def test_what_a_likelihood_cannot_take_is_refused(likelihood, bad, columns, message):
    y = np.where(np.arange(5) == 3, bad, 1 if likelihood.support.discrete else 0.5)
    with pytest.raises(ValueError, match=message):
        linear(likelihood).bind(X[:5], y, **columns)
