"""Turns ``y``, as users write it, into the numbers that a likelihood reads."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saltus.data.arrays import chunks, real_numbers, refuse
from saltus.data.observations import Observations
from saltus.data.scaling import Scaling
from saltus.data.shape import fit_warp
from saltus.data.warp import Warp
from saltus.model.likelihoods.base import LABELS, Likelihood
from saltus.model.likelihoods.mixture import LOGISTIC_SD
from saltus.model.specification import Specification

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class TargetCoding:
    """What was learned about ``y`` from the training rows."""

    likelihood: Likelihood
    scaling: Scaling  # the identity for labels, counts and shares
    floors: np.ndarray  # [target], added to the noise scale in quadrature
    shifts: np.ndarray  # [target], added to an output that is a log
    classes: np.ndarray | None = None
    class_rates: np.ndarray | None = None  # [target, class], in the training rows
    warps: tuple[Warp, ...] = ()  # one for each target, if the likelihood is of a latent value

    @property
    def noise_unit(self) -> np.ndarray:
        """What takes a noise scale to the units of ``y``, unless it has none."""
        return self.scaling.sd if self.likelihood.location_scale else np.ones(self.count)

    @property
    def predicted(self) -> int:
        """How many of the targets have predictions."""
        return 1 if self.likelihood.user_code else self.count

    def knots(self) -> np.ndarray:
        """[target, knot, 5]. Knots at which nothing changes fill up the shorter tables."""
        tables = [warp.knots(self.scaling, k) for k, warp in enumerate(self.warps)]
        knots = np.empty((self.count, max(map(len, tables), default=0), 5))
        for own, table in zip(knots, tables, strict=False):
            own[: len(table)], own[len(table) :] = table, table[-1, [0, 2, 2, 4, 4]]
        return knots

    def to_data_units(self, values: np.ndarray) -> np.ndarray:
        """From values of the likelihood's distribution, [..., target]."""
        if self.warps:
            return np.stack([warp(values[..., k]) for k, warp in enumerate(self.warps)], axis=-1)
        return (self.scaling.center + self.scaling.sd * values)[..., : self.predicted]

    def at_most(self, y: np.ndarray) -> np.ndarray:
        """Where the likelihood's distribution has the mass that the targets have up to ``y``."""
        if self.warps:
            return np.stack([warp.at_most(y[..., k]) for k, warp in enumerate(self.warps)], axis=-1)
        return ((y - self.scaling.center) / self.scaling.sd)[..., : self.predicted]

    @property
    def count(self) -> int:
        return len(self.scaling.center)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row's predicted means."""
        by_class = () if self.classes is None else self.classes.shape
        return (self.predicted,) * (self.predicted > 1) + by_class

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def outputs(self) -> int:
        """Of the network."""
        return self.likelihood.output_count(self.count, self.class_count)

    @property
    def extras(self) -> int:
        return self.likelihood.extra_count(self.count, self.class_count)

    def encode(
        self, y: np.ndarray, used: np.ndarray | None = None, upper: Any = None
    ) -> np.ndarray:
        """``y`` as numbers, [rows, targets], before standardisation. A missing one is NaN."""
        if y.size != len(y) * self.count:
            raise ValueError(f"y has shape {y.shape}, but the model has {self.count} target(s).")
        if self.classes is None:
            return _numbers(self.likelihood, y, upper)
        if (gaps := gaps_in(y)) is not None:
            return np.where(gaps, np.nan, self.encode(_filled(y, gaps), used))
        codes = {label: code for code, label in enumerate(self.classes.tolist())}
        present, where = distinct(y)
        encoded = np.array([codes.get(label, -1) for label in present.tolist()], np.int32)[where]
        unknown = (encoded < 0) if used is None else ((encoded < 0).T & used).T
        refuse("y", y, unknown, f"is not one of the model's {len(codes)} classes")
        return np.asarray(encoded.reshape(len(y), -1))


def gaps_in(y: np.ndarray | None) -> np.ndarray | None:
    """Marks the missing ones of several targets, if any, in rows that have another."""
    if y is None or y.ndim < 2 or y.dtype.kind not in "fO":
        return None
    gaps = np.isnan(y) if y.dtype.kind == "f" else np.vectorize(_is_missing)(y)
    gaps &= ~gaps.all(axis=1, keepdims=True)
    return gaps if gaps.any() else None


def _filled(y: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    return np.where(gaps, y[np.arange(len(y)), np.argmin(gaps, axis=1), None], y)


def _numbers(likelihood: Likelihood, y: np.ndarray, upper: np.ndarray | None) -> np.ndarray:
    gaps = None if likelihood.user_code else gaps_in(y)
    try:
        y = real_numbers("y", y if gaps is None else np.where(gaps, np.nan, y))
    except ValueError as error:
        raise ValueError(f"{error} For labels, use likelihoods.Categorical().") from None
    support, excused = likelihood.support, np.False_ if gaps is None else gaps
    with np.errstate(invalid="ignore"):
        if upper is not None:
            if upper.shape != y.shape:
                raise ValueError(f"y_upper has shape {upper.shape}, but y has shape {y.shape}.")
            refuse("y_upper", upper, ~(upper >= y) & ~excused & ~np.isnan(y), "is not at least y")
            open_ended = (upper > y) & np.isin(upper, (support.ends[1], np.inf))
            bad = ~support.contains(upper) & ~open_ended & (upper > y)
            refuse("y_upper", upper, bad, f"is not {support.description}")
            if likelihood.hurdle:
                refuse("y", y, (upper > y) & (y <= 0) & (upper >= 0), "is censored across the zero")
            excused = excused | (upper > y) & np.isin(y, (support.ends[0], -np.inf))
        refuse("y", y, ~np.isfinite(y) & ~excused, "is not finite")
        refuse("y", y, ~support.contains(y) & ~excused, f"is not {support.description}")
    return y.reshape(len(y), -1)


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value
        return True


def distinct(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each entry's place among them."""
    if labels.dtype.kind == "f":
        refuse("y", labels, ~np.isfinite(labels), "is not a label")
    elif labels.dtype.kind == "O":
        refuse("y", labels, np.vectorize(_is_missing)(labels), "is not a label")
    try:
        classes = np.unique(labels)
    except TypeError as error:
        raise TypeError(f"y mixes labels of kinds that cannot be sorted: {error}.") from None
    where = np.empty(labels.shape, dtype=np.int32)
    for rows in chunks(labels):
        where[rows] = np.searchsorted(classes, labels[rows])
    return classes, where


def _in_order(classes: np.ndarray, order: tuple[Any, ...] | None) -> np.ndarray:
    labels = classes.tolist()
    if order is None and any(isinstance(label, str) for label in labels):
        raise ValueError(
            f"The labels {labels[:10]} have no order of their own. Give Ordinal(order=[...]) "
            "(--order in the command), or make y an ordered categorical."
        )
    if order is not None and (absent := [label for label in labels if label not in order]):
        raise ValueError(f"y has the label {absent[0]!r}, which is not in the order {order}.")
    return np.argsort([(order or labels).index(label) for label in labels])


def _fit_labels(likelihood: Likelihood, y: np.ndarray, weights: np.ndarray) -> TargetCoding:
    gaps = gaps_in(y)
    classes, where = distinct(y if gaps is None else _filled(y, gaps))
    where = where.reshape(len(y), -1)
    binary = likelihood.class_count == 2
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    shares = [weights] * where.shape[1] if gaps is None else weights * ~gaps.T
    totals = np.array(
        [np.bincount(*own, len(classes)) for own in zip(where.T, shares, strict=True)]
    )
    if np.count_nonzero(totals.any(axis=0)) > 1:
        classes, totals = classes[totals.any(axis=0)], totals[:, totals.any(axis=0)]
    if binary and classes.tolist() in ([0], [1]):
        # The other label goes without saying.
        totals = totals * (np.arange(2) == classes[0])
        classes = np.arange(2).astype(classes.dtype)
    if len(classes) < 2 or (binary and len(classes) > 2):
        raise ValueError(
            f"{type(likelihood).__name__} needs {'exactly' if binary else 'at least'} 2 classes, "
            f"but y has {len(classes)}: {classes[:5].tolist()}."
        )
    if classes.dtype.kind == "f" and len(classes) > max(20, len(y) / 2) and np.any(classes % 1):
        raise ValueError(
            f"y has {len(classes)} different fractional values in {len(y)} rows, so it does not "
            "hold labels. For numbers, use likelihoods.Gaussian()."
        )
    if hasattr(likelihood, "order"):
        places = _in_order(classes, likelihood.order)
        classes, totals = classes[places], totals[:, places]
    rates = totals / totals.sum(axis=1, keepdims=True)
    zeros = np.zeros(where.shape[1])
    return TargetCoding(likelihood, Scaling.identity(len(zeros)), zeros, zeros, classes, rates)


def typical_values(likelihood: Likelihood, given: Observations) -> np.ndarray:
    """[row, target], with a finite end for a censored one, and NaN where there is none."""
    values = _numbers(likelihood, given.y, given.y_upper)
    if given.y_upper is None:
        return values
    upper = given.y_upper.reshape(values.shape)
    values = np.where((upper > values) & (values <= likelihood.support.ends[0]), upper, values)
    return np.where(np.isfinite(values), values, np.nan)


def _fit_numbers(
    model: Specification, values: np.ndarray, weights: np.ndarray, size: Any, fitted: Scaling | None
) -> TargetCoding:
    """``size`` is the rows' exposure, if they have one."""
    likelihood, bias = model.likelihood, model.network.bias
    centered = (bias and not likelihood.hurdle) or likelihood.log_link
    rates = values if size is None else values / size
    fitted = fitted or Scaling.fit(
        rates, weights if size is None else weights * size[:, 0], centered
    )
    sd = np.where(fitted.sd > 0, fitted.sd, np.where(fitted.center != 0, abs(fitted.center), 1.0))
    scaling, (floors, shifts) = Scaling.identity(len(sd)), np.zeros((2, len(sd)))
    if model.standardize and likelihood.location_scale:
        scaling = Scaling(fitted.center * centered, sd)
    if model.standardize and likelihood.log_link and bias:
        if likelihood.support.discrete:
            # Half a count keeps the log finite when all are zero.
            shifts = np.log(fitted.center + 0.5 / weights.sum(dtype=np.float64).clip(1))
        else:
            logs = np.average(np.log(rates.clip(1e-300)), 0, weights)
            scaling = Scaling(scaling.center, np.exp(logs))
    coding = TargetCoding(likelihood, scaling, floors, shifts)
    if getattr(likelihood, "warped", False):
        warps, least = zip(*(fit_warp(y[weights > 0].astype(float)) for y in values.T), strict=True)
        return replace(coding, floors=np.array(least) / LOGISTIC_SD, warps=warps)
    if likelihood.given_scale is not None:
        return coding
    return replace(coding, floors=likelihood.floors(values, weights, sd) / coding.noise_unit)


def fit_targets(
    model: Specification, given: Observations, given_scaling: Scaling | None = None
) -> TargetCoding:
    likelihood, y, weights = model.likelihood, given.y, given.sample_weight
    name = type(likelihood).__name__
    if y.ndim > 1 and not likelihood.several_targets:
        what = "label" if likelihood.support is LABELS else "target"
        raise ValueError(f"{name} needs one {what} a row, but y has shape {y.shape}.")
    if not weights.any():
        weights = np.ones_like(weights)
    if likelihood.support is LABELS:
        return _fit_labels(likelihood, y, weights)

    values = typical_values(likelihood, given)
    counts = ~np.isnan(values) & ((values != 0) | (not likelihood.hurdle))
    if counts.all() and given.exposure is None:
        return _fit_numbers(model, values, weights, None, given_scaling)
    parts = []
    sizes = per_target("exposure", 1.0 if given.exposure is None else given.exposure, values.shape)
    for k, used in enumerate(counts.T & (weights > 0)):
        if not used.any():
            raise ValueError(f"Target {k} has no value that {name} could take its scale from.")
        own = given_scaling and Scaling(given_scaling.center[[k]], given_scaling.sd[[k]])
        column = np.s_[used, k : k + 1]
        parts.append(_fit_numbers(model, values[column], weights[used], sizes[column], own))
    center, sd, floors, shifts = np.hstack(
        [(p.scaling.center, p.scaling.sd, p.floors, p.shifts) for p in parts]
    )
    warps = tuple(warp for part in parts for warp in part.warps)
    return TargetCoding(likelihood, Scaling(center, sd), floors, shifts, warps=warps)


def per_target(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """[row, target], from one column for all targets or one for each."""
    if np.ndim(values) == 2 and values.shape[1] != shape[1]:
        raise ValueError(f"{name} has shape {values.shape}, but y has {shape[1]} target(s).")
    return np.broadcast_to(values[:, None] if np.ndim(values) == 1 else values, shape)
