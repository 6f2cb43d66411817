"""The approximate methods. All run Adam on minibatches, and differ in what they make of it.

A setting left at ``None`` follows from the number of rows.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from saltus import arguments
from saltus.model.priors import ARD, Horseshoe, Normal
from saltus.model.specification import Specification

CURVATURES = ("auto", "full", "kronecker")


@dataclass(frozen=True, kw_only=True)
class Method:
    """What every method takes.

    Args:
        epochs: Passes over the rows.
        batch_size: Rows in a step.
        learning_rate: Adam's peak rate, in units of a typical weight, ``1 / sqrt(fan-in)``.
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    # Whether it can take a prior whose density has no maximum, and one that is not normal.
    takes_horseshoe: ClassVar[bool] = False
    takes_heavy_tails: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size"):
            if getattr(self, name) is not None:
                arguments.whole(name, getattr(self, name), 1)
        if self.learning_rate is not None:
            arguments.positive("learning_rate", self.learning_rate)

    def check(self, model: Specification) -> None:
        """Refuses a model that the method cannot fit."""
        if model.likelihood.user_code and not isinstance(self, MLE | VI):
            raise ValueError(
                f"sl.{type(self).__name__} cannot take a Custom likelihood, whose curvature is "
                "unknown. Use sl.VI() or sl.sample."
            )
        for group in model.groups:
            prior = model.prior_of(group)
            prior = prior.prior if isinstance(prior, ARD) else prior
            if isinstance(prior, Horseshoe) and not self.takes_horseshoe:
                reason = "its density has no maximum. Use sl.VI() or sl.sample"
            elif not (isinstance(prior, Normal) or self.takes_heavy_tails):
                reason = "it needs normal priors, with or without ARD. Use sl.VI() or sl.sample"
            else:
                continue
            raise ValueError(
                f"sl.{type(self).__name__} cannot take the {type(prior).__name__} prior of "
                f"{group!r}: {reason}."
            )


@dataclass(frozen=True)
class MLE(Method):
    """The conventional network: maximum likelihood, whatever the model's priors."""

    takes_horseshoe = True


@dataclass(frozen=True)
class MAP(Method):
    """The most probable weights. Under a normal prior, that is weight decay.

    Learned scales are set by the evidence, as in ``Evidence``.
    """


@dataclass(frozen=True)
class Ensemble(Method):
    """``members`` fits of ``MAP`` from different random starts, as one chain each."""

    members: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.whole("members", self.members, 2)


@dataclass(frozen=True)
class Laplace(Method):
    """A Gaussian at the most probable weights, which predicts through the linearised network.

    It covers the dense layers. Others stay at their most probable weights, and ``info["fixed"]``
    names their groups.

    Args:
        curvature: The Gauss-Newton matrix: ``"full"``, ``"kronecker"`` (one product for each
            layer), or ``"auto"`` for the full one where it is affordable.
    """

    curvature: str = field(default="auto", kw_only=True)
    takes_heavy_tails = False

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.one_of("curvature", self.curvature, CURVATURES)


@dataclass(frozen=True)
class Evidence(Laplace):
    """MacKay's Bayesian regularisation, as in MATLAB's ``trainbr`` and R's ``brnn``.

    It is ``Laplace``, after Levenberg-Marquardt steps and re-estimates of the learned scales have
    taken turns until both settle. Under a Kronecker curvature, Adam's steps stand in.
    """


@dataclass(frozen=True)
class VI(Method):
    """Black-box variational inference, with an independent Gaussian for each weight."""

    takes_horseshoe = True


@dataclass(frozen=True)
class Dropout(Method):
    """Monte Carlo dropout. Each hidden unit is dropped at this ``rate``, in every draw too."""

    rate: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.positive("rate", self.rate, 1e-4, 0.99)

    def check(self, model: Specification) -> None:
        super().check(model)
        if model.network.depth == 1:
            raise ValueError("sl.Dropout drops hidden units, but the model has none: hidden=().")


APPROXIMATIONS = (Evidence, Laplace, Ensemble, Dropout, VI, MAP, MLE)
