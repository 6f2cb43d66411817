"""How each approximate method gets from a random start to its draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from saltus.backends import Backend
from saltus.backends.contract import LOT_RANGE, Ascent, Batching, Draws
from saltus.inference import curvature, newton
from saltus.inference.approximations import MLE, VI, Dropout, Evidence, Laplace, Method
from saltus.inference.batching import plan_batches
from saltus.inference.climb import Climb, default_rate
from saltus.inference.runner import Runner
from saltus.inference.scales import evaluate, update_scales
from saltus.inference.start import Guesses
from saltus.model import arguments
from saltus.model.priors import Family
from saltus.model.scaling import Scaling
from saltus.posterior.mixture import Mixture

_ROUNDS, _TRACE_POINTS = 40, 10  # the latter in each round
# The scales wait for the network to fit roughly, and then for it to follow each re-estimate.
_FIRST_UPDATE, _ROUNDS_AN_UPDATE, _STEPS_AN_UPDATE = 0.1, 3, 50
_ROWS_FOR_SCALES = 16384
_VI_ROWS, _VI_PAIRS = 4096, 4
_VI_FIRST_SD = 0.01  # in each weight's units
# Multiply-adds for a full curvature: in each re-estimate of the scales, and for the result.
_QUICK_CURVATURE, _FINAL_CURVATURE = 2e9, 2e11
_NOISE_ROWS, _NOISE_DRAWS = 2048, 256
_MOST_LEVERAGE = 0.4  # since these methods use less of their freedom than the mode does


def default_epochs(rows: int) -> int:
    """2,000 up to a thousand rows. Beyond that, the work grows as the root of the rows."""
    return math.ceil(2000 * min(math.sqrt(1000 / rows), 1))


def _matched_normals(count: int, size: int, random: np.random.Generator) -> np.ndarray:
    """Standard normals whose mean is exactly zero and, where there are enough, covariance one."""
    normals = random.standard_normal((count, size), dtype=np.float32)
    if count > 1:
        normals -= normals.mean(axis=0)
        normals *= np.float32(math.sqrt(count / (count - 1)))
    if count < 4 * size + 16:
        return normals
    factor = np.linalg.cholesky(normals.T @ normals.astype(np.float64) / count)
    return np.linalg.solve(factor, normals.T).T.astype(np.float32, order="C")


class Result(NamedTuple):
    weights: np.ndarray  # float32 [chain, draw, size]
    scales: np.ndarray  # [chain, scale]
    info: dict[str, Any]
    center: np.ndarray | None = None  # of a distribution


@dataclass
class Fit:
    runner: Runner
    backend: Backend
    method: Method
    guesses: Guesses
    draws: int

    def __post_init__(self) -> None:
        self.problem, self.chains = self.runner.problem, self.runner.state.chains
        self.table, self.engine = self.problem.table, self.runner.engine
        # The first is taken by the start.
        self.random = np.random.default_rng([self.chains.seed, 1])
        # From standardised units to those of `y`.
        spread = self.problem.targets.scaling.spread
        self.log_jacobian = -self.problem.data.total_weight * float(np.log(spread).sum())

    def run(self) -> Result:
        if isinstance(self.method, VI):
            return self._variational()
        if isinstance(self.method, MLE):
            return self._maximum_likelihood()
        info = {"objective": self._mode(regularised=True)}
        if isinstance(self.method, Laplace):
            return self._laplace(self.method, info)
        if isinstance(self.method, Dropout):
            return self._dropout(self.method.rate, info)
        return Result(self.chains.weights[:, None], self.chains.scales, info)

    def _climb(self, update: Callable[[int], None], rounds_an_update: int) -> np.ndarray:
        """Returns the objective's trace, [chain, point]."""
        method, rows = self.method, self.problem.data.rows
        batching = plan_batches(self.problem, method.batch_size, getattr(method, "rate", 0.0))
        steps = math.ceil((method.epochs or default_epochs(rows)) * rows / batching.rows)
        rate = method.learning_rate or default_rate(self.problem, batching)
        climb = Climb(self.runner, self.guesses.units, batching, steps, rate)
        rounds, trace = climb.rounds(_ROUNDS), []
        rounds_an_update = max(rounds_an_update, math.ceil(_STEPS_AN_UPDATE * len(rounds) / steps))
        for index, some in enumerate(rounds):
            objective = climb.run(some, len(some) / steps)
            parts = np.array_split(objective, min(_TRACE_POINTS, len(some)), axis=1)
            trace += [part.mean(axis=1) for part in parts]
            due = (len(rounds) - 1 - index) % rounds_an_update == 0
            if due and some.stop >= _FIRST_UPDATE * steps and self.table.learned.any():
                for chain in np.flatnonzero(np.isfinite(objective[:, 0])).tolist():
                    update(chain)
        if np.isnan(trace[-1]).any():
            raise FloatingPointError(
                f"{type(method).__name__} diverged, even at {self.runner.state.caution.min():.0e} "
                "of its learning rate. Use standardize=True, a smaller learning_rate or init, or "
                "wider priors and noise."
            )
        return np.stack(trace, axis=1) + self.log_jacobian

    def _mode(self, regularised: bool) -> np.ndarray:
        problem, table, chains = self.problem, self.table, self.chains
        data = problem.subsample(_ROWS_FOR_SCALES)
        quick_rows = curvature.rows_for_full(problem, _QUICK_CURVATURE / len(chains.weights))
        quick_rows = min(quick_rows, _ROWS_FOR_SCALES)

        def update(chain: int) -> None:
            weights, scales, shares = chains.weights[chain], chains.scales[chain], None
            if regularised:
                shares = curvature.fit_gaussian(
                    problem, self.engine, weights, scales, quick_rows
                ).shares()
            slopes = evaluate(self.engine, data, weights, scales).scale_gradient[0]
            update_scales(table, scales, slopes, data.total_weight, shares)
            self.runner.status.advance(0)

        trace = self._climb(update, _ROUNDS_AN_UPDATE if regularised else 1)
        rows = self._full_rows(self.method) if isinstance(self.method, Evidence) else 0
        # A linear model has one mode, and users expect it to many digits.
        if not table.hidden_units and np.all(table.groups[:, 3] == Family.NORMAL):
            rows = rows or curvature.rows_for_full(problem, 10 * _QUICK_CURVATURE)
        for chain in range(len(chains.weights) if rows else 0):
            newton.descend(self.runner, chain, self.guesses.units, rows, regularised)
        return trace

    def _maximum_likelihood(self) -> Result:
        """The runner's table has flat priors."""
        table, chains = self.table, self.chains
        chains.scales[:, : table.noise_span.start] = 1.0
        chains.scales[:, table.groups[:, 4]] = arguments.LARGEST
        flat_density = -table.size * math.log(arguments.LARGEST * math.sqrt(2 * math.pi))
        info = {"objective": self._mode(regularised=False) - flat_density}
        # These play no part in the fit, but are where another fit that starts here needs them.
        for block, scale in zip(
            self.problem.layout.weights.values(), table.groups[:, 4], strict=True
        ):
            size = np.sqrt(np.mean(chains.weights[:, block.span].astype(np.float64) ** 2))
            chains.scales[:, scale] = np.clip(size, arguments.SMALLEST, arguments.LARGEST)
        return Result(chains.weights[:, None], chains.scales, info)

    def _full_rows(self, method: Laplace) -> int:
        if method.curvature == "auto":
            return curvature.rows_for_full(self.problem, _FINAL_CURVATURE)
        return self.problem.data.rows if method.curvature == "full" else 0

    def _laplace(self, method: Laplace, info: dict[str, Any]) -> Result:
        problem, weights, scales = self.problem, self.chains.weights[0], self.chains.scales[0]
        rows = self._full_rows(method)
        gaussian = curvature.fit_gaussian(problem, self.engine, weights, scales, rows)
        given_scales = self.backend.engine(self.table.with_fixed_scales())
        peak = evaluate(given_scales, problem.data, weights, scales).log_density[0]
        volume = (self.table.size * math.log(2 * math.pi) - gaussian.log_determinant) / 2
        info |= {
            "curvature": "full" if rows else "kronecker",
            "effective_parameters": float(gaussian.shares().sum()),
            "log_evidence": float(peak + volume + self.log_jacobian),
        }
        draws = gaussian.deviations(_matched_normals(self.draws, len(weights), self.random))
        draws += weights
        return Result(draws[None], self.chains.scales, info, weights)

    def _variational(self) -> Result:
        table, chains, state = self.table, self.chains, self.runner.state
        means, scales = chains.weights[0], chains.scales[0]
        first_sds = np.minimum(self.guesses.units, table.weight_scales(scales)) * _VI_FIRST_SD
        state.log_sds = log_sds = np.log(first_sds).astype(np.float32)[None]
        data = self.problem.subsample(_VI_ROWS)

        def update(_: int) -> None:
            half = self.random.standard_normal((_VI_PAIRS, table.size)) * np.exp(log_sds)
            points = means + np.r_[half, -half, np.zeros((1, table.size))]
            *drawn, at_mean = evaluate(self.engine, data, points, scales).scale_gradient
            slopes = np.mean(drawn, axis=0)
            # The bound would count the Gaussian's own spread as noise. More noise lets it spread
            # further, until it has given up most of the fit.
            slopes[table.noise_span] = at_mean[table.noise_span]
            update_scales(table, scales, slopes, data.total_weight, None)

        info = {"elbo": self._climb(update, 1)[0], "kl": self._divergence_from_prior()}
        draws = _matched_normals(self.draws, table.size, self.random)
        draws *= np.exp(log_sds)
        draws += means
        self._fit_noise(draws)
        return Result(draws[None], chains.scales, info, means)

    def _divergence_from_prior(self) -> float:
        """With no data, the bound is minus this. Its estimate averages over draws."""
        size, state = self.table.size, self.runner.state
        rates = np.zeros((1, int(np.clip(2**22 // size, 16, 4096))))
        moments, units = np.zeros((1, 4, size), np.float32), np.ones(size, np.float32)
        ascent = Ascent(units, rates, Batching(), state.log_sds, moments, np.empty_like(rates))
        self.engine.optimize(self.problem.subsample(1).weighted(0), self.chains, ascent)
        return -float(ascent.objective.mean())

    def _dropout(self, rate: float, info: dict[str, Any]) -> Result:
        """A draw is the network without some units: the weights that leave them are zero."""
        weights = self.chains.weights[0]
        draws, cut = np.tile(weights, (self.draws, 1)), int(rate * LOT_RANGE + 0.5)
        for layer in range(1, len(self.table.widths) - 1):
            block = self.problem.layout.weights[f"w{layer}"].of(draws)
            stays = self.random.integers(LOT_RANGE, size=block.shape[:2]) >= cut
            block *= (stays * (LOT_RANGE / (LOT_RANGE - cut)))[..., None]
        self._fit_noise(draws)
        return Result(draws[None], self.chains.scales, info, weights)

    def _fit_noise(self, draws: np.ndarray) -> None:
        """To the mixture over draws, whose own spread already explains some of the residuals."""
        from scipy.optimize import minimize_scalar

        table, scales, draws = self.table, self.chains.scales[0], draws[:_NOISE_DRAWS]
        data = self.problem.subsample(_NOISE_ROWS)
        if not table.learned[table.noise_span].any() or data.total_weight == 0:
            return
        noise = np.tile(table.noise_scales(scales), (len(draws), 1))
        mixture = Mixture(self.problem, self.backend, Draws(draws, noise), data)
        y, row_weights = data.targets_and_weights()
        if table.has_additive_noise:
            # New rows' residuals are larger, by about the factor of generalised cross-validation.
            rows = min(curvature.rows_for_full(self.problem, _QUICK_CURVATURE), _ROWS_FOR_SCALES)
            gaussian = curvature.fit_gaussian(
                self.problem, self.engine, self.chains.weights[0], scales, rows
            )
            leverage = min(
                gaussian.shares().sum() / (y.shape[1] * data.total_weight), _MOST_LEVERAGE
            )
            y = y + (y - mixture.moments()[0]) * leverage / (1 - leverage)
            targets = Scaling.identity(y.shape[1]).panels("y", y)
            mixture = replace(mixture, data=data._replace(targets=targets))
        for index in (np.flatnonzero(table.learned[table.noise_span]) + table.noise).tolist():

            def loss(log_scale: float, index: int = index) -> float:
                self.runner.status.advance(0)
                scales[index] = math.exp(log_scale)
                noise = np.tile(table.noise_scales(scales), (len(draws), 1))
                return -float(row_weights @ replace(mixture, draws=Draws(draws, noise)).log_prob())

            bounds = math.log(scales[index]) + np.array([-3.0, 2.0])
            scales[index] = math.exp(
                minimize_scalar(loss, bounds=bounds, options={"xatol": 0.02}).x
            )
