"""Levenberg-Marquardt steps to a mode, in turn with re-estimates of the scales."""

from typing import Any

import numpy as np

from saltus.approximations import curvature
from saltus.approximations.scales import update_scales
from saltus.backends.contract import Draws, Engine, evaluate
from saltus.fitting.progress import Status
from saltus.lowering.binding import BoundModel

_MAX_ITERATIONS = 200
_BUDGET = 3e11  # multiply-adds, for all iterations
# As a share of the mean curvature. The least keeps rounding out of directions that nothing holds.
_LEAST_DAMPING, _MOST_DAMPING = 1e-10, 1e3
_SETTLED_GAIN, _SETTLED_SCALES = 1e-4, 1e-3


def descend(
    bound: BoundModel, engine: Engine, status: Status, point: Any, sizes: np.ndarray, rows: int
) -> None:
    """Improves a ``point`` of weights and scales in place, with the curvature of so many rows.

    Only dense layers move. Priors must be normal or flat. ``sizes`` are the weights' typical ones.
    """
    program, data, some = bound.program, bound.data, bound.subsample(rows)
    (weights, scales), damping = point, _LEAST_DAMPING
    free = curvature.covered(bound)
    sizes, step = sizes[free], np.zeros(program.size)
    cost = curvature.cost_of_row(bound) * rows + len(sizes) ** 3 + 3 * program.products * data.rows
    for _ in range(int(np.clip(_BUDGET / cost, 5, _MAX_ITERATIONS))):
        status.advance(0)
        draw = Draws(weights[None], program.noise_scales(scales[None]))
        matrix = curvature.gauss_newton(bound, engine, some, draw)
        prior_scales, here = program.weight_scales(scales), evaluate(engine, data, weights, scales)
        gradient = here.weight_gradient[0].astype(np.float64)
        typical, gain = np.mean(matrix.diagonal() * sizes**2) / sizes**2, 0.0
        while damping <= _MOST_DAMPING:
            damped = (prior_scales[free] ** -2 + damping * typical) ** -0.5
            step[free] = curvature.Full(matrix, damped).solve(gradient[free])
            there, gain = evaluate(engine, data, weights + step, scales), step @ gradient / 2
            # A gain that small is lost in the density's rounding, but not in the gradient's.
            allowance = _SETTLED_GAIN * (gain < _SETTLED_GAIN)
            if there.log_density[0] + allowance > here.log_density[0]:
                weights[:], here = there.weights[0], there
                damping = max(damping / 5, _LEAST_DAMPING)
                break
            damping *= 10
        effective = None
        if program.has_priors:
            dense = curvature.Full(matrix, prior_scales[free])
            effective = curvature.completed(dense, bound, engine, draw, prior_scales).effective()
        change = update_scales(bound, scales, here.scale_gradient[0], data.total_weight, effective)
        if change < _SETTLED_SCALES and (gain < _SETTLED_GAIN or damping > _MOST_DAMPING):
            return
        damping = min(damping, _MOST_DAMPING)
