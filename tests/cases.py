"""The models and data that the tests share."""

import warnings

import numpy as np
from arviz_stats.base import array_stats

import saltus as sl
from saltus import likelihoods, priors
from saltus.model.likelihoods.counts import COUNTS
from saltus.priors import GammaPrecision, HalfCauchy

# The conformance suite runs over these tables, and checks that they cover every public class.
PRIORS = {
    "normal-fixed": priors.Normal(0.7),
    "normal-gamma": priors.Normal(GammaPrecision(3.0, 2.0)),
    "normal-cauchy": priors.Normal(HalfCauchy(0.5)),
    "laplace-gamma": priors.Laplace(GammaPrecision(3.0, 1.0)),
    "laplace-cauchy": priors.Laplace(HalfCauchy(0.4)),
    "student": priors.StudentT(5.0, GammaPrecision(2.0, 1.0)),
    "cauchy": priors.Cauchy(HalfCauchy(0.3)),
    "horseshoe": priors.Horseshoe(GammaPrecision(3.0, 1.0)),
    "ard": priors.ARD(priors.Normal(GammaPrecision(3.0, 2.0)), local=GammaPrecision(2.0, 2.0)),
    "normal-mean": priors.Normal(GammaPrecision(3.0, 1.0), mean=0.8),
    "ard-student-mean": priors.ARD(priors.StudentT(5.0, HalfCauchy(0.5), mean=-0.6)),
    "ard-laplace": priors.ARD(priors.Laplace(0.5), local=HalfCauchy(1.0)),
}
LIKELIHOODS = {
    "gaussian-fixed": likelihoods.Gaussian(0.6),
    "gaussian-gamma": likelihoods.Gaussian(GammaPrecision(3.0, 1.0)),
    "gaussian-cauchy": likelihoods.Gaussian(HalfCauchy(1.0)),
    "heteroscedastic": likelihoods.Heteroscedastic(),
    "heavy-heteroscedastic": likelihoods.Heteroscedastic(6.0),
    "student": likelihoods.StudentT(4.0, GammaPrecision(3.0, 1.0)),
    "bernoulli": likelihoods.Bernoulli(),
    "categorical": likelihoods.Categorical(),
    "poisson": likelihoods.Poisson(),
    "negative-binomial": likelihoods.NegativeBinomial(GammaPrecision(3.0, 1.0)),
}
# Every prior and every likelihood at least once, however many there are of each.
PAIRS = [
    (list(PRIORS)[i % len(PRIORS)], list(LIKELIHOODS)[i % len(LIKELIHOODS)])
    for i in range(max(len(PRIORS), len(LIKELIHOODS)))
]
EXACT_SAMPLERS = (sl.HMC, sl.MAMS, sl.NUTS)


def targets_for(likelihood, rows, columns, random):
    """Some ``y`` that the likelihood takes, and the outputs that it makes."""
    if isinstance(likelihood, likelihoods.Categorical):
        classes = min(columns + 1, rows)
        return random.permutation(rows) % classes, classes
    if isinstance(likelihood, likelihoods.Bernoulli):
        return random.integers(2, size=(rows, columns)), columns
    if likelihood.support is COUNTS:
        return random.poisson(3, (rows, columns)), columns
    return random.standard_normal((rows, columns)), likelihood.output_count(columns, 0)


def sample(*arguments, **options):
    """``sl.sample`` for runs that are too short to be trusted, and need not be."""
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        return sl.sample(*arguments, progress=False, **options)


def sine(rows=200, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(-3, 3, (rows, 1))
    return x, np.sin(x[:, 0]) + 0.3 * random.standard_normal(rows)


SMALL = sl.Model(sl.MLP((8,)))


class Linear:
    """A linear model whose posterior is known exactly. Two of its inputs correlate at 0.9."""

    model = sl.Model(sl.MLP(()), priors.Normal(1.0), likelihoods.Gaussian(0.5), standardize=False)

    def __init__(self, mixing=None):
        random = np.random.default_rng(0)
        mixing = np.array([[1, 0.9, 0], [0, 0.19**0.5, 0], [0, 0, 1]]) if mixing is None else mixing
        self.X = random.standard_normal((200, len(mixing))) @ mixing
        self.y = self.X @ random.standard_normal(len(mixing)) + 0.5 * random.standard_normal(200)
        design = np.c_[self.X, np.ones(200)]
        self.covariance = np.linalg.inv(design.T @ design / 0.25 + np.eye(design.shape[1]))
        self.mean = self.covariance @ design.T @ self.y / 0.25

    def sample(self, sampler=None, **options):
        return sample(self.model, self.X, self.y, sampler, **options)

    def worst_error(self, posterior):
        """Of the mean and the covariance, in Monte Carlo standard errors."""
        centered = posterior.theta - self.mean
        i, j = np.triu_indices(len(self.mean))
        products = centered[..., i] * centered[..., j] - self.covariance[i, j]
        errors = np.concatenate([centered, products], axis=-1)
        return np.max(
            np.abs(errors.mean((0, 1))) / array_stats.mcse(errors, chain_axis=0, draw_axis=1)
        )
