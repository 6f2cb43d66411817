"""A run in ArviZ's schema."""

import numpy as np

from saltus.model.problem import Problem
from saltus.posterior.record import Record

try:
    import xarray
except ImportError as error:
    raise ImportError("to_datatree needs xarray: install Saltus with its arviz extra.") from error

_DRAW = ("chain", "draw")


def _dimensions(group: str, extra_axes: int) -> tuple[str, ...]:
    """Layer k joins ``units_k`` to ``units_k+1``. Names of scales start with their group's."""
    if group[0] not in "wb":
        return _DRAW + ("target",) * extra_axes
    layer = int(group.split("_")[0][1:])
    both = f"units_{layer}", f"units_{layer + 1}"
    return _DRAW + (both if group[0] == "w" else both[1:])[:extra_axes]


def to_datatree(
    record: Record, weights: dict[str, np.ndarray], scales: dict[str, np.ndarray], pointwise: bool
) -> xarray.DataTree:
    problem = record.problem
    chains, draws = record.weights.shape[:2]
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    variables = {name: (_dimensions(name, v.ndim - 2), v) for name, v in weights.items()}
    for name, values in scales.items():
        if problem.table.learned[problem.layout.scales[name].start]:
            key = f"scale_{name}" if name[0] in "wb" else name
            variables[key] = _dimensions(name, values.ndim - 2), values
    inputs = {"units_0": [str(name) for name in problem.columns]} if problem.columns else {}

    groups = {
        "posterior": xarray.Dataset(variables, coords | inputs, {"inference_library": "saltus"}),
        "sample_stats": xarray.Dataset({k: (_DRAW, v) for k, v in record.stats.items()}, coords),
    }
    if not isinstance(problem, Problem):
        return xarray.DataTree.from_dict(groups)
    coding = problem.targets
    y = problem.data.targets_and_weights()[0] * coding.scaling.spread + coding.scaling.center
    y = y if coding.classes is None else coding.classes[y.astype(int)]
    observed = (("row", "target"), y) if coding.count > 1 else (("row",), y[:, 0])
    groups["observed_data"] = xarray.Dataset({"y": observed})
    if pointwise:
        values = np.empty((chains * draws, problem.data.rows))
        for rows, piece in record.mixture(problem.data).pieces():
            values[:, rows] = piece.log_likelihood()
        values = record.by_chain(values)
        groups["log_likelihood"] = xarray.Dataset({"y": ((*_DRAW, "row"), values)}, coords)
    return xarray.DataTree.from_dict(groups)
