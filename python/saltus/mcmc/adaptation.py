"""Warm-up's windows, and the metric, trajectory length and step size that they give."""

import itertools
import math

import numpy as np

from saltus.backends.blas import single_threaded_blas
from saltus.backends.contract import Chains, Trace
from saltus.fitting.start import Guesses
from saltus.lowering.program import Program

# How far a hidden network's metric trusts one weight's curvature over its group's. Units trade
# places as a chain moves, so a metric that fits one moment closely soon fits badly.
_OWN_CURVATURE_POWER = 0.3
_LEAST_CURVATURE = 0.03  # of the group's: a dead unit may come back to life
_DRAWS_FOR_LENGTH = 16
_MIN_DRAWS = 4
_MAX_WINDOWS = 8
_DRAWS_FOR_SETTLING = 8

_MAX_WEIGHTS_FOR_DIRECTIONS, _MAX_DRAWS_FOR_DIRECTIONS = 4096, 320
_MAX_RANK = 256
_WORTHWHILE_STRETCH = 1.3
_RIDGE = 1e-9  # in units where the stiffest directions have a variance near 1
# Of a Gaussian's period, a quarter makes the next draw independent.
_CROSSING_TIME = math.pi / 2


def draws_for_directions(program: Program) -> int:
    """How many draws a window keeps for a low-rank or dense metric; 0 if it stays diagonal.

    Only a linear model's curvature holds still. In a hidden network the stiff directions turn as
    the chain moves, and shrinking 8 to 24 of them was measured to mix no better.
    """
    if not program.is_linear or not 1 < program.size <= _MAX_WEIGHTS_FOR_DIRECTIONS:
        return 0
    return min(3 * program.size + 64, _MAX_DRAWS_FOR_DIRECTIONS)


def guess_metric(chains: Chains, guesses: Guesses) -> None:
    chains.curvature = np.tile(guesses.curvature.astype(np.float32), (len(chains.weights), 1))


def windows(total: int, shortest: int) -> list[range]:
    """Later windows are longer, since their estimates count for more."""
    count = min(max(total // shortest, 1), _MAX_WINDOWS)
    edges = np.unique(np.round(total * np.linspace(0, 1, count + 1) ** 1.5).astype(int))
    return [range(*pair) for pair in itertools.pairwise(edges.tolist())]


def window_thinning(program: Program, sweeps: int) -> int:
    return math.ceil(sweeps / (draws_for_directions(program) or _DRAWS_FOR_LENGTH))


def window_trace(program: Program, chains: Chains, gains: np.ndarray) -> Trace:
    trace = Trace.tuning(chains, gains)
    gradients = np.empty_like(trace.weights) if draws_for_directions(program) else None
    return trace._replace(squared_gradients=np.zeros_like(chains.weights), gradients=gradients)


def settling_gains(count: int) -> np.ndarray:
    """For Robbins-Monro control of the log step size."""
    return 2 / (np.arange(count) + 6) ** 0.7


def in_draws(gains: np.ndarray) -> np.ndarray:
    """[draw, thin], with the few that are left over dropped."""
    draws = min(len(gains), _DRAWS_FOR_SETTLING)
    return gains[: len(gains) // draws * draws].reshape(draws, -1)


def settle(chains: Chains, trace: Trace, pooled: bool) -> None:
    """Sets the step size to its geometric mean over the trace."""
    log_step_size = np.log(trace.statistic("step_size")).mean(axis=1)
    chains.step_size[:] = np.exp(np.median(log_step_size) if pooled else log_step_size)


def _smoothed(program: Program, measured: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Shrinks the curvature, in each group, towards a multiple of the guess."""
    if program.is_linear:
        return measured
    starts, sizes = program.groups["start"], program.groups["inputs"] * program.groups["outputs"]
    tiny = np.finfo(np.float64).tiny
    ratio = measured / (guess + tiny)
    typical = np.repeat(np.add.reduceat(ratio, starts, axis=1) / sizes, sizes, axis=1)
    own = np.maximum(ratio / (typical + tiny), _LEAST_CURVATURE)
    return guess * typical * own**_OWN_CURVATURE_POWER


def _mass(program: Program, curvature: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """One over the square of the widths in cpp/core/metric.hpp."""
    return program.stiffness(scales) * curvature + program.weight_scales(scales) ** -2


def unadjusted_step_limit(program: Program, chains: Chains, tolerance: float) -> np.ndarray:
    """The largest step at which unadjusted moves do not make a learned scale run away.

    Isokinetic steps of size h inflate the variance of a weight that only its prior holds by h²/12.
    They do so on nearly circular orbits, with no energy error to show for it. Gibbs follows the
    inflated weights, and the next steps inflate them again. Over n such weights, that takes
    n h²/24 from the shape of the Gamma that should pull the scale back. ``tolerance`` bounds it.
    """
    assert chains.curvature is not None
    prior = program.weight_scales(chains.scales) ** -2
    shares = prior / (program.stiffness(chains.scales) * chains.curvature + prior)
    held_by_prior = np.add.reduceat(shares, program.groups["start"], axis=1)
    each = program.learned
    learned = [any(each[run.start] for run, _ in program.scale_levels(g)) for g in program.groups]
    # Beyond a step of about 1, the expansion above no longer holds even for a fixed scale.
    return np.sqrt(24 * tolerance / (np.max(held_by_prior * learned, axis=1) + 24 * tolerance))


def _principal_stretches(
    positions: np.ndarray, forces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Directions, and the posterior's width along each, from centred draws and their gradients.

    The covariance C solves C cov(forces) C = cov(positions), within the span of the draws. For a
    Gaussian that is exact however badly the chain has mixed, since force = -precision @ position.
    """
    basis = np.eye(positions.shape[1])
    if 2 * len(positions) < len(basis):
        basis = np.linalg.qr(np.r_[positions, forces].T)[0]
    ridge = _RIDGE * np.eye(basis.shape[1])
    spread, pull = (
        (part @ basis).T @ (part @ basis) / len(part) + ridge for part in (positions, forces)
    )

    values, vectors = np.linalg.eigh(pull)
    roots = np.sqrt(np.maximum(values, _RIDGE))
    values, inner = np.linalg.eigh((vectors * roots).T @ spread @ (vectors * roots))
    factor = (vectors / roots) @ (inner * np.maximum(values, _RIDGE**2) ** 0.25)
    vectors, stretches, _ = np.linalg.svd(factor)

    order = np.argsort(-np.abs(np.log(stretches)))[:_MAX_RANK]
    order = order[np.abs(np.log(stretches[order])) > np.log(_WORTHWHILE_STRETCH)]
    return (basis @ vectors[:, order]).T, stretches[order]


def _set_directions(
    chains: Chains, positions: np.ndarray, forces: np.ndarray, pooled: bool
) -> None:
    count, draws, size = positions.shape
    if pooled:
        # The last draws of every chain, or of as many chains as are needed.
        most = max(4 * size, draws)
        positions = positions.transpose(1, 0, 2).reshape(1, -1, size)[:, -most:]
        forces = forces.transpose(1, 0, 2).reshape(1, -1, size)[:, -most:]
    with single_threaded_blas():
        found = [_principal_stretches(*pair) for pair in zip(positions, forces, strict=True)]
    # Kernels take four directions at a time. Padding in fours keeps one chain's rounding from
    # depending on another's rank.
    rank = 4 * math.ceil(max(len(stretch) for _, stretch in found) / 4)
    chains.directions = np.zeros((count, rank, size), dtype=np.float32)
    chains.stretch = np.ones((count, rank), dtype=np.float32)
    for chain in range(count):
        directions, stretch = found[0 if pooled else chain]
        chains.directions[chain, : len(stretch)] = directions
        chains.stretch[chain, : len(stretch)] = stretch


def _crossing_time(chains: Chains, positions: np.ndarray) -> np.ndarray:
    """From the spread of the draws in the sampler's coordinates. Wide ones count the most.

    A chain that is still diffusing spreads further in every window, so its length keeps growing.
    """
    along = np.einsum("crj,cdj->cdr", chains.directions, positions)
    along = along * (1 / chains.stretch - 1)[:, None]
    whitened = positions + np.einsum("cdr,crj->cdj", along, chains.directions)
    variance = np.mean(whitened**2, axis=1)
    variance = variance.astype(np.float64)
    return _CROSSING_TIME * np.sqrt(np.sum(variance**2, axis=1) / (variance.sum(axis=1) + 1e-300))


def update(
    program: Program, chains: Chains, trace: Trace, guesses: Guesses, pooled: bool
) -> np.ndarray:
    """Sets the chains' metric, and a step size to match. Returns their crossing times, or 0."""
    assert trace.squared_gradients is not None
    assert chains.curvature is not None
    steps = trace.statistic("n_steps").sum(axis=1)
    measured = trace.squared_gradients / steps[:, None]
    # A chain that only diverged, or whose gradient overflowed, has learned nothing.
    learned = np.isfinite(measured).all(axis=1) & trace.statistic("acceptance_rate").any(axis=1)
    measured = np.where(learned[:, None], measured, chains.curvature)
    if pooled:
        measured[:] = measured.mean(axis=0)
    curvature = _smoothed(program, measured, guesses.curvature).clip(0, 1e37)

    # The stiffest mode is unknown, so the step size follows the mean stiffness.
    curvatures = np.stack([measured, chains.curvature, curvature])
    hessian, before, mass = _mass(program, curvatures, chains.scales)
    chains.step_size *= np.sqrt(np.sum(hessian / before, axis=1) / np.sum(hessian / mass, axis=1))
    chains.curvature = curvature.astype(np.float32)
    if pooled:
        chains.step_size[:] = np.median(chains.step_size)
    if trace.weights.shape[1] < _MIN_DRAWS:
        return np.zeros(len(steps))

    own_widths = _mass(program, curvature[:, None], trace.scales) ** -0.5
    widths = np.sqrt(np.mean(own_widths**2, axis=1, keepdims=True))
    positions = (trace.weights - trace.weights.mean(axis=1, keepdims=True)) / widths
    if trace.gradients is not None:
        forces = np.nan_to_num(trace.gradients * own_widths, posinf=0, neginf=0)
        _set_directions(chains, positions, forces - forces.mean(axis=1, keepdims=True), pooled)
    length = _crossing_time(chains, positions)
    return np.full_like(length, np.median(length)) if pooled else length
