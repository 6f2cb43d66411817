"""Kept draws at a set of rows: the kernels' reductions, in pieces of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus.backends import Backend
from saltus.backends.contract import Draws, Readout, Summary
from saltus.model.arrays import panel_runs
from saltus.model.data import Data
from saltus.model.problem import Setup

# A piece that holds a value for every draw has at most this many, unless one panel has more.
_PIECE_VALUES, _CACHED_VALUES = 1 << 21, 1 << 18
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
        """[draw, row, column], all at once. The kernels' values are float32."""
        table = self.problem.table
        if table.custom is not None and readout in (Readout.MEAN, Readout.SPREAD):
            return (
                self.distribution().mean() if readout == Readout.MEAN else self.distribution().var()
            )
        shape = len(self.draws.weights), self.data.rows, readout.columns(table)
        values = np.empty(shape, dtype=np.float32)
        self.backend.engine(table).forward(self.data, self.draws, readout, values)
        return values

    def outputs(self) -> np.ndarray:
        return self.read(Readout.OUTPUTS).astype(np.float64)

    def means(self) -> np.ndarray:
        """Each draw's, [draw, row, ...], in the data's units."""
        coding, draws = self.problem.targets, len(self.draws.weights)
        values = np.empty((draws, self.data.rows, self.columns))
        # Runs of draws are contiguous in the result, and stay in cache until they are converted.
        step = max(_CACHED_VALUES // values[0].size, 1)
        for first in range(0, draws, step):
            some = slice(first, first + step)
            out = values[some]
            out[...] = replace(self, draws=self.draws.some(some)).read(Readout.MEAN)
            if coding.classes is None:
                out *= coding.scaling.spread
                out += coding.scaling.center
        return values.reshape(*values.shape[:2], *coding.shape)

    def log_likelihood(self) -> np.ndarray:
        """[draw, row], all at once."""
        return self.read(Readout.LOG_LIKELIHOOD)[..., 0] + np.float64(self.log_jacobian)

    def _family(self) -> tuple[Callable[..., Any], tuple[np.ndarray, ...]]:
        """A function that gives SciPy's distributions, and its arguments."""
        if (custom := self.problem.table.custom) is not None:
            return custom.predictive, tuple(np.split(self.outputs(), custom.outputs, axis=-1))
        return self.problem.model.likelihood.distribution, (
            self.read(Readout.MEAN).astype(np.float64),
            self.variances(),
            self.draws.noise[:, None],
        )

    def variances(self) -> np.ndarray:
        """Of numeric targets, [draw, row, target]. Constant noise has just one row."""
        rows = slice(0, 1 if self.problem.table.has_additive_noise else self.data.rows)
        return replace(self, data=self.data.part(rows)).read(Readout.SPREAD).astype(np.float64)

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

    def _with_same_moments(self) -> Draws:
        """A linear model's moments need only two draws for each weight, if the rows are many."""
        table, (count, size) = self.problem.table, self.draws.weights.shape
        linear = len(table.widths) == 2 and table.has_additive_noise
        if not linear or count < 4 * size or self.data.rows < 200 * size:
            return self.draws
        mean = self.draws.weights.mean(axis=0, dtype=np.float64)
        axes = np.linalg.qr(self.draws.weights - mean, "r") * np.sqrt(size / count)
        noise = np.sqrt(np.mean(self.draws.noise**2, axis=0))
        weights = (mean + np.r_[axes, -axes]).astype(np.float32, order="C")
        return Draws(weights, np.tile(noise, (2 * size, 1)))

    def moments(self) -> np.ndarray:
        """[3, row, column]: the mean, the variance of the draws' means, and the mean spread."""
        shape = 3, self.data.rows, self.columns
        if self.problem.table.custom is None:
            return replace(self, draws=self._with_same_moments())._summarize("moments", shape)
        moments = np.empty(shape)
        for rows, piece in self.pieces():
            means, variances = piece.distribution().stats("mv")
            moments[:, rows] = means.mean(axis=0), means.var(axis=0), variances.mean(axis=0)
        return moments

    def log_prob(self) -> np.ndarray:
        return self._summarize("log_prob", (self.data.rows,)) + self.log_jacobian

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """[probability, row, target]."""
        from scipy import special

        from saltus.backends.quantiles import fit_tails

        likelihood = self.problem.model.likelihood
        shape = len(probabilities), self.data.rows, self.columns
        df = getattr(likelihood, "df", None)
        if likelihood.takes == "numbers" and (df is None or df > 2):
            units, tails = special.ndtri(probabilities), None
            if df is not None:
                units, tails = (
                    special.stdtrit(df, probabilities) * np.sqrt(1 - 2 / df),
                    fit_tails(df),
                )
            return self._summarize(
                "quantiles", shape, levels=np.c_[probabilities, units], tails=tails
            )
        quantiles = np.empty(shape)
        for rows, piece in self.pieces():
            quantiles[:, rows] = piece._quantiles_in_python(probabilities).reshape(
                shape[0], -1, shape[2]
            )
        return quantiles

    def _quantiles_in_python(self, probabilities: np.ndarray) -> np.ndarray:
        """[probability, row and target]."""
        from saltus.backends.quantiles import count_quantiles, search_quantiles

        family, parameters = self._family()
        flat = [each.reshape(len(each), -1) for each in np.broadcast_arrays(*parameters)]
        quantiles = np.full((len(probabilities), flat[0].shape[1]), np.nan)
        if self.problem.model.likelihood.takes == "counts":
            quantiles = count_quantiles(flat[0], flat[1], probabilities)
        if (rest := np.isnan(quantiles).any(axis=0)).any():
            left = tuple(each[:, rest] for each in flat)
            quantiles[:, rest] = search_quantiles(family, left, probabilities)
        return quantiles
