"""The prior alone: independent draws from it, and a Gaussian's divergence from it."""

import numpy as np

from saltus import arguments
from saltus.lowering.program import HyperpriorFamily, Program, span_of
from saltus.model.priors import PriorFamily


def _draw_scales(program: Program, draws: int, random: np.random.Generator) -> np.ndarray:
    each = program.each_hyperprior()
    family, first, second = each["family"], each["first"], each["second"]
    scales = np.tile(first, (draws, 1))
    gamma = family == HyperpriorFamily.GAMMA_PRECISION
    precision = random.gamma(first[gamma], 1 / second[gamma], scales[:, gamma].shape)
    scales[:, gamma] = np.maximum(precision, 1e-300) ** -0.5
    cauchy = family == HyperpriorFamily.HALF_CAUCHY
    scales[:, cauchy] *= np.abs(random.standard_cauchy(scales[:, cauchy].shape))
    return scales.clip(arguments.SMALLEST, arguments.LARGEST)


def _draw_weights(program: Program, scales: np.ndarray, random: np.random.Generator) -> np.ndarray:
    units = []
    for inputs, outputs, family, df in program.groups[["inputs", "outputs", "family", "df"]]:
        if family == PriorFamily.NORMAL:
            units.append(random.standard_normal(inputs * outputs))
        elif family == PriorFamily.LAPLACE:
            units.append(random.laplace(size=inputs * outputs))
        else:
            units.append(random.standard_t(df, inputs * outputs))
    weights = np.concatenate(units) * program.weight_scales(scales)
    weights += program.means if len(program.means) else 0
    return weights.clip(-arguments.LARGEST, arguments.LARGEST)


def draw_prior(
    program: Program, draws: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and scales."""
    scales = _draw_scales(program, draws, random)
    weights = np.empty((draws, program.size), dtype=np.float32)
    for draw in range(draws):
        weights[draw] = _draw_weights(program, scales[draw], random)
    return weights, scales


def divergence_from_prior(
    program: Program, scales: np.ndarray, means: np.ndarray, log_sds: np.ndarray
) -> float:
    """Kullback and Leibler's, of independent Gaussians, by quadrature in each weight."""
    from scipy import special, stats

    prior_scales = program.weight_scales(scales)
    means = means - program.means if len(program.means) else means
    centers, sds = means / prior_scales, np.exp(log_sds) / prior_scales
    total = -np.sum(stats.norm.entropy() + np.log(sds))
    for group in program.groups:
        units = {PriorFamily.NORMAL: stats.norm, PriorFamily.LAPLACE: stats.laplace}
        unit, span = units.get(group["family"]) or stats.t(group["df"]), span_of(group)
        # Two nodes are exact for a normal.
        nodes, weights = special.roots_hermitenorm(2 if unit is stats.norm else 48)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            total -= weight * unit.logpdf(centers[span] + sds[span] * node).sum()
    return float(total)
