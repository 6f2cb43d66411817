"""Independent draws from the prior."""

import time

import numpy as np
from numpy.typing import ArrayLike

from saltus import backends
from saltus.inference.memory import require_memory
from saltus.model import arguments
from saltus.model.model import Model
from saltus.model.priors import Family
from saltus.model.problem import prepare
from saltus.model.table import ScaleLaw, Table
from saltus.posterior.posterior import Posterior
from saltus.posterior.record import Record


def _draw_scales(table: Table, draws: int, random: np.random.Generator) -> np.ndarray:
    first, second = table.scale_parameters.T
    scales = np.tile(first, (draws, 1))
    gamma = table.scale_laws == ScaleLaw.GAMMA_PRECISION
    precision = random.gamma(first[gamma], 1 / second[gamma], scales[:, gamma].shape)
    scales[:, gamma] = np.maximum(precision, 1e-300) ** -0.5
    cauchy = table.scale_laws == ScaleLaw.HALF_CAUCHY
    scales[:, cauchy] *= np.abs(random.standard_cauchy(scales[:, cauchy].shape))
    return scales.clip(arguments.SMALLEST, arguments.LARGEST)


def _draw_weights(table: Table, scales: np.ndarray, random: np.random.Generator) -> np.ndarray:
    units = []
    for (_, inputs, outputs, family, *_), df in zip(table.groups, table.group_df, strict=True):
        if family == Family.NORMAL:
            units.append(random.standard_normal(inputs * outputs))
        elif family == Family.LAPLACE:
            units.append(random.laplace(size=inputs * outputs))
        else:
            units.append(random.standard_t(df, inputs * outputs))
    weights = np.concatenate(units) * table.weight_scales(scales)
    return weights.clip(-arguments.LARGEST, arguments.LARGEST)


def draw_prior(
    table: Table, draws: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and scales."""
    scales = _draw_scales(table, draws, random)
    weights = np.empty((draws, table.size), dtype=np.float32)
    for draw in range(draws):
        weights[draw] = _draw_weights(table, scales[draw], random)
    return weights, scales


def sample_prior(
    model: Model,
    X: ArrayLike,
    y: ArrayLike,
    *,
    draws: int = 1000,
    seed: int | None = 0,
    backend: str = "auto",
    threads: int | None = None,
) -> Posterior:
    """Draws from the prior, as one chain. Its ``predict`` is the prior predictive.

    ``X`` and ``y`` set only the shapes, the classes and the units.
    """
    start = time.perf_counter()
    draws = arguments.whole("draws", draws, 1)
    random = np.random.default_rng(arguments.random_seed(seed))
    chosen = backends.choose(backend, threads)
    problem = prepare(model, chosen.place(X), y, None)
    require_memory(problem, chosen, 1, draws)
    weights, scales = draw_prior(problem.table, draws, random)
    seconds = time.perf_counter() - start
    method = "Direct sampling of the prior"
    return Posterior(
        Record(
            problem, chosen, weights[None], scales[None], {}, method, True, seconds, "distribution"
        )
    )
