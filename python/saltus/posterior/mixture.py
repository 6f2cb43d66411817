"""Kept draws at a set of rows: the kernels' reductions, in pieces of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saltus.backends import Backend
from saltus.backends.contract import Draws, Readout, Summary
from saltus.model.arrays import PANEL_ROWS
from saltus.model.problem import Data, Problem

# A piece that holds a value for every draw has at most this many, unless one panel has more.
_PIECE_VALUES = 1 << 21
# A call with this many multiply-adds a core returns soon enough for Ctrl-C to be prompt.
_CALL_PRODUCTS = 1 << 33


@dataclass(frozen=True)
class Mixture:
    """Everything here is in standardised units, but for log densities."""

    problem: Problem
    backend: Backend
    draws: Draws
    data: Data

    def _runs(self, rows: int) -> Iterator[slice]:
        step, total = max(rows // PANEL_ROWS, 1) * PANEL_ROWS, self.data.rows
        return (slice(first, min(first + step, total)) for first in range(0, total, step))

    def _calls(self) -> Iterator[slice]:
        return self._runs(self.backend.cores * max(_CALL_PRODUCTS // self.draws.weights.size, 512))

    @property
    def columns(self) -> int:
        return Readout.MEAN.columns(self.problem.table)

    @property
    def log_jacobian(self) -> float:
        """What a log density gains in the units of ``y``."""
        return -float(np.log(self.problem.targets.scaling.spread).sum())

    def pieces(self) -> Iterator[tuple[slice, "Mixture"]]:
        """Runs of rows that are small enough to ``read``."""
        for rows in self._runs(_PIECE_VALUES // (len(self.draws.weights) * self.columns)):
            yield rows, replace(self, data=self.data.part(rows))

    def read(self, readout: Readout) -> np.ndarray:
        """[draw, row, column], all at once."""
        table = self.problem.table
        shape = len(self.draws.weights), self.data.rows, readout.columns(table)
        values = np.empty(shape, dtype=np.float32)
        self.backend.engine(table).forward(self.data, self.draws, readout, values)
        return values.astype(np.float64)

    def log_likelihood(self) -> np.ndarray:
        """[draw, row], all at once."""
        return self.read(Readout.LOG_LIKELIHOOD)[..., 0] + self.log_jacobian

    def distribution(self) -> Any:
        """The SciPy distribution of numeric targets, [draw, row, target]."""
        return self.problem.model.likelihood.distribution(
            self.read(Readout.MEAN), self.read(Readout.SPREAD), self.draws.noise[:, None]
        )

    def moments(self) -> np.ndarray:
        """[3, row, column]: the mean, the variance of the draws' means, and the mean spread."""
        engine = self.backend.engine(self.problem.table)
        moments = np.empty((3, self.data.rows, self.columns))
        for rows in self._calls():
            part = np.empty(moments[:, rows].shape)
            engine.summarize(self.data.part(rows), self.draws, Summary(moments=part))
            moments[:, rows] = part
        return moments

    def log_prob(self) -> np.ndarray:
        engine = self.backend.engine(self.problem.table)
        log_prob = np.empty(self.data.rows)
        for rows in self._calls():
            engine.summarize(self.data.part(rows), self.draws, Summary(log_prob=log_prob[rows]))
        return log_prob + self.log_jacobian

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """[probability, row, target]."""
        quantiles = np.empty((len(probabilities), self.data.rows, self.columns))
        if not self.problem.model.likelihood.is_normal:
            for rows, piece in self.pieces():
                quantiles[:, rows] = piece._searched_quantiles(probabilities)
            return quantiles

        from statistics import NormalDist

        engine = self.backend.engine(self.problem.table)
        levels = np.array([(p, NormalDist().inv_cdf(p)) for p in probabilities]).reshape(-1, 2)
        for rows in self._calls():
            part = np.empty(quantiles[:, rows].shape)
            engine.summarize(
                self.data.part(rows), self.draws, Summary(quantiles=part, levels=levels)
            )
            quantiles[:, rows] = part
        return quantiles

    def _searched_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        from saltus.backends.quantiles import search_quantiles

        likelihood = self.problem.model.likelihood
        parameters = self.read(Readout.MEAN), self.read(Readout.SPREAD), self.draws.noise[:, None]
        discrete = likelihood.takes == "counts"
        return search_quantiles(likelihood.distribution, parameters, probabilities, discrete)
