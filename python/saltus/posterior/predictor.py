"""Kept draws at a set of rows: the kernels' reductions, in pieces of bounded size."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saltus.backends.backend import Backend
from saltus.backends.contract import Draws, Readout, Summary
from saltus.data import facts
from saltus.data.arrays import PANEL_ROWS, panel_runs
from saltus.data.observations import Observations
from saltus.data.rows import Data, Fact
from saltus.lowering.binding import LoweredModel
from saltus.model.likelihoods.base import Outputs
from saltus.model.likelihoods.mixture import LOGISTIC_SD, Mixture

# A piece that holds a value for every draw has at most this many, unless one panel has more.
_PIECE_VALUES, _CACHED_VALUES = 1 << 21, 1 << 16
# A call with this many multiply-adds a core returns soon enough for Ctrl-C to be prompt.
_CALL_PRODUCTS = 1 << 33


@dataclass(frozen=True)
class Predictor:
    """Everything here is in standardised units, but for log densities."""

    lowered: LoweredModel
    backend: Backend
    draws: Draws
    data: Data
    correlation: np.ndarray | None = None  # of a Gaussian copula between the targets

    @property
    def columns(self) -> int:
        return Readout.MEAN.columns(self.lowered.program)

    def observing(self, given: Observations) -> "Predictor":
        """The same, at rows that have these targets, or only these sizes."""
        given = given.checked((self.data.rows, self.lowered.program.inputs))
        lowered = self.lowered.reading(given)
        if given.y is None:
            data = self.data._replace(facts=facts.of_new_rows(lowered.targets, given))
        else:
            data = lowered.with_targets(self.data, given)
        return replace(self, lowered=lowered, data=data)

    def by_rows(self, function: Callable[[slice, "Predictor"], np.ndarray]) -> np.ndarray:
        """Joins what ``function`` makes of each piece, [..., row, target]. NumPy frees the GIL."""
        threads = 1 if self.lowered.likelihood.user_code else self.backend.threads
        alone = replace(self, backend=replace(self.backend, threads=1))
        with ThreadPoolExecutor(threads) as pool:
            run: Any = map if threads == 1 else pool.map
            parts = run(function, *zip(*alone.pieces(_CACHED_VALUES), strict=True))
            return np.concatenate(list(parts), axis=-2)

    def pieces(self, values: int = _PIECE_VALUES) -> Iterator[tuple[slice, "Predictor"]]:
        """Runs of rows that are small enough to ``read``."""
        most = values // (len(self.draws.weights) * self.columns)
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
            values *= coding.scaling.sd[: self.columns]
            values += coding.scaling.center[: self.columns]
        return values.reshape(*values.shape[:2], *coding.shape)

    def log_likelihood(self) -> np.ndarray:
        """[draw, row], all at once."""
        return self.read(Readout.LOG_LIKELIHOOD)[..., 0] + np.float64(self.lowered.log_jacobian)

    def parameters(self) -> tuple[np.ndarray, ...]:
        """Of the likelihood's distribution, each [draw, row, target]."""
        coding, weights = self.lowered.targets, self.draws.weights
        extras = weights[:, None, weights.shape[1] - coding.extras :].astype(np.float64)
        size = np.ones(1) if self.data.facts is None else self.data.fact(Fact.SIZE)
        at = Outputs(
            self.outputs(), self.draws.noise[:, None], extras, size, coding.shifts, coding.floors
        )
        return np.broadcast_arrays(*coding.likelihood.parameters(at))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """Each draw's, [draw, row, target], at ``y`` in the data's units."""
        return self.lowered.likelihood.cdf(self.lowered.targets.at_most(y), *self.parameters())

    def simulate(self, random: np.random.Generator) -> np.ndarray:
        """One observation for each draw and row, in the data's units."""
        from scipy import special

        coding, parameters = self.lowered.targets, self.parameters()
        if self.correlation is None:
            return coding.to_data_units(coding.likelihood.simulate(random, *parameters))
        scores = (
            random.standard_normal(parameters[0].shape) @ np.linalg.cholesky(self.correlation).T
        )
        return coding.to_data_units(coding.likelihood.ppf(special.ndtr(scores), *parameters))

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
        program = self.lowered.program
        a_row = len(self.draws.weights) * program.products
        most = self.backend.cores * max(
            _CALL_PRODUCTS // a_row, 512 if program.reuse < 2 else PANEL_ROWS
        )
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
        return self._summarize("log_prob", (self.data.rows,)) + self.lowered.log_jacobian

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """[probability, row, target], in the data's units."""
        from scipy import special

        from saltus.backends.quantiles import fit_student_t_cdf

        coding, df = self.lowered.targets, self.lowered.program.likelihood.df
        shape = len(probabilities), self.data.rows, self.columns
        logistic = isinstance(coding.likelihood, Mixture) and self.backend.name == "cpu"
        if coding.likelihood.kernel_quantiles or logistic:
            unit, cdf_fit = special.ndtri(probabilities), None
            if logistic:
                unit = special.logit(probabilities) / LOGISTIC_SD
            elif df:
                unit = special.stdtrit(df, probabilities) * np.sqrt(1 - 2 / df)
                cdf_fit = fit_student_t_cdf(df)
            levels = np.c_[probabilities, unit]
            found = self._summarize("quantiles", shape, levels=levels, cdf_fit=cdf_fit)
            return coding.to_data_units(found)

        def search(_: slice, piece: Predictor) -> np.ndarray:
            flat = [each.reshape(len(each), -1) for each in piece.parameters()]
            weights = np.full(flat[0].shape, 1 / len(flat[0]))
            levels = probabilities[:, None] + 0 * weights[0]
            return coding.likelihood.quantiles(levels, weights, *flat).reshape(
                shape[0], -1, shape[2]
            )

        return coding.to_data_units(self.by_rows(search))
