"""A model joined to data: everything that inference and prediction start from."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from saltus import arguments
from saltus.data import arrays, facts
from saltus.data import inputs as forms
from saltus.data.arrays import PANEL_ROWS
from saltus.data.observations import Observations, Selection, check_order, declared_order, index_of
from saltus.data.rows import Data, DataSummary, Fact, Strided
from saltus.data.scaling import Scaling
from saltus.data.sequences import Sequences
from saltus.data.targets import TargetCoding, distinct, fit_targets, gaps_in, per_target
from saltus.lowering.lower import Layout, Priors, lower, resolve_noise, resolve_priors
from saltus.lowering.network import lower_network
from saltus.lowering.program import ABSENT, Program
from saltus.lowering.units import Units
from saltus.model.graph import Shape
from saltus.model.layers import ShapeError, shown
from saltus.model.likelihoods.base import Likelihood
from saltus.model.likelihoods.labels import Ordinal
from saltus.model.network import channels_first
from saltus.model.specification import Specification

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
    inputs: Scaling  # by channel
    unit_inputs: bool  # whether the network's inputs are known to be of about unit size
    targets: TargetCoding
    program: Program
    layout: Layout
    selection: Selection | None = field(default=None, kw_only=True)  # of the training rows

    @property
    def likelihood(self) -> Likelihood:
        return self.specification.likelihood

    @property
    def shape(self) -> Shape:
        """Of one row's inputs, or of the longest sequence."""
        return self.layout.graph.inputs.shape

    @property
    def units(self) -> Units:
        return Units(self.specification, self.layout, self.inputs, self.targets)

    def with_network(self, shape: Shape, ragged: bool, copy: bool = False) -> Self:
        """For sequences of other lengths; or with a ``copy`` of the inputs as hidden units."""
        graph = self.specification.network.graph(shape, self.targets.outputs, ragged, copy)
        fields = lower_network(graph, self.targets.extras, 1 if copy else ABSENT)
        program, layout = self.program._replace(**fields), self.layout._replace(graph=graph)
        return replace(self, program=program, layout=layout)

    def taking(self, data: Data) -> Self:
        """With the network for rows that it has read."""
        if (data.width, data.ragged) == (self.program.inputs, self.layout.graph.inputs.ragged):
            return self
        return self.with_network((data.width // self.shape[-1], self.shape[-1]), data.ragged)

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
        return Data(values.shape[0], forms.features(values, self.inputs, None, by_rows=False))

    def read(self, X: Any) -> Any:
        """Checked inputs. A data frame's columns are matched by name."""
        names = arrays.column_names(X)
        if self.columns is not None and names is not None and names != self.columns:
            missing = [name for name in self.columns if name not in names]
            if missing:
                raise ValueError(f"X lacks the column(s) {missing} that the model was fitted on.")
            X = X.select(list(self.columns)) if arrays.is_arrow(X) else X[list(self.columns)]
        values = forms.read(X, self.specification.network)
        if getattr(values, "ndim", 0) == len(self.shape) > 1 and self.shape[-1] == 1:
            values = values[..., None]
        self.check_shape(values, getattr(X, "shape", None) or values.shape)
        return values

    def check_shape(self, values: Any, given: Shape) -> None:
        """Sequences may be of any length, if the network's weights do not depend on it."""
        shape, ragged = tuple(values.shape[1:]), isinstance(values, Sequences)
        if shape == self.shape and not ragged:
            return
        any_length = len(self.shape) == 2 and self._takes_any_length()
        if any_length and shape[1:] == self.shape[1:]:
            return _check_shortest(self.specification, values)
        needed = shown(("rows", "steps", self.shape[1]) if any_length else ("rows", *self.shape))
        turned = (*shape[1:], shape[0])[any_length:] == self.shape[any_length:]
        hint = f" {channels_first(shape)}" * (turned and not ragged)
        kind = "sequences of unequal length, up to " * ragged
        raise ShapeError(f"X has {kind}shape {given}, but the model needs {needed}.{hint}")

    def _takes_any_length(self) -> bool:
        try:
            self.specification.network.graph(self.shape, 1, ragged=True)
        except ShapeError:
            return False
        return True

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
        keeps_all = weights.all() or not weights.any() or forms.stays_on_disk(inputs, by_rows)
        kept = None if keeps_all else np.flatnonzero(weights)
        rows = len(weights if kept is None else kept)
        data = Data(rows, forms.features(inputs, self.inputs, kept, by_rows))
        reading = self.taking(data).reading(observations)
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
        features = forms.features(features.values, self.inputs, None, by_rows=False)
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


def _check_shortest(model: Specification, sequences: Any) -> None:
    lengths = getattr(sequences, "lengths", np.array(sequences.shape[1:2]))
    try:
        model.network.graph((int(lengths.min()), sequences.shape[2]), 1)
    except ShapeError as error:
        raise ShapeError(f"X[{lengths.argmin()}] is too short. {error}") from None


def check_network(model: Specification, values: Any) -> None:
    model.network.check(tuple(values.shape[1:]), ragged := isinstance(values, Sequences))
    if ragged:
        _check_shortest(model, values)


def scales_inputs(model: Specification, shape: Shape) -> bool:
    """Codes stay as they are. So do the inputs of pretrained weights that cannot be converted."""
    if model.standardize is not True or model.network.levels is not None:
        return False
    return not model.has_means or model.network.graph(shape, 1).absorbs_exactly


def _error_panels(coding: TargetCoding, errors: Any, kept: np.ndarray | None) -> np.ndarray | None:
    """The known variances, in standardised units."""
    if errors is None:
        return None
    errors = per_target("y_error", errors, (len(errors), coding.count))
    sds = Scaling(np.zeros(coding.count), coding.scaling.sd).panels("y_error", errors, kept)
    return np.square(sds[:, :-1], order="C")


def lower_to_data(
    model: Specification,
    shape: Shape,
    inputs: Scaling | None,
    observations: Observations,
    columns: tuple[Any, ...] | None = None,
    y_scaling: Scaling | None = None,
) -> LoweredModel:
    """For rows of this shape. Without a scaling, the inputs stay as they are."""
    targets = fit_targets(model, observations, y_scaling)
    groups = resolve_priors(model, model.network.graph(shape, targets.outputs))
    centred = {name: prior.with_mean(None) for name, prior in groups.items()}
    priors, scaling = (
        Priors(centred, resolve_noise(model, targets)),
        inputs or Scaling.identity(shape[-1]),
    )
    program, layout = lower(model, priors, shape, targets)
    if model.has_means:
        means = Units(model, layout, scaling, targets).standardised_means()
        priors = priors._replace(groups={k: v.with_mean(means.get(k)) for k, v in groups.items()})
        program, layout = lower(model, priors, shape, targets)
    unit_inputs = inputs is not None
    return LoweredModel(model, priors, columns, scaling, unit_inputs, targets, program, layout)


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
    inputs = forms.read(X, model.network)
    check_network(model, inputs)
    observations = observations.checked(getattr(X, "shape", inputs.shape))
    shape, scaling = tuple(inputs.shape[1:]), None
    if scales_inputs(model, shape):
        # Without biases, centring would bring an intercept in by the back door.
        scaling = forms.fit_scaling(inputs, observations.sample_weight, model.network.bias)
    lowered = lower_to_data(model, shape, scaling, observations, arrays.column_names(X))
    return lowered.join(inputs, observations, by_rows)
