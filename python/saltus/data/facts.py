"""The rows of the kernels' general path: latent values, and what is known beside them."""

import numpy as np

from saltus.data.arrays import PANEL_ROWS, refuse
from saltus.data.observations import Observations
from saltus.data.rows import Fact
from saltus.data.scaling import TOO_FAR
from saltus.data.targets import TargetCoding, per_target


def _panels(facts: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
    """From [fact, row, target]."""
    rows = np.arange(facts.shape[1]) if kept is None else kept
    rows = np.pad(rows, (0, -len(rows) % PANEL_ROWS), "edge").reshape(-1, PANEL_ROWS)
    panels = facts[:, rows].transpose(1, 0, 3, 2).astype(np.float32, order="C")
    return panels.reshape(len(rows), -1, PANEL_ROWS)


def _sizes(coding: TargetCoding, given: Observations, rows: int) -> np.ndarray:
    name = "trials" if given.exposure is None else "exposure"
    return per_target(name, 1.0 if given.size is None else given.size, (rows, coding.count))


def of_new_rows(coding: TargetCoding, given: Observations) -> np.ndarray:
    """For rows that have a size, and no target."""
    facts = np.zeros((len(Fact), len(given.size), coding.count))
    facts[Fact.SIZE] = _sizes(coding, given, len(given.size))
    return _panels(facts, None)


def of_targets(
    coding: TargetCoding, given: Observations, values: np.ndarray, kept: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Panels of the latent values, with a spare column, and of the facts.

    Args:
        values: What ``coding`` has encoded ``given.y`` as.
    """
    likelihood, (center, sd) = coding.likelihood, (coding.scaling.center, coding.scaling.sd)
    lower, size = values.astype(np.float64), _sizes(coding, given, len(values))
    upper = lower if given.y_upper is None else given.y_upper.reshape(lower.shape)
    present = ~np.isnan(lower) & ~(np.isinf(lower) & np.isinf(upper))
    if "trials" in likelihood.columns:
        refuse("y", given.y, (lower > size).reshape(given.y.shape), "is more than its trials")
    with np.errstate(all="ignore"):
        ends = np.where(
            present, (np.clip([lower, upper], *likelihood.support.ends) - center) / sd, np.nan
        )
        if coding.warps:
            parts = [warp.ends(lower[:, k], upper[:, k]) for k, warp in enumerate(coding.warps)]
            low, high, constant = np.stack(parts, axis=-1)
        else:
            low, high = likelihood.latent(ends)
            constant = np.where(high > low, 0, likelihood.constant(ends[0], size) - np.log(sd))
            # Where float32 cannot tell the ends apart, the density serves.
            short = (high > low) & (high.astype(np.float32) == low.astype(np.float32))
            gain = np.log(high - low)
            constant = np.where(short, gain, constant)
    zero = (lower == 0) & likelihood.hurdle
    low, constant = np.where(present & ~zero, (low, constant), 0)
    high = np.where(zero, -1, np.where(present, high, 0))
    far = (np.abs(low) > 1e15) & np.isfinite(low) & (given.sample_weight[:, None] > 0)
    refuse("y", given.y, far.reshape(given.y.shape), TOO_FAR)
    latent = _panels(np.c_[low, np.zeros(len(low))][None], kept)
    return latent, _panels(np.array([high, size, constant, present, *ends]), kept)
