"""Whether a run's predictions can be trusted.

Weights are not identifiable: swapping two hidden units changes them all and no prediction. So
everything is judged on predictions and on the noise.

Chains of a neural network settle in different modes, and seldom agree by R-hat's usual standard
even when their pooled prediction is good. Two questions are therefore kept apart. Only the first,
whether the pooled prediction is stable, decides whether a run warns.
"""

import textwrap
from dataclasses import dataclass

import numpy as np

from saltus.backends.contract import Readout
from saltus.model.problem import Data
from saltus.posterior.record import Record, evenly_spaced

# A mean that is off by this many predictive sds costs 0.02 in log-likelihood a row.
MAX_ERROR = 0.2
# Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) ask for 1.01 of each quantity. This limit
# is on the worst tenth of many, so it is looser.
MAX_R_HAT, MIN_ESS = 1.05, 100
# A step size near the limit of stability, where it is most efficient, makes some divergences. They
# are rejected, so the draws stay exact, but this many means that parts are hardly visited.
MAX_DIVERGING = 0.3
MIN_DRAWS = 4
_FROZEN_SHARE = 1e-3  # of the variance of predictions


class SamplingWarning(UserWarning):
    """A run's predictions cannot be trusted."""


@dataclass(frozen=True)
class Diagnosis:
    """A verdict on a run. Print it for plain words; it is true if ``ok``.

    Attributes:
        problems: Each reason not to trust the predictions, with what to do next.
        monte_carlo_error: How far the pooled prediction, or its noise, would move in another run,
            as a share of the predictive sd; the root mean square over rows.
        r_hat: The rank-normalised split R-hat of the prediction at each row that was checked.
            With superchains, it is nested R-hat (Margossian and others 2024).
        ess: The bulk effective sample size of the same.
        noise_r_hat: The worst R-hat of a learned noise scale, or NaN without one.
        divergences: Kept draws with a divergent trajectory behind them.
        depth_limit_hits: Kept draws at which NUTS stopped at its depth limit.
        frozen_chains: Chains that hardly ever moved.
        exact: Whether the method is asymptotically exact.
    """

    problems: tuple[str, ...]
    monte_carlo_error: float
    r_hat: np.ndarray
    ess: np.ndarray
    noise_r_hat: float
    divergences: int
    depth_limit_hits: int
    frozen_chains: tuple[int, ...]
    draws: int
    method: str
    exact: bool

    @property
    def ok(self) -> bool:
        """Whether the pooled predictions can be trusted."""
        return not self.problems

    @property
    def stable(self) -> bool:
        """Whether the Monte Carlo error is small beside the predictive sd."""
        return self.monte_carlo_error <= MAX_ERROR

    @property
    def chains_agree(self) -> bool:
        """Whether every chain alone tells the same story."""
        return bool(
            np.mean(self.r_hat <= MAX_R_HAT) >= 0.9
            and not np.median(self.ess) < MIN_ESS
            and not self.noise_r_hat > MAX_R_HAT
        )

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "can be trusted." if self.ok else "cannot be trusted yet."
        lines = [f"The predictions {verdict}", *self.problems]
        if not np.isnan(self.monte_carlo_error):
            lines += [
                f"Is the pooled prediction stable? {'Yes' if self.stable else 'No'}: its Monte "
                f"Carlo error is {self.monte_carlo_error:.1%} of the predictive sd "
                f"(limit {MAX_ERROR:.0%}).",
                self._agreement(),
            ]
        lines.append(f"{self.divergences} of {self.draws} draws had a divergent trajectory.")
        if self.depth_limit_hits:
            lines.append(
                f"{self.depth_limit_hits} draws hit the tree depth limit. That costs time, not "
                "exactness; the default sampler is usually faster."
            )
        bias = "has a bias that longer runs do not remove; sl.MAMS() has none"
        lines.append(f"{self.method} {'is asymptotically exact' if self.exact else bias}.")
        return "\n".join(textwrap.fill(line, 88, subsequent_indent="  ") for line in lines)

    def _agreement(self) -> str:
        if np.isnan(self.r_hat).all():
            return "Do the chains agree? They are too short to tell, without superchains."
        ess = np.median(self.ess)
        size = "" if np.isnan(ess) else f"; the median effective sample size is {ess:.0f}"
        noise = "" if np.isnan(self.noise_r_hat) else f", and {self.noise_r_hat:.2f} on the noise"
        text = (
            f"Do the chains agree? {'Yes' if self.chains_agree else 'No'}: R-hat on predictions is "
            f"{np.median(self.r_hat):.2f} at the median row and {np.max(self.r_hat):.2f} at the "
            f"worst{noise}{size}."
        )
        if self.ok and not self.chains_agree:
            text += (
                " That is usual for a network, and pooling covers the differences. To lean on "
                "epistemic_std or on single draws, run more chains and more draws."
            )
        return text


@dataclass(frozen=True)
class _Probe:
    """Predictions at a few rows, [chain, draw, row, column], and noise, [chain, draw, target]."""

    means: np.ndarray
    variances: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, record: Record, data: Data, rows: int, draws: int) -> "_Probe":
        chains, kept = record.weights.shape[:2]
        table = record.problem.table
        # Many chains or classes need fewer draws each, and must not take much memory.
        draws = min(draws, max(MIN_DRAWS, 2**22 // (chains * rows * int(table.widths[-1]))))
        chosen = kept * np.arange(chains)[:, None] + evenly_spaced(kept, draws)
        mixture = record.mixture(data.some_rows(evenly_spaced(data.rows, rows)), chosen.ravel())
        shape = *chosen.shape, mixture.data.rows, -1
        means = mixture.read(Readout.MEAN).reshape(shape)
        noise = mixture.draws.noise.reshape(*chosen.shape, -1)
        if record.problem.targets.classes is not None:
            return cls(means, means * (1 - means), noise[..., :0])
        variances = mixture.read(Readout.SPREAD).reshape(shape)
        # Very heavy tails have no variance, and then the scale stands in.
        variances = np.where(np.isinf(variances), noise[:, :, None] ** 2, variances)
        learned = record.problem.model.likelihood.scale_name and table.learned[table.noise]
        return cls(means, variances, noise if learned else noise[..., :0])

    def monte_carlo_error(self, record: Record) -> float:
        chains, draws = self.means.shape[:2]
        if max(chains, draws) < MIN_DRAWS:
            return float("nan")
        variance = self.means.var(axis=(0, 1)) + self.variances.mean(axis=(0, 1))
        error = _variance_of_mean(self.means, record.superchains)
        errors = [np.mean(error.sum(axis=-1) / (variance.sum(axis=-1) + 1e-300))]
        if record.problem.model.likelihood.takes == "numbers" and self.noise.size:
            errors += list(
                _variance_of_mean(self.noise, record.superchains) / variance.mean(axis=0)
            )
        return float(np.sqrt(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf)))

    def frozen_chains(self, record: Record) -> tuple[int, ...]:
        """Those whose predictions vary far less than the posterior's must."""
        chains, draws = self.means.shape[:2]
        if draws < MIN_DRAWS:
            return ()
        own = self.means.var(axis=1).mean(axis=(1, 2))
        # With nothing to compare with, take the uncertainty that even a constant model would have.
        least = self.variances.mean() / record.problem.data.rows
        expected = self.means.var(axis=(0, 1)).mean() if chains > 1 else least
        return tuple(np.flatnonzero(own < _FROZEN_SHARE * expected).tolist())


def _variance_of_mean(values: np.ndarray, superchains: int | None) -> np.ndarray:
    """By batch means: whole chains catch separate modes, and their quarters catch drift."""
    chains, draws, *rest = values.shape
    batches = [
        values.reshape(count, -1, *rest) for count in (chains, superchains or 0) if count > 1
    ]
    if draws >= 4:
        batches.append(values[:, draws % 4 :].reshape(chains * 4, -1, *rest))
    return np.max(
        [batch.mean(axis=1).var(axis=0, ddof=1) / len(batch) for batch in batches], axis=0
    )


def _count(record: Record, statistic: str) -> int:
    return int(np.sum(record.stats.get(statistic, 0)))


def _problems(record: Record, probe: _Probe) -> tuple[float, tuple[str, ...]]:
    """The Monte Carlo error, and each reason not to trust the predictions."""
    problems = []
    error = probe.monte_carlo_error(record)
    if np.isnan(error):
        problems.append("So few draws cannot be checked. Keep more, or run more chains.")
    elif error > MAX_ERROR:
        problems.append(
            f"The pooled prediction would move by {error:.0%} of its sd in another run. "
            "Use a longer warmup, more chains or more draws."
        )
    if frozen := probe.frozen_chains(record):
        problems.append(
            f"Chain(s) {', '.join(map(str, frozen[:10]))} are frozen: they hardly ever moved. "
            "Use a longer warmup, a higher target_accept or a smaller step_size."
        )
    # Thinning gathers many transitions behind one draw, but their acceptance tells them apart.
    diverging = min(
        np.mean(record.stats.get("diverging", 0)),
        1 - np.mean(record.stats.get("acceptance_rate", 1)),
    )
    if diverging > MAX_DIVERGING:
        problems.append(
            f"Up to {diverging:.0%} of trajectories diverged. "
            "Use a longer warmup, a higher target_accept or a smaller step_size."
        )
    return error, tuple(problems)


def quick_problems(record: Record) -> tuple[str, ...]:
    """The check at the end of every run, which must cost next to nothing."""
    return _problems(record, _Probe.of(record, record.problem.data, rows=64, draws=64))[1]


def _nested_r_hat(values: np.ndarray) -> np.ndarray:
    """Of [superchain, chain, draw, quantity]. Unlike ArviZ's, it takes chains of a single draw."""
    between = values.mean(axis=(1, 2)).var(axis=0, ddof=1)
    within = values.mean(axis=2).var(axis=1, ddof=1).mean(axis=0)
    if values.shape[2] > 1:
        within += values.var(axis=2, ddof=1).mean(axis=(0, 1))
    return np.sqrt(1 + between / within)


def _agreement(values: np.ndarray, superchains: int | None) -> tuple[np.ndarray, np.ndarray]:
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


def diagnose(record: Record, data: Data) -> Diagnosis:
    chains, draws = record.weights.shape[:2]
    probe = _Probe.of(record, data, rows=128, draws=draws)
    error, problems = _problems(record, probe)
    # One quantity a row: its most probable class, or each target in turn.
    rows, columns = probe.means.shape[2:]
    labels = record.problem.targets.classes is not None
    column = probe.means.mean(axis=(0, 1)).argmax(axis=-1) if labels else np.arange(rows) % columns
    r_hat, ess = _agreement(probe.means[:, :, np.arange(rows), column], record.superchains)
    noise_r_hat = _agreement(probe.noise, record.superchains)[0]
    return Diagnosis(
        problems=problems,
        monte_carlo_error=error,
        r_hat=r_hat,
        ess=ess,
        noise_r_hat=float(noise_r_hat.max()) if noise_r_hat.size else float("nan"),
        divergences=_count(record, "diverging"),
        depth_limit_hits=_count(record, "reached_max_treedepth"),
        frozen_chains=probe.frozen_chains(record),
        draws=chains * draws,
        method=record.method,
        exact=record.exact,
    )
