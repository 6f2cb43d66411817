"""A float64 model of the likelihoods on the kernels' general path, from SciPy's distributions."""

import numpy as np
from scipy import special, stats

from saltus import likelihoods as L
from saltus.priors import GammaPrecision

SCALE = GammaPrecision(4.0, 1.0)
# Each with the columns that its rows get beside y. "gaps" leaves some of two targets missing.
CASES = {
    "log-normal": (L.LogNormal(SCALE), "exposure y_upper gaps"),
    "weibull": (L.Weibull(SCALE), "exposure y_upper"),
    "gamma": (L.Gamma(SCALE), "exposure y_upper gaps"),
    "beta": (L.Beta(SCALE), "y_upper"),
    "binomial": (L.Binomial(), "trials y_upper"),
    "ordinal": (L.Ordinal(), ""),
    "mixture": (L.Mixture(3), "y_upper gaps"),
    "exact mixture": (L.Mixture(2), ""),
    "multivariate": (L.MultivariateGaussian(), "gaps y_error"),
    "hurdle-gamma": (L.Hurdle(L.Gamma(SCALE)), "exposure gaps"),
    "hurdle-poisson": (L.Hurdle(L.Poisson()), "exposure"),
    "hurdle-negative-binomial": (L.Hurdle(L.NegativeBinomial(SCALE)), "y_upper"),
    "hurdle-heteroscedastic": (L.Hurdle(L.Heteroscedastic()), ""),
    "hurdle-mixture": (L.Hurdle(L.Mixture(2)), ""),
    "gaussian": (L.Gaussian(SCALE), "y_upper y_error gaps"),
    "student": (L.StudentT(4.0, SCALE), "y_upper y_error"),
    "heteroscedastic": (L.Heteroscedastic(6.0), "y_upper gaps"),
    "poisson": (L.Poisson(), "exposure y_upper gaps"),
    "negative-binomial": (L.NegativeBinomial(SCALE), "exposure y_upper"),
    "bernoulli": (L.Bernoulli(), "gaps"),
}


def _log_density(law, y):
    return law.logpmf(y) if hasattr(law, "logpmf") and hasattr(law.dist, "pmf") else law.logpdf(y)


class Mixed:
    """Laws in these proportions. One that is None is a point mass at zero."""

    def __init__(self, weights, laws, truncated=False):
        self.pairs, self.truncated = list(zip(weights, laws, strict=True)), truncated

    def _cut(self, law):
        return law.cdf(0) if self.truncated else 0

    def logpdf(self, y):
        if self.pairs[0][1] is None:
            (zero, _), (rest, law) = self.pairs
            safe = np.where(y == 0, 1 if self.truncated else 0.5, y)
            other = np.log(rest / (1 - self._cut(law))) + _log_density(law, safe)
            return np.where(y == 0, np.log(zero), other)
        return special.logsumexp([np.log(w) + law.logpdf(y) for w, law in self.pairs], axis=0)

    def cdf(self, y):
        return sum(
            w
            * (
                (y >= 0)
                if law is None
                else np.maximum(law.cdf(y) - self._cut(law), 0) / (1 - self._cut(law))
            )
            for w, law in self.pairs
        )

    def sf(self, y):
        return sum(
            w * ((y < 0) if law is None else np.minimum(law.sf(y) / (1 - self._cut(law)), 1))
            for w, law in self.pairs
        )

    def _moment(self, of):
        return sum(w * of(law) / (1 - self._cut(law)) for w, law in self.pairs if law is not None)

    def mean(self):
        return self._moment(lambda law: law.mean())

    def var(self):
        return self._moment(lambda law: law.var() + law.mean() ** 2) - self.mean() ** 2

    def rvs(self, random_state):
        left, result = random_state.random(self.pairs[0][0].shape), 0
        for w, law in self.pairs:
            if law is None:
                own = 0
            elif self.truncated:
                own = law.isf(law.sf(0) * random_state.random(left.shape)).clip(1)
            else:
                own = law.rvs(random_state=random_state)
            result, left = np.where(left >= 0, own, result), left - w
        return result


def cut_points(extras):
    gaps = np.exp(extras[..., 1:]) * 4 / (extras.shape[-1] + 1)
    return np.concatenate([extras[..., :1] - 2, gaps], axis=-1).cumsum(axis=-1)


def covariance(extras, floors):
    count = len(floors)
    factor = np.zeros((*extras.shape[:-1], count, count)) + np.eye(count)
    factor[(..., *np.tril_indices(count, -1))] = extras[..., count:]
    factor = factor * np.exp(extras[..., :count, None])
    return factor @ np.swapaxes(factor, -1, -2) + np.diag(floors**2)


def law(likelihood, outputs, noise, extras, floors, size=1.0, known=0.0):
    """Of [..., row, target], from outputs [..., row, output] and the rest [..., 1, entry]."""
    targets = len(floors)
    f, *rest = np.split(outputs, outputs.shape[-1] // targets, axis=-1)
    if isinstance(likelihood, L.Hurdle):
        unit = special.expit(rest[-1])
        chance = -np.expm1(size * special.log_expit(-rest[-1]))
        base = law(
            likelihood.base, outputs[..., :-targets], noise, extras, floors, size * unit / chance
        )
        return Mixed([1 - chance, chance], [None, base], likelihood.support.discrete)
    if isinstance(likelihood, L.Mixture):
        count, own = likelihood.components, extras.reshape(*extras.shape[:-1], targets, 2, -1)
        values = [own[..., 0, c] + own[..., 1, c] / 2 * each for c, each in enumerate(rest)]
        shifts, spreads, logits = (
            [0 * f, *values[at : at + count - 1]] for at in (0, count, 2 * count - 1)
        )
        scales = np.logaddexp(0, values[count - 1] + np.array(spreads)) + floors
        laws = [stats.logistic(f + shift, s) for shift, s in zip(shifts, scales, strict=True)]
        return Mixed(special.softmax(logits, axis=0), laws)
    mean, share, variance = np.exp(f) * size, special.expit(f), noise**2
    if isinstance(likelihood, L.MultivariateGaussian):
        variance = np.diagonal(covariance(extras, floors), axis1=-2, axis2=-1)
    if isinstance(likelihood, L.Heteroscedastic):
        variance = floors**2 + np.exp(2 * rest[0])
    if likelihood.location_scale:
        df, scale = getattr(likelihood, "df", None), np.sqrt(variance + known)
        return stats.t(df, f, scale) if df else stats.norm(f, scale)
    return {
        L.LogNormal: lambda: stats.lognorm(noise, scale=mean),
        L.Weibull: lambda: stats.weibull_min(1 / noise, scale=mean),
        L.Gamma: lambda: stats.gamma(1 / variance, scale=mean * variance),
        L.Beta: lambda: stats.beta(share / variance, (1 - share) / variance),
        L.Binomial: lambda: stats.binom(np.asarray(size).astype(int), share),
        L.Bernoulli: lambda: stats.bernoulli(share),
        L.Poisson: lambda: stats.poisson(mean),
        L.NegativeBinomial: lambda: stats.nbinom(1 / variance, 1 / (1 + mean * variance)),
    }[type(likelihood)]()


def _beside(columns):
    size = columns.get("exposure", columns.get("trials", 1.0))
    return np.reshape(size, (-1, 1)), np.reshape(columns.get("y_error", 0.0), (-1, 1)) ** 2


def ordinal_proba(outputs, extras):
    return np.diff(special.expit(cut_points(extras) - outputs), prepend=0, append=1)


def log_likelihood(likelihood, outputs, noise, extras, floors, y, columns):
    """[row], under one draw."""
    y, (size, known) = y.reshape(len(y), -1), _beside(columns)
    if isinstance(likelihood, L.Ordinal):
        return np.log(ordinal_proba(outputs, extras)[np.arange(len(y)), y[:, 0].astype(int)])
    if isinstance(likelihood, L.MultivariateGaussian):
        each = (
            covariance(extras, floors) + known[..., None] * np.eye(len(floors)) + 0 * y[..., None]
        )
        each = np.where(np.isnan(each), covariance(extras, floors), each)
        return np.array(
            [
                stats.multivariate_normal(f[seen], c[seen][:, seen]).logpdf(row[seen])
                for f, row, seen, c in zip(outputs, y, ~np.isnan(y), each, strict=True)
            ]
        )
    own = law(likelihood, outputs, noise, extras, floors, size, known)
    upper, lower = columns.get("y_upper", y).reshape(y.shape), y - likelihood.support.discrete
    with np.errstate(all="ignore"):
        mass = np.where(
            own.cdf(lower) > 0.5, own.sf(lower) - own.sf(upper), own.cdf(upper) - own.cdf(lower)
        )
        terms = np.where(upper > y, np.log(mass), _log_density(own, y))
    return np.where(np.isnan(y), 0, terms).sum(axis=1)


def simulate(likelihood, outputs, noise, extras, floors, columns, random):
    """[..., row, target]."""
    size, known = _beside(columns)
    if isinstance(likelihood, L.Ordinal):
        return np.sum(random.logistic(outputs) > cut_points(extras), axis=-1, keepdims=True)
    if isinstance(likelihood, L.MultivariateGaussian):
        root = np.linalg.cholesky(
            covariance(extras, floors) + known[..., None] * np.eye(len(floors))
        )
        return outputs + (root @ random.standard_normal((*outputs.shape, 1)))[..., 0]
    return law(likelihood, outputs, noise, extras, floors, size, known).rvs(random_state=random)


def some_rows(name, rows, random):
    """A ``y`` that the case takes, and the columns beside it."""
    likelihood, beside = CASES[name]
    shape = rows, 3 if name == "multivariate" else 1 + ("gaps" in beside)
    y, discrete = random.standard_normal(shape), likelihood.support.discrete
    columns = {
        "exposure": random.uniform(0.2, 3, rows),
        "y_error": random.random(rows),
        "trials": random.integers(6, 40, rows),
    }
    if name in ("ordinal", "bernoulli"):
        y = 1.0 * random.permutation(y.size).reshape(shape) % (4 if name == "ordinal" else 2)
    elif discrete:
        y = 1.0 * random.integers(5, size=shape)
    elif not likelihood.location_scale:
        y = special.expit(y) if name == "beta" else np.exp(y)
    if likelihood.hurdle:
        y[::3] = 0
    low, high = likelihood.support.ends
    # Exact, wide, short, open above and open below, in turn.
    kind = np.arange(rows)[:, None] % 5 * ((y > 0) | (not likelihood.hurdle))
    gap = (
        np.where(kind == 1, 2, 1)
        if discrete
        else np.where(kind == 1, 0.5, 0.02) * np.minimum(high - y, 1)
    )
    columns["y_upper"] = np.select([kind == 0, kind == 3], [y, high], y + gap)
    if "y_upper" in beside and not likelihood.hurdle:
        y = np.where(kind == 4, low, y)
    if "gaps" in beside:
        y[1::7, 0] = y[2::7, 1] = np.nan
    columns = {key: columns[key].squeeze() for key in beside.split() if key != "gaps"}
    return y.squeeze(), columns
