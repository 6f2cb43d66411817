"""A Gaussian copula between targets whose likelihood takes each on its own.

It is fitted after the margins, to their normal scores (Joe and Xu 1996).
"""

from dataclasses import replace

import numpy as np

from saltus.data.arrays import evenly_spaced
from saltus.data.rows import Fact
from saltus.posterior.fit import Fit
from saltus.posterior.predictor import Predictor

_ROWS, _DRAWS = 2048, 32


def levels(predictor: Predictor, random: np.random.Generator) -> np.ndarray:
    """Where the rows' targets lie in each draw's distribution, [draw, row, target], from 0 to 1.

    One that has a mass of its own, or is censored, lies at random within that.
    """
    data, coding = predictor.data, predictor.lowered.targets
    likelihood, parameters = coding.likelihood, predictor.parameters()
    if coding.warps:
        lower, upper = data.targets_and_weights()[0].astype(np.float64), data.fact(Fact.UPPER)
    else:
        lower, upper = np.nan_to_num(coding.at_most(predictor.lowered.observed(data)))
        if likelihood.support.discrete or likelihood.user_code:
            lower = np.nextafter(lower, -np.inf)
        elif likelihood.hurdle:
            lower = np.where(lower == 0, -1e-300, lower)
    below = likelihood.cdf(lower, *parameters)
    if np.any(upper > lower):
        below += random.random(lower.shape) * (likelihood.cdf(upper, *parameters) - below)
    return below


def _scores(predictor: Predictor) -> np.ndarray:
    from scipy import special

    return special.ndtri(levels(predictor, np.random.default_rng(0)).clip(1e-7, 1 - 1e-7))


def with_correlation(fit: Fit) -> Fit:
    if len(fit.lowered.targets.warps) < 2:
        return fit
    data = fit.training.subsample(_ROWS)
    scores = _scores(fit.predictor(data, evenly_spaced(fit.weights[..., 0].size, _DRAWS)))
    present = data.fact(Fact.PRESENT) * np.sqrt(data.targets_and_weights()[1])[:, None]
    flat = (scores * present).reshape(-1, scores.shape[-1])
    # Each pair over the rows that have both, with one row's worth of independence.
    covariance = (flat.T @ flat / len(scores) + np.eye(flat.shape[1])) / (present.T @ present + 1)
    values, vectors = np.linalg.eigh(covariance)
    covariance = vectors * values.clip(1e-3) @ vectors.T
    sd = np.sqrt(covariance.diagonal())
    return replace(fit, info=fit.info | {"correlation": covariance / np.outer(sd, sd)})


def log_prob(predictor: Predictor) -> np.ndarray:
    """Of the targets together. The copula has a density only where each of them has one."""
    from scipy import special

    correlation = predictor.correlation
    if correlation is None or not all(warp.continuous for warp in predictor.lowered.targets.warps):
        return predictor.log_prob()
    excess = np.linalg.inv(correlation) - np.eye(len(correlation))

    def joint(_: slice, piece: Predictor) -> np.ndarray:
        scores, (lower, upper) = _scores(piece), piece.lowered.observed(piece.data)
        copula = (
            -(np.sum(scores @ excess * scores, axis=-1) + np.linalg.slogdet(correlation)[1]) / 2
        )
        terms = piece.log_likelihood() + copula * np.all(lower == upper, axis=1)
        return special.logsumexp(terms, axis=0)[:, None] - np.log(len(terms))

    return predictor.by_rows(joint)[:, 0]
