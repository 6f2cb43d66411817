"""A model joined to data: everything that inference and prediction start from."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from saltus.model import arguments, arrays, devices, sparse
from saltus.model.arrays import PANEL_ROWS
from saltus.model.data import ELEMENTS, Data, Sparse, Strided
from saltus.model.model import Model
from saltus.model.scaling import Scaling
from saltus.model.table import Layout, Outputs, Table, lower
from saltus.model.targets import TargetCoding, distinct, fit_targets

# A memory map of more than this is never copied.
_COPIED_BYTES = 1 << 28


class Encoding(Protocol):
    """An estimator's way from a raw table to the network's inputs."""

    @property
    def names(self) -> tuple[Any, ...]:
        """Of the table's columns."""

    @property
    def named(self) -> bool:
        """Whether those are a data frame's, and not just places."""

    @property
    def owners(self) -> np.ndarray:
        """The column that each input comes from."""

    def transform(self, X: Any) -> Any: ...

    def slopes(self, X: Any) -> np.ndarray:
        """[row, input], of each input in its column. It needs one input for each column."""


@dataclass(frozen=True)
class Setup:
    """What a model has learned about its data before any fitting. It holds none of the rows."""

    model: Model
    table: Table
    layout: Layout
    outputs: Outputs
    columns: tuple[Any, ...] | None  # their names, if X was a data frame
    inputs: Scaling
    targets: TargetCoding
    encoder: Encoding | None

    def new_rows(self, X: Any) -> Data:
        """Rows to predict at. A data frame's columns are matched by name."""
        values = self.read(X)
        return Data(values.shape[0], _features(values, self.inputs, None, by_rows=False))

    def read(self, X: Any) -> Any:
        """Checked inputs, in the order that the network takes them."""
        if self.encoder is not None:
            X = self.encoder.transform(X)
        names = arrays.column_names(X)
        if self.columns is not None and names is not None and names != self.columns:
            missing = [name for name in self.columns if name not in names]
            if missing:
                raise ValueError(f"X lacks the column(s) {missing} that the model was fitted on.")
            X = X[list(self.columns)]
        values = _read_inputs(X)
        if values.shape[1] != self.table.widths[0]:
            shape = X.shape if hasattr(X, "shape") else np.shape(X)
            raise ValueError(
                f"X has shape {shape}, but the model needs (rows, {self.table.widths[0]})."
            )
        return values

    def with_targets(self, data: Data, y: ArrayLike, y_error: ArrayLike | None = None) -> Data:
        shape = (data.rows, int(self.table.widths[0]))
        values = self.targets.encode(arrays.read_column("y", y, shape))
        panels = self.targets.scaling.panels("y", values)
        errors = _error_panels(self.targets, y_error, shape, None)
        return data._replace(targets=panels, tallies=np.empty((0, 3)), errors=errors)

    def with_rows(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        y_error: ArrayLike | None,
        by_rows: bool,
    ) -> "Problem":
        """With training rows as users give them."""
        inputs = self.read(X)
        labels = arrays.read_column("y", y, inputs.shape)
        weights = arrays.read_weights(sample_weight, inputs.shape)
        return self.join(inputs, labels, weights, y_error, by_rows)

    def join(
        self,
        inputs: Any,
        y: np.ndarray,
        weights: np.ndarray,
        y_error: ArrayLike | None,
        by_rows: bool,
    ) -> "Problem":
        """With checked training rows. Those of weight zero are dropped, unless they are on disk."""
        keeps_all = weights.all() or not weights.any() or _stays_on_disk(inputs, by_rows)
        kept = None if keeps_all else np.flatnonzero(weights)
        values = self.targets.encode(y, weights > 0)
        targets = self.targets.scaling.panels("y", values, kept)
        kept_weights = weights if kept is None else weights[kept]
        padding = len(targets) * PANEL_ROWS - len(kept_weights)
        targets[:, -1] = np.pad(kept_weights, (0, padding)).reshape(-1, PANEL_ROWS)
        data = Data(
            len(kept_weights),
            _features(inputs, self.inputs, kept, by_rows),
            targets,
            tally(self.model.likelihood.takes, values, weights),
            _error_panels(self.targets, y_error, inputs.shape, kept),
        )
        table = self.table if y_error is None else self.table.with_errors()
        fields: dict[str, Any] = vars(self) | {"table": table, "data": data}
        return Problem(**fields)


@dataclass(frozen=True)
class Problem(Setup):
    data: Data

    def without_data(self) -> Setup:
        return Setup(**{name: value for name, value in vars(self).items() if name != "data"})

    def subsample(self, most: int) -> Data:
        """At most this many of the training rows, always the same, weighted to stand for all."""
        data = self.data
        if data.rows <= most:
            return data
        some = data.some_rows(np.sort(np.random.default_rng(0).choice(data.rows, most, False)))
        some = some._replace(
            tallies=tally(self.model.likelihood.takes, *some.targets_and_weights())
        )
        return some.weighted(data.total_weight / (some.total_weight or 1))


def _read_inputs(X: Any) -> Any:
    return sparse.read(X) if sparse.is_sparse(X) else arrays.read_inputs(X)


def _stays_on_disk(values: Any, by_rows: bool) -> bool:
    return arrays.is_mapped(values) and (
        values.nbytes > _COPIED_BYTES
        or (by_rows and values.dtype in ELEMENTS and values.flags.aligned)
    )


def _features(
    values: Any, scaling: Scaling, kept: np.ndarray | None, by_rows: bool
) -> np.ndarray | Strided | Sparse:
    if sparse.is_sparse(values):
        return sparse.features(values, scaling, kept)
    if _stays_on_disk(values, by_rows):
        if values.dtype not in ELEMENTS or not values.flags.aligned:
            raise TypeError(
                f"X is a memory map of {values.dtype}, too large to convert. Store it aligned, as "
                f"one of {', '.join(map(str, ELEMENTS))}."
            )
        scaling.check_reach("X", values, None)
    elif by_rows:
        scaling.check_reach("X", values, kept)
        element = values.dtype if values.dtype in ELEMENTS else np.float64
        rows = slice(None) if kept is None else devices.namespace(values).asarray(kept)
        values = values[rows].astype(element, order="C", copy=kept is None)
    else:
        return scaling.panels("X", values, kept)
    return Strided(values, scaling.center, scaling.inverse_spread)


def _error_panels(
    coding: TargetCoding, y_error: ArrayLike | None, shape: tuple[int, ...], kept: np.ndarray | None
) -> np.ndarray | None:
    """The known variances, in standardised units."""
    if y_error is None:
        return None
    if coding.likelihood.takes != "numbers":
        name = type(coding.likelihood).__name__
        raise ValueError(f"y_error needs a likelihood for numbers, but the model's is {name}.")
    errors = arrays.read_errors(y_error, shape)
    if errors.ndim == 2 and errors.shape[1] != coding.count:
        raise ValueError(f"y_error has shape {errors.shape}, but y has {coding.count} target(s).")
    errors = np.broadcast_to(errors.reshape(len(errors), -1), (len(errors), coding.count))
    sds = Scaling(np.zeros(coding.count), coding.scaling.spread).panels("y_error", errors, kept)
    return np.square(sds[:, :-1], order="C")


def tally(takes: str, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A count's normaliser depends on its value. Others need only the total weight."""
    if takes != "counts":
        total = weights.sum(dtype=np.float64)
        return np.array([[k, 0, total] for k in range(values.shape[1])], dtype=np.float64)
    parts = []
    for k, column in enumerate(values.T):
        counts, where = distinct(column)
        parts.append(np.c_[np.full(len(counts), k), counts, np.bincount(where, weights)])
    return np.concatenate(parts)


def set_up(
    model: Model,
    inputs: Scaling,
    y: np.ndarray,
    weights: np.ndarray,
    columns: tuple[Any, ...] | None,
    y_scaling: Scaling | None = None,
) -> Setup:
    coding, outputs = fit_targets(model, y, weights, y_scaling)
    table, layout = lower(model, len(inputs.center), outputs)
    return Setup(model, table, layout, outputs, columns, inputs, coding, None)


def prepare(
    model: Model,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    y_error: ArrayLike | None = None,
    by_rows: bool = False,
    y_scaling: Scaling | None = None,
) -> Problem:
    """Checks, standardises and lays out the data, ``by_rows`` if minibatches will be drawn."""
    arguments.instance("model", model, Model, "sl.Model(sl.MLP())")
    inputs = _read_inputs(X)
    shape = getattr(X, "shape", inputs.shape)
    labels = arrays.read_column("y", y, shape)
    weights = arrays.read_weights(sample_weight, shape)
    scaling = Scaling.identity(inputs.shape[1])
    if model.standardize is True:
        fit = sparse.fit_scaling if sparse.is_sparse(inputs) else Scaling.fit
        # Without biases, centring would bring an intercept in by the back door.
        scaling = fit(inputs, weights, model.network.bias)
    setup = set_up(model, scaling, labels, weights, arrays.column_names(X), y_scaling)
    return setup.join(inputs, labels, weights, y_error, by_rows)
