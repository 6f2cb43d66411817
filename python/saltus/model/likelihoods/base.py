"""What a likelihood states about itself. Its formula is in cpp/core/likelihoods.

Arrays are in standardised units. ``outputs`` is [..., output], and the others are [..., target].
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from saltus.model.priors import Scale, check_scale

Array: TypeAlias = np.ndarray


class LikelihoodFamily(IntEnum):
    """Which formula the kernels use."""

    LOCATION_SCALE = 0
    BERNOULLI = 1
    CATEGORICAL = 2
    POISSON = 3
    NEGATIVE_BINOMIAL = 4
    CUSTOM = 5


class Support(NamedTuple):
    """The values that a target can take."""

    description: str
    contains: Callable[[Array], Array] = np.isfinite
    discrete: bool = False  # whether the normaliser is summed over the distinct values


REALS, LABELS = Support("a number"), Support("a label")


class Likelihood:
    """The defaults are those of one output for each target, which sees it as it is."""

    family: ClassVar[LikelihoodFamily]
    support: ClassVar[Support] = REALS
    several_targets: ClassVar[bool] = True
    class_count: ClassVar[int | None] = None  # if it takes only that many labels
    # Whether y is centred and scaled, and may come with known errors.
    location_scale: ClassVar[bool] = False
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

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        """The least that each target's default scale can be, in the units of ``y[row, target]``."""
        return np.zeros(len(sd))

    def output_units(self, center: Array, sd: Array, bias: bool) -> tuple[Any, Any]:
        """The offset and factor that take the outputs to the data's units, from the targets'."""
        return center, sd

    def stiffens(self, has_errors: bool) -> bool:
        """Whether the curvature in the outputs is in proportion to the noise's precision."""
        return False

    def parameters(self, outputs: Array, noise: Array, shifts: Array) -> tuple[Array, ...]:
        """The arguments of ``distribution``."""
        return outputs, noise

    def distribution(self, *parameters: Array) -> Any:
        """The frozen SciPy distribution of a numeric target."""
        raise NotImplementedError

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        return self.distribution(*parameters).rvs(parameters[0].shape, random_state=random)

    @property
    def kernel_quantiles(self) -> bool:
        """Whether it is normal, or Student-t of finite variance, whose mixtures kernels invert."""
        return False

    def quick_quantiles(self, levels: Array, *parameters: Array) -> Array:
        """[level, entry] of the mixture over [draw, entry]. SciPy searches for any that are NaN."""
        return np.full((len(levels), parameters[0].shape[1]), np.nan)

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


def bounded_exp(x: Array) -> Array:
    """Within the range that the kernels keep to."""
    return np.exp(x.clip(-87, 87))
