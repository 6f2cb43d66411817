"""The twin of cpp/core/trajectory.hpp, langevin.hpp, nuts.hpp and advance.hpp.

A transition writes its outcome into an array laid out as ``STATISTICS``, with the kinetic energy
in place of the total and any heat budget at the end. It leaves the density evaluated at its draw.
"""

import math

import numpy as np

from saltus.backends.contract import STATISTICS, Dynamics, Move
from saltus.backends.numba import conditional, gibbs, integrator, random
from saltus.backends.numba.conditional import Conditional, condition, evaluate
from saltus.backends.numba.integrator import Integrator, assign, diverged, kinetic_energy, refresh
from saltus.backends.numba.jit import kernel
from saltus.backends.numba.source import Batch

_LP, _ACCEPTANCE, _STEP_SIZE, _STEPS, _DIVERGING, _ENERGY, _ERROR, _DEPTH, _AT_LIMIT = range(9)
_BUDGET = len(STATISTICS)


@kernel
def _return_to(p: Conditional, position: np.ndarray) -> None:
    assign(p.position, position)
    evaluate(p)


@kernel
def _adjusted(
    i: Integrator,
    p: Conditional,
    size: float,
    steps: int,
    decoherence_length: float,
    outcome: np.ndarray,
) -> None:
    refresh(i, math.exp(-size * steps / decoherence_length))
    start, reversed_velocity = p.position.copy(), -i.velocity
    while outcome[_STEPS] < steps and not outcome[_DIVERGING] and not i.cancel[0]:
        outcome[_ERROR] += integrator.step(i, p, size)
        outcome[_STEPS] += 1
        outcome[_DIVERGING] = diverged(outcome[_ERROR], integrator.DIVERGENCE_THRESHOLD)
        if not outcome[_DIVERGING]:
            integrator.add_squared_gradient(i, p)
    if outcome[_STEPS] == steps and not outcome[_DIVERGING]:
        outcome[_ACCEPTANCE] = math.exp(min(-outcome[_ERROR], 0.0))
    if not random.uniform(random.next_generator(i.stream)) < outcome[_ACCEPTANCE]:
        _return_to(p, start)
        assign(i.velocity, reversed_velocity)
    outcome[_ENERGY] = kinetic_energy(i)


@kernel
def _unadjusted(
    i: Integrator, p: Conditional, size: float, steps: int, decoherence_length: float,
    variance: float, outcome: np.ndarray,
) -> None:  # fmt: skip
    start, squares = p.position.copy(), 0.0
    while outcome[_STEPS] < steps and not outcome[_DIVERGING] and not i.cancel[0]:
        refresh(i, math.exp(-size / decoherence_length))
        error = integrator.step(i, p, size)
        squares += error * error
        outcome[_STEPS] += 1
        outcome[_DIVERGING] = diverged(error, 1 + 8 * math.sqrt(variance * len(start)))
        if not outcome[_DIVERGING]:
            integrator.add_squared_gradient(i, p)
    if outcome[_DIVERGING]:
        _return_to(p, start)
        refresh(i, 0.0)
    outcome[_ACCEPTANCE], outcome[_ENERGY] = 1 - outcome[_DIVERGING], kinetic_energy(i)
    outcome[_ERROR] = math.sqrt(squares / max(outcome[_STEPS], 1.0))


@kernel
def _langevin(
    i: Integrator, p: Conditional, batch: Batch, dynamics: Dynamics, size: float, steps: int,
    outcome: np.ndarray,
) -> None:  # fmt: skip
    start, heat, momentum = p.position.copy(), p.log_density[0], dynamics.momentum
    allowance = dynamics.excess_temperature * len(start) * 2 * (1 - momentum) / (1 + momentum)
    while outcome[_STEPS] < steps and abs(heat) < 3e38 and not i.cancel[0]:
        fallen = min(outcome[_STEPS] / steps / 0.7, 1.0)
        multiple = 1 + (dynamics.peak - 1) * (1 + math.cos(math.pi * fallen)) / 2
        conditional.estimate(p, batch, i.stream)
        integrator.add_squared_gradient(i, p)
        heat += integrator.langevin_step(i, p, size * multiple, momentum)
        outcome[_STEPS] += 1
        outcome[_BUDGET] += allowance * multiple**2
    evaluate(p)
    outcome[_ERROR] = heat - p.log_density[0]
    outcome[_DIVERGING] = diverged(outcome[_ERROR], 50 + 10 * outcome[_BUDGET] + len(start) / 2)
    if outcome[_DIVERGING]:
        _return_to(p, start)
        refresh(i, 0.0)
    outcome[_ACCEPTANCE], outcome[_ENERGY] = 1 - outcome[_DIVERGING], kinetic_energy(i)


@kernel
def _merge(left: np.ndarray, right: np.ndarray) -> bool:
    """Joins two spans, each (first velocity, last velocity, sum). True if the result turns."""
    progress = np.zeros(6)
    for j in range(left.shape[1]):
        whole = left[2, j] + right[2, j]
        early = left[2, j] + right[0, j]
        late = left[1, j] + right[2, j]
        terms = (
            whole * left[0, j], whole * right[1, j],
            early * left[0, j], early * right[0, j],
            late * left[1, j], late * right[1, j],
        )  # fmt: skip
        for n in range(6):
            progress[n] += terms[n]
        left[1, j], left[2, j] = right[1, j], whole
    return not progress.min() > 0


@kernel
def _open(span: np.ndarray, velocity: np.ndarray) -> None:
    for row in span:
        assign(row, velocity)


@kernel
def _swap(a: np.ndarray, b: np.ndarray) -> None:
    for j in range(len(a)):
        a[j], b[j] = b[j], a[j]


@kernel
def _nuts(i: Integrator, p: Conditional, size: float, max_depth: int, outcome: np.ndarray) -> None:
    refresh(i, 0.0)
    chosen, candidate = p.position.copy(), p.position.copy()
    far_position, far_force, far_density = p.position.copy(), i.force.copy(), p.log_density.copy()
    spans = np.empty((max_depth + 1, 3, len(chosen)), dtype=np.float32)
    _open(spans[0], i.velocity)
    start_energy, choices = kinetic_energy(i) - p.log_density[0], random.next_event(i.stream)
    error = far_error = log_weight = 0.0
    stop = False
    while not stop and outcome[_DEPTH] < max_depth:
        depth = int(outcome[_DEPTH])
        source = random.generator(i.stream, choices, 0x80000000 + depth)
        if random.uniform(source) < 0.5:
            _swap(p.position, far_position)
            _swap(i.force, far_force)
            _swap(p.log_density, far_density)
            _swap(spans[0, 0], spans[0, 1])
            assign(i.velocity, spans[0, 1])
            error, far_error, size = far_error, error, -size

        new_weight, new_error, level = -math.inf, 0.0, 0
        for leaf in range(1 << depth):
            error += integrator.step(i, p, size)
            outcome[_STEPS] += 1
            outcome[_DIVERGING] = diverged(error, integrator.DIVERGENCE_THRESHOLD)
            stop = outcome[_DIVERGING] > 0 or i.cancel[0] != 0
            if stop:
                break
            integrator.add_squared_gradient(i, p)
            outcome[_ACCEPTANCE] += math.exp(min(-error, 0.0))
            new_weight = np.logaddexp(new_weight, -error)
            leaf_source = random.generator(i.stream, choices, int(outcome[_STEPS]))
            if random.uniform(leaf_source) < math.exp(-error - new_weight):
                assign(candidate, p.position)
                new_error = error
            level, bits = level + 1, leaf
            _open(spans[level], i.velocity)
            while bits & 1 and not stop:
                level, bits = level - 1, bits >> 1
                stop = _merge(spans[level], spans[level + 1])
            if stop:
                break
        if stop:
            break

        outcome[_DEPTH] += 1
        if -random.exponential(source) < new_weight - log_weight:
            assign(chosen, candidate)
            outcome[_ERROR] = new_error
        log_weight = np.logaddexp(log_weight, new_weight)
        stop = _merge(spans[0], spans[1])
    outcome[_AT_LIMIT] = not stop
    outcome[_ACCEPTANCE] /= outcome[_STEPS]
    _return_to(p, chosen)
    outcome[_ENERGY] = start_energy + outcome[_ERROR] + p.log_density[0]


@kernel
def _move(
    i: Integrator, p: Conditional, batch: Batch, dynamics: Dynamics, size: float, steps: float,
    decoherence_length: float,
) -> np.ndarray:  # fmt: skip
    outcome = np.zeros(_BUDGET + 1)
    integrator.follow_scales(i, p)
    source = random.next_generator(i.stream)
    size *= 1 + dynamics.step_jitter * (2 * random.uniform(source) - 1)
    length = steps * (1 + dynamics.length_jitter * (2 * random.uniform(source) - 1))
    count = max(int(length + random.uniform(source)), 1)
    if dynamics.move == Move.NUTS:
        _nuts(i, p, size, dynamics.max_tree_depth, outcome)
    elif dynamics.move == Move.LANGEVIN:
        _langevin(i, p, batch, dynamics, size, count, outcome)
    elif dynamics.move == Move.METROPOLIS:
        _adjusted(i, p, size, count, decoherence_length, outcome)
    else:
        _unadjusted(i, p, size, count, decoherence_length, dynamics.energy_variance, outcome)
    return outcome


@kernel
def _step_signal(dynamics: Dynamics, outcome: np.ndarray, weights: int) -> float:
    if dynamics.move == Move.METROPOLIS or dynamics.move == Move.NUTS:
        return outcome[_ACCEPTANCE] - dynamics.target_accept
    if outcome[_DIVERGING]:
        return -1.0
    if outcome[_BUDGET] > 0:
        return max((1 - (math.hypot(1, outcome[_ERROR]) - 1) / outcome[_BUDGET]) / 2, -1.0)
    ratio = dynamics.energy_variance * weights / outcome[_ERROR] ** 2
    return min(max(math.log(ratio) / 6, -1.0), 0.5)


@kernel
def advance(
    i: Integrator, p: Conditional, batch: Batch, dynamics: Dynamics, size: float, limit: float,
    steps: float, decoherence_length: float, gains: np.ndarray, weights: np.ndarray,
    scales: np.ndarray, statistics: np.ndarray, gradients: np.ndarray,
) -> float:  # fmt: skip
    """One transition for each of ``gains[draw, thin]``. Returns the step size that it ends with."""
    condition(p)
    evaluate(p)
    for draw in range(len(gains)):
        kept = statistics[draw]
        kept[:] = 0.0
        for gain in gains[draw]:
            if i.cancel[0]:
                return size
            outcome = _move(i, p, batch, dynamics, size, steps, decoherence_length)
            source = random.next_generator(i.stream)
            if random.uniform(source) < dynamics.rescale_rate * steps:
                gibbs.rescale(p, source)
            gibbs.sweep(p, i.stream)
            if dynamics.move == Move.LANGEVIN and outcome[_DIVERGING]:
                size = max(size / 2, 1e-20)
            if gain:
                size *= math.exp(gain * _step_signal(dynamics, outcome, len(p.position)))
                size = min(max(size, 1e-20), limit)
            kept[_ACCEPTANCE] += outcome[_ACCEPTANCE] / gains.shape[1]
            kept[_STEPS] += outcome[_STEPS]
            kept[_ENERGY], kept[_ERROR] = outcome[_ENERGY], outcome[_ERROR]
            for worst in (_DIVERGING, _DEPTH, _AT_LIMIT):
                kept[worst] = max(kept[worst], outcome[worst])
        kept[_LP], kept[_STEP_SIZE] = conditional.joint_log_density(p), size
        kept[_ENERGY] -= kept[_LP]
        assign(weights[draw], p.position)
        assign(scales[draw], p.scales)
        if len(gradients):
            assign(gradients[draw], p.gradient)
    return size
