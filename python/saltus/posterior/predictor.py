"""Kept draws at a set of rows: the kernels' reductions, in pieces of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saltus.backends.backend import Backend
from saltus.backends.contract import Draws, Readout, Summary
from saltus.data.arrays import panel_runs
from saltus.data.observations import Observations
from saltus.data.rows import Data
from saltus.lowering.binding import LoweredModel

# A piece that holds a value for every draw has at most this many, unless one panel has more.
_PIECE_VALUES = 1 << 21
# A call with this many multiply-adds a core returns soon enough for Ctrl-C to be prompt.
_CALL_PRODUCTS = 1 << 33


@dataclass(frozen=True)
class Predictor:
    """Everything here is in standardised units, but for log densities."""

    lowered: LoweredModel
    backend: Backend
    draws: Draws
    data: Data

    @property
    def columns(self) -> int:
        return Readout.MEAN.columns(self.lowered.program)

    @property
    def log_jacobian(self) -> float:
        """What a log density gains in the units of ``y``."""
        return -float(np.log(self.lowered.targets.scaling.sd).sum())

    def observing(self, observations: Observations) -> "Predictor":
        """The same, at rows that have these targets."""
        observations = observations.checked((self.data.rows, self.lowered.program.inputs))
        data = self.lowered.with_targets(self.data, observations)
        return replace(self, lowered=self.lowered.reading(observations), data=data)

    def pieces(self) -> Iterator[tuple[slice, "Predictor"]]:
        """Runs of rows that are small enough to ``read``."""
        most = _PIECE_VALUES // (len(self.draws.weights) * self.columns)
        for rows in panel_runs(self.data.rows, most):
            yield rows, replace(self, data=self.data.part(rows))

    def read(self, readout: Readout) -> np.ndarray:
        """[draw, row, column], all at once. The kernels' values are float32."""
        program = self.lowered.program
        if self.lowered.likelihood.user_code and readout in (Readout.MEAN, Readout.ALEATORIC):
            return self.distribution().stats("m" if readout == Readout.MEAN else "v")
        shape = len(self.draws.weights), self.data.rows, readout.columns(program)
        values = np.empty(shape, dtype=np.float32)
        self.backend.engine(program).forward(self.data, self.draws, readout, values)
        return values

    def outputs(self) -> np.ndarray:
        return self.read(Readout.OUTPUTS).astype(np.float64)

    def means(self) -> np.ndarray:
        """Each draw's, [draw, row, ...], in the data's units."""
        coding, values = self.lowered.targets, self.read(Readout.MEAN).astype(np.float64)
        if coding.classes is None:
            values *= coding.scaling.sd
            values += coding.scaling.center
        return values.reshape(*values.shape[:2], *coding.shape)

    def log_likelihood(self) -> np.ndarray:
        """[draw, row], all at once."""
        return self.read(Readout.LOG_LIKELIHOOD)[..., 0] + np.float64(self.log_jacobian)

    def parameters(self) -> tuple[np.ndarray, ...]:
        """Of the likelihood's distribution, each [draw, row, target]."""
        shifts, noise = self.lowered.targets.shifts, self.draws.noise[:, None]
        parameters = self.lowered.likelihood.parameters(self.outputs(), noise, shifts)
        return np.broadcast_arrays(*parameters)

    def variances(self) -> np.ndarray:
        """Of numeric targets, [draw, row, target]. Constant noise has just one row."""
        rows = slice(0, 1 if self.lowered.likelihood.additive_noise else self.data.rows)
        return replace(self, data=self.data.part(rows)).read(Readout.ALEATORIC).astype(np.float64)

    def distribution(self) -> Any:
        """The SciPy distribution of numeric targets, [draw, row, target]."""
        return self.lowered.likelihood.distribution(*self.parameters())

    def _summarize(self, field: str, shape: tuple[int, ...], **extras: Any) -> np.ndarray:
        """One field of a ``Summary``, in calls of bounded length."""
        engine = self.backend.engine(self.lowered.program)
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
        """[3, row, column]: the mean, the variance of the draws' means, and the mean aleatoric."""
        shape = 3, self.data.rows, self.columns
        if not self.lowered.likelihood.user_code:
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
        from scipy import special

        from saltus.backends.quantiles import fit_student_t_cdf, search_quantiles

        likelihood, df = self.lowered.likelihood, self.lowered.program.likelihood.df
        shape = len(probabilities), self.data.rows, self.columns
        if likelihood.kernel_quantiles:
            unit, cdf_fit = special.ndtri(probabilities), None
            if df:
                unit = special.stdtrit(df, probabilities) * np.sqrt(1 - 2 / df)
                cdf_fit = fit_student_t_cdf(df)
            levels = np.c_[probabilities, unit]
            return self._summarize("quantiles", shape, levels=levels, cdf_fit=cdf_fit)
        quantiles = np.empty(shape)
        for rows, piece in self.pieces():
            flat = [each.reshape(len(each), -1) for each in piece.parameters()]
            found = likelihood.quick_quantiles(probabilities, *flat)
            if (rest := np.isnan(found).any(axis=0)).any():
                left = tuple(each[:, rest] for each in flat)
                found[:, rest] = search_quantiles(likelihood.distribution, left, probabilities)
            quantiles[:, rows] = found.reshape(shape[0], -1, shape[2])
        return quantiles
