"""What a likelihood states about itself. Its formula is in cpp/core/likelihoods.

Arrays are in standardised units. ``outputs`` is [..., output], and the others are [..., target].
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from saltus.model.likelihoods import quantiles
from saltus.model.priors import Scale, check_scale

Array: TypeAlias = np.ndarray


class LikelihoodFamily(IntEnum):
    """Which formula the kernels use."""

    LOCATION_SCALE = 0
    BERNOULLI = 1
    CATEGORICAL = 2
    POISSON = 3
    NEGATIVE_BINOMIAL = 4
    LOG_NORMAL = 5
    WEIBULL = 6
    GAMMA = 7
    BETA = 8
    BINOMIAL = 9
    ORDINAL = 10
    MIXTURE = 11
    MULTIVARIATE_GAUSSIAN = 12
    CUSTOM = 13


class Support(NamedTuple):
    """The values that a target can take."""

    description: str
    contains: Callable[[Array], Array] = np.isfinite
    discrete: bool = False  # whether the normaliser is summed over the distinct values
    ends: tuple[float, float] = (-np.inf, np.inf)  # which a censored target may reach


REALS, LABELS = Support("a number"), Support("a label")


class Outputs(NamedTuple):
    """All that the distributions of some rows' targets depend on, under some draws."""

    values: Array  # [draw, row, output]
    noise: Array  # [draw, 1, target], with the floors
    extras: Array  # [draw, 1, extra]
    size: Array  # [row, target]: the exposure or the trials
    shifts: Array
    floors: Array


class Likelihood:
    """The defaults are those of one output for each target, which sees it as it is."""

    family: ClassVar[LikelihoodFamily]
    support: ClassVar[Support] = REALS
    several_targets: ClassVar[bool] = True
    class_count: ClassVar[int | None] = None  # if it takes only that many labels
    # Whether the kernels have a formula for it beside their general path.
    plain: ClassVar[bool] = True
    # The columns that it takes beside y, by the names of their arguments.
    columns: ClassVar[tuple[str, ...]] = ()
    # Whether y is centred and scaled.
    location_scale: ClassVar[bool] = False
    # Whether a zero has an output of its own, and no centring may move it.
    hurdle: ClassVar[bool] = False
    # Whether y is the output plus noise of one scale for all rows.
    additive_noise: ClassVar[bool] = False
    # Whether the outputs are the logs of the means, which standardisation then shifts.
    log_link: ClassVar[bool] = False
    # Whether the formula is the user's code. SciPy then gives the moments, and nothing the
    # information.
    user_code: ClassVar[bool] = False
    # The key of its scale in `Posterior.scales`, if it has one.
    scale_name: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        check_scale(self.given_scale)

    @property
    def given_scale(self) -> Scale | None:
        return getattr(self, "scale", None)

    def output_count(self, targets: int, classes: int) -> int:
        return targets

    def extra_count(self, targets: int, classes: int) -> int:
        """Its own unconstrained parameters, which join the weights."""
        return 0

    def named_extras(self, extras: Array, sd: Array, floors: Array) -> dict[str, Array]:
        """What they mean, in the units of ``y``."""
        return {}

    def latent(self, y: Array) -> Array:
        """The value that the kernels read. It rises with ``y``."""
        return y

    def constant(self, y: Array, size: Array) -> Array:
        """What the kernels' log likelihood lacks, such as the log slope of ``latent``."""
        return np.zeros_like(y)

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        """The least that each target's default scale can be, in the units of ``y[row, target]``."""
        return np.zeros(len(sd))

    def output_units(self, center: Array, sd: Array, bias: bool) -> tuple[Any, Any]:
        """The offset and factor that take the outputs to the data's units, from the targets'."""
        return center, sd

    def stiffens(self, has_errors: bool) -> bool:
        """Whether the curvature in the outputs is in proportion to the noise's precision."""
        return False

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        """The arguments of the next four, which take each target on its own."""
        return at.values, at.noise

    def distribution(self, *parameters: Array) -> Any:
        """The frozen SciPy distribution of a numeric target."""
        raise NotImplementedError

    def cdf(self, y: Array, *parameters: Array) -> Array:
        return self.distribution(*parameters).cdf(y)

    def ppf(self, levels: Array, *parameters: Array) -> Array:
        return self.distribution(*parameters).ppf(levels)

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        return self.distribution(*parameters).rvs(parameters[0].shape, random_state=random)

    @property
    def kernel_quantiles(self) -> bool:
        """Whether it is normal, or Student-t of finite variance, whose mixtures kernels invert."""
        return False

    def quantiles(self, levels: Array, weights: Array, *parameters: Array) -> Array:
        """At [level, entry], of the mixture over [draw, entry] whose weights add up to 1."""
        return quantiles.by_bracketing(self.distribution, levels, weights, parameters)

    def information(self, outputs: Array, variance: Array, shifts: Array) -> Array:
        """The Fisher information in each output, given the squared scale."""
        raise NotImplementedError

    def information_root(
        self, outputs: Array, variance: Array, shifts: Array, vectors: Array
    ) -> Array:
        """A square root of each row's information matrix, times ``vectors[..., row, output]``."""
        return np.sqrt(self.information(outputs, variance, shifts)) * vectors

    def mean_jacobian(self, outputs: Array, shifts: Array) -> Array:
        """The slope of each predicted mean in each output, [..., column, output]."""
        slopes = bounded_exp(outputs + shifts) if self.log_link else np.ones_like(outputs)
        return np.eye(len(shifts), outputs.shape[-1]) * slopes[..., None, :]


class Smooth(Likelihood):
    """Its latent value has a smooth density, so Newton's method finds its quantiles."""

    plain = False

    def from_latent(self, latent: Array) -> Array:
        return latent

    def latent_moments(self, *parameters: Array) -> tuple[Array, Array]:
        """About the mean and the sd."""
        raise NotImplementedError

    def latent_cdf(self, latent: Array, *parameters: Array) -> tuple[Array, Array]:
        """With the density."""
        raise NotImplementedError

    def cdf(self, y: Array, *parameters: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.latent_cdf(self.latent(np.clip(y, *self.support.ends)), *parameters)[0]

    def quantiles(self, levels: Array, weights: Array, *parameters: Array) -> Array:
        law = self.latent_cdf, self.latent_moments
        return self.from_latent(quantiles.by_newton(*law, levels, weights, parameters))


def bounded_exp(x: Array) -> Array:
    """Within the range that the kernels keep to."""
    return np.exp(x.clip(-87, 87))
