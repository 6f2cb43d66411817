"""Normal and Student-t noise, of one scale or of one that the network gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus import arguments
from saltus.model.likelihoods.base import Array, Likelihood, LikelihoodFamily, Outputs, bounded_exp
from saltus.model.priors import Scale, check_df

# Of the target's sd. Below this, noise is lost in float32 rounding within a few layers.
SMALLEST_NOISE = 1e-4
# Where one value has this share of the rows, as zero often does, the least noise is larger.
_ATOM_SHARE, _ATOM_NOISE = 0.1, 0.02
_ROWS_FOR_RESOLUTION = 1 << 20


def resolution(values: Array) -> float:
    """The spacing of the grid that sorted, distinct values lie on, or 0 if there is none."""
    gaps = np.diff(values.astype(np.float64))
    if len(gaps) == 0:
        return 0.0
    multiples = gaps / gaps.min()
    on_grid = np.all(np.abs(multiples - np.round(multiples)) < 1e-4 * multiples)
    return float(gaps.min()) if on_grid else 0.0


def rounding_floors(y: Array, weights: Array, sd: Array) -> Array:
    """The sd of the rounding error.

    Without a floor, a network that fits tied targets or repeated rows exactly drives the noise to
    zero, and gives every other value no probability.
    """
    some = slice(None, None, len(y) // _ROWS_FOR_RESOLUTION + 1)
    found = [np.unique(column[weights[some] > 0], return_counts=True) for column in y[some].T]
    rounding = np.array([resolution(values) for values, _ in found]) / np.sqrt(12)
    atom = [n.max(initial=0) > max(_ATOM_SHARE * n.sum(), 4) and len(n) > 1 for _, n in found]
    return np.maximum(rounding, np.where(atom, _ATOM_NOISE, SMALLEST_NOISE) * sd)


class LocationScale(Likelihood):
    df: float | None = None  # normal without one
    family = LikelihoodFamily.LOCATION_SCALE
    location_scale, columns = True, ("y_error", "y_upper")

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        return rounding_floors(y, weights, sd)

    def stiffens(self, has_errors: bool) -> bool:
        return self.additive_noise and not (has_errors and self.df is None)

    def distribution(self, *parameters: Array) -> Any:
        from scipy import stats

        return stats.t(self.df, *parameters) if self.df else stats.norm(*parameters)

    @property
    def kernel_quantiles(self) -> bool:
        return self.df is None or self.df > 2

    def information(self, outputs: Array, variance: Array, shifts: Array) -> Array:
        efficiency = (self.df + 1) / (self.df + 3) if self.df else 1
        return efficiency * np.broadcast_to(1 / variance, outputs.shape)


@dataclass(frozen=True)
class Gaussian(LocationScale):
    """Normal noise of one standard deviation for each target.

    Args:
        scale: A number, in the units of ``y``; or a hyperprior, in standardised units. By default
            it is ``HalfCauchy(1)``, and cannot fall below the precision to which ``y`` is recorded.
    """

    scale: Scale | None = None
    additive_noise, scale_name = True, "noise"


@dataclass(frozen=True)
class StudentT(LocationScale):
    """Heavy-tailed noise, for targets with outliers. ``scale`` is as for ``Gaussian``."""

    df: float = 4.0
    scale: Scale | None = None
    additive_noise, scale_name = True, "noise"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_df(self.df)


@dataclass(frozen=True)
class Heteroscedastic(LocationScale):
    """Noise whose log scale is a second output of the network.

    Args:
        df: For Student-t noise, which outliers sway less. By default it is normal.
    """

    df: float | None = None

    def __post_init__(self) -> None:
        if self.df is not None:
            arguments.positive("df", self.df, 2.01, 1e6)

    def output_count(self, targets: int, classes: int) -> int:
        return 2 * targets

    def output_units(self, center: Array, sd: Array, bias: bool) -> tuple[Any, Any]:
        return np.r_[center, np.log(sd) * bias], np.r_[sd, np.ones_like(sd)]

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        mean, log_scale = np.split(at.values, 2, axis=-1)
        return mean, np.sqrt(bounded_exp(2 * log_scale) + at.noise**2)

    def information(self, outputs: Array, variance: Array, shifts: Array) -> Array:
        learned, tails = bounded_exp(2 * outputs[:, len(shifts) :]), 1 / (self.df or np.inf)
        total = learned + variance
        return np.c_[(1 + tails) / total, 2 * (learned / total) ** 2] / (1 + 3 * tails)
