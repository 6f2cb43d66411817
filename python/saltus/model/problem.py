"""A model joined to data: everything that inference and prediction start from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saltus.model import arguments, arrays, devices
from saltus.model.arrays import PANEL_ROWS
from saltus.model.model import Model
from saltus.model.scaling import Scaling
from saltus.model.table import Layout, Table, lower
from saltus.model.targets import TargetCoding, fit_targets


class Data(NamedTuple):
    """Standardised rows. It mirrors ``Data`` in cpp/core/records.hpp."""

    rows: int
    features: np.ndarray  # [panel, inputs + 1, PANEL_ROWS]; the last column is ones
    targets: np.ndarray | None = None  # [panel, targets + 1, PANEL_ROWS]; the last is the weight
    tallies: np.ndarray | None = None  # [tally, 3]: target, value, total weight

    def part(self, rows: slice) -> "Data":
        """A view of some rows, for prediction. They must start at a panel's start."""
        panels = slice(rows.start // PANEL_ROWS, -(-rows.stop // PANEL_ROWS))
        targets = None if self.targets is None else self.targets[panels]
        return Data(rows.stop - rows.start, self.features[panels], targets, self.tallies)

    def some_rows(self, index: np.ndarray) -> "Data":
        """A copy of the inputs of any rows."""
        padded = np.resize(index, (-(-len(index) // PANEL_ROWS), PANEL_ROWS))
        xp = devices.namespace(self.features)
        panel, lane = map(xp.asarray, np.divmod(padded, PANEL_ROWS))
        gathered = self.features[panel, :, lane]
        return Data(len(index), xp.ascontiguousarray(gathered.transpose(0, 2, 1)))

    def inputs(self) -> np.ndarray:
        """[row, input]."""
        return _unpanel(devices.to_host(self.features), self.rows)[:, :-1]

    def targets_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """[row, target] and [row]."""
        assert self.targets is not None
        columns = _unpanel(self.targets, self.rows)
        return columns[:, :-1], columns[:, -1]


def _unpanel(panels: np.ndarray, rows: int) -> np.ndarray:
    return panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])[:rows]


@dataclass(frozen=True)
class Problem:
    model: Model
    table: Table
    layout: Layout
    columns: tuple[Any, ...] | None  # their names, if X was a data frame
    inputs: Scaling
    targets: TargetCoding
    data: Data

    def new_rows(self, X: Any) -> Data:
        """Rows to predict at. A data frame's columns are matched by name."""
        names = arrays.column_names(X)
        if self.columns is not None and names is not None and names != self.columns:
            missing = [name for name in self.columns if name not in names]
            if missing:
                raise ValueError(f"X lacks the column(s) {missing} that the model was fitted on.")
            X = X[list(self.columns)]
        values = arrays.read_inputs(X)
        if values.shape[1] != self.table.widths[0]:
            shape = X.shape if devices.is_on_gpu(X) else np.shape(X)
            raise ValueError(
                f"X has shape {shape}, but the model needs (rows, {self.table.widths[0]})."
            )
        return Data(len(values), self.inputs.panels("X", values))

    def with_targets(self, data: Data, y: ArrayLike) -> Data:
        shape = (data.rows, int(self.table.widths[0]))
        values = self.targets.encode(arrays.read_column("y", y, shape))
        panels = self.targets.scaling.panels("y", values)
        return data._replace(targets=panels, tallies=np.empty((0, 3)))


def _tallies(takes: str, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A count's normaliser depends on its value. Others need only the total weight."""
    if takes != "counts":
        total = weights.sum(dtype=np.float64)
        return np.array([[k, 0, total] for k in range(values.shape[1])], dtype=np.float64)
    parts = []
    for k, column in enumerate(values.T):
        distinct, where = np.unique(column, return_inverse=True)
        parts.append(np.c_[np.full(len(distinct), k), distinct, np.bincount(where, weights)])
    return np.concatenate(parts)


def prepare(model: Model, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Problem:
    """Checks, standardises and lays out the data. Rows of weight zero are dropped."""
    arguments.instance("model", model, Model, "sl.Model(sl.MLP())")
    inputs = arrays.read_inputs(X)
    shape = getattr(X, "shape", inputs.shape)
    labels = arrays.read_column("y", y, shape)
    weights = arrays.read_weights(sample_weight, shape)
    coding, outputs = fit_targets(model, labels, weights)
    table, layout = lower(model, inputs.shape[1], outputs)

    scaling = Scaling.identity(inputs.shape[1])
    if model.standardize:
        # Without biases, centring would bring an intercept in by the back door.
        scaling = Scaling.fit(inputs, weights, centered=model.network.bias)
    kept = None if weights.all() or not weights.any() else np.flatnonzero(weights)
    values = coding.encode(labels, weights > 0)
    targets = coding.scaling.panels("y", values, kept)
    kept_weights = weights if kept is None else weights[kept]
    padding = len(targets) * PANEL_ROWS - len(kept_weights)
    targets[:, -1] = np.pad(kept_weights, (0, padding)).reshape(-1, PANEL_ROWS)
    tallies = _tallies(model.likelihood.takes, values, weights)
    data = Data(len(kept_weights), scaling.panels("X", inputs, kept), targets, tallies)
    return Problem(model, table, layout, arrays.column_names(X), scaling, coding, data)
