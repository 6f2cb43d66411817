"""How each approximate method gets from a random start to its draws."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from saltus import arguments
from saltus.approximations import curvature, newton
from saltus.approximations.methods import MLE, VI, Dropout, Evidence, Laplace, Method
from saltus.approximations.scales import update_scales
from saltus.backends.backend import Backend
from saltus.backends.blas import single_threaded_blas
from saltus.backends.contract import DROPOUT_RANGE, Draws, evaluate
from saltus.data.scaling import Scaling
from saltus.fitting.adam import Adam, AdamState, default_rate, loosen_priors
from saltus.fitting.batching import plan_batches
from saltus.fitting.memory import require_memory
from saltus.fitting.progress import Status
from saltus.fitting.start import Init, guess, start_chains
from saltus.lowering.binding import BoundModel
from saltus.lowering.dense import droppable
from saltus.lowering.prior import divergence_from_prior
from saltus.model.priors import PriorFamily
from saltus.posterior.fit import Fit
from saltus.posterior.predictor import Predictor

_MOST_DRAWS, _LEAST_DRAWS, _DRAWN_WEIGHTS = 1000, 100, 1 << 26
_ROUNDS, _TRACE_POINTS = 40, 10  # the latter in each round
# The scales wait for the network to fit roughly, and then for it to follow each re-estimate.
_FIRST_UPDATE, _ROUNDS_AN_UPDATE, _STEPS_AN_UPDATE = 0.1, 3, 50
_ROWS_FOR_SCALES = 16384
_VI_ROWS, _VI_PAIRS = 4096, 4
_VI_FIRST_SD = 0.01  # in each weight's typical size
# Multiply-adds for a full curvature: in each re-estimate of the scales, and for the result.
_QUICK_CURVATURE, _FINAL_CURVATURE = 2e9, 2e11
_NOISE_ROWS, _NOISE_DRAWS = 2048, 256
_MOST_LEVERAGE = 0.4  # since these methods use less of their freedom than the mode does


def default_epochs(bound: BoundModel) -> int:
    """2,000 up to a thousand rows. Beyond that, the work grows as the root of the rows.

    A weight that is used at many places of each row needs fewer.
    """
    return math.ceil(2000 * min(math.sqrt(1000 / bound.data.rows), 1) / bound.program.reuse**0.5)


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
    info: dict[str, Any]
    center: np.ndarray | None = None  # of a distribution


@dataclass
class Optimization:
    """Calling it runs one method."""

    bound: BoundModel
    backend: Backend
    method: Method
    draws: int  # 0 for the default
    init: Init
    seed: int

    def __post_init__(self) -> None:
        self.began = time.perf_counter()
        bound, backend, method, init = self.bound, self.backend, self.method, self.init
        size, chains = bound.program.size, getattr(method, "members", 1)
        if bound.data.total_weight == 0 and not isinstance(method, VI):
            raise ValueError("Every sample_weight is zero, so there is nothing to fit.")
        dense = curvature.count_covered(bound)
        if getattr(method, "curvature", None) == "full" and dense > curvature.MAX_FULL_WEIGHTS:
            raise MemoryError(
                f"curvature='full' takes at most {curvature.MAX_FULL_WEIGHTS:,} weights, but the "
                f"dense layers have {dense:,}. Use 'kronecker'."
            )
        draws = self.draws or min(max(_DRAWN_WEIGHTS // size, _LEAST_DRAWS), _MOST_DRAWS)
        self.draws = draws if isinstance(method, Laplace | VI | Dropout) else 1
        require_memory(bound.program, bound.data, backend.local, chains, self.draws)

        self.given, self.backend = bound, backend.local
        self.guesses, self.status = guess(bound), Status(total=1, phase="Fitting")
        self.chains = start_chains(bound, self.guesses, init, chains, chains, self.seed)
        self.adam = AdamState(np.ones(chains))
        if init is None and not isinstance(method, VI):
            loosen_priors(bound, self.chains)
        self.program = bound.program.without_priors() if isinstance(method, MLE) else bound.program
        self.bound = replace(bound, program=self.program)
        self.engine = backend.engine(self.program, self.status.cancel)
        # The first is taken by the start.
        self.random = np.random.default_rng([self.seed, 1])
        # From standardised units to those of `y`.
        self.log_jacobian = bound.data.total_weight * bound.log_jacobian

    def __call__(self) -> Fit:
        with single_threaded_blas():
            weights, info, center = self._run()
        scales = np.repeat(self.chains.scales[:, None], self.draws, axis=1)
        about = type(self.method).__name__, False, time.perf_counter() - self.began
        fit = Fit(self.given, self.backend, weights, scales, {}, *about, "optimum", info=info)
        if center is None:
            return fit
        linearised = isinstance(self.method, Laplace)
        return replace(fit, origin="distribution", center=center, linearised=linearised)

    def _run(self) -> Result:
        if isinstance(self.method, VI):
            return self._variational()
        if isinstance(self.method, MLE):
            return self._maximum_likelihood()
        info = {"objective": self._mode()}
        if isinstance(self.method, Laplace):
            return self._laplace(self.method, info)
        if isinstance(self.method, Dropout):
            return self._dropout(self.method.rate, info)
        return Result(self.chains.weights[:, None], info)

    def _optimize(self, update: Callable[[int], None], rounds_an_update: int) -> np.ndarray:
        """Returns the objective's trace, [chain, point]."""
        method, rows = self.method, self.bound.data.rows
        batching = plan_batches(self.bound, method.batch_size, getattr(method, "rate", 0.0))
        steps = math.ceil((method.epochs or default_epochs(self.bound)) * rows / batching.rows)
        rate = method.learning_rate or default_rate(self.bound, batching)
        sizes = self.guesses.typical_sizes
        adam = Adam(self.engine, self.bound.data, self.status, sizes, batching, steps, rate)
        rounds, trace = adam.rounds(_ROUNDS), []
        rounds_an_update = max(rounds_an_update, math.ceil(_STEPS_AN_UPDATE * len(rounds) / steps))
        for index, some in enumerate(rounds):
            objective = adam.run(self.chains, self.adam, some, len(some) / steps)
            parts = np.array_split(objective, min(_TRACE_POINTS, len(some)), axis=1)
            trace += [part.mean(axis=1) for part in parts]
            due = (len(rounds) - 1 - index) % rounds_an_update == 0
            if due and some.stop >= _FIRST_UPDATE * steps and self.program.learned.any():
                for chain in np.flatnonzero(np.isfinite(objective[:, 0])).tolist():
                    update(chain)
        if np.isnan(trace[-1]).any():
            raise FloatingPointError(
                f"{type(method).__name__} diverged, even at "
                f"{self.adam.learning_rate_factor.min():.0e} of its learning rate. Use "
                "standardize=True, a smaller learning_rate or init, or wider priors and noise."
            )
        return np.stack(trace, axis=1) + self.log_jacobian

    def _mode(self) -> np.ndarray:
        bound, program, chains = self.bound, self.program, self.chains
        data = bound.subsample(_ROWS_FOR_SCALES)
        quick_rows = curvature.rows_for_full(bound, _QUICK_CURVATURE / len(chains.weights))
        quick_rows = min(quick_rows, _ROWS_FOR_SCALES)

        def update(chain: int) -> None:
            weights, scales, effective = chains.weights[chain], chains.scales[chain], None
            if program.has_priors:
                gaussian = curvature.fit_gaussian(bound, self.engine, weights, scales, quick_rows)
                effective = gaussian.effective()
            slopes = evaluate(self.engine, data, weights, scales).scale_gradient[0]
            update_scales(self.bound, scales, slopes, data.total_weight, effective)
            self.status.advance(0)

        trace = self._optimize(update, _ROUNDS_AN_UPDATE if program.has_priors else 1)
        rows = self._full_rows(self.method) if isinstance(self.method, Evidence) else 0
        # A linear model has one mode, and users expect it to many digits.
        smooth = np.isin(program.groups["family"], (PriorFamily.NORMAL, PriorFamily.FLAT)).all()
        if smooth and program.is_linear:
            rows = rows or curvature.rows_for_full(bound, 10 * _QUICK_CURVATURE)
        for chain in range(len(chains.weights) if rows else 0):
            point, sizes = (chains.weights[chain], chains.scales[chain]), self.guesses.typical_sizes
            newton.descend(bound, self.engine, self.status, point, sizes, rows)
        return trace

    def _maximum_likelihood(self) -> Result:
        chains, layout = self.chains, self.bound.layout
        info = {"objective": self._mode()}
        # These play no part in the fit, but are where another fit that starts here needs them.
        chains.scales[:, : self.program.noise_span.start] = 1.0
        for name, block in layout.weights.items():
            scale = layout.scales[name].start
            size = np.sqrt(np.mean(chains.weights[:, block.span].astype(np.float64) ** 2))
            chains.scales[:, scale] = np.clip(size, arguments.SMALLEST, arguments.LARGEST)
        return Result(chains.weights[:, None], info)

    def _full_rows(self, method: Laplace) -> int:
        if method.curvature == "auto":
            return curvature.rows_for_full(self.bound, _FINAL_CURVATURE)
        return self.bound.data.rows if method.curvature == "full" else 0

    def _laplace(self, method: Laplace, info: dict[str, Any]) -> Result:
        bound, weights, scales = self.bound, self.chains.weights[0], self.chains.scales[0]
        rows = self._full_rows(method)
        gaussian = curvature.fit_gaussian(bound, self.engine, weights, scales, rows)
        given_scales = self.backend.engine(self.program.with_fixed_scales())
        peak = evaluate(given_scales, bound.data, weights, scales).log_density[0]
        volume = (self.program.size * math.log(2 * math.pi) - gaussian.log_determinant) / 2
        info |= {
            "curvature": "full" if rows else "kronecker",
            "effective_parameters": float(gaussian.effective().sum()),
            "log_evidence": float(peak + volume + self.log_jacobian),
        }
        covered = curvature.covered(bound)
        fixed = tuple(k for k, block in bound.layout.weights.items() if not covered[block.start])
        info |= {"fixed": fixed} if fixed else {}
        draws = gaussian.deviations(_matched_normals(self.draws, len(weights), self.random))
        draws += weights
        return Result(draws[None], info, weights)

    def _variational(self) -> Result:
        program, chains = self.program, self.chains
        means, scales = chains.weights[0], chains.scales[0]
        sizes = np.minimum(self.guesses.typical_sizes, program.weight_scales(scales))
        self.adam.log_sds = log_sds = np.log(sizes * _VI_FIRST_SD).astype(np.float32)[None]
        data = self.bound.subsample(_VI_ROWS)

        def update(_: int) -> None:
            half = self.random.standard_normal((_VI_PAIRS, program.size)) * np.exp(log_sds)
            points = means + np.r_[half, -half, np.zeros((1, program.size))]
            *drawn, at_mean = evaluate(self.engine, data, points, scales).scale_gradient
            slopes = np.mean(drawn, axis=0)
            # The bound would count the Gaussian's own spread as noise. More noise lets it spread
            # further, until it has given up most of the fit.
            slopes[program.noise_span] = at_mean[program.noise_span]
            update_scales(self.bound, scales, slopes, data.total_weight, None)

        elbo = self._optimize(update, 1)[0]
        info = {"elbo": elbo, "kl": divergence_from_prior(program, scales, means, log_sds[0])}
        draws = _matched_normals(self.draws, program.size, self.random)
        draws *= np.exp(log_sds)
        draws += means
        self._fit_noise(draws)
        return Result(draws[None], info, means)

    def _dropout(self, rate: float, info: dict[str, Any]) -> Result:
        """A draw is the network without some units: the weights that leave them are zero."""
        weights = self.chains.weights[0]
        draws, threshold = np.tile(weights, (self.draws, 1)), int(rate * DROPOUT_RANGE + 0.5)
        for block in droppable(self.program, draws):
            stays = self.random.integers(DROPOUT_RANGE, size=block.shape[:2]) >= threshold
            block *= (stays * (DROPOUT_RANGE / (DROPOUT_RANGE - threshold)))[..., None]
        self._fit_noise(draws)
        return Result(draws[None], info, weights)

    def _fit_noise(self, draws: np.ndarray) -> None:
        """To the mixture over draws, whose own spread already explains some of the residuals."""
        from scipy.optimize import minimize_scalar

        program, scales, draws = self.program, self.chains.scales[0], draws[:_NOISE_DRAWS]
        data = self.bound.subsample(_NOISE_ROWS)
        if not program.learned[program.noise_span].any() or data.total_weight == 0:
            return
        noise = np.tile(program.noise_scales(scales), (len(draws), 1))
        predictor = Predictor(self.bound, self.backend, Draws(draws, noise), data)
        y, row_weights = data.targets_and_weights()
        if self.bound.likelihood.additive_noise and data.facts is None:
            # New rows' residuals are larger, by about the factor of generalised cross-validation.
            rows = min(curvature.rows_for_full(self.bound, _QUICK_CURVATURE), _ROWS_FOR_SCALES)
            mode = self.chains.weights[0]
            gaussian = curvature.fit_gaussian(self.bound, self.engine, mode, scales, rows)
            used = gaussian.effective().sum() / (y.shape[1] * data.total_weight)
            leverage = min(used, _MOST_LEVERAGE)
            y = y + (y - predictor.moments()[0]) * leverage / (1 - leverage)
            targets = Scaling.identity(y.shape[1]).panels("y", y)
            predictor = replace(predictor, data=data._replace(targets=targets))
        for index in (
            np.flatnonzero(program.learned[program.noise_span]) + program.likelihood.scales
        ).tolist():

            def loss(log_scale: float, index: int = index) -> float:
                self.status.advance(0)
                scales[index] = math.exp(log_scale)
                noise = np.tile(program.noise_scales(scales), (len(draws), 1))
                log_prob = replace(predictor, draws=Draws(draws, noise)).log_prob()
                return -float(row_weights @ log_prob)

            bounds = math.log(scales[index]) + np.array([-3.0, 2.0])
            best = minimize_scalar(loss, bounds=bounds, options={"xatol": 0.02})
            scales[index] = math.exp(best.x)
