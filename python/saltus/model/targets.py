"""Turns ``y``, as users write it, into the numbers that a likelihood reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.model import arguments
from saltus.model.arrays import chunks, finite_numbers, refuse
from saltus.model.likelihoods import Custom, Likelihood, Observation
from saltus.model.model import Model
from saltus.model.priors import HalfCauchy, Hyperprior, Scale
from saltus.model.scaling import Scaling
from saltus.model.table import Outputs

MAX_COUNT = 2**24  # float32 holds every whole number up to here
MAX_CLASSES = 100_000
# Of the target's sd. Below this, noise is lost in float32 rounding within a few layers.
_SMALLEST_NOISE = 1e-4
# Where one value has this share of the rows, as zero often does, the least noise is larger.
_ATOM_SHARE, _ATOM_NOISE = 0.1, 0.02
# Below this a negative binomial is a Poisson, and its normaliser starts to lose precision.
_SMALLEST_DISPERSION = 1e-3
_ROWS_FOR_RESOLUTION = 1 << 20


@dataclass(frozen=True)
class TargetCoding:
    """What was learned about ``y`` from the training rows."""

    likelihood: Likelihood
    scaling: Scaling  # the identity, for labels and counts
    classes: np.ndarray | None = None
    class_rates: np.ndarray | None = None  # [target, class], in the training rows

    @property
    def count(self) -> int:
        return len(self.scaling.center)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row's predicted means."""
        return (self.count,) * (self.count > 1) + (
            () if self.classes is None else self.classes.shape
        )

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
    if likelihood.takes == "counts":
        bad = (y < 0) | (y > MAX_COUNT) | (y % 1 != 0)
        refuse("y", y, bad, f"is not a whole number from 0 to {MAX_COUNT:,}")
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
    binary = likelihood.observation == Observation.BERNOULLI
    if not binary and where.shape[1] > 1:
        raise ValueError(f"Categorical needs one label a row, but y has shape {y.shape}.")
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
    return TargetCoding(likelihood, Scaling.identity(where.shape[1]), classes, rates)


def _resolution(values: np.ndarray) -> float:
    """The spacing of the grid that sorted, distinct values lie on, or 0 if there is none."""
    gaps = np.diff(values.astype(np.float64))
    if len(gaps) == 0:
        return 0.0
    multiples = gaps / gaps.min()
    on_grid = np.all(np.abs(multiples - np.round(multiples)) < 1e-4 * multiples)
    return float(gaps.min()) if on_grid else 0.0


def _noise_floors(y: np.ndarray, weights: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The sd of the rounding error in each target, in its own units.

    Without a floor, a network that fits tied targets or repeated rows exactly drives the noise to
    zero, and gives every other value no probability.
    """
    some = slice(None, None, len(y) // _ROWS_FOR_RESOLUTION + 1)
    tallies = [np.unique(column[weights[some] > 0], return_counts=True) for column in y[some].T]
    rounding = np.array([_resolution(values) for values, _ in tallies]) / np.sqrt(12)
    has_atom = [n.max(initial=0) > max(_ATOM_SHARE * n.sum(), 4) and len(n) > 1 for _, n in tallies]
    return np.asarray(
        np.maximum(rounding, np.where(has_atom, _ATOM_NOISE, _SMALLEST_NOISE) * spread)
    )


def fit_targets(
    model: Model, y: np.ndarray, weights: np.ndarray, given_scaling: Scaling | None = None
) -> tuple[TargetCoding, Outputs]:
    """Learns the coding of ``y``, and what it decides about the network's outputs."""
    likelihood, centered = model.likelihood, model.network.bias
    if not weights.any():
        weights = np.ones_like(weights)
    if likelihood.takes == "labels":
        coding = _fit_labels(likelihood, y, weights)
        assert coding.classes is not None
        binary = likelihood.observation == Observation.BERNOULLI
        zeros = np.zeros(coding.count)
        return coding, Outputs(coding.count if binary else len(coding.classes), [], zeros, zeros)

    values = _numbers(likelihood, y)
    count = values.shape[1]
    if isinstance(likelihood, Custom):
        if count > 1:
            raise ValueError(f"Custom needs one target a row, but y has shape {y.shape}.")
        return TargetCoding(likelihood, Scaling.identity(1)), Outputs(
            likelihood.outputs, [], np.zeros(1), np.zeros(1)
        )
    fitted = given_scaling or Scaling.fit(values, weights, centered or likelihood.takes == "counts")
    given: Scale | None = getattr(likelihood, "scale", None)
    scaling, shifts = Scaling.identity(count), np.zeros(count)
    if likelihood.takes == "counts":
        floors = np.full(count, _SMALLEST_DISPERSION)
        if model.standardize and centered:
            # Half a count keeps the log finite when all are zero.
            shifts = np.log(fitted.center + 0.5 / weights.sum(dtype=np.float64).clip(1))
    else:
        size = np.where(fitted.center != 0, np.abs(fitted.center), 1.0)
        spread = np.where(fitted.spread > 0, fitted.spread, size)
        if model.standardize:
            scaling = Scaling(fitted.center, spread)
        floors = _noise_floors(values, weights, spread) / scaling.spread
    if given is not None:
        floors = np.zeros(count)

    scales: list[Scale] = []
    if isinstance(given, Hyperprior | None):
        scales = [given or HalfCauchy(1.0)] * count
    else:
        name = "The likelihood's scale, over the sd of y,"
        scales = [arguments.positive(name, given / unit) for unit in scaling.spread]
    width = count * (2 if likelihood.observation == Observation.HETEROSCEDASTIC else 1)
    return TargetCoding(likelihood, scaling), Outputs(width, scales, floors, shifts)
