"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

The method is Vehtari, Gelman and Gabry's (2017), and the smoothing is ArviZ's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from saltus.data.copies import multiplicities
from saltus.data.observations import Selection
from saltus.data.rows import Fact, Sparse
from saltus.posterior.fit import Fit

MIN_DRAWS = 50  # to fit a tail to


def _total(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """A sum over rows, and its standard error."""
    mean = np.average(values, weights=weights)
    return float(weights @ values), float(np.sqrt(weights @ (values - mean) ** 2))


@dataclass(frozen=True)
class Loo:
    """An estimate of how well a model predicts new rows.

    Arrays have an entry for each row that was given. It is 0 for a row that the fit left out, and
    for a copy, which is left out together with its original.

    Attributes:
        elpd: The sum over rows of the log predictive density without that row. Higher is better.
        standard_error: Of ``elpd``.
        p_loo: The effective number of parameters.
        pointwise: Each row's term of ``elpd``, at unit weight.
        pareto_k: Each row's tail shape. Above ``good_k`` its term is too optimistic.
    """

    elpd: float
    standard_error: float
    p_loo: float
    pointwise: np.ndarray
    pareto_k: np.ndarray
    good_k: float
    row_weights: np.ndarray
    _targets: np.ndarray = field(compare=False)  # in the data's units, or the classes' codes

    @property
    def unreliable_rows(self) -> np.ndarray:
        """The rows that sway the fit too much to be left out by reweighting."""
        return np.flatnonzero(self.pareto_k > self.good_k)

    def __repr__(self) -> str:
        text = (
            f"elpd {self.elpd:.1f} ± {self.standard_error:.1f}, "
            f"with {self.p_loo:.1f} effective parameters."
        )
        if count := len(self.unreliable_rows):
            text += (
                f" It is optimistic for {count} of {len(self.pointwise)} rows (Pareto k above "
                f"{self.good_k:.2f}); if they are many, score on held-out rows."
            )
        return text


def _log_ratios(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The draws' smoothed and normalised log weights, [row, draw], and each row's Pareto k."""
    from arviz_stats.base import array_stats
    from scipy.special import log_softmax

    draws = log_likelihood.shape[1]
    ratios, pareto_k = log_softmax(-log_likelihood, axis=1), np.zeros(len(log_likelihood))
    # A tail with ties, as dropout's can have, or one that is all but flat, has no shape to fit.
    # The plain weights stand, and are in doubt if one draw has much of the total.
    pareto_k[ratios.max(axis=1) > -np.log(draws) / 2] = 1
    tail = np.sort(log_likelihood, axis=1)[:, : int(min(draws / 5, 3 * draws**0.5))]
    varies = (tail[:, -1] - tail[:, 0] > 1e-5) & (tail[:, -1] > tail[:, -tail.shape[1] // 4])
    if len(rows := np.flatnonzero(varies)):
        with np.errstate(all="ignore"):
            smooth, shapes = array_stats.psislw(log_likelihood[rows])  # It negates its input.
        good = np.isfinite(smooth).all(axis=1) & np.isfinite(shapes)
        ratios[rows[good]], pareto_k[rows[good]] = smooth[good], shapes[good]
    return ratios, pareto_k


def leave_one_out(fit: Fit) -> Loo:
    from scipy.special import logsumexp

    data = fit.data
    predictor, selection = fit.predictor(data), fit.lowered.selection or Selection(data.rows)
    draws = len(predictor.draws.weights)
    if draws < MIN_DRAWS:
        raise ValueError(f"loo needs at least {MIN_DRAWS} draws in all, but there are {draws}.")
    y = np.nan_to_num(np.hstack([*fit.lowered.observed(data)]), nan=0, posinf=0, neginf=0)
    weights = data.targets_and_weights()[1].astype(np.float64)
    # Where a weight above 1 stands for repeats of a row, one of them is left out.
    left_out = np.minimum(weights, 1) if selection.counted else weights
    if not selection.by_estimator and np.all(weights == 1):
        inputs = data.features.matrix() if isinstance(data.features, Sparse) else data.inputs()
        left_out = multiplicities(inputs, y, None if data.facts is None else data.fact(Fact.SIZE))
        weights = np.minimum(left_out, 1.0)
    pointwise, fitted, pareto_k = np.zeros((3, data.rows))
    for rows, piece in predictor.pieces():
        log_likelihood = np.ascontiguousarray(piece.log_likelihood().T)
        log_ratios, pareto_k[rows] = _log_ratios(log_likelihood * left_out[rows, None])
        pointwise[rows] = logsumexp(log_ratios + log_likelihood, axis=1)
        fitted[rows] = logsumexp(log_likelihood, axis=1) - np.log(draws)
    elpd, standard_error = _total(pointwise, weights)
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    p_loo = float(weights @ fitted) - elpd

    used = np.flatnonzero(weights)
    table = np.zeros((3 + y.shape[1], selection.given))
    columns = pointwise, pareto_k, weights, *y.T
    table[:, selection.positions[used]] = np.array(columns)[:, used]
    return Loo(elpd, standard_error, p_loo, table[0], table[1], float(good_k), table[2], table[3:])


class Ranked(NamedTuple):
    """One model in a comparison. ``difference`` is its elpd less the best one's."""

    name: str
    elpd: float
    difference: float
    difference_error: float
    unreliable_rows: int


class _HasLoo(Protocol):
    def loo(self) -> Loo: ...


def compare(models: Mapping[str, Loo | _HasLoo]) -> list[Ranked]:
    """Ranks posteriors that were fitted to the same rows, or their ``loo()``s, the best first."""
    loos = {name: fit if isinstance(fit, Loo) else fit.loo() for name, fit in models.items()}
    if not loos:
        raise ValueError("models is empty.")
    names = sorted(loos, key=lambda name: -loos[name].elpd)
    best = loos[names[0]]
    ranking = []
    for name in names:
        loo = loos[name]
        if not np.array_equal(loo.row_weights, best.row_weights):
            raise ValueError(f"{name!r} and {names[0]!r} were not fitted to the same rows.")
        ours, theirs = loo._targets, best._targets
        # Each fit holds them in float32, on a scale of its own.
        rounding = 1e-6 * np.abs(theirs).max(axis=1, keepdims=True)
        if ours.shape != theirs.shape or np.any(np.abs(ours - theirs) > rounding):
            raise ValueError(
                f"{name!r} and {names[0]!r} were fitted to different targets, or to one in "
                "different units, so their densities cannot be compared."
            )
        difference = _total(loo.pointwise - best.pointwise, best.row_weights)
        ranking.append(Ranked(name, loo.elpd, *difference, len(loo.unreliable_rows)))
    return ranking
