"""Levenberg-Marquardt steps to a mode, in turn with re-estimates of the scales."""

import numpy as np

from saltus.backends.contract import Draws
from saltus.inference import curvature
from saltus.inference.runner import Runner
from saltus.inference.scales import evaluate, update_scales

_MAX_ITERATIONS = 200
_BUDGET = 3e11  # multiply-adds, for all iterations
# As a share of the mean curvature. The least keeps rounding out of directions that nothing holds.
_LEAST_DAMPING, _MOST_DAMPING = 1e-10, 1e3
_SETTLED_GAIN, _SETTLED_SCALES = 1e-4, 1e-3


def descend(runner: Runner, chain: int, units: np.ndarray, rows: int, regularised: bool) -> None:
    """Improves one chain in place, with the curvature of so many rows. Priors must be normal."""
    problem, engine, chains = runner.problem, runner.engine, runner.state.chains
    table, data, some = problem.table, problem.data, problem.subsample(rows)
    weights, scales, damping = chains.weights[chain], chains.scales[chain], _LEAST_DAMPING
    cost = curvature.cost_of_row(problem) * rows + table.size**3 + 3 * table.size * data.rows
    for _ in range(int(np.clip(_BUDGET / cost, 5, _MAX_ITERATIONS))):
        runner.status.advance(0)
        draw = Draws(weights[None], table.noise_scales(scales[None]))
        matrix = curvature.gauss_newton(problem, engine, some, draw)
        prior_scales, here = table.weight_scales(scales), evaluate(engine, data, weights, scales)
        gradient = here.weight_gradient[0].astype(np.float64)
        typical, gain = np.mean(matrix.diagonal() * units**2) / units**2, 0.0
        while damping <= _MOST_DAMPING:
            damped = (prior_scales**-2 + damping * typical) ** -0.5
            step = curvature.Full(matrix, damped).solve(gradient)
            there, gain = evaluate(engine, data, weights + step, scales), step @ gradient / 2
            # A gain that small is lost in the density's rounding, but not in the gradient's.
            allowance = _SETTLED_GAIN * (gain < _SETTLED_GAIN)
            if there.log_density[0] + allowance > here.log_density[0]:
                weights[:], here = there.weights[0], there
                damping = max(damping / 5, _LEAST_DAMPING)
                break
            damping *= 10
        shares = curvature.Full(matrix, prior_scales).shares() if regularised else None
        change = update_scales(table, scales, here.scale_gradient[0], data.total_weight, shares)
        if change < _SETTLED_SCALES and (gain < _SETTLED_GAIN or damping > _MOST_DAMPING):
            return
        damping = min(damping, _MOST_DAMPING)
