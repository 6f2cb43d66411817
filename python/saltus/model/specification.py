"""A network, its priors and its likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from saltus import arguments
from saltus.model.likelihoods.base import Likelihood
from saltus.model.likelihoods.location_scale import Gaussian
from saltus.model.network import MLP, Network
from saltus.model.priors import ARD, Normal, Prior


@dataclass(frozen=True)
class Specification:
    """The fields of ``sl.Model``, which describes them and adds ``bind``."""

    network: Network = MLP()
    prior: Prior | ARD | Mapping[str, Prior | ARD] | None = None
    likelihood: Likelihood = Gaussian()
    standardize: bool | Literal["targets"] = True

    def __post_init__(self) -> None:
        arguments.instance("network", self.network, Network, "sl.MLP(hidden=(50,))")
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
        for each in self.prior.values() if isinstance(self.prior, dict) else [self.prior]:
            means = getattr(each, "mean", None)
            for name in means if isinstance(means, Mapping) else ():
                arguments.one_of("Each key of mean", name, self.groups)

    @property
    def groups(self) -> tuple[str, ...]:
        """The names of the groups of weights, in their order in ``theta``."""
        return tuple(self.network.roles)

    @property
    def has_means(self) -> bool:
        return self.prior is not None and any(
            self.prior_of(g).mean is not None for g in self.groups
        )

    def prior_of(self, group: str) -> Prior | ARD:
        """The prior that a group has."""
        prior = self.prior.get(group) if isinstance(self.prior, Mapping) else self.prior
        if isinstance(prior, ARD) and self.network.roles[group] == "bias":
            prior = prior.prior
        prior = prior or Normal()
        return prior.with_mean(prior.mean.get(group)) if isinstance(prior.mean, Mapping) else prior


def _check_prior(name: str, prior: object) -> None:
    if not isinstance(prior, ARD):
        arguments.instance(name, prior, Prior, "priors.Normal(scale=1.0)")
