"""Measures of convergence, taken on the predictions at a few rows and on the noise."""

from dataclasses import dataclass

import numpy as np

from saltus.backends.contract import Readout
from saltus.data.arrays import evenly_spaced
from saltus.data.rows import Data
from saltus.posterior.fit import Fit
from saltus.posterior.predictor import Predictor

MIN_DRAWS = 4
_COPIED_WEIGHTS = 1 << 22
_FROZEN_SHARE = 1e-3  # of the variance of predictions


@dataclass(frozen=True)
class Probe:
    """Predictions at a few rows, [chain, draw, row, column], and noise, [chain, draw, target]."""

    means: np.ndarray
    variances: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, fit: Fit, data: Data, rows: int, draws: int) -> "Probe":
        chains, kept = fit.weights.shape[:2]
        program = fit.lowered.program
        # Many chains or classes need fewer draws each, and must not take much memory.
        draws = min(draws, max(MIN_DRAWS, 2**22 // (chains * rows * program.outputs)))
        data = data.some_rows(evenly_spaced(data.rows, rows))
        labels = fit.lowered.targets.classes

        def read(predictor: Predictor) -> tuple[np.ndarray, ...]:
            means = predictor.read(Readout.MEAN).astype(np.float64)
            variances = predictor.variances() if labels is None else means * (1 - means)
            return means, variances, predictor.draws.noise

        chosen = kept * np.arange(chains)[:, None] + evenly_spaced(kept, draws)
        # Some draws at a time, since they are copied and may be on disk.
        count = min(chosen.size * program.size // _COPIED_WEIGHTS + 1, chosen.size)
        parts = [read(fit.predictor(data, some)) for some in np.array_split(chosen.ravel(), count)]
        means, variances, noise = (
            np.concatenate(each).reshape(*chosen.shape, *each[0].shape[1:])
            for each in zip(*parts, strict=True)
        )
        if labels is not None:
            return cls(means, variances, noise[..., :0])
        # Very heavy tails have no variance, and then the scale stands in.
        variances = np.where(np.isinf(variances), noise[:, :, None] ** 2, variances)
        learned = program.learned[program.noise_span].any()
        return cls(means, variances, noise if learned else noise[..., :0])

    def monte_carlo_error(self, fit: Fit) -> float:
        chains, draws = self.means.shape[:2]
        if max(chains, draws) < MIN_DRAWS:
            return float("nan")
        variance = self.means.var(axis=(0, 1)) + self.variances.mean(axis=(0, 1))
        error = _variance_of_mean(self.means, fit.superchains)
        errors = [np.mean(error.sum(axis=-1) / (variance.sum(axis=-1) + 1e-300))]
        if fit.lowered.likelihood.additive_noise and self.noise.size:
            errors += list(_variance_of_mean(self.noise, fit.superchains) / variance.mean(axis=0))
        return float(np.sqrt(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf)))

    def noise_fall(self) -> float:
        """The factor by which the typical chain's noise fell from its first quarter to its last."""
        quarter = self.noise.shape[1] // 4
        if quarter == 0 or self.noise.size == 0:
            return 1.0
        early, late = self.noise[:, :quarter], self.noise[:, -quarter:]
        # From the lowest early draw to the highest late one, so that spread alone is no fall.
        return float(np.median(early.min(axis=1) / late.max(axis=1), axis=0).max())

    def frozen_chains(self, fit: Fit) -> tuple[int, ...]:
        """Those whose predictions vary far less than the posterior's must."""
        chains, draws = self.means.shape[:2]
        if draws < MIN_DRAWS or fit.origin != "chains":
            return ()
        own = self.means.var(axis=1).mean(axis=(1, 2))
        # With nothing to compare with, take the uncertainty that even a constant model would have.
        least = self.variances.mean() / fit.rows
        expected = self.means.var(axis=(0, 1)).mean() if chains > 1 else least
        return tuple(np.flatnonzero(own < _FROZEN_SHARE * expected).tolist())


def _variance_of_mean(values: np.ndarray, superchains: int | None) -> np.ndarray:
    """By batch means: whole chains catch separate modes, and their quarters catch drift."""
    chains, draws, *rest = values.shape
    counts = chains, superchains or 0
    batches = [values.reshape(count, -1, *rest) for count in counts if count > 1]
    if draws >= 4:
        batches.append(values[:, draws % 4 :].reshape(chains * 4, -1, *rest))
    variances = [batch.mean(axis=1).var(axis=0, ddof=1) / len(batch) for batch in batches]
    return np.max(variances, axis=0)


def _nested_r_hat(values: np.ndarray) -> np.ndarray:
    """Of [superchain, chain, draw, quantity]. Unlike ArviZ's, it takes chains of a single draw."""
    between = values.mean(axis=(1, 2)).var(axis=0, ddof=1)
    within = values.mean(axis=2).var(axis=1, ddof=1).mean(axis=0)
    if values.shape[2] > 1:
        within += values.var(axis=2, ddof=1).mean(axis=(0, 1))
    return np.sqrt(1 + between / within)


def agreement(values: np.ndarray, superchains: int | None) -> tuple[np.ndarray, np.ndarray]:
    """R-hat and bulk ESS of [chain, draw, quantity]."""
    from arviz_stats.base import array_stats

    chains, draws, quantities = values.shape
    r_hat, ess = np.full((2, quantities), np.nan)
    if chains == 1:
        # ArviZ wants two chains, so a lone one is compared with itself.
        values = values[:, draws % 2 :].reshape(2, draws // 2, quantities)
    if values.size == 0:
        return r_hat, ess
    axes = {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(all="ignore"):
        if values.shape[1] >= MIN_DRAWS:
            r_hat, ess = array_stats.rhat(values, **axes), array_stats.ess(values, **axes)
        if superchains:
            r_hat = _nested_r_hat(values.reshape(superchains, -1, draws, quantities))
    # A prediction that never varies, such as a probability of exactly 1, is agreed on.
    return np.where(np.ptp(values, axis=(0, 1)) == 0, 1.0, r_hat), ess
