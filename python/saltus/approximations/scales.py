"""Re-estimates learned scales for the approximations, which have no Gibbs sweep.

Each update moves a log scale along the slope of the evidence, or of its lower bound. The step is
the one that solves a normal prior's equation at once: for the evidence, it is MacKay's (1992) rule
``scale² = sum of squares / effective number of parameters``.
"""

from typing import Any

import numpy as np

from saltus import arguments
from saltus.lowering.binding import LoweredModel
from saltus.lowering.program import span_of

_MAX_CHANGE = 4.0  # of a variance, in one update
# An approximate count of effective parameters may exceed the rows.
_LEAST_FREE_SHARE = 0.1


def update_scales(
    lowered: LoweredModel, scales: np.ndarray, slopes: np.ndarray, rows: float, effective: Any
) -> float:
    """Moves one chain's learned scales in place, and returns the largest change of a log scale.

    Args:
        slopes: The joint density's, in each log scale.
        rows: Their total weight.
        effective: For the evidence, each weight's share of the effective parameters. Without it,
            the slopes are already those of the objective.
    """
    program, slopes, counts = lowered.program, slopes.copy(), np.zeros(len(scales))
    for group in program.groups:
        for run, members in program.scale_levels(group):
            counts[run] = members
            if effective is not None:
                counts[run] = effective[span_of(group)].reshape(-1, members).sum(axis=1)
            slopes[run] += members - counts[run]
    if lowered.likelihood.scale_name:
        noise, used = program.noise_span, 0.0
        if effective is not None and lowered.likelihood.additive_noise:
            used = effective.sum() / program.targets
        used = min(used, (1 - _LEAST_FREE_SHARE) * rows)
        above_floor = (scales[noise] / program.noise_scales(scales)) ** 2
        slopes[noise] += used * above_floor
        counts[noise] = (rows - used) * above_floor
    # The 2 stands for the hyperprior's curvature. It changes the path, and not where it ends.
    ratio = np.clip(1 + np.nan_to_num(slopes) / (counts + 2), 1 / _MAX_CHANGE, _MAX_CHANGE)
    change = np.where(program.learned, np.sqrt(ratio), 1.0)
    # A group's scale and its inputs' or weights' own would all make up the same shortfall.
    for group in program.groups:
        for run, _ in program.scale_levels(group)[1:]:
            change[group["scale"]] **= 0.5
            change[run] **= 0.5
    scales[:] = (scales * change).clip(arguments.SMALLEST, arguments.LARGEST)
    return float(np.abs(np.log(change)).max())
