"""A network, its priors and its likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from saltus.model import arguments
from saltus.model.likelihoods import Gaussian, Likelihood
from saltus.model.network import MLP
from saltus.model.priors import ARD, Normal, Prior

if TYPE_CHECKING:
    from saltus.inference.target import Target


@dataclass(frozen=True)
class Model:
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

    network: MLP = MLP()
    prior: Prior | ARD | Mapping[str, Prior | ARD] | None = None
    likelihood: Likelihood = Gaussian()
    standardize: bool | Literal["targets"] = True

    def __post_init__(self) -> None:
        arguments.instance("network", self.network, MLP, "sl.MLP(hidden=(50,))")
        arguments.instance("likelihood", self.likelihood, Likelihood, "likelihoods.Gaussian()")
        if not (isinstance(self.standardize, str) and self.standardize == "targets"):
            object.__setattr__(self, "standardize", arguments.flag("standardize", self.standardize))
        if isinstance(self.prior, Mapping):
            object.__setattr__(self, "prior", dict(self.prior))
            for name, prior in self.prior.items():
                arguments.one_of("Each key of prior", name, self.groups)
                _check_prior(f"prior[{name!r}]", prior)
                if isinstance(prior, ARD) and name.startswith("b"):
                    raise ValueError(f"prior[{name!r}] cannot be ARD: biases have no inputs.")
        elif self.prior is not None:
            _check_prior("prior", self.prior)

    @property
    def groups(self) -> tuple[str, ...]:
        """The names of the groups of weights, in their order in ``theta``."""
        kinds = "wb" if self.network.bias else "w"
        return tuple(f"{kind}{k}" for k in range(len(self.network.hidden) + 1) for kind in kinds)

    def prior_of(self, group: str) -> Prior | ARD:
        """The prior that a group has."""
        prior = self.prior.get(group) if isinstance(self.prior, Mapping) else self.prior
        if isinstance(prior, ARD) and group.startswith("b"):
            return prior.prior
        return prior or Normal()

    def bind(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        y_error: ArrayLike | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> "Target":
        """The joint log density on these data, for use by other samplers and optimisers."""
        # The one import against the grain: users look for this on the model.
        from saltus.inference.target import Target

        return Target(self, X, y, sample_weight, y_error, backend, threads)


def _check_prior(name: str, prior: object) -> None:
    if not isinstance(prior, ARD):
        arguments.instance(name, prior, Prior, "priors.Normal(scale=1.0)")
