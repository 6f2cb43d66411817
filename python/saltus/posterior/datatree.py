"""A run in ArviZ's schema."""

import numpy as np

from saltus.lowering.binding import BoundModel
from saltus.posterior.fit import Fit

try:
    import xarray
except ImportError as error:
    raise ImportError("to_datatree needs xarray: install Saltus with its arviz extra.") from error

_DRAW = ("chain", "draw")


def to_datatree(fit: Fit, pointwise: bool) -> xarray.DataTree:
    lowered, weights, scales = fit.lowered, fit.named_weights(fit.weights), fit.named_scales()
    chains, draws = fit.weights.shape[:2]
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    variables = {k: (_DRAW + block.dims, weights[k]) for k, block in lowered.layout.weights.items()}
    learned = lowered.program.learned
    for name, block in lowered.layout.scales.items():
        if learned[block.start]:
            key = name if block.role == "noise" else f"scale_{name}"
            variables[key] = _DRAW + block.dims, scales[name]
    inputs = {"units_0": [str(name) for name in lowered.columns]} if lowered.columns else {}

    groups = {
        "posterior": xarray.Dataset(variables, coords | inputs, {"inference_library": "saltus"}),
        "sample_stats": xarray.Dataset({k: (_DRAW, v) for k, v in fit.stats.items()}, coords),
    }
    if not isinstance(lowered, BoundModel):
        return xarray.DataTree.from_dict(groups)
    coding = lowered.targets
    y = lowered.observed(lowered.data)[0]
    y = y if coding.classes is None or np.isnan(y).any() else coding.classes[y.astype(int)]
    observed = (("row", "target"), y) if coding.count > 1 else (("row",), y[:, 0])
    groups["observed_data"] = xarray.Dataset({"y": observed})
    if pointwise:
        values = np.empty((chains * draws, lowered.data.rows))
        for rows, piece in fit.predictor(lowered.data).pieces():
            values[:, rows] = piece.log_likelihood()
        values = fit.by_chain(values)
        groups["log_likelihood"] = xarray.Dataset({"y": ((*_DRAW, "row"), values)}, coords)
    return xarray.DataTree.from_dict(groups)
