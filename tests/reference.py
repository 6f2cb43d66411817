"""A plain float64 model of what the kernels compute.

Densities come from SciPy and their derivatives from differences, so it shares no formula with them.
"""

import numpy as np
from scipy import special, stats

from saltus import likelihoods, priors

ACTIVATIONS = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "sigmoid": special.expit,
}


def slope(function, x, h=1e-6):
    return (function(x + h) - function(x - h)) / (2 * h)


def _weight_density(prior, weights, scales):
    if isinstance(prior, priors.Laplace):
        return stats.laplace.logpdf(weights, scale=scales)
    if isinstance(prior, priors.Cauchy):
        return stats.cauchy.logpdf(weights, scale=scales)
    if isinstance(prior, priors.StudentT):
        return stats.t.logpdf(weights, prior.df, scale=scales)
    return stats.norm.logpdf(weights, scale=scales)


def _log_scale_density(hyperprior, log_scale):
    if isinstance(hyperprior, priors.HalfCauchy):
        return stats.halfcauchy.logpdf(np.exp(log_scale), scale=hyperprior.scale) + log_scale
    precision = np.exp(-2 * log_scale)
    density = stats.gamma.logpdf(precision, hyperprior.shape, scale=1 / hyperprior.rate)
    return density + np.log(2 * precision)


def row_log_likelihood(likelihood, outputs, y, noise):
    """[row], from outputs [row, output], y [row, target] and noise [target]."""
    targets = y.shape[1]
    if isinstance(likelihood, likelihoods.Categorical):
        return special.log_softmax(outputs, axis=1)[np.arange(len(y)), y[:, 0].astype(int)]
    if isinstance(likelihood, likelihoods.Bernoulli):
        terms = special.log_expit(np.where(y == 1, outputs, -outputs))
    elif isinstance(likelihood, likelihoods.Heteroscedastic):
        sd = np.hypot(np.exp(outputs[:, targets:]), noise)
        law = (
            stats.t(likelihood.df, outputs[:, :targets], sd)
            if likelihood.df
            else stats.norm(outputs[:, :targets], sd)
        )
        terms = law.logpdf(y)
    elif isinstance(likelihood, likelihoods.StudentT):
        terms = stats.t.logpdf(y, likelihood.df, outputs, noise)
    elif isinstance(likelihood, likelihoods.Poisson):
        terms = stats.poisson.logpmf(y, np.exp(outputs))
    elif isinstance(likelihood, likelihoods.NegativeBinomial):
        terms = stats.nbinom.logpmf(y, noise**-2, 1 / (1 + np.exp(outputs) * noise**2))
    else:
        terms = stats.norm.logpdf(y, outputs, noise)
    return terms.sum(axis=1)


def simulate(likelihood, outputs, noise, random):
    """Targets [..., row, target] from outputs [..., row, output]. Noise must broadcast to them."""
    if isinstance(likelihood, likelihoods.Categorical):
        return np.argmax(outputs + random.gumbel(size=outputs.shape), axis=-1, keepdims=True)
    if isinstance(likelihood, likelihoods.Bernoulli):
        return random.logistic(outputs) > 0
    if isinstance(likelihood, likelihoods.Heteroscedastic):
        mean, log_sd = np.split(outputs, 2, axis=-1)
        unit = (
            random.standard_t(likelihood.df, mean.shape)
            if likelihood.df
            else random.standard_normal(mean.shape)
        )
        return mean + np.hypot(np.exp(log_sd), noise) * unit
    if isinstance(likelihood, likelihoods.StudentT):
        return outputs + noise * random.standard_t(likelihood.df, outputs.shape)
    if isinstance(likelihood, likelihoods.Poisson):
        return random.poisson(np.exp(outputs))
    if isinstance(likelihood, likelihoods.NegativeBinomial):
        return random.negative_binomial(noise**-2, 1 / (1 + np.exp(outputs) * noise**2))
    return random.normal(outputs, noise)


def layer_sums(network, weights, X):
    """Each layer's sums before activation. Weights by group may have leading axes."""
    sums, values = [], X
    for k in range(len(network.hidden) + 1):
        bias = weights[f"b{k}"][..., None, :] if network.bias else 0
        sums.append(values @ weights[f"w{k}"] + bias)
        values = ACTIVATIONS[network.activation](sums[-1])
    return sums


class Reference:
    """The joint density of an unstandardised model whose scales are all spelled out."""

    def __init__(self, model, X, y, row_weights, outputs, floor=0.0):
        self.model, self.X, self.y, self.row_weights = model, X, y.reshape(len(y), -1), row_weights
        self.floor = floor
        widths = [X.shape[1], *model.network.hidden, outputs]
        self.shapes, self.scales = {}, {}
        for name in model.groups:
            layer = int(name[1:])
            shape = self.shapes[name] = tuple(widths[layer + (name[0] == "b") : layer + 2])
            prior = model.prior_of(name)
            self.scales[name, "group"] = self._base(name).scale, ()
            if isinstance(prior, priors.ARD):
                self.scales[name, "input"] = prior.local, (shape[0], 1)
            if isinstance(self._base(name), priors.Horseshoe):
                self.scales[name, "weight"] = priors.HalfCauchy(1.0), shape
        if hasattr(model.likelihood, "scale"):
            self.scales["noise", "group"] = model.likelihood.scale, self.y.shape[1:]
        self.learned = {k: v for k, v in self.scales.items() if not isinstance(v[0], float)}
        self.shapes |= {key: shape for key, (_, shape) in self.learned.items()}
        self.size = sum(int(np.prod(shape)) for shape in self.shapes.values())

    def _base(self, name):
        prior = self.model.prior_of(name)
        return prior.prior if isinstance(prior, priors.ARD) else prior

    def split(self, theta):
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        pieces = zip(self.shapes.items(), np.split(theta, ends[:-1]), strict=True)
        return {key: piece.reshape(shape) for (key, shape), piece in pieces}

    def _scale(self, parts, name):
        factors = [
            np.exp(parts[key]) if key in self.learned else law
            for key, (law, _) in self.scales.items()
            if key[0] == name
        ]
        return np.prod(np.broadcast_arrays(*factors), axis=0) if factors else self.floor

    def _prior(self, parts, name, weight_shift=0.0, log_scale_shift=0.0):
        scales = self._scale(parts, name) * np.exp(log_scale_shift)
        mean = self._base(name).mean or 0
        return _weight_density(self._base(name), parts[name] - mean + weight_shift, scales)

    def _rows(self, outputs, noise):
        return self.row_weights * row_log_likelihood(self.model.likelihood, outputs, self.y, noise)

    def value(self, theta):
        parts = self.split(theta)
        outputs = layer_sums(self.model.network, parts, self.X)[-1]
        total = self._rows(outputs, self._scale(parts, "noise")).sum()
        total += sum(self._prior(parts, name).sum() for name in self.model.groups)
        return total + sum(
            np.sum(_log_scale_density(law, parts[key])) for key, (law, _) in self.learned.items()
        )

    def gradient(self, theta):
        parts, network = self.split(theta), self.model.network
        sums, noise = layer_sums(network, parts, self.X), self._scale(parts, "noise")
        columns = np.eye(sums[-1].shape[1])
        deltas = np.stack(
            [slope(lambda h, c=c: self._rows(sums[-1] + h * c, noise), 0.0) for c in columns], 1
        )
        activation, result = ACTIVATIONS[network.activation], {}
        for k in reversed(range(len(sums))):
            result[f"w{k}"] = (activation(sums[k - 1]) if k else self.X).T @ deltas
            result[f"b{k}"] = deltas.sum(axis=0)
            if k:
                deltas = deltas @ parts[f"w{k}"].T * slope(activation, sums[k - 1])
        for name in self.model.groups:
            result[name] += slope(lambda h, name=name: self._prior(parts, name, h), 0.0, 1e-7)

        for key, (law, shape) in self.learned.items():
            name, level = key
            if name == "noise":
                units = np.eye(len(noise))
                own = [
                    slope(lambda h, u=u: self._rows(sums[-1], noise * np.exp(h * u)).sum(), 0.0)
                    for u in units
                ]
            else:
                own = slope(lambda h, name=name: self._prior(parts, name, 0.0, h), 0.0)
                own = own.sum(axis={"group": None, "input": 1, "weight": ()}[level])
            hyper = slope(lambda x, law=law: _log_scale_density(law, x), parts[key])
            result[key] = np.reshape(own, shape) + hyper
        return np.concatenate([np.ravel(result[key]) for key in self.shapes])
