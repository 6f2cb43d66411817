"""Lowers layers, priors and a likelihood to a ``Program``, and says where each name lies in it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saltus import arguments
from saltus.data.targets import TargetCoding
from saltus.lowering import program as kinds
from saltus.lowering.network import lower_network
from saltus.lowering.program import ABSENT, Formula, HyperpriorFamily, Program
from saltus.model.graph import Graph, Operation, Parameter, Shape
from saltus.model.priors import ARD, GammaPrecision, HalfCauchy, Horseshoe, Normal, Prior, Scale
from saltus.model.specification import Specification

MAX_WEIGHTS = 2**31 - 1
EXTRAS, _EXTRAS_PRIOR = "likelihood", Normal(2.0)  # Stored fits do not spell this prior out.


class Block(NamedTuple):
    """A named part of the weights or of the scales."""

    start: int
    shape: Shape
    dims: tuple[str, ...]  # the names of its axes
    role: str  # "weight", "bias" or "extra"; of scales, "group", "local" or "noise"
    layer: int = ABSENT
    parameter: Parameter = Parameter("", "bias", ())

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    def of(self, flat: np.ndarray) -> np.ndarray:
        """Its view in an array whose last axis is the whole vector."""
        return flat[..., self.span].reshape(*flat.shape[:-1], *self.shape)


class Layout(NamedTuple):
    weights: dict[str, Block]
    scales: dict[str, Block]  # a group's own scale has its name
    graph: Graph

    @property
    def first(self) -> list[Block]:
        """The weights that multiply the inputs themselves."""
        return [block for block in self.weights.values() if block.parameter.beside]

    def is_last(self, block: Block) -> bool:
        """Whether it belongs to the output layer."""
        return block.layer == self.graph.depth - 1


class Priors(NamedTuple):
    """With every default spelled out, so that a stored fit keeps those that it began with."""

    groups: Mapping[str, Prior | ARD]  # with any means in standardised units
    noise: Sequence[Scale]  # one for each target, in standardised units, or none


def resolve_priors(model: Specification, graph: Graph) -> dict[str, Prior | ARD]:
    return {
        name: model.prior_of(name).resolved(graph.spread(parameter))
        for operation in graph.operations
        for name, parameter in operation.parameters.items()
    }


def resolve_noise(model: Specification, targets: TargetCoding) -> list[Scale]:
    given = model.likelihood.given_scale
    if isinstance(given, GammaPrecision | HalfCauchy | None):
        count = targets.count if model.likelihood.scale_name else 0
        return [given or HalfCauchy(1.0)] * count
    name = "The likelihood's scale, over the sd of y,"
    return [arguments.positive(name, given / sd) for sd in targets.noise_unit]


class _Builder:
    """Collects a program's groups and scales, in the order of their fields."""

    def __init__(self, graph: Graph) -> None:
        self.groups: list[Any] = []
        self.hyperpriors: list[Any] = []
        self.layout = Layout({}, {}, graph)
        self.size = 0  # of the weights so far
        self._lengths: dict[str, int] = {}

    def dims(self, name: str, operation: Operation) -> tuple[str, ...]:
        """One layer's outputs are the next one's inputs, where they are as many."""
        shape, k = operation.parameters[name].shape, operation.layer
        first = 0 if operation.source.buffer == 0 else k
        wanted = [f"units_{first}", *[f"window_{k}_{a}" for a in "yx"][4 - len(shape) :]]
        wanted = [*wanted[: len(shape) - 1], f"units_{k + 1}"]
        return tuple(
            dim
            if self._lengths.setdefault(dim, length) == length and dim not in wanted[:axis]
            else f"{name}_{axis}"
            for axis, (dim, length) in enumerate(zip(wanted, shape, strict=True))
        )

    def add_scales(self, name: str, block: Block, scales: Sequence[Scale]) -> int:
        """With one hyperprior for all of a block, or one for each entry. Returns its start."""
        start, count = sum(run[0] for run in self.hyperpriors), math.prod(block.shape)
        self.layout.scales[name] = block._replace(start=start)
        self.hyperpriors += [(count // len(scales), *_lower_scale(each)) for each in scales]
        return start

    def add_group(self, name: str, block: Block, given: Prior | ARD) -> None:
        prior = given.prior if isinstance(given, ARD) else given
        local = block._replace(role="local")
        assert prior.scale is not None
        scales = [self.add_scales(name, Block(0, (), (), "group"), [prior.scale]), ABSENT, ABSENT]
        if isinstance(given, ARD):
            by_input = local._replace(shape=block.shape[:1], dims=block.dims[:1])
            scales[1] = self.add_scales(f"{name}_input", by_input, [given.local])
        if isinstance(prior, Horseshoe):
            scales[2] = self.add_scales(f"{name}_local", local, [HalfCauchy(1.0)])
        inputs = block.shape[0] if block.role == "weight" else 1
        matrix = inputs, math.prod(block.shape) // inputs
        df = getattr(prior, "df", 1.0)
        self.groups.append((self.size, *matrix, prior.family, *scales, 0, 0, df))
        self.layout.weights[name], self.size = block, block.span.stop


def _lower_scale(scale: Scale) -> tuple[HyperpriorFamily, float, float]:
    if isinstance(scale, GammaPrecision):
        return HyperpriorFamily.GAMMA_PRECISION, scale.shape, scale.rate
    if isinstance(scale, HalfCauchy):
        return HyperpriorFamily.HALF_CAUCHY, scale.scale, 0.0
    return HyperpriorFamily.FIXED, scale, 0.0


def _link_downstream(program: Program, layout: Layout) -> Program:
    """Lists the later layers' scales for each group, from the outputs back."""
    blocks = list(layout.weights.values())
    fixed = program.hyperpriors["family"] == HyperpriorFamily.FIXED
    ends = program.hyperpriors["count"].cumsum()
    # Only a learned scale that stands alone says how large a layer's weights are.
    telling = [
        (block, group["scale"])
        for block, group in zip(blocks[::-1], program.groups[::-1], strict=True)
        if block.role == "weight"
        and block.parameter.on_path
        and len(program.scale_levels(group)) == 1
        and not fixed[ends.searchsorted(group["scale"], "right")]
    ]
    counts = [sum(later.layer > block.layer for later, _ in telling) for block in blocks]
    program.groups["downstream_count"] = counts
    downstream = [(scale, block.parameter.fan_in) for block, scale in telling]
    return program._replace(downstream=np.array(downstream, kinds.DOWNSTREAM))


def _means(priors: Priors, layout: Layout, size: int) -> np.ndarray:
    given = {name: each.mean for name, each in priors.groups.items() if each.mean is not None}
    means = np.zeros(size * bool(given), np.float32)
    for name, mean in given.items():
        # A pilot fit has only the first of the outputs.
        own = layout.weights[name].of(means)
        own[...] = mean[..., : own.shape[-1]]
    return means


def lower(
    model: Specification, priors: Priors, shape: Shape, targets: TargetCoding
) -> tuple[Program, Layout]:
    """It takes no memory in proportion to the weights, unless they have means."""
    graph = model.network.graph(shape, targets.outputs)
    builder = _Builder(graph)
    for operation in graph.operations:
        for name, each in operation.parameters.items():
            dims = builder.dims(name, operation)
            block = Block(builder.size, each.shape, dims, each.role, operation.layer, each)
            builder.add_group(name, block, priors.groups[name])
    if targets.extras:
        block = Block(builder.size, (targets.extras,), ("extra",), "extra", graph.depth)
        builder.add_group(EXTRAS, block, _EXTRAS_PRIOR)
    if builder.size > MAX_WEIGHTS:
        raise MemoryError(
            f"{model.network} on rows of shape {shape} makes {builder.size:,} weights, and "
            f"the limit is {MAX_WEIGHTS:,}."
        )

    likelihood, noise, several = model.likelihood, ABSENT, targets.count > 1
    if likelihood.scale_name is not None:
        block = Block(0, (targets.count,) * several, ("target",) * several, "noise")
        noise = builder.add_scales(likelihood.scale_name, block, priors.noise)
    formula = Formula(
        family=int(likelihood.family),
        outputs=targets.outputs,
        columns=math.prod(targets.shape),
        floors=targets.floors,
        shifts=targets.shifts,
        scales=noise,
        df=float(getattr(likelihood, "df", None) or 0),
        stiffens=likelihood.stiffens(has_errors=False),
        discrete=likelihood.support.discrete,
        custom=likelihood if likelihood.user_code else None,
        general=not likelihood.plain or (likelihood.user_code and several),
        hurdle=likelihood.hurdle,
        components=getattr(likelihood, "components", None) or 0,
        extras=targets.extras,
        knots=targets.knots(),
    )
    program = Program(
        groups=np.array(builder.groups, kinds.GROUP),
        downstream=np.empty(0, kinds.DOWNSTREAM),
        hyperpriors=np.array(builder.hyperpriors, kinds.HYPERPRIOR),
        likelihood=formula,
        means=_means(priors, builder.layout, builder.size),
        **lower_network(graph, targets.extras),
    )
    return _link_downstream(program, builder.layout), builder.layout
