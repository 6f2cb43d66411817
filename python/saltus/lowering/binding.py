"""A model joined to data: everything that inference and prediction start from."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from saltus import arguments
from saltus.data import arrays, devices, facts, sparse
from saltus.data.arrays import PANEL_ROWS
from saltus.data.observations import Observations, Selection, check_order, declared_order, index_of
from saltus.data.rows import ELEMENTS, Data, DataSummary, Fact, Sparse, Strided
from saltus.data.scaling import Scaling
from saltus.data.targets import TargetCoding, distinct, fit_targets, gaps_in, per_target
from saltus.lowering.lower import Layout, Priors, lower, resolve_priors
from saltus.lowering.program import Program
from saltus.model.likelihoods.base import Likelihood
from saltus.model.likelihoods.labels import Ordinal
from saltus.model.specification import Specification

# A memory map of more than this is never copied.
_COPIED_BYTES = 1 << 28
_TAKEN_BY = {
    "y_error": "a likelihood for numbers with normal or Student-t noise",
    "y_upper": "a built-in likelihood for one number, amount, share or count at a time",
    "exposure": "a likelihood for counts or amounts",
    "trials": "the Binomial likelihood",
}


@dataclass(frozen=True)
class LoweredModel:
    """A model with what it has learned about its data before any fitting, but none of the rows."""

    specification: Specification
    priors: Priors
    columns: tuple[Any, ...] | None  # their names, if X was a data frame
    inputs: Scaling
    unit_inputs: bool  # whether the network's inputs are known to be of about unit size
    targets: TargetCoding
    program: Program
    layout: Layout
    selection: Selection | None = field(default=None, kw_only=True)  # of the training rows

    @property
    def likelihood(self) -> Likelihood:
        return self.specification.likelihood

    @property
    def log_jacobian(self) -> float:
        """What a row's log density gains in the units of ``y``. A general row has it already."""
        return (
            0.0
            if self.program.likelihood.general
            else -float(np.log(self.targets.scaling.sd).sum())
        )

    def observed(self, data: Data) -> np.ndarray:
        """[2, row, target]: the targets' ends in the data's units, or their classes' codes."""
        if data.facts is None:
            ends = np.array([data.targets_and_weights()[0]] * 2, dtype=np.float64)
        else:
            ends = np.array([data.fact(Fact.GIVEN_LOWER), data.fact(Fact.GIVEN_UPPER)])
        return self.targets.scaling.center + self.targets.scaling.sd * ends

    def new_rows(self, X: Any) -> Data:
        """Rows to predict at."""
        values = self.read(X)
        return Data(values.shape[0], _features(values, self.inputs, None, by_rows=False))

    def read(self, X: Any) -> Any:
        """Checked inputs. A data frame's columns are matched by name."""
        names = arrays.column_names(X)
        if self.columns is not None and names is not None and names != self.columns:
            missing = [name for name in self.columns if name not in names]
            if missing:
                raise ValueError(f"X lacks the column(s) {missing} that the model was fitted on.")
            X = X.select(list(self.columns)) if arrays.is_arrow(X) else X[list(self.columns)]
        values = _read_inputs(X)
        if values.shape[1] != self.program.inputs:
            shape = X.shape if hasattr(X, "shape") else np.shape(X)
            raise ValueError(
                f"X has shape {shape}, but the model needs (rows, {self.program.inputs})."
            )
        return values

    def as_selected(self, X: Any, given: Observations, encoder: Any) -> tuple[Any, Observations]:
        """The inputs and observations that an estimator made of its table, if one did."""
        if encoder is None:
            return X, given
        check_order(index_of(X), **given._asdict())
        inputs = encoder.transform(X)
        return (inputs, given) if self.selection is None else self.selection.again(inputs, given)

    def reading(self, observations: Observations) -> Self:
        """With the formula for rows that have these columns."""
        likelihood, formula, beside = self.likelihood, self.program.likelihood, observations.beside
        for name in beside:
            if name not in likelihood.columns:
                raise ValueError(
                    f"{name} needs {_TAKEN_BY[name]}, but the model's is {likelihood}."
                )
        if "y_error" in beside:
            formula = formula._replace(
                has_errors=True, stiffens=likelihood.stiffens(has_errors=True)
            )
        if set(beside) - {"y_error"} or gaps_in(observations.y) is not None:
            formula = formula._replace(general=True)
        if formula is self.program.likelihood:
            return self
        return replace(self, program=self.program._replace(likelihood=formula))

    def with_targets(self, data: Data, observations: Observations, kept: Any = None) -> Data:
        """From checked observations. ``data`` has all their rows, or those numbered in ``kept``."""
        weights = observations.sample_weight
        values = self.targets.encode(observations.y, weights > 0, observations.y_upper)
        if self.program.likelihood.general:
            panels, known = facts.of_targets(self.targets, observations, values, kept)
        else:
            panels, known = self.targets.scaling.panels("y", values, kept), None
        padding = len(panels) * PANEL_ROWS - data.rows
        kept_weights = weights if kept is None else weights[kept]
        panels[:, -1] = np.pad(kept_weights, (0, padding)).reshape(-1, PANEL_ROWS)
        errors = _error_panels(self.targets, observations.y_error, kept)
        return Data(
            data.rows, data.features, panels, self.count_values(values, weights), errors, known
        )

    def count_values(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``Data.target_counts``. Unless a normaliser reads the value, a total is enough."""
        if not self.program.likelihood.discrete or self.program.likelihood.general:
            total = weights.sum(dtype=np.float64)
            return np.array([[k, 0, total] for k in range(self.targets.count)], dtype=np.float64)
        parts = []
        for k, column in enumerate(values.T):
            counts, where = distinct(column)
            parts.append(np.c_[np.full(len(counts), k), counts, np.bincount(where, weights)])
        return np.concatenate(parts)

    def join(self, inputs: Any, observations: Observations, by_rows: bool) -> "BoundModel":
        """With checked training rows. Those of weight zero are dropped, unless they are on disk."""
        weights = observations.sample_weight
        keeps_all = weights.all() or not weights.any() or _stays_on_disk(inputs, by_rows)
        kept = None if keeps_all else np.flatnonzero(weights)
        rows = len(weights if kept is None else kept)
        data = Data(rows, _features(inputs, self.inputs, kept, by_rows))
        reading = self.reading(observations)
        bound = reading.holding(reading.with_targets(data, observations, kept))
        if self.selection is not None and self.selection.by_estimator:
            return bound
        return replace(bound, selection=Selection.of(len(weights), kept))

    def holding(self, data: Data, elsewhere: DataSummary | None = None) -> "BoundModel":
        fields: dict[str, Any] = vars(self) | {"data": data, "elsewhere": elsewhere}
        return BoundModel(**fields)


@dataclass(frozen=True)
class BoundModel(LoweredModel):
    data: Data
    # Where the rows are spread over workers, this describes them, and `data` has only some.
    elsewhere: DataSummary | None

    def summary(self) -> DataSummary:
        return self.elsewhere or DataSummary.of(self.data, self.program.inputs)

    def without_data(self) -> LoweredModel:
        return LoweredModel(**{name: vars(self)[name] for name in LoweredModel.__annotations__})

    def in_panels(self) -> "BoundModel":
        """Laid out for passes over all rows, if it was for minibatches."""
        features = self.data.features
        if not isinstance(features, Strided):
            return self
        features = _features(features.values, self.inputs, None, by_rows=False)
        return replace(self, data=self.data._replace(features=features))

    def subsample(self, most: int) -> Data:
        """At most this many of the training rows, always the same, weighted to stand for all."""
        data = self.data
        if data.rows <= most:
            return data
        some = data.some_rows(np.sort(np.random.default_rng(0).choice(data.rows, most, False)))
        some = some._replace(target_counts=self.count_values(*some.targets_and_weights()))
        return some.weighted(data.total_weight / (some.total_weight or 1))


AnyModel = Specification | LoweredModel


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
    return Strided(values, scaling.center, scaling.inverse_sd)


def _error_panels(coding: TargetCoding, errors: Any, kept: np.ndarray | None) -> np.ndarray | None:
    """The known variances, in standardised units."""
    if errors is None:
        return None
    errors = per_target("y_error", errors, (len(errors), coding.count))
    sds = Scaling(np.zeros(coding.count), coding.scaling.sd).panels("y_error", errors, kept)
    return np.square(sds[:, :-1], order="C")


def lower_to_data(
    model: Specification,
    inputs: Scaling,
    observations: Observations,
    columns: tuple[Any, ...] | None = None,
    y_scaling: Scaling | None = None,
) -> LoweredModel:
    targets = fit_targets(model, observations, y_scaling)
    priors = resolve_priors(model, len(inputs.center), targets)
    lowered = lower(model, priors, len(inputs.center), targets)
    unit_inputs = model.standardize is True
    return LoweredModel(model, priors, columns, inputs, unit_inputs, targets, *lowered)


def bind(model: AnyModel, X: Any, observations: Observations, by_rows: bool = False) -> BoundModel:
    """Checks, standardises and lays out the data, ``by_rows`` if minibatches will be drawn.

    A model that is already lowered keeps its scalings.
    """
    check_order(index_of(X), **observations._asdict())
    if isinstance(model, LoweredModel):
        inputs = model.read(X)
        return model.join(inputs, observations.checked(inputs.shape), by_rows)
    arguments.instance("model", model, Specification, "sl.Model(sl.MLP())")
    if getattr(model.likelihood, "order", ()) is None and (order := declared_order(observations.y)):
        model = replace(model, likelihood=Ordinal(order))
    inputs = _read_inputs(X)
    observations = observations.checked(getattr(X, "shape", inputs.shape))
    scaling = Scaling.identity(inputs.shape[1])
    if model.standardize is True:
        fit_scaling = sparse.fit_scaling if sparse.is_sparse(inputs) else Scaling.fit
        # Without biases, centring would bring an intercept in by the back door.
        scaling = fit_scaling(inputs, observations.sample_weight, model.network.bias)
    lowered = lower_to_data(model, scaling, observations, arrays.column_names(X))
    return lowered.join(inputs, observations, by_rows)
