"""Re-estimates learned scales for the approximations, which have no Gibbs sweep.

Each update moves a log scale along the slope of the evidence, or of its lower bound. The step is
the one that solves a normal prior's equation at once: for the evidence, it is MacKay's (1992) rule
``scale² = sum of squares / effective number of parameters``.
"""

from collections.abc import Iterator

import numpy as np

from saltus.backends.contract import Engine, Evaluation
from saltus.model import arguments
from saltus.model.data import Data
from saltus.model.table import ABSENT, Table

_MAX_CHANGE = 4.0  # of a variance, in one update
# An approximate count of effective parameters may exceed the rows.
_LEAST_FREE_SHARE = 0.1


def evaluate(engine: Engine, data: Data, weights: np.ndarray, scales: np.ndarray) -> Evaluation:
    """At some weights, [point, size] or [size], under one set of scales."""
    weights = np.array(weights, dtype=np.float32, ndmin=2, order="C")
    evaluation = Evaluation.at(weights, np.tile(scales, (len(weights), 1)))
    engine.value_and_grad(data, evaluation)
    return evaluation


def _under_each_scale(table: Table, values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of prior scales, with the sum of ``values`` over the weights under each."""
    for start, inputs, outputs, _, scale, by_input, by_weight in table.groups.tolist():
        block = values[start : start + inputs * outputs].reshape(inputs, outputs)
        for first, sums in (
            (scale, block.sum()),
            (by_input, block.sum(axis=1)),
            (by_weight, block),
        ):
            if first != ABSENT:
                yield slice(first, first + sums.size), sums.ravel()


def update_scales(
    table: Table, scales: np.ndarray, slopes: np.ndarray, rows: float, shares: np.ndarray | None
) -> float:
    """Moves one chain's learned scales in place, and returns the largest change of a log scale.

    Args:
        slopes: The joint density's, in each log scale.
        rows: Their total weight.
        shares: For the evidence, how far the data determine each weight. Without them, the slopes
            are already those of the objective.
    """
    slopes, counts = slopes.copy(), np.zeros(len(scales))
    for run, count in _under_each_scale(table, np.ones(table.size) if shares is None else shares):
        counts[run] = count
    for run, count in _under_each_scale(table, np.ones(table.size)):
        slopes[run] += count - counts[run]
    if table.noise != ABSENT:
        noise = slice(table.noise, None)
        used = (
            0.0
            if shares is None or not table.has_additive_noise
            else shares.sum() / len(table.floors)
        )
        used = min(used, (1 - _LEAST_FREE_SHARE) * rows)
        above_floor = (scales[noise] / table.noise_scales(scales)) ** 2
        slopes[noise] += used * above_floor
        counts[noise] = (rows - used) * above_floor
    # The 2 stands for the hyperprior's curvature. It changes the path, and not where it ends.
    ratio = np.clip(1 + np.nan_to_num(slopes) / (counts + 2), 1 / _MAX_CHANGE, _MAX_CHANGE)
    change = np.where(table.learned, np.sqrt(ratio), 1.0)
    # A group's scale and its inputs' or weights' own would all make up the same shortfall.
    for _, inputs, outputs, _, scale, by_input, by_weight in table.groups.tolist():
        for first, count in ((by_input, inputs), (by_weight, inputs * outputs)):
            if first != ABSENT:
                change[scale] **= 0.5
                change[first : first + count] **= 0.5
    scales[:] = (scales * change).clip(arguments.SMALLEST, arguments.LARGEST)
    return float(np.abs(np.log(change)).max())
