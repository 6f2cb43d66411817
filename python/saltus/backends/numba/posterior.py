"""The twin of cpp/core/posterior.hpp and joint.hpp. It evaluates afresh where those reuse."""

import math
from typing import NamedTuple

import numpy as np

from saltus.backends.numba.formulas import log_hyperprior, penalty, prior_normaliser
from saltus.backends.numba.jit import kernel, reduction
from saltus.backends.numba.network import Tile, log_likelihood
from saltus.backends.numba.source import ALL_ROWS, Batch, Source, next_batch
from saltus.model.data import Data
from saltus.model.likelihoods import Observation
from saltus.model.table import ABSENT, ScaleLaw, Table


class Posterior(NamedTuple):
    """One chain's density, at ``position`` and ``scales``, which are views of the chain's."""

    table: Table
    tile: Tile
    source: Source
    all_rows: Batch
    total_weight: float
    position: np.ndarray
    scales: np.ndarray
    inverse_scales: np.ndarray
    stiffness: np.ndarray
    noise: np.ndarray
    sums: np.ndarray  # see `log_likelihood`
    data_gradient: np.ndarray
    gradient: np.ndarray
    log_density: np.ndarray  # [1], less the priors' constants

    @classmethod
    def at(cls, table: Table, data: Data, position: np.ndarray, scales: np.ndarray) -> "Posterior":
        size, targets, source = table.size, len(table.floors), Source.of(data)
        return cls(
            table=table,
            tile=Tile.of(table, source),
            source=source,
            all_rows=ALL_ROWS,
            total_weight=data.total_weight,
            position=position,
            scales=scales,
            inverse_scales=np.empty(size),
            stiffness=np.empty(size),
            noise=np.empty(targets),
            sums=np.empty((2, targets)),
            data_gradient=np.empty(size),
            gradient=np.empty(size),
            log_density=np.empty(1),
        )


@kernel
def levels(group: np.ndarray) -> list[tuple[int, int, int]]:
    """Each level of a group's scales: first scale, number of scales, and weights under each."""
    inputs, outputs = group[1], group[2]
    every = [
        (group[6], inputs * outputs, 1),
        (group[5], inputs, outputs),
        (group[4], 1, inputs * outputs),
    ]
    return [level for level in every if level[0] != ABSENT]


@kernel
def condition(p: Posterior) -> None:
    """Takes note of a change in the scales."""
    table = p.table
    p.inverse_scales[:] = 1.0
    for group in table.groups:
        for first, count, members in levels(group):
            for s in range(count):
                start, inverse = group[0] + s * members, 1 / p.scales[first + s]
                for j in range(start, start + members):
                    p.inverse_scales[j] *= inverse
    for k in range(len(p.noise)):
        scale = 0.0 if table.noise == ABSENT else p.scales[table.noise + k]
        total = math.hypot(scale, table.floors[k])
        p.noise[k] = total if total > 0 else 1.0


@kernel
def update_stiffness(p: Posterior) -> None:
    table, factor = p.table, 1.0
    if table.likelihood == Observation.GAUSSIAN or table.likelihood == Observation.STUDENT_T:
        factor = 0.0
        for scale in p.noise:
            factor += 1 / (scale * scale * len(p.noise))
    for layer in range(len(table.widths) - 2, -1, -1):
        group = table.groups[layer * (1 + table.bias)]
        end = group[0] + (group[1] + table.bias) * group[2]
        p.stiffness[group[0] : end] = min(max(factor, 1e-30), 1e30)
        if table.scale_laws[group[4]] != ScaleLaw.FIXED and len(levels(group)) == 1:
            factor *= p.scales[group[4]] ** 2 * group[1]


@kernel
def evaluate_data(p: Posterior, batch: Batch, gradient: np.ndarray) -> None:
    log_likelihood(p.table, p.tile, p.source, batch, p.position, p.noise, p.sums, gradient)


@reduction
def _add_prior(
    family: int, df: float,
    weights: np.ndarray, inverse: np.ndarray, data: np.ndarray, gradient: np.ndarray,
) -> float:  # fmt: skip
    total = 0.0
    for j in range(len(weights)):
        value, slope = penalty(family, df, weights[j] * inverse[j])
        total += value
        gradient[j] = data[j] - slope * inverse[j]
    return total


@kernel
def _combine(p: Posterior) -> None:
    total = p.sums[0].sum()
    for g, group in enumerate(p.table.groups):
        span = slice(group[0], group[0] + group[1] * group[2])
        arrays = p.position[span], p.inverse_scales[span], p.data_gradient[span], p.gradient[span]
        total -= _add_prior(group[3], p.table.group_df[g], *arrays)
    p.log_density[0] = total


@kernel
def evaluate(p: Posterior) -> None:
    evaluate_data(p, p.all_rows, p.data_gradient)
    _combine(p)


@kernel
def estimate(p: Posterior, batch: Batch, stream: np.ndarray) -> None:
    """``evaluate`` on the next minibatch."""
    next_batch(batch, p.source.rows, stream)
    evaluate_data(p, batch, p.data_gradient)
    _combine(p)


@kernel
def prior_constant(p: Posterior) -> float:
    table, total = p.table, 0.0
    for g, group in enumerate(table.groups):
        total += group[1] * group[2] * prior_normaliser(group[3], table.group_df[g])
        for first, count, members in levels(group):
            for s in range(first, first + count):
                total -= members * math.log(p.scales[s])
    return total


@kernel
def joint_log_density(p: Posterior) -> float:
    table, total = p.table, p.log_density[0] + prior_constant(p)
    for s, scale in enumerate(p.scales):
        total += log_hyperprior(table.scale_laws[s], table.scale_parameters[s], scale)[0]
    return total


@kernel
def value_and_grad(p: Posterior, slopes: np.ndarray) -> float:
    """The joint log density. Its derivatives in the log scales go to ``slopes``."""
    table = p.table
    condition(p)
    evaluate(p)
    for s, scale in enumerate(p.scales):
        slopes[s] = log_hyperprior(table.scale_laws[s], table.scale_parameters[s], scale)[1]
    for g, group in enumerate(table.groups):
        for first, count, members in levels(group):
            for j in range(count * members):
                z = p.position[group[0] + j] * p.inverse_scales[group[0] + j]
                slopes[first + j // members] += penalty(group[3], table.group_df[g], z)[1] * z - 1
    if table.noise != ABSENT:
        for k, scale in enumerate(p.noise):
            slopes[table.noise + k] += p.sums[1, k] * (p.scales[table.noise + k] / scale) ** 2
    return joint_log_density(p)
