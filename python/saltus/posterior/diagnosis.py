"""Whether a run's predictions can be trusted.

Weights are not identifiable: swapping two hidden units changes them all and no prediction. So
everything is judged on predictions and on the noise.

Chains of a neural network settle in different modes, and seldom agree by R-hat's usual standard
even when their pooled prediction is good. Two questions are therefore kept apart. Only the first,
whether the pooled prediction is stable, decides whether a run warns.

A sampler can run well on a model that is wrong, so the verdict also has the checks of checks.py.
"""

import textwrap
from dataclasses import dataclass

import numpy as np

from saltus.data.observations import Observations
from saltus.data.rows import Data
from saltus.posterior.checks import check_fit
from saltus.posterior.convergence import Probe, agreement
from saltus.posterior.fit import Fit

# A mean that is off by this many predictive sds costs 0.02 in log-likelihood a row.
MAX_ERROR = 0.2
# Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) ask for 1.01 of each quantity. This limit
# is on the worst tenth of many, so it is looser.
MAX_R_HAT, MIN_ESS = 1.05, 100
# A step size near the limit of stability, where it is most efficient, makes some divergences. They
# are rejected, so the draws stay exact, but this many means that parts are hardly visited.
MAX_DIVERGING = 0.3
# Chains that all drift the same way agree with one another, so drift needs a check of its own.
MAX_NOISE_FALL = 1.5


class SamplingWarning(UserWarning):
    """A run's predictions cannot be trusted."""


@dataclass(frozen=True)
class Diagnosis:
    """A verdict on a run. Print it for plain words; it is true if ``ok``.

    Attributes:
        problems: Each reason not to trust the sampler, with what to do next.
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
        origin: ``"chains"``, a ``"distribution"`` or an ``"optimum"``. Only chains can be checked.
        misfits: Each way in which the predictions fail on targets that they have not seen.
        checks: What else was found on such targets. It is empty if none were looked at.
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
    origin: str
    misfits: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the pooled predictions can be trusted."""
        return not self.problems and not self.misfits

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

    def sentences(self) -> list[str]:
        """The verdict, and then its grounds."""
        if self.origin != "chains":
            found = [*self.misfits, *self.checks]
            return (
                ["The model does not fit the data."] * bool(self.misfits)
                + found
                + self._on_approximation()
            )
        if self.problems:
            verdict = "The predictions cannot be trusted yet."
        elif self.misfits:
            verdict = "The predictions cannot be trusted: the model does not fit the data."
        elif self.checks:
            verdict = "The predictions can be trusted."
        else:
            verdict = "The sampler can be trusted. The model was not checked against data."
        return [verdict, *self.problems, *self.misfits, *self.checks, *self._on_chains()]

    def __repr__(self) -> str:
        lines = self.sentences()
        return "\n".join(textwrap.fill(line, 88, subsequent_indent="  ") for line in lines)

    def _on_approximation(self) -> list[str]:
        if self.exact:
            return [*self.problems, f"{self.method} gives independent, exact draws."]
        missing = "ignores" if self.draws == 1 else "only approximates"
        return [
            *self.problems,
            f"{self.method} {missing} the uncertainty in the weights, and its own draws cannot "
            "show what that costs. Check it on held-out rows, or against sl.sample.",
        ]

    def _on_chains(self) -> list[str]:
        lines = []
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
        return lines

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
        if not self.problems and not self.chains_agree:
            text += (
                " That is usual for a network, and pooling covers the differences. To lean on "
                "epistemic_std or on single draws, run more chains and more draws."
            )
        return text


def _count(fit: Fit, statistic: str) -> int:
    return int(np.sum(fit.stats.get(statistic, 0)))


def _problems(fit: Fit, probe: Probe) -> tuple[float, tuple[str, ...]]:
    """The Monte Carlo error, and each reason not to trust the predictions."""
    if fit.origin == "optimum":
        return float("nan"), ()
    problems = []
    error = probe.monte_carlo_error(fit)
    if np.isnan(error):
        problems.append("So few draws cannot be checked. Keep more, or run more chains.")
    elif error > MAX_ERROR:
        problems.append(
            f"The pooled prediction would move by {error:.0%} of its sd in another run. "
            "Use a longer warmup, more chains or more draws."
        )
    if (fall := probe.noise_fall()) > MAX_NOISE_FALL:
        problems.append(
            f"The noise fell {fall:.1f}-fold during sampling, so the fit was still improving. "
            "Use a longer warmup."
        )
    if frozen := probe.frozen_chains(fit):
        problems.append(
            f"Chain(s) {', '.join(map(str, frozen[:10]))} are frozen: they hardly ever moved. "
            "Use a longer warmup, a higher target_accept or a smaller step_size."
        )
    # Thinning gathers many transitions behind one draw, but their acceptance tells them apart.
    diverging = min(
        np.mean(fit.stats.get("diverging", 0)), 1 - np.mean(fit.stats.get("acceptance_rate", 1))
    )
    if diverging > MAX_DIVERGING:
        problems.append(
            f"Up to {diverging:.0%} of trajectories diverged. "
            "Use a longer warmup, a higher target_accept or a smaller step_size."
        )
    return error, tuple(problems)


def quick_problems(fit: Fit) -> tuple[str, ...]:
    """The check at the end of every run, which must cost next to nothing."""
    return _problems(fit, Probe.of(fit, fit.data, rows=64, draws=64))[1]


def diagnose(fit: Fit, data: Data, held_out: Observations | None = None) -> Diagnosis:
    chains, draws = fit.weights.shape[:2]
    probe = Probe.of(fit, data, rows=128, draws=draws)
    error, problems = _problems(fit, probe)
    # One quantity a row: its most probable class, or each target in turn.
    rows, columns = probe.means.shape[2:]
    labels = fit.lowered.targets.classes is not None
    column = probe.means.mean(axis=(0, 1)).argmax(axis=-1) if labels else np.arange(rows) % columns
    r_hat, ess = agreement(probe.means[:, :, np.arange(rows), column], fit.superchains)
    noise_r_hat = agreement(probe.noise, fit.superchains)[0]
    checks = check_fit(fit, data, held_out)
    return Diagnosis(
        misfits=tuple(check.finding for check in checks if check.failed),
        checks=tuple(check.finding for check in checks if not check.failed),
        problems=problems,
        monte_carlo_error=error,
        r_hat=r_hat,
        ess=ess,
        noise_r_hat=float(noise_r_hat.max()) if noise_r_hat.size else float("nan"),
        divergences=_count(fit, "diverging"),
        depth_limit_hits=_count(fit, "reached_max_treedepth"),
        frozen_chains=probe.frozen_chains(fit),
        draws=chains * draws,
        method=fit.method,
        exact=fit.exact,
        origin=fit.origin,
    )
