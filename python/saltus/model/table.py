"""Lowers a model to the flat table that every backend reads."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from saltus.model.likelihoods import Custom, Observation
from saltus.model.model import Model
from saltus.model.network import ACTIVATIONS
from saltus.model.priors import ARD, Family, GammaPrecision, HalfCauchy, Horseshoe, Prior, Scale

ABSENT = -1
MAX_WEIGHTS = 2**31 - 1


class ScaleLaw(IntEnum):
    """As in cpp/core/records.hpp."""

    FIXED = 0
    GAMMA_PRECISION = 1
    HALF_CAUCHY = 2


class Table(NamedTuple):
    """A model as numbers. It mirrors ``Model`` in cpp/core/records.hpp.

    The weights are one vector, and so are the scales, fixed and learned alike.
    """

    widths: np.ndarray
    bias: bool
    activation: int
    # One row a group: start, inputs, outputs, family, and the index of its scale, of its first
    # input scale and of its first weight scale.
    groups: np.ndarray
    group_df: np.ndarray
    scale_laws: np.ndarray
    # One row a scale: (value, 0), (shape, rate) or (median, 0), by its law.
    scale_parameters: np.ndarray
    likelihood: int
    likelihood_df: float
    noise: int  # the index of the first target's scale
    floors: np.ndarray
    shifts: np.ndarray
    custom: Any = None  # a user's likelihood, or in an engine's table its `Callback`

    @property
    def size(self) -> int:
        start, inputs, outputs = self.groups[-1, :3]
        return int(start + inputs * outputs)

    @property
    def learned(self) -> np.ndarray:
        """Which scales are learned."""
        return np.asarray(self.scale_laws != ScaleLaw.FIXED)

    @property
    def noise_span(self) -> slice:
        """Where the noise scales lie among the scales, if there are any: at the end."""
        return slice(len(self.scale_laws) if self.noise == ABSENT else self.noise, None)

    @property
    def hidden_units(self) -> int:
        return int(self.widths[1:-1].sum())

    @property
    def has_additive_noise(self) -> bool:
        kinds = Observation.GAUSSIAN, Observation.STUDENT_T, Observation.MEASURED
        return self.likelihood in kinds

    def with_errors(self) -> "Table":
        """The table for rows that have known measurement errors."""
        gaussian = self.likelihood == Observation.GAUSSIAN
        return self._replace(likelihood=int(Observation.MEASURED)) if gaussian else self

    def with_fixed_scales(self) -> "Table":
        """Its density has no hyperpriors."""
        return self._replace(scale_laws=np.zeros_like(self.scale_laws))

    def without_priors(self) -> "Table":
        """With fixed normal scales, which are flat if set to be huge, and flat noise scales."""
        groups = self.groups.copy()
        laws = self.scale_laws.copy()
        parameters = self.scale_parameters.copy()
        groups[:, 3] = Family.NORMAL
        noise = np.arange(len(laws)) >= self.noise_span.start
        parameters[noise & self.learned] = 1e-30
        laws[:] = np.where(noise & self.learned, ScaleLaw.GAMMA_PRECISION, ScaleLaw.FIXED)
        return self._replace(groups=groups, scale_laws=laws, scale_parameters=parameters)

    def typical_scales(self) -> np.ndarray:
        """Each fixed scale, and the middle of each learned one's hyperprior."""
        first, second = self.scale_parameters.T
        return np.where(self.scale_laws == ScaleLaw.GAMMA_PRECISION, np.sqrt(second / first), first)

    def weight_scales(self, scales: np.ndarray) -> np.ndarray:
        """The prior scale of each weight, [..., size], from the scales, [..., scale]."""
        parts = []
        for _, inputs, outputs, _, scale, by_input, by_weight in self.groups.tolist():
            part = np.repeat(scales[..., scale : scale + 1], inputs * outputs, axis=-1)
            if by_input != ABSENT:
                part *= np.repeat(scales[..., by_input : by_input + inputs], outputs, axis=-1)
            if by_weight != ABSENT:
                part *= scales[..., by_weight : by_weight + inputs * outputs]
            parts.append(part)
        return np.concatenate(parts, axis=-1)

    def noise_scales(self, scales: np.ndarray) -> np.ndarray:
        """Each target's noise scale with its floor, [..., target]; 1 where there is neither."""
        targets = len(self.floors)
        if self.noise == ABSENT:
            bare = np.where(self.floors > 0, self.floors, 1.0)
            return np.full((*scales.shape[:-1], targets), bare)
        return np.asarray(np.hypot(scales[..., self.noise : self.noise + targets], self.floors))

    def stiffness(self, scales: np.ndarray) -> np.ndarray:
        """How the scales multiply the data term's curvature in each weight, [..., size].

        cpp/core/posterior.hpp gives the reasons.
        """
        factor = np.ones((*scales.shape[:-1], 1))
        if self.likelihood in (Observation.GAUSSIAN, Observation.STUDENT_T):
            factor = np.mean(self.noise_scales(scales) ** -2, axis=-1, keepdims=True)
        stiffness = np.empty((*scales.shape[:-1], self.size))
        layers = self.groups[:: 1 + self.bias].tolist()
        for start, inputs, outputs, _, scale, by_input, by_weight in reversed(layers):
            stiffness[..., start : start + (inputs + self.bias) * outputs] = factor.clip(
                1e-30, 1e30
            )
            if self.scale_laws[scale] != ScaleLaw.FIXED and by_input == by_weight == ABSENT:
                factor = factor * scales[..., scale, None] ** 2 * inputs
        return stiffness


class Block(NamedTuple):
    """A named part of the weights or of the scales."""

    start: int
    shape: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + int(np.prod(self.shape)))

    def of(self, flat: np.ndarray) -> np.ndarray:
        """Its view in an array whose last axis is the whole vector."""
        return flat[..., self.span].reshape(*flat.shape[:-1], *self.shape)


@dataclass(frozen=True)
class Layout:
    """Where each name lies in the weights and in the scales."""

    weights: dict[str, Block]
    scales: dict[str, Block]


class Outputs(NamedTuple):
    """What the targets decide about a model. Arrays have one entry a target."""

    width: int
    scales: list[Scale]  # empty if the likelihood has none
    floors: np.ndarray
    shifts: np.ndarray


class _Scales:
    """Collects the vector of scales, block by block."""

    def __init__(self) -> None:
        self.blocks: dict[str, Block] = {}
        self.rows: list[np.ndarray] = []
        self.count = 0

    def add(self, name: str, scales: list[Scale], shape: tuple[int, ...] = ()) -> int:
        """Adds a block with one scale for all its entries, or one for each. Returns its start."""
        block = self.blocks[name] = Block(self.count, shape)
        rows = np.array([_lower_scale(scale) for scale in scales], dtype=np.float64)
        self.count = block.span.stop
        self.rows.append(np.broadcast_to(rows, (self.count - block.start, 3)))
        return block.start


def _lower_scale(scale: Scale) -> tuple[ScaleLaw, float, float]:
    if isinstance(scale, GammaPrecision):
        return ScaleLaw.GAMMA_PRECISION, scale.shape, scale.rate
    if isinstance(scale, HalfCauchy):
        return ScaleLaw.HALF_CAUCHY, scale.scale, 0.0
    return ScaleLaw.FIXED, scale, 0.0


def _default_scale(prior: Prior, fan_in: int) -> Scale:
    # A horseshoe's scale must be free to go near zero. Under other priors a whole layer would
    # stick there, and the Gamma keeps it away.
    if isinstance(prior, Horseshoe):
        return HalfCauchy(fan_in**-0.5)
    return GammaPrecision(1.0, 1 / fan_in)


def lower(model: Model, inputs: int, outputs: Outputs) -> tuple[Table, Layout]:
    widths = [inputs, *model.network.hidden, outputs.width]
    size = sum((m + model.network.bias) * n for m, n in pairwise(widths))
    if size > MAX_WEIGHTS:
        raise MemoryError(
            f"hidden={model.network.hidden} on {inputs} inputs makes {size:,} weights, and the "
            f"limit is {MAX_WEIGHTS:,}."
        )

    weights: dict[str, Block] = {}
    scales = _Scales()
    groups, dfs = [], []
    start = 0
    for name in model.groups:
        layer, is_bias = int(name[1:]), name[0] == "b"
        fan_in, fan_out = 1 if is_bias else widths[layer], widths[layer + 1]
        weights[name] = Block(start, (fan_out,) if is_bias else (fan_in, fan_out))
        given = model.prior_of(name)
        prior = given.prior if isinstance(given, ARD) else given
        scale = prior.scale or _default_scale(prior, fan_in)
        indices = [scales.add(name, [scale]), ABSENT, ABSENT]
        if isinstance(given, ARD):
            indices[1] = scales.add(f"{name}_input", [given.local], (fan_in,))
        if isinstance(prior, Horseshoe):
            indices[2] = scales.add(f"{name}_local", [HalfCauchy(1.0)], weights[name].shape)
        groups.append([start, fan_in, fan_out, prior.family, *indices])
        dfs.append(getattr(prior, "df", 1.0))
        start += fan_in * fan_out

    noise = ABSENT
    if model.likelihood.scale_name is not None:
        shape = (len(outputs.scales),) if len(outputs.scales) > 1 else ()
        noise = scales.add(model.likelihood.scale_name, outputs.scales, shape)

    scale_rows = np.concatenate(scales.rows)
    table = Table(
        widths=np.array(widths, dtype=np.int64),
        bias=model.network.bias,
        activation=ACTIVATIONS.index(model.network.activation),
        groups=np.array(groups, dtype=np.int64),
        group_df=np.array(dfs, dtype=np.float64),
        scale_laws=scale_rows[:, 0].astype(np.int64),
        scale_parameters=np.ascontiguousarray(scale_rows[:, 1:]),
        likelihood=int(model.likelihood.code),
        likelihood_df=float(getattr(model.likelihood, "df", None) or 1.0),
        noise=noise,
        floors=outputs.floors,
        shifts=outputs.shifts,
        custom=model.likelihood if isinstance(model.likelihood, Custom) else None,
    )
    return table, Layout(weights, scales.blocks)
