"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

The method is Vehtari, Gelman and Gabry's (2017), and the smoothing is ArviZ's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from saltus.posterior.fit import Fit

MIN_DRAWS = 50  # to fit a tail to


def _total(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """A sum over rows, and its standard error."""
    mean = np.average(values, weights=weights)
    return float(weights @ values), float(np.sqrt(weights @ (values - mean) ** 2))


@dataclass(frozen=True)
class Loo:
    """An estimate of how well a model predicts new rows. Rows of weight zero are left out.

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


def leave_one_out(fit: Fit) -> Loo:
    from arviz_stats.base import array_stats
    from scipy.special import logsumexp

    data = fit.data
    predictor = fit.predictor(data)
    draws = len(predictor.draws.weights)
    if draws < MIN_DRAWS:
        raise ValueError(f"loo needs at least {MIN_DRAWS} draws in all, but there are {draws}.")
    weights = data.targets_and_weights()[1].astype(np.float64)
    pointwise, fitted, pareto_k = np.zeros((3, data.rows))
    for rows, piece in predictor.pieces():
        log_likelihood = np.ascontiguousarray(piece.log_likelihood().T)
        # A weight above 1 stands for copies of a row, of which one is left out.
        left_out = log_likelihood * np.minimum(weights[rows, None], 1)
        log_ratios = np.full_like(left_out, -np.log(draws))
        # A row whose likelihood is all but constant in the tail needs no reweighting, and has no
        # tail to fit. psislw negates its input.
        varies = np.partition(left_out, draws // 2)[:, draws // 2] - left_out.min(axis=1) > 1e-5
        if varies.any():
            log_ratios[varies], pareto_k[rows][varies] = array_stats.psislw(left_out[varies])
        pointwise[rows] = logsumexp(log_ratios + log_likelihood, axis=1)
        fitted[rows] = logsumexp(log_likelihood, axis=1) - np.log(draws)
    elpd, standard_error = _total(pointwise, weights)
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    p_loo = float(weights @ fitted) - elpd
    return Loo(elpd, standard_error, p_loo, pointwise, pareto_k, float(good_k), weights)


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
        difference = _total(loo.pointwise - best.pointwise, best.row_weights)
        ranking.append(Ranked(name, loo.elpd, *difference, len(loo.unreliable_rows)))
    return ranking
