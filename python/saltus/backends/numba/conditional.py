"""The twin of cpp/core/conditional.hpp and joint.hpp. It evaluates afresh where those reuse."""

import math
from typing import Any, NamedTuple

import numpy as np

from saltus.backends.numba.formulas import log_hyperprior, penalty, prior_normaliser
from saltus.backends.numba.jit import kernel, reduction
from saltus.backends.numba.network import log_likelihood
from saltus.backends.numba.source import ALL_ROWS, Batch, Source, Tile, next_batch
from saltus.data.rows import Data
from saltus.lowering.program import ABSENT, Program


class Conditional(NamedTuple):
    """One chain's density, at ``position`` and ``scales``, which are views of the chain's."""

    program: Program  # with a hyperprior for each scale
    tile: Tile
    source: Source
    all_rows: Batch
    total_weight: float
    position: np.ndarray
    scales: np.ndarray
    inverse_scales: np.ndarray
    stiffness: np.ndarray
    deviations: np.ndarray  # of the position from the priors' means, when it was last evaluated
    noise: np.ndarray
    sums: np.ndarray  # see `log_likelihood`
    data_gradient: np.ndarray
    gradient: np.ndarray
    log_density: np.ndarray  # [1], less the priors' constants

    @classmethod
    def at(
        cls, program: Program, data: Data, position: np.ndarray, scales: np.ndarray
    ) -> "Conditional":
        size, targets, source = program.size, program.targets, Source.of(data)
        return cls(
            program=program,
            tile=Tile.of(program, source),
            source=source,
            all_rows=ALL_ROWS,
            total_weight=data.total_weight,
            position=position,
            scales=scales,
            inverse_scales=np.empty(size),
            stiffness=np.empty(size),
            deviations=np.empty(size, np.float32),
            noise=np.empty(targets),
            sums=np.empty((2, targets)),
            data_gradient=np.empty(size),
            gradient=np.empty(size),
            log_density=np.empty(1),
        )


@kernel
def levels(group: Any) -> list[tuple[int, int, int]]:
    """Each level of a group's scales: first scale, number of scales, and weights under each."""
    inputs, outputs = group.inputs, group.outputs
    every = [
        (group.weight_scales, inputs * outputs, 1),
        (group.input_scales, inputs, outputs),
        (group.scale, 1, inputs * outputs),
    ]
    return [level for level in every if level[0] != ABSENT]


@kernel
def condition(p: Conditional) -> None:
    """Takes note of a change in the scales."""
    program = p.program
    p.inverse_scales[:] = 1.0
    for group in program.groups:
        if group.scale == ABSENT:
            p.inverse_scales[group.start : group.start + group.inputs * group.outputs] = 1e-15
        for first, count, members in levels(group):
            for s in range(count):
                start, inverse = group.start + s * members, 1 / p.scales[first + s]
                for j in range(start, start + members):
                    p.inverse_scales[j] *= inverse
    for k in range(len(p.noise)):
        first = program.likelihood.scales
        scale = 0.0 if first == ABSENT else p.scales[first + k]
        total = math.hypot(scale, program.likelihood.floors[k])
        p.noise[k] = total if total > 0 else 1.0


@kernel
def update_stiffness(p: Conditional) -> None:
    program, precision = p.program, 1.0
    if program.likelihood.stiffens:
        precision = 0.0
        for scale in p.noise:
            precision += 1 / (scale * scale * len(p.noise))
    for group in program.groups:
        factor = precision
        for later in program.downstream[group.downstream_first :][: group.downstream_count]:
            factor *= p.scales[later.scale] ** 2 * later.fan_in
        end = group.start + group.inputs * group.outputs
        p.stiffness[group.start : end] = min(max(factor, 1e-30), 1e30)


@kernel
def evaluate_data(p: Conditional, batch: Batch, gradient: np.ndarray) -> None:
    log_likelihood(p.program, p.tile, p.source, batch, p.position, p.noise, p.sums, gradient)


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
def _combine(p: Conditional) -> None:
    total, means = p.sums[0].sum(), p.program.means
    for j in range(len(p.position)):
        p.deviations[j] = p.position[j] - means[j] if len(means) else p.position[j]
    for group in p.program.groups:
        span = slice(group.start, group.start + group.inputs * group.outputs)
        arrays = p.deviations[span], p.inverse_scales[span], p.data_gradient[span], p.gradient[span]
        total -= _add_prior(group.family, group.df, *arrays)
    p.log_density[0] = total


@kernel
def evaluate(p: Conditional) -> None:
    evaluate_data(p, p.all_rows, p.data_gradient)
    _combine(p)


@kernel
def estimate(p: Conditional, batch: Batch, stream: np.ndarray) -> None:
    """``evaluate`` on the next minibatch."""
    next_batch(batch, p.source.rows, stream)
    evaluate_data(p, batch, p.data_gradient)
    _combine(p)


@kernel
def prior_constant(p: Conditional) -> float:
    program, total = p.program, 0.0
    for group in program.groups:
        total += group.inputs * group.outputs * prior_normaliser(group.family, group.df)
        for first, count, members in levels(group):
            for s in range(first, first + count):
                total -= members * math.log(p.scales[s])
    return total


@kernel
def joint_log_density(p: Conditional) -> float:
    program, total = p.program, p.log_density[0] + prior_constant(p)
    for s, scale in enumerate(p.scales):
        total += log_hyperprior(program.hyperpriors[s], scale)[0]
    return total


@kernel
def value_and_grad(p: Conditional, slopes: np.ndarray) -> float:
    """The joint log density. Its derivatives in the log scales go to ``slopes``."""
    program = p.program
    condition(p)
    evaluate(p)
    for s, scale in enumerate(p.scales):
        slopes[s] = log_hyperprior(program.hyperpriors[s], scale)[1]
    for group in program.groups:
        for first, count, members in levels(group):
            for j in range(count * members):
                z = p.deviations[group.start + j] * p.inverse_scales[group.start + j]
                slopes[first + j // members] += penalty(group.family, group.df, z)[1] * z - 1
    if program.likelihood.scales != ABSENT:
        for k, scale in enumerate(p.noise):
            slopes[program.likelihood.scales + k] += (
                p.sums[1, k] * (p.scales[program.likelihood.scales + k] / scale) ** 2
            )
    return joint_log_density(p)
