"""A network, its priors and its likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from saltus import arguments
from saltus.model.likelihoods.base import Likelihood
from saltus.model.likelihoods.location_scale import Gaussian
from saltus.model.network import MLP
from saltus.model.priors import ARD, Normal, Prior


@dataclass(frozen=True)
class Specification:
    """The fields of ``sl.Model``, which describes them and adds ``bind``."""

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
                if isinstance(prior, ARD) and self.network.roles[name] == "bias":
                    raise ValueError(f"prior[{name!r}] cannot be ARD: biases have no inputs.")
        elif self.prior is not None:
            _check_prior("prior", self.prior)

    @property
    def groups(self) -> tuple[str, ...]:
        """The names of the groups of weights, in their order in ``theta``."""
        return tuple(self.network.roles)

    def prior_of(self, group: str) -> Prior | ARD:
        """The prior that a group has."""
        prior = self.prior.get(group) if isinstance(self.prior, Mapping) else self.prior
        if isinstance(prior, ARD) and self.network.roles[group] == "bias":
            return prior.prior
        return prior or Normal()


def _check_prior(name: str, prior: object) -> None:
    if not isinstance(prior, ARD):
        arguments.instance(name, prior, Prior, "priors.Normal(scale=1.0)")
