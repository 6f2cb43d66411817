"""Turns ``y``, as users write it, into the numbers that a likelihood reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.data.arrays import chunks, finite_numbers, refuse
from saltus.data.scaling import Scaling
from saltus.model.likelihoods.base import LABELS, Likelihood
from saltus.model.specification import Specification

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class TargetCoding:
    """What was learned about ``y`` from the training rows."""

    likelihood: Likelihood
    scaling: Scaling  # the identity, unless the likelihood is one of location and scale
    floors: np.ndarray  # [target], added to the noise scale in quadrature
    shifts: np.ndarray  # [target], added to an output that is a log
    classes: np.ndarray | None = None
    class_rates: np.ndarray | None = None  # [target, class], in the training rows

    @property
    def count(self) -> int:
        return len(self.scaling.center)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row's predicted means."""
        by_class = () if self.classes is None else self.classes.shape
        return (self.count,) * (self.count > 1) + by_class

    @property
    def outputs(self) -> int:
        """Of the network."""
        classes = 0 if self.classes is None else len(self.classes)
        return self.likelihood.output_count(self.count, classes)

    def count_values(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``Data.target_counts``. Unless a target is discrete, its total weight is enough."""
        if not self.likelihood.support.discrete:
            total = weights.sum(dtype=np.float64)
            return np.array([[k, 0, total] for k in range(self.count)], dtype=np.float64)
        parts = []
        for k, column in enumerate(values.T):
            counts, where = distinct(column)
            parts.append(np.c_[np.full(len(counts), k), counts, np.bincount(where, weights)])
        return np.concatenate(parts)

    def encode(self, y: np.ndarray, used: np.ndarray | None = None) -> np.ndarray:
        """``y`` as numbers, [rows, targets], before standardisation."""
        if y.size != len(y) * self.count:
            raise ValueError(f"y has shape {y.shape}, but the model has {self.count} target(s).")
        if self.classes is None:
            return _numbers(self.likelihood, y)
        codes = {label: code for code, label in enumerate(self.classes.tolist())}
        present, where = distinct(y)
        encoded = np.array([codes.get(label, -1) for label in present.tolist()], np.int32)[where]
        unknown = (encoded < 0) if used is None else ((encoded < 0).T & used).T
        refuse("y", y, unknown, f"is not one of the model's {len(codes)} classes")
        return np.asarray(encoded.reshape(len(y), -1))


def _numbers(likelihood: Likelihood, y: np.ndarray) -> np.ndarray:
    try:
        y = finite_numbers("y", y)
    except ValueError as error:
        hint = " For labels, use likelihoods.Categorical()." if y.dtype.kind in "OUS" else ""
        raise ValueError(f"{error}{hint}") from None
    support = likelihood.support
    refuse("y", y, ~support.contains(y), f"is not {support.description}")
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


def _fit_labels(likelihood: Likelihood, y: np.ndarray, weights: np.ndarray) -> TargetCoding:
    classes, where = distinct(y)
    where = where.reshape(len(y), -1)
    binary = likelihood.class_count == 2
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    totals = np.array([np.bincount(column, weights, len(classes)) for column in where.T])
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
    rates = totals / totals.sum(axis=1, keepdims=True)
    zeros = np.zeros(where.shape[1])
    return TargetCoding(likelihood, Scaling.identity(len(zeros)), zeros, zeros, classes, rates)


def fit_targets(
    model: Specification, y: np.ndarray, weights: np.ndarray, given_scaling: Scaling | None = None
) -> TargetCoding:
    likelihood, centered = model.likelihood, model.network.bias
    if y.ndim > 1 and not likelihood.several_targets:
        what = "label" if likelihood.support is LABELS else "target"
        name = type(likelihood).__name__
        raise ValueError(f"{name} needs one {what} a row, but y has shape {y.shape}.")
    if not weights.any():
        weights = np.ones_like(weights)
    if likelihood.support is LABELS:
        return _fit_labels(likelihood, y, weights)

    values = _numbers(likelihood, y)
    fitted = given_scaling or Scaling.fit(values, weights, centered or likelihood.log_link)
    sd = np.where(fitted.sd > 0, fitted.sd, np.where(fitted.center != 0, abs(fitted.center), 1.0))
    scaling, (floors, shifts) = Scaling.identity(len(sd)), np.zeros((2, len(sd)))
    if model.standardize and likelihood.location_scale:
        scaling = Scaling(fitted.center, sd)
    if model.standardize and likelihood.log_link and centered:
        # Half a count keeps the log finite when all are zero.
        shifts = np.log(fitted.center + 0.5 / weights.sum(dtype=np.float64).clip(1))
    if likelihood.given_scale is None:
        floors = likelihood.floors(values, weights, sd) / scaling.sd
    return TargetCoding(likelihood, scaling, floors, shifts)
