"""Kept draws at a set of rows: the kernels' reductions, in pieces of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus.backends import Backend
from saltus.backends.contract import QUANTILE_DFS, Draws, Readout, Summary
from saltus.model.arrays import panel_runs
from saltus.model.data import Data
from saltus.model.problem import Setup

# A piece that holds a value for every draw has at most this many, unless one panel has more.
_PIECE_VALUES = 1 << 21
# A call with this many multiply-adds a core returns soon enough for Ctrl-C to be prompt.
_CALL_PRODUCTS = 1 << 33


@dataclass(frozen=True)
class Mixture:
    """Everything here is in standardised units, but for log densities."""

    problem: Setup
    backend: Backend
    draws: Draws
    data: Data

    @property
    def columns(self) -> int:
        return Readout.MEAN.columns(self.problem.table)

    @property
    def log_jacobian(self) -> float:
        """What a log density gains in the units of ``y``."""
        return -float(np.log(self.problem.targets.scaling.spread).sum())

    def observing(self, y: ArrayLike, y_error: ArrayLike | None = None) -> "Mixture":
        """The same, at rows that have these targets."""
        problem = self.problem
        if y_error is not None:
            problem = replace(problem, table=problem.table.with_errors())
        return replace(self, problem=problem, data=problem.with_targets(self.data, y, y_error))

    def pieces(self) -> Iterator[tuple[slice, "Mixture"]]:
        """Runs of rows that are small enough to ``read``."""
        most = _PIECE_VALUES // (len(self.draws.weights) * self.columns)
        for rows in panel_runs(self.data.rows, most):
            yield rows, replace(self, data=self.data.part(rows))

    def read(self, readout: Readout) -> np.ndarray:
        """[draw, row, column], all at once."""
        table = self.problem.table
        if table.custom is not None and readout in (Readout.MEAN, Readout.SPREAD):
            return (
                self.distribution().mean() if readout == Readout.MEAN else self.distribution().var()
            )
        shape = len(self.draws.weights), self.data.rows, readout.columns(table)
        values = np.empty(shape, dtype=np.float32)
        self.backend.engine(table).forward(self.data, self.draws, readout, values)
        return values.astype(np.float64)

    def outputs(self) -> np.ndarray:
        return self.read(Readout.OUTPUTS)

    def means(self) -> np.ndarray:
        """Each draw's, [draw, row, ...], in the data's units."""
        coding, values = (
            self.problem.targets,
            np.empty((len(self.draws.weights), self.data.rows, self.columns)),
        )
        for rows, piece in self.pieces():
            values[:, rows] = piece.read(Readout.MEAN)
        if coding.classes is None:
            values *= coding.scaling.spread
            values += coding.scaling.center
        return values.reshape(*values.shape[:2], *coding.shape)

    def log_likelihood(self) -> np.ndarray:
        """[draw, row], all at once."""
        return self.read(Readout.LOG_LIKELIHOOD)[..., 0] + self.log_jacobian

    def _family(self) -> tuple[Callable[..., Any], tuple[np.ndarray, ...]]:
        """A function that gives SciPy's distributions, and its arguments."""
        if (custom := self.problem.table.custom) is not None:
            return custom.predictive, tuple(np.split(self.outputs(), custom.outputs, axis=-1))
        parameters = self.read(Readout.MEAN), self.read(Readout.SPREAD), self.draws.noise[:, None]
        return self.problem.model.likelihood.distribution, parameters

    def distribution(self) -> Any:
        """The SciPy distribution of numeric targets, [draw, row, target]."""
        family, parameters = self._family()
        return family(*parameters)

    def _summarize(self, field: str, shape: tuple[int, ...], **extras: Any) -> np.ndarray:
        """One field of a ``Summary``, in calls of bounded length."""
        engine = self.backend.engine(self.problem.table)
        extras[field] = np.empty(shape)
        whole = Summary(**extras)
        most = self.backend.cores * max(_CALL_PRODUCTS // self.draws.weights.size, 512)
        for rows in panel_runs(self.data.rows, most):
            # Kernels write only to contiguous arrays.
            view = getattr(whole.part(rows), field)
            extras[field] = part = np.empty(view.shape)
            engine.summarize(self.data.part(rows), self.draws, Summary(**extras))
            view[...] = part
        return getattr(whole, field)

    def moments(self) -> np.ndarray:
        """[3, row, column]: the mean, the variance of the draws' means, and the mean spread."""
        shape = 3, self.data.rows, self.columns
        if self.problem.table.custom is None:
            return self._summarize("moments", shape)
        moments = np.empty(shape)
        for rows, piece in self.pieces():
            means, variances = piece.distribution().stats("mv")
            moments[:, rows] = means.mean(axis=0), means.var(axis=0), variances.mean(axis=0)
        return moments

    def log_prob(self) -> np.ndarray:
        return self._summarize("log_prob", (self.data.rows,)) + self.log_jacobian

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """[probability, row, target]."""
        likelihood = self.problem.model.likelihood
        shape = len(probabilities), self.data.rows, self.columns
        df = getattr(likelihood, "df", None) or 0
        if likelihood.takes == "numbers" and (df == 0 or df in QUANTILE_DFS):
            from scipy import special

            units = (
                special.stdtrit(df, probabilities) * np.sqrt(1 - 2 / df)
                if df
                else special.ndtri(probabilities)
            )
            return self._summarize(
                "quantiles", shape, levels=np.c_[probabilities, units], df=int(df)
            )

        from saltus.backends.quantiles import search_quantiles

        quantiles = np.empty(shape)
        for rows, piece in self.pieces():
            quantiles[:, rows] = search_quantiles(*piece._family(), probabilities)
        return quantiles
