"""The twin of cpp/core/metric.hpp and integrator.hpp."""

import math
from typing import Any, NamedTuple

import numpy as np

from saltus.backends.contract import Chains
from saltus.backends.numba.conditional import Conditional, evaluate, update_stiffness
from saltus.backends.numba.jit import kernel, reduction
from saltus.backends.numba.random import draw_normals

DIVERGENCE_THRESHOLD = 1000.0


class Integrator(NamedTuple):
    """One chain's dynamics. Arrays that are empty are not in use."""

    isokinetic: bool
    stream: np.ndarray
    cancel: np.ndarray
    curvature: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray
    squared_gradients: np.ndarray
    velocity: np.ndarray
    widths: np.ndarray
    force: np.ndarray
    scratch: np.ndarray

    @classmethod
    def of(
        cls, chains: Chains, chain: int, isokinetic: bool, squares: Any, cancel: np.ndarray
    ) -> "Integrator":
        size, unused = chains.weights.shape[1], np.empty(0, dtype=np.float32)
        return cls(
            isokinetic=isokinetic and size > 1,
            stream=stream_of(chains, chain),
            cancel=cancel,
            curvature=unused if chains.curvature is None else chains.curvature[chain],
            directions=chains.directions[chain],
            stretch=chains.stretch[chain],
            squared_gradients=unused if squares is None else squares[chain],
            velocity=chains.velocity[chain],
            widths=np.ones(size),
            force=np.empty(size),
            scratch=np.empty(-(-size // 64) * 64),
        )


def stream_of(chains: Chains, chain: int) -> np.ndarray:
    words = chains.seed, int(chains.identity[chain]), int(chains.events[chain])
    return np.array(words, np.uint64)


@reduction
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += np.float64(a[j]) * b[j]
    return total


@kernel
def assign(to: np.ndarray, source: np.ndarray) -> None:
    for j in range(len(to)):
        to[j] = source[j]


@kernel
def _apply_stretch(i: Integrator, vector: np.ndarray) -> None:
    for r, direction in enumerate(i.directions):
        change = (i.stretch[r] - 1) * dot(direction, vector)
        for j in range(len(direction)):
            vector[j] += change * direction[j]


@kernel
def update_force(i: Integrator, p: Conditional) -> None:
    force, widths, gradient = i.force, i.widths, p.gradient
    for j in range(len(force)):
        force[j] = widths[j] * gradient[j]
    _apply_stretch(i, force)


@kernel
def follow_scales(i: Integrator, p: Conditional) -> None:
    update_stiffness(p)
    for j, curvature in enumerate(i.curvature):
        i.widths[j] = 1 / math.sqrt(p.stiffness[j] * curvature + p.inverse_scales[j] ** 2)
    update_force(i, p)


@kernel
def refresh(i: Integrator, persistence: float) -> None:
    v, normals, fresh = i.velocity, i.scratch, math.sqrt(1 - persistence**2)
    draw_normals(i.stream, normals)
    for j in range(len(v)):
        v[j] = (persistence * v[j] if persistence > 0 else 0.0) + fresh * normals[j]
    if i.isokinetic:
        correction = math.sqrt(len(v) / dot(v, v))
        for j in range(len(v)):
            v[j] *= correction


@kernel
def kinetic_energy(i: Integrator) -> float:
    return 0.0 if i.isokinetic else dot(i.velocity, i.velocity) / 2


@kernel
def _kick(i: Integrator, time: float) -> float:
    v, f, size = i.velocity, i.force, len(i.velocity)
    speed, along, strength = math.sqrt(dot(v, v)), dot(v, f), math.sqrt(dot(f, f))
    keep, pull, change = 1.0, time, time * along + (time * strength) ** 2 / 2
    if i.isokinetic and strength != 0:
        strength = math.copysign(strength, time)
        cosine = min(max(along / (speed * strength), -1.0), 1.0)
        turn = time * strength * math.sqrt(size) / (size - 1)
        decay = math.exp(-turn)
        denominator = (1 + cosine) + (1 - cosine) * decay**2
        unit = math.sqrt(size) / denominator
        keep = unit * 2 * decay / speed
        pull = unit * (1 - decay) * (1 + decay + cosine * (1 - decay)) / strength
        change = (size - 1) * (turn + math.log(denominator / 2))
    for j in range(size):
        v[j] = keep * v[j] + pull * f[j]
    return change


@kernel
def step(i: Integrator, p: Conditional, time: float) -> float:
    """Returns the change in energy."""
    change = p.log_density[0] + _kick(i, time / 2)
    position, widths, bent = p.position, i.widths, i.scratch[: len(i.velocity)]
    assign(bent, i.velocity)
    _apply_stretch(i, bent)
    for j in range(len(position)):
        position[j] += time * widths[j] * bent[j]
    evaluate(p)
    update_force(i, p)
    return change + _kick(i, time / 2) - p.log_density[0]


@kernel
def langevin_step(i: Integrator, p: Conditional, time: float, momentum: float) -> float:
    """Returns the kick's work."""
    v, normals, widths, position, gradient = i.velocity, i.scratch, i.widths, p.position, p.gradient
    work, fresh = 0.0, math.sqrt(1 - momentum**2)
    draw_normals(i.stream, normals)
    for j in range(len(v)):
        impulse = time * widths[j] * gradient[j]
        kicked = v[j] + impulse
        v[j] = momentum * kicked + fresh * normals[j]
        position[j] += time * widths[j] * (kicked + v[j]) / 2
        work += impulse * (kicked - impulse / 2)
    return work


@kernel
def add_squared_gradient(i: Integrator, p: Conditional) -> None:
    squared_gradients, gradient, stiffness = i.squared_gradients, p.data_gradient, p.stiffness
    for j in range(len(squared_gradients)):
        squared_gradients[j] += gradient[j] ** 2 / stiffness[j]


@kernel
def diverged(error: float, threshold: float) -> bool:
    return not -math.inf < error < threshold
