"""Lowers layers, priors and a likelihood to a ``Program``, and says where each name lies in it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saltus import arguments
from saltus.data.targets import TargetCoding
from saltus.lowering import program as kinds
from saltus.lowering.program import ABSENT, Formula, HyperpriorFamily, Program
from saltus.model.layers import Activation, Layer, OperationKind, Parameter, Shape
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
    fan_in: int = 1

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))

    def of(self, flat: np.ndarray) -> np.ndarray:
        """Its view in an array whose last axis is the whole vector."""
        return flat[..., self.span].reshape(*flat.shape[:-1], *self.shape)


class Layout(NamedTuple):
    weights: dict[str, Block]
    scales: dict[str, Block]  # a group's own scale has its name


class Priors(NamedTuple):
    """With every default spelled out, so that a stored fit keeps those that it began with."""

    groups: Mapping[str, Prior | ARD]
    noise: Sequence[Scale]  # one for each target, in standardised units, or none


def _each_layer(
    model: Specification, inputs: int, outputs: int
) -> Iterator[tuple[Layer, Shape, dict[str, Parameter]]]:
    """With its output shape, and its parameters by name."""
    shape: Shape = (inputs,)
    for number, layer in enumerate(model.network.layers(outputs)):
        parameters = {f"{each.prefix}{number}": each for each in layer.parameters(shape)}
        shape = layer.output_shape(shape)
        yield layer, shape, parameters


def resolve_priors(model: Specification, inputs: int, targets: TargetCoding) -> Priors:
    groups = {
        name: model.prior_of(name).resolved(parameter.fan_in)
        for _, _, parameters in _each_layer(model, inputs, targets.outputs)
        for name, parameter in parameters.items()
    }
    given = model.likelihood.given_scale
    if isinstance(given, GammaPrecision | HalfCauchy | None):
        count = targets.count if model.likelihood.scale_name else 0
        return Priors(groups, [given or HalfCauchy(1.0)] * count)
    name = "The likelihood's scale, over the sd of y,"
    return Priors(groups, [arguments.positive(name, given / sd) for sd in targets.noise_unit])


class _Builder:
    """Collects a program's rows, in the order of their fields."""

    def __init__(self, inputs: int) -> None:
        self.buffers = [(inputs, Activation.IDENTITY, ABSENT)]
        self.operations: list[Any] = []
        self.groups: list[Any] = []
        self.hyperpriors: list[Any] = []
        self.layout = Layout({}, {})
        self.size = self.width = 0  # of the weights so far, and of the layer that is being added

    def add(self, kind: OperationKind, source: int, activation: Activation, bias: bool) -> int:
        self.operations.append((kind, source, len(self.buffers), self.size, bias))
        self.buffers.append((self.width, activation, sum(b[0] for b in self.buffers[1:])))
        return len(self.buffers) - 1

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
        matrix = math.prod(block.shape[:-1]), block.shape[-1]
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
        and len(program.scale_levels(group)) == 1
        and not fixed[ends.searchsorted(group["scale"], "right")]
    ]
    counts = [sum(later.layer > block.layer for later, _ in telling) for block in blocks]
    program.groups["downstream_count"] = counts
    downstream = [(scale, block.fan_in) for block, scale in telling]
    return program._replace(downstream=np.array(downstream, kinds.DOWNSTREAM))


def lower(
    model: Specification, priors: Priors, inputs: int, targets: TargetCoding
) -> tuple[Program, Layout]:
    """It takes no memory in proportion to the weights."""
    builder, source = _Builder(inputs), 0
    for k, (layer, shape, parameters) in enumerate(_each_layer(model, inputs, targets.outputs)):
        builder.width = math.prod(shape)
        source = layer.emit(builder, source)
        for name, each in parameters.items():
            dims = tuple(f"units_{k + (axis == 'output')}" for axis in each.axes)
            block = Block(builder.size, each.shape, dims, each.role, k, each.fan_in)
            builder.add_group(name, block, priors.groups[name])
    if targets.extras:
        block = Block(builder.size, (targets.extras,), ("extra",), "extra", k + 1)
        builder.add_group(EXTRAS, block, _EXTRAS_PRIOR)
    if builder.size > MAX_WEIGHTS:
        raise MemoryError(
            f"{model.network} on {inputs} inputs makes {builder.size:,} weights, and the limit is "
            f"{MAX_WEIGHTS:,}."
        )
    builder.buffers[-1] = (targets.outputs, Activation.IDENTITY, ABSENT)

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
        np.array(builder.operations, kinds.OPERATION),
        np.array(builder.buffers, kinds.BUFFER),
        np.array(builder.groups, kinds.GROUP),
        np.empty(0, kinds.DOWNSTREAM),
        np.array(builder.hyperpriors, kinds.HYPERPRIOR),
        formula,
    )
    return _link_downstream(program, builder.layout), builder.layout
