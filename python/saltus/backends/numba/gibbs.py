"""The twin of cpp/core/gibbs.hpp and rescale.hpp."""

import math

import numpy as np

from saltus.backends.numba import random
from saltus.backends.numba.formulas import log_hyperprior, penalty
from saltus.backends.numba.jit import kernel
from saltus.backends.numba.posterior import Posterior, condition, evaluate, evaluate_data, levels
from saltus.model.likelihoods import Observation
from saltus.model.priors import Family
from saltus.model.table import ABSENT, ScaleLaw

_MAX_LOG_SCALE = 34.5
_MAX_WIDTHS, _MAX_SHRINKS = 32, 64

# What lies under a scale: (group, first weight, end weight), or (ABSENT, target, 0) for noise.
Members = tuple[int, int, int]


@kernel
def _penalty(p: Posterior, members: Members, factor: float) -> float:
    g, first, end = members
    family, df, total = p.table.groups[g, 3], p.table.group_df[g], 0.0
    for j in range(first, end):
        total += penalty(family, df, p.position[j] * p.inverse_scales[j] * factor)[0]
    return total


@kernel
def _residual_squares(p: Posterior, k: int) -> float:
    """Under a Gaussian likelihood, whose slope in the log scale is a sum of z squared less 1."""
    return max(p.sums[1, k] + p.total_weight, 0.0) * p.noise[k] ** 2


@kernel
def _log_conditional(p: Posterior, s: int, members: Members, scale: float) -> float:
    """The density of the log of scale s, at ``scale``."""
    table, (g, k, end) = p.table, members
    total = log_hyperprior(table.scale_laws[s], table.scale_parameters[s], scale)[0]
    if g != ABSENT:
        return total - _penalty(p, members, p.scales[s] / scale) - (end - k) * math.log(scale)
    scale = math.hypot(scale, table.floors[k])
    if table.likelihood == Observation.GAUSSIAN:
        return total - _residual_squares(p, k) / (2 * scale**2) - p.total_weight * math.log(scale)
    p.noise[k] = scale
    evaluate_data(p, p.all_rows, p.data_gradient[:0])
    return total + p.sums[0, k]


@kernel
def _inside(p: Posterior, s: int, members: Members, x: float, level: float) -> bool:
    return abs(x) < _MAX_LOG_SCALE and _log_conditional(p, s, members, math.exp(x)) > level


@kernel
def _slice(p: Posterior, source: np.ndarray, s: int, members: Members, count: float) -> float:
    width, start = max(4 / math.sqrt(count + 1), 0.1), math.log(p.scales[s])
    level = _log_conditional(p, s, members, p.scales[s]) - random.exponential(source)
    low = start - width * random.uniform(source)
    high = low + width
    down = int(_MAX_WIDTHS * random.uniform(source))
    up = _MAX_WIDTHS - 1 - down
    while down > 0 and _inside(p, s, members, low, level):
        low, down = low - width, down - 1
    while up > 0 and _inside(p, s, members, high, level):
        high, up = high + width, up - 1
    for _ in range(_MAX_SHRINKS):
        x = low + (high - low) * random.uniform(source)
        if _inside(p, s, members, x, level):
            return math.exp(x)
        low, high = (x, high) if x < start else (low, x)
    return p.scales[s]


@kernel
def _conjugate(p: Posterior, source: np.ndarray, s: int, count: float, squares: float) -> float:
    shape, rate = p.table.scale_parameters[s, 0], p.table.scale_parameters[s, 1]
    if p.table.scale_laws[s] == ScaleLaw.HALF_CAUCHY:
        shape, rate = 0.5, random.exponential(source) / (1 / p.scales[s] ** 2 + 1 / shape**2)
    drawn = math.sqrt((rate + squares / 2) / random.gamma(source, shape + count / 2))
    return drawn if abs(math.log(drawn)) < _MAX_LOG_SCALE else p.scales[s]


@kernel
def sweep(p: Posterior, stream: np.ndarray) -> None:
    """Takes an evaluated posterior, and leaves it evaluated under the new scales."""
    table = p.table
    for g, group in enumerate(table.groups):
        for first, count, size in levels(group):
            if table.scale_laws[first] == ScaleLaw.FIXED:
                continue
            event = random.next_event(stream)
            for i in range(count):
                s, source = first + i, random.generator(stream, event, i)
                members = g, group[0] + i * size, group[0] + (i + 1) * size
                if group[3] == Family.NORMAL:
                    squares = 2 * _penalty(p, members, 1.0) * p.scales[s] ** 2
                    p.scales[s] = _conjugate(p, source, s, float(size), squares)
                else:
                    p.scales[s] = _slice(p, source, s, members, float(size))
            condition(p)

    for k in range(len(p.noise)):
        s = table.noise + k
        if table.noise == ABSENT or table.scale_laws[s] == ScaleLaw.FIXED:
            continue
        source = random.next_generator(stream)
        if table.likelihood == Observation.GAUSSIAN and table.floors[k] == 0:
            p.scales[s] = _conjugate(p, source, s, p.total_weight, _residual_squares(p, k))
        else:
            p.scales[s] = _slice(p, source, s, (ABSENT, k, 0), p.total_weight)
    if table.scale_laws.any():
        condition(p)
        evaluate(p)


@kernel
def rescale(p: Posterior, source: np.ndarray) -> None:
    table = p.table
    group = table.groups[int(random.uniform(source) * len(table.groups))]
    s, first, count = group[4], group[0], group[1] * group[2]
    if group[5] != ABSENT and random.uniform(source) < 0.75:
        row = int(random.uniform(source) * group[1])
        s, first, count = group[5] + row, first + row * group[2], group[2]
    law, parameters, before = table.scale_laws[s], table.scale_parameters[s], p.scales[s]
    if law == ScaleLaw.FIXED:
        return
    spread = 0.05 * 40.0 ** random.uniform(source)
    factor = math.exp(spread * random.normal(source))
    if not abs(math.log(before * factor)) < _MAX_LOG_SCALE:
        return

    weights, threshold = p.position[first : first + count], -random.exponential(source)
    saved = weights.copy()
    threshold += p.log_density[0] + log_hyperprior(law, parameters, before)[0]
    for change in (factor, 1.0):
        p.scales[s] = before * change
        for j in range(count):
            weights[j] = saved[j] * change
        condition(p)
        evaluate(p)
        if p.log_density[0] + log_hyperprior(law, parameters, p.scales[s])[0] > threshold:
            return
