"""The twin of cpp/core/gibbs.hpp and rescale.hpp."""

import math

import numpy as np

from saltus.backends.numba import conditional, random
from saltus.backends.numba.conditional import Conditional, condition, evaluate, levels
from saltus.backends.numba.formulas import log_hyperprior, penalty
from saltus.backends.numba.jit import kernel
from saltus.backends.numba.likelihoods import precision_factors_out
from saltus.lowering.program import ABSENT, HyperpriorFamily
from saltus.model.priors import PriorFamily

_MAX_LOG_SCALE = 34.5
_MAX_WIDTHS, _MAX_SHRINKS = 32, 64

# What lies under a scale: (group, first weight, end weight), or (ABSENT, target, 0) for noise.
Members = tuple[int, int, int]


@kernel
def _penalty(p: Conditional, members: Members, factor: float) -> float:
    g, first, end = members
    family, df, total = p.program.groups[g].family, p.program.groups[g].df, 0.0
    for j in range(first, end):
        total += penalty(family, df, p.deviations[j] * p.inverse_scales[j] * factor)[0]
    return total


@kernel
def _residual_squares(p: Conditional, k: int) -> float:
    """Under a Gaussian likelihood, whose slope in the log scale is a sum of z squared less 1."""
    return max(p.sums[1, k] + p.total_weight, 0.0) * p.noise[k] ** 2


@kernel
def _log_conditional(p: Conditional, s: int, members: Members, scale: float) -> float:
    """The density of the log of scale s, at ``scale``."""
    program, (g, k, end) = p.program, members
    total = log_hyperprior(program.hyperpriors[s], scale)[0]
    if g != ABSENT:
        return total - _penalty(p, members, p.scales[s] / scale) - (end - k) * math.log(scale)
    scale = math.hypot(scale, program.likelihood.floors[k])
    if precision_factors_out(program.likelihood):
        return total - _residual_squares(p, k) / (2 * scale**2) - p.total_weight * math.log(scale)
    p.noise[k] = scale
    conditional.evaluate_data(p, p.all_rows, p.data_gradient[:0])
    return total + p.sums[0, k]


@kernel
def _inside(p: Conditional, s: int, members: Members, x: float, level: float) -> bool:
    return abs(x) < _MAX_LOG_SCALE and _log_conditional(p, s, members, math.exp(x)) > level


@kernel
def _slice(p: Conditional, source: np.ndarray, s: int, members: Members, count: float) -> float:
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
def _conjugate(p: Conditional, source: np.ndarray, s: int, count: float, squares: float) -> float:
    shape, rate = p.program.hyperpriors[s].first, p.program.hyperpriors[s].second
    if p.program.hyperpriors[s].family == HyperpriorFamily.HALF_CAUCHY:
        shape, rate = 0.5, random.exponential(source) / (1 / p.scales[s] ** 2 + 1 / shape**2)
    drawn = math.sqrt((rate + squares / 2) / random.gamma(source, shape + count / 2))
    return drawn if abs(math.log(drawn)) < _MAX_LOG_SCALE else p.scales[s]


@kernel
def sweep(p: Conditional, stream: np.ndarray) -> None:
    """Takes an evaluated density, and leaves it evaluated under the new scales."""
    program = p.program
    for g, group in enumerate(program.groups):
        for first, count, size in levels(group):
            if program.hyperpriors[first].family == HyperpriorFamily.FIXED:
                continue
            event = random.next_event(stream)
            for i in range(count):
                s, source = first + i, random.generator(stream, event, i)
                members = g, group.start + i * size, group.start + (i + 1) * size
                if group.family == PriorFamily.NORMAL:
                    squares = 2 * _penalty(p, members, 1.0) * p.scales[s] ** 2
                    p.scales[s] = _conjugate(p, source, s, float(size), squares)
                else:
                    p.scales[s] = _slice(p, source, s, members, float(size))
            condition(p)

    for k in range(len(p.noise)):
        s = program.likelihood.scales + k
        if (
            program.likelihood.scales == ABSENT
            or program.hyperpriors[s].family == HyperpriorFamily.FIXED
        ):
            continue
        source = random.next_generator(stream)
        if precision_factors_out(program.likelihood) and program.likelihood.floors[k] == 0:
            p.scales[s] = _conjugate(p, source, s, p.total_weight, _residual_squares(p, k))
        else:
            p.scales[s] = _slice(p, source, s, (ABSENT, k, 0), p.total_weight)
    if program.hyperpriors["family"].any():
        condition(p)
        evaluate(p)


@kernel
def rescale(p: Conditional, source: np.ndarray) -> None:
    program = p.program
    group = program.groups[int(random.uniform(source) * len(program.groups))]
    s, first, count = group.scale, group.start, group.inputs * group.outputs
    if group.input_scales != ABSENT and random.uniform(source) < 0.75:
        row = int(random.uniform(source) * group.inputs)
        s, first, count = group.input_scales + row, first + row * group.outputs, group.outputs
    if s == ABSENT or program.hyperpriors[s].family == HyperpriorFamily.FIXED:
        return
    hyperprior, before = program.hyperpriors[s], p.scales[s]
    spread = 0.05 * 40.0 ** random.uniform(source)
    factor = math.exp(spread * random.normal(source))
    if not abs(math.log(before * factor)) < _MAX_LOG_SCALE:
        return

    weights, threshold = p.position[first : first + count], -random.exponential(source)
    saved, deviations = weights.copy(), p.deviations[first : first + count].copy()
    threshold += p.log_density[0] + log_hyperprior(hyperprior, before)[0]
    for change in (factor, 1.0):
        p.scales[s] = before * change
        for j in range(count):
            mean = program.means[first + j] if len(program.means) else 0.0
            weights[j] = saved[j] if change == 1 else mean + deviations[j] * change
        condition(p)
        evaluate(p)
        if p.log_density[0] + log_hyperprior(hyperprior, p.scales[s])[0] > threshold:
            return
