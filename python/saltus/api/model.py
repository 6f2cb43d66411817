"""``sl.Model``."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from saltus import backends
from saltus.api.target import Target
from saltus.data.observations import Observations
from saltus.model.specification import Specification


@dataclass(frozen=True)
class Model(Specification):
    """A Bayesian neural network. It holds no data and never changes.

    Args:
        network: Its shape. Layer ``k`` has the groups ``"wk"`` and ``"bk"``, counted from 0.
        prior: One prior for all groups, each with a scale of its own, or a dict by group. A group
            left out is normal, with a learned scale around ``1 / sqrt(fan-in)``.
        likelihood: How targets arise from the outputs.
        standardize: Whether the network, and so the priors, see inputs and numeric targets at zero
            mean and unit variance. ``"targets"`` leaves the inputs as they are. Results are in
            the data's units in every case.
    """

    def bind(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        y_error: ArrayLike | None = None,
        y_upper: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> Target:
        """The joint log density on these data, for use by other samplers and optimisers."""
        chosen = backends.choose_local(backend, threads)
        return Target(
            chosen.bind(
                self, X, Observations(y, sample_weight, y_error, y_upper, exposure, trials), False
            ),
            chosen,
        )
