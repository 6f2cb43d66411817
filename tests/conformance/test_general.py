"""The likelihoods on the kernels' general path, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import saltus as sl
from saltus import likelihoods, priors
from saltus.backends import choose_local
from saltus.backends.contract import Readout
from saltus.model.likelihoods.base import LABELS
from tests import reference
from tests.cases import sample
from tests.conformance import general
from tests.conformance.general import CASES

ROWS, DRAWS, NETWORK = 77, 30, sl.MLP((5,))
NUMERIC = [name for name, (likelihood, _) in CASES.items() if likelihood.support is not LABELS]


class Case:
    """Some draws that are not too wild, of a model that sees its rows as they are."""

    def __init__(self, name, backend, standardize=False):
        random = np.random.default_rng(0)
        self.likelihood, self.X = CASES[name][0], random.standard_normal((ROWS, 3))
        self.y, self.columns = general.some_rows(name, ROWS, random)
        self.sizes = {k: v for k, v in self.columns.items() if k in ("exposure", "trials")}
        self.model = sl.Model(NETWORK, priors.Normal(1.0), self.likelihood, standardize)
        self.weights = random.integers(1, 9, ROWS) / 4
        options = {"sample_weight": self.weights, "backend": backend.name, **self.columns}
        self.target = self.model.bind(self.X, self.y, **options)
        self.theta = (random.standard_normal((DRAWS, self.target.size)) * 0.4).astype(np.float32)
        still = sl.HMC(steps=1, step_size=1e-12)
        options |= {"init": self.theta, "chains": DRAWS, "warmup": 0, "draws": 1}
        self.posterior = sample(self.model, self.X, self.y, still, **options)
        # The sampler's one sweep has moved the scales to wherever such weights call for.
        learned = self.target._bound.program.learned
        self.posterior._fit.scales[:, 0, learned] = np.exp(
            self.theta[:, self.theta.shape[1] - learned.sum() :] - 0.5
        )

    def parts(self, theta):
        """The arguments of the reference, from one point or many."""
        bound = self.target._bound
        groups = {name: block.of(theta) for name, block in bound.layout.weights.items()}
        floors = bound.targets.floors
        noise = (
            np.exp(theta[..., None, bound.program.size :]) if self.likelihood.scale_name else floors
        )
        extras = groups.get("likelihood", theta[..., :0])
        extras = extras[..., None, :] if theta.ndim > 1 else extras
        outputs = reference.layer_sums(NETWORK, groups, self.X)[-1]
        return self.likelihood, outputs, noise, extras, floors

    def rows(self, theta):
        return general.log_likelihood(*self.parts(theta), self.y, self.columns)

    def log_density(self, theta):
        size, extras = self.target._bound.program.size, self.target._bound.targets.extras
        prior = stats.norm.logpdf(theta[:size], scale=np.r_[[1] * (size - extras), [2] * extras])
        scales = reference._log_scale_density(general.SCALE, theta[size:])
        return self.weights @ self.rows(theta) + prior.sum() + scales.sum()

    def law(self):
        size = general._beside(self.sizes)[0]
        return general.law(*self.parts(self.posterior.theta[:, 0].astype(float)), size)


@pytest.mark.parametrize("name", CASES)
def test_the_density_and_its_gradient(backend, name):
    case = Case(name, backend)
    (value,), (gradient,) = case.target.value_and_grad(case.theta[:1])
    theta = case.theta[0].astype(np.float64)
    assert value == pytest.approx(case.log_density(theta), rel=2e-5)
    # Along every one of the last entries, and random mixtures of them all.
    directions = np.r_[
        np.eye(len(theta))[-12:], np.random.default_rng(0).normal(size=(4, len(theta)))
    ]
    expected = [
        reference.slope(lambda h, d=d: case.log_density(theta + h * d), 0.0) for d in directions
    ]
    np.testing.assert_allclose(directions @ gradient, expected, rtol=1e-3, atol=5e-3)

    fit = case.posterior._fit
    slopes = fit.predictor(fit.data, np.zeros(1, int)).read(Readout.SLOPES)[0]
    bound, here = case.target._bound, case.posterior.theta[0, 0]
    last = slice(bound.program.size - slopes.shape[1], bound.program.size)
    of_prior = here[last] / np.r_[[1] * bound.program.outputs, [4] * bound.targets.extras]
    total = case.target.value_and_grad(here)[1][last] + of_prior
    np.testing.assert_allclose(case.weights @ slopes, total, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_log_prob_is_the_mixtures(backend, name):
    case = Case(name, backend)
    terms = [case.rows(theta.astype(float)) for theta in case.posterior.theta[:, 0]]
    rest = {k: v for k, v in case.columns.items() if k not in case.sizes}
    found = case.posterior.predict(case.X, **case.sizes).log_prob(case.y, **rest)
    np.testing.assert_allclose(
        found, special.logsumexp(terms, 0) - np.log(DRAWS), rtol=2e-4, atol=2e-4
    )


@pytest.mark.parametrize("name", NUMERIC)
def test_moments_and_quantiles_are_the_mixtures(backend, name):
    case = Case(name, backend)
    predictive, law = case.posterior.predict(case.X, **case.sizes), case.law()
    np.testing.assert_allclose(predictive.mean, law.mean().mean(0).squeeze(), rtol=3e-4, atol=1e-5)
    variance = np.broadcast_to(law.var(), law.mean().shape)
    np.testing.assert_allclose(predictive.aleatoric_std**2, variance.mean(0).squeeze(), rtol=1e-3)
    levels = [1e-4, 0.051, 0.503, 0.91, 1 - 1e-4]
    for level, quantile in zip(levels, predictive.quantile(levels), strict=True):
        at, margin = quantile.reshape(ROWS, -1), 2e-3 * min(level, 1 - level)
        np.testing.assert_allclose(
            predictive.cdf(quantile), law.cdf(at).mean(0).squeeze(), atol=2e-5
        )
        assert np.all(law.cdf(at + 1e-12 * abs(at)).mean(0) >= level - margin)
        assert np.all(law.cdf(at - 1e-12 * abs(at) - 1e-300).mean(0) <= level + margin)


@pytest.mark.parametrize("name", NUMERIC)
def test_samples_and_crps_follow_the_distribution(name):
    case = Case(name, choose_local("auto", 1))
    predictive, law = case.posterior.predict(case.X, **case.sizes), case.law()
    samples = predictive.sample(3000, seed=0).reshape(3000, ROWS, -1)
    at = predictive.quantile(0.7).reshape(ROWS, -1)
    np.testing.assert_allclose(np.mean(samples <= at, axis=0), law.cdf(at).mean(0), atol=0.04)
    grid = np.sort(np.r_[samples[:600], np.nextafter(samples[:600], -np.inf), [at]], axis=0)
    squares = [(law.cdf(x).mean(0) - (x >= at)) ** 2 for x in grid]
    exact = integrate.trapezoid(squares, grid, axis=0).squeeze()
    np.testing.assert_allclose(predictive.crps(at.squeeze()), exact, rtol=0.04, atol=2e-3)


def test_ordered_classes_have_the_ordered_logits_probabilities(backend):
    case = Case("ordinal", backend)
    _, outputs, _, extras, _ = case.parts(case.posterior.theta[:, 0])
    proba, predictive = general.ordinal_proba(outputs, extras), case.posterior.predict(case.X)
    np.testing.assert_allclose(predictive.proba, proba.mean(0), rtol=2e-4)
    expected = stats.entropy(proba.mean(0), axis=-1) - stats.entropy(proba, axis=-1).mean(0)
    np.testing.assert_allclose(predictive.mutual_information, expected, atol=1e-5)
    cuts = case.posterior.likelihood_parameters["cut_points"]
    np.testing.assert_allclose(cuts, general.cut_points(extras), rtol=1e-5)


def shapes(random, rows=400):
    z = random.standard_normal(rows)
    return {
        "skewed": np.exp(1.5 * z),
        "zeros": np.maximum(np.exp(z) - 1.5, 0) * 1e4,
        "counts": random.negative_binomial(0.5, 0.1, rows),
        "few counts": random.poisson(0.3, rows),
        "ratings": np.round(z + 3).clip(1, 5),
        "signed whole": np.round(8 * z),
        "shares": (0.5 + 0.4 * z).clip(0, 1),
        "gains and losses": np.where(random.random(rows) < 0.4, 0, z),
        "levels": random.choice([0.25, 0.5, 2.0], rows),
        "negative": -np.exp(z),
    }


@pytest.mark.parametrize("shape", shapes(np.random.default_rng(0)))
def test_a_warped_mixture_is_one_distribution_in_every_result(backend, shape):
    random = np.random.default_rng(0)
    y, X = shapes(random)[shape], random.standard_normal((400, 2))
    model = sl.Model(NETWORK, priors.Normal(1.0), likelihoods.Mixture(2, warped=True))
    init = random.standard_normal((3, model.bind(X, y).size)) * 0.4
    options = {"init": init, "chains": 3, "warmup": 0, "draws": 1, "backend": backend.name}
    predictive = sample(model, X, y, sl.HMC(steps=1, step_size=1e-9), **options).predict(X[:4])
    quantiles = (
        predictive.quantile((np.arange(4000) + 0.5) / 4000) if backend.name != "emulated" else None
    )
    samples = predictive.sample(60, seed=0) if quantiles is None else quantiles
    assert np.all(samples % 1 == 0) == np.all(y % 1 == 0)
    assert samples.min() >= 0 or y.min() < 0
    if quantiles is not None:
        error = np.abs(predictive.mean - quantiles.mean(0)) / predictive.std
        assert error.max() < 0.01
        np.testing.assert_allclose(predictive.std, quantiles.std(0), rtol=0.05)
    (warp,) = predictive._coding.warps
    for value in np.quantile(y, [0, 0.3, 0.6, 0.9, 1], method="lower"):
        step = 1e-7 * y.std()
        mass = predictive.cdf(value + step) - predictive.cdf(value - step)
        if not (warp.whole or value in warp.atoms):
            mass = (predictive.cdf(value) - predictive.cdf(value - step)) / step
        np.testing.assert_allclose(np.exp(predictive.log_prob([value] * 4)), mass, rtol=2e-3)
