"""A model as the numbers that every backend reads.

It mirrors cpp/core/model.hpp and cpp/network/program.hpp, which describe each field. The weights
are one vector, and so are the scales, fixed and learned alike.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from saltus.arguments import LARGEST
from saltus.model.graph import ABSENT as ABSENT
from saltus.model.graph import Axis, OperationKind
from saltus.model.likelihoods.base import LikelihoodFamily
from saltus.model.priors import PriorFamily


class HyperpriorFamily(IntEnum):
    FIXED = 0
    GAMMA_PRECISION = 1
    HALF_CAUCHY = 2
    FLAT = 3  # in the log of the scale


def _fields(whole: str, real: str = "") -> np.dtype:
    return np.dtype([(n, "i8") for n in whole.split()] + [(n, "f8") for n in real.split()])


OPERATION = _fields(
    "kind input other output start bias channels units "
    + " ".join(f"{axis}_{name}" for axis in "yx" for name in Axis._fields)
)
BUFFER = _fields("width activation readers step_width first_unit first_mask masks")
GROUP = _fields(
    "start inputs outputs family scale input_scales weight_scales downstream_first "
    "downstream_count",
    "df",
)
DOWNSTREAM = _fields("scale fan_in")
# A run of `count` scales. The numbers are (value, 0), (shape, rate) or (median, 0), by the family.
HYPERPRIOR = _fields("count family", "first second")


class Formula(NamedTuple):
    """A likelihood, for given targets."""

    family: int
    outputs: int
    columns: int
    floors: np.ndarray
    shifts: np.ndarray
    scales: int = ABSENT
    df: float = 0.0
    has_errors: bool = False
    stiffens: bool = False
    discrete: bool = False
    custom: Any = None  # a user's likelihood, which the cpu backend turns into a `Callback`
    general: bool = False
    hurdle: bool = False
    components: int = 0
    extras: int = 0
    knots: np.ndarray = np.empty((1, 0, 5))


class Program(NamedTuple):
    operations: np.ndarray
    buffers: np.ndarray
    groups: np.ndarray
    downstream: np.ndarray
    hyperpriors: np.ndarray
    likelihood: Formula
    external: Any = None  # a `Callback` that makes each pass in place of the network
    products: int = 1
    means: np.ndarray = np.empty(0, np.float32)  # empty for zeros

    @classmethod
    def of_density(cls, size: int, external: Any) -> "Program":
        """For a log density that is all in an external gradient: it has no network and no prior."""
        flat = np.array([(0, 1, size, PriorFamily.FLAT, ABSENT, ABSENT, ABSENT, 0, 0, 1)], GROUP)
        formula = Formula(int(LikelihoodFamily.CUSTOM), 1, 1, np.zeros(1), np.zeros(1))
        network = np.empty(0, OPERATION), np.empty(0, BUFFER)
        scales = np.empty(0, DOWNSTREAM), np.empty(0, HYPERPRIOR)
        return cls(*network, flat, *scales, formula, external, size)

    @property
    def size(self) -> int:
        last = self.groups[-1]
        return int(last["start"] + last["inputs"] * last["outputs"])

    @property
    def inputs(self) -> int:
        return int(self.buffers[0]["width"])

    @property
    def hidden_units(self) -> int:
        return int(self.buffers["width"] @ (self.buffers["first_unit"] != ABSENT))

    @property
    def masks(self) -> int:
        return int(self.buffers["masks"].sum())

    @property
    def reuse(self) -> float:
        """How often a weight is used in one row, on average. It is 1 for a table."""
        return max(self.products / self.size, 1)

    @property
    def is_linear(self) -> bool:
        return len(self.operations) <= 1

    @property
    def is_perceptron(self) -> bool:
        """Whether it is dense layers in a row, with one activation."""
        operations, activations = self.operations, self.buffers["activation"][1:-1]
        plain = (operations["kind"] == OperationKind.DENSE) & (operations["other"] == ABSENT)
        return bool(plain.all()) and len(set(activations.tolist())) <= 1

    @property
    def values_in_row(self) -> int:
        """Roughly how many a kernel holds for each row, beside the inputs."""
        steps = self.operations[self.operations["kind"] >= OperationKind.LSTM]
        return int(self.buffers["width"][1:].sum() + 3 * steps["x_size"] @ steps["units"])

    @property
    def outputs(self) -> int:
        return self.likelihood.outputs

    @property
    def targets(self) -> int:
        return len(self.likelihood.floors)

    @property
    def scale_count(self) -> int:
        return int(self.hyperpriors["count"].sum())

    @property
    def has_priors(self) -> bool:
        return bool(np.all(self.groups["family"] != PriorFamily.FLAT))

    def each_hyperprior(self) -> np.ndarray:
        """One for each scale."""
        return self.hyperpriors.repeat(self.hyperpriors["count"])

    @property
    def learned(self) -> np.ndarray:
        """Which scales are learned."""
        runs = self.hyperpriors
        return (runs["family"] != HyperpriorFamily.FIXED).repeat(runs["count"])

    @property
    def noise_span(self) -> slice:
        """Where the noise scales lie among the scales, if there are any: at the end."""
        first = self.likelihood.scales
        return slice(self.scale_count if first == ABSENT else first, None)

    def scale_levels(self, group: Any) -> list[tuple[slice, int]]:
        """A group's runs of scales, from its own to its weights', with the weights under each."""
        inputs, outputs = group["inputs"], group["outputs"]
        counts = {"scale": 1, "input_scales": inputs, "weight_scales": inputs * outputs}
        return [
            (slice(group[name], group[name] + count), inputs * outputs // count)
            for name, count in counts.items()
            if group[name] != ABSENT
        ]

    def with_fixed_scales(self) -> "Program":
        """Its density has no hyperpriors."""
        hyperpriors = self.hyperpriors.copy()
        hyperpriors["family"] = HyperpriorFamily.FIXED
        return self._replace(hyperpriors=hyperpriors)

    def without_priors(self) -> "Program":
        """Its density is the likelihood. The noise scales that were learned still are."""
        groups, runs = self.groups.copy(), self.hyperpriors.copy()
        groups["family"], groups["downstream_count"] = PriorFamily.FLAT, 0
        groups[["scale", "input_scales", "weight_scales"]] = ABSENT
        noise = runs["count"].cumsum() > self.noise_span.start
        learned = noise & (runs["family"] != HyperpriorFamily.FIXED)
        runs["family"] = np.where(learned, HyperpriorFamily.FLAT, HyperpriorFamily.FIXED)
        return self._replace(groups=groups, hyperpriors=runs)

    def typical_scales(self) -> np.ndarray:
        """Each fixed scale, and the middle of each learned one's hyperprior."""
        runs = self.hyperpriors
        gamma, first = runs["family"] == HyperpriorFamily.GAMMA_PRECISION, runs["first"]
        return np.where(gamma, np.sqrt(runs["second"] / first), first).repeat(runs["count"])

    def weight_scales(self, scales: np.ndarray) -> np.ndarray:
        """The prior scale of each weight, [..., size], from the scales, [..., scale]."""
        result = np.ones((*scales.shape[:-1], self.size))
        for group in self.groups:
            part = result[..., span_of(group)]
            if group["family"] == PriorFamily.FLAT:
                part *= LARGEST
            for run, members in self.scale_levels(group):
                part *= scales[..., run].repeat(members, axis=-1)
        return result

    def noise_scales(self, scales: np.ndarray) -> np.ndarray:
        """Each target's noise scale with its floor, [..., target]; 1 where there is neither."""
        floors = self.likelihood.floors
        if self.likelihood.scales == ABSENT:
            return np.full((*scales.shape[:-1], len(floors)), np.where(floors > 0, floors, 1.0))
        return np.hypot(scales[..., self.noise_span], floors)

    def stiffness(self, scales: np.ndarray) -> np.ndarray:
        """How the scales multiply the data term's curvature in each weight, [..., size].

        cpp/core/conditional.hpp gives the reasons.
        """
        precision = np.ones((*scales.shape[:-1], 1))
        if self.likelihood.stiffens:
            precision = np.mean(self.noise_scales(scales) ** -2, axis=-1, keepdims=True)
        stiffness = np.empty((*scales.shape[:-1], self.size))
        for group in self.groups:
            factor, later = precision, self.downstream[group["downstream_first"] :]
            for scale, fan_in in later[: group["downstream_count"]].tolist():
                factor = factor * scales[..., scale, None] ** 2 * fan_in
            stiffness[..., span_of(group)] = factor.clip(1e-30, 1e30)
        return stiffness


def span_of(group: Any) -> slice:
    """Where a group lies among the weights."""
    return slice(group["start"], group["start"] + group["inputs"] * group["outputs"])
