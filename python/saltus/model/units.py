"""Weights between standardised units and the data's: the scalings fold into the outer layers."""

from collections.abc import Mapping

import numpy as np

from saltus.model.likelihoods import Observation
from saltus.model.problem import Setup
from saltus.model.scaling import Scaling


def _output_scaling(problem: Setup) -> Scaling:
    """``output in the data's units = center + spread * standardised output``."""
    table, scaling = problem.table, problem.targets.scaling
    if table.likelihood in (Observation.CATEGORICAL, Observation.CUSTOM):
        return Scaling.identity(table.widths[-1])
    if problem.model.likelihood.observation == Observation.HETEROSCEDASTIC:
        log_sd_center = np.log(scaling.spread) * table.bias
        ones = np.ones_like(scaling.spread)
        return Scaling(np.r_[scaling.center, log_sd_center], np.r_[scaling.spread, ones])
    return Scaling(scaling.center + table.shifts, scaling.spread)


def to_data_units(problem: Setup, flat: np.ndarray, group: str) -> np.ndarray:
    """One group of the weights [..., size]. It is a view if its units need no change."""
    blocks = problem.layout.weights
    values = blocks[group].of(flat)
    if not problem.model.standardize:
        return values
    inputs = problem.inputs
    if group == "w0":
        values = values * inputs.inverse_spread[:, None]
    elif group == "b0":
        offset = inputs.center * inputs.inverse_spread
        values = values - np.einsum("i,...io->...o", offset, blocks["w0"].of(flat))
    if int(group[1:]) == len(problem.model.network.hidden):
        outputs = _output_scaling(problem)
        values = values * outputs.spread + (outputs.center if group[0] == "b" else 0)
    return values


def from_data_units(problem: Setup, groups: Mapping[str, np.ndarray]) -> np.ndarray:
    """The standardised weights [chain, size], from each group [chain, ...] in the data's units."""
    parts = {name: np.array(groups[name], dtype=np.float64) for name in problem.layout.weights}
    last, outputs = len(problem.model.network.hidden), _output_scaling(problem)
    if problem.table.bias:
        parts[f"b{last}"] = (parts[f"b{last}"] - outputs.center) / outputs.spread
    parts[f"w{last}"] /= outputs.spread
    if problem.table.bias:
        parts["b0"] += np.einsum("i,cio->co", problem.inputs.center, parts["w0"])
    parts["w0"] *= problem.inputs.spread[:, None]
    return np.concatenate([part.reshape(len(part), -1) for part in parts.values()], axis=1)
