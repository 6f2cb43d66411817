"""Where chains start, and the first guesses that warm-up improves on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from saltus import arguments
from saltus.backends.contract import Chains
from saltus.data import arrays
from saltus.data.scaling import Scaling
from saltus.lowering.binding import BoundModel
from saltus.lowering.lower import Block, lower
from saltus.lowering.units import along_inputs
from saltus.posterior.fit import Fit

Init: TypeAlias = Fit | Mapping[str, ArrayLike] | ArrayLike | None

_ROWS_FOR_SIZES = 1024
# An input that is nearly always zero counts as large, so that it does not start with huge weights.
_MOST_SIZES = 3  # in an input's largest value
_NEAR = 0.1  # A start that is this much closer to a prior's mean keeps what pretraining found.
_FIRST_NOISE = 0.05  # of the targets' size


class Guesses(NamedTuple):
    """Orders of magnitude, from the shapes and the data's size."""

    typical_sizes: np.ndarray  # [size]: such weights give sums of order 1 in every layer
    curvature: np.ndarray  # [size], of the data term at unit stiffness
    scales: np.ndarray


def _size(mean: np.ndarray, variance: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """The root mean square; 1 for a column of zeros."""
    size = np.maximum(np.sqrt(mean**2 + variance), least)
    return np.where(size > 0, size, 1.0)


def check_likelihood(bound: BoundModel) -> None:
    if bound.likelihood.user_code:
        from saltus.backends.user_code import check_derivatives

        check_derivatives(bound)


def guess(bound: BoundModel) -> Guesses:
    program, data, layout = bound.program, bound.data, bound.layout
    input_size, target_size = np.ones(bound.shape[-1]), np.ones(program.targets)
    if not bound.unit_inputs:
        some = data.some_rows(arrays.evenly_spaced(data.rows, _ROWS_FOR_SIZES))
        input_size = _size(*some.input_moments(), data.input_reach() / _MOST_SIZES)
        input_size = input_size.reshape(-1, bound.shape[-1]).mean(axis=0)
        if bound.likelihood.location_scale and not bound.specification.standardize:
            y = np.nan_to_num(some.targets_and_weights()[0].astype(np.float64), neginf=0)
            target_size = _size(y.mean(axis=0), y.var(axis=0), 0.0)
    output_size = np.ones(program.outputs)
    if bound.likelihood.location_scale:
        output_size[: len(target_size)] = target_size

    sizes, curvature = np.empty((2, program.size))
    scales, learned = program.typical_scales(), program.learned
    for name, block in layout.weights.items():
        if block.role == "extra":
            block.of(sizes)[...], block.of(curvature)[...] = 1.0, data.total_weight / 4
            continue
        parameter, last = block.parameter, layout.is_last(block)
        source = along_inputs(block, input_size) if parameter.beside else 1.0
        result = output_size if last else 1.0
        block.of(sizes)[...] = result / source / np.sqrt(parameter.fan_in / parameter.gain)
        sensitivity = 1.0 if last else np.mean(target_size**2) / block.shape[-1]
        block.of(curvature)[...] = data.total_weight * source**2 * sensitivity
        # A learned scale starts where the layer is alive, wherever its hyperprior's middle is.
        if learned[scale := layout.scales[name].start]:
            scales[scale] = np.sqrt(np.mean(block.of(sizes) ** 2))
    for block in layout.scales.values():
        if block.role == "local":
            scales[block.span] = 1.0
        elif block.role == "noise" and learned[block.start]:
            scales[block.span] = _FIRST_NOISE * target_size
    scales = scales.clip(arguments.SMALLEST, arguments.LARGEST)
    # The last layer's stiffness is the noise's alone. The rest is in the curvature already.
    stiffness = program.stiffness(scales)
    return Guesses(sizes, curvature * stiffness[-1] / stiffness, scales)


def _per_chain(name: str, values: Any, shape: tuple[int, ...], chains: int) -> np.ndarray:
    array = arrays.as_array(name, values)
    if array.shape not in (shape, (chains, *shape)):
        raise ValueError(
            f"{name} has shape {array.shape}, but needs {shape} or {(chains, *shape)}."
        )
    flat = np.broadcast_to(array, (chains, *shape)).reshape(chains, -1)
    return arrays.finite_numbers(name, flat).astype(np.float64).reshape(chains, *shape)


def _from_groups(bound: BoundModel, groups: Mapping[str, Any], chains: int) -> np.ndarray:
    blocks = bound.layout.weights
    # A network that was trained elsewhere knows nothing of the likelihood's own parameters.
    groups = {k: np.zeros(b.shape) for k, b in blocks.items() if b.role == "extra"} | dict(groups)
    if set(groups) != set(blocks):
        raise ValueError(f"init has the groups {list(groups)}, but the model has {list(blocks)}.")
    parts = {k: _per_chain(f"init[{k!r}]", groups[k], b.shape, chains) for k, b in blocks.items()}
    return bound.units.from_data(parts)


def with_inputs(fit: Fit, sources: np.ndarray) -> Fit:
    """The same functions of more inputs, as they are. Each takes its source's weights, or none."""
    old = fit.lowered.without_data() if isinstance(fit.lowered, BoundModel) else fit.lowered
    program, layout = lower(old.specification, old.priors, (len(sources),), old.targets)
    new = replace(old, inputs=Scaling.identity(len(sources)), program=program, layout=layout)

    def moved(flat: np.ndarray, blocks: dict[str, Block], fill: float) -> np.ndarray:
        parts = []
        for block in blocks.values():
            places = np.arange(block.start, block.span.stop).reshape(block.shape)
            if block.dims[:1] == ("units_0",):
                places = np.concatenate([places, np.full_like(places[:1], -1)])[sources]
            parts.append(places.ravel())
        places = np.concatenate(parts)
        return np.where(places >= 0, flat[..., places], fill).astype(flat.dtype)

    weights, scales = (
        moved(fit.weights, old.layout.weights, 0),
        moved(fit.scales, old.layout.scales, 1),
    )
    center = None if fit.center is None else moved(fit.center, old.layout.weights, 0)
    return replace(fit, lowered=new, weights=weights, scales=scales, center=center)


def _from_fit(bound: BoundModel, init: Fit, scales: np.ndarray) -> np.ndarray:
    """Chains start at the earlier chains' ends, then further back if there are more of them.

    From a fitted distribution, they start at its center.
    """
    laps, source = np.divmod(np.arange(len(scales)), len(init.weights))
    draw = init.weights.shape[1] - 1 - laps * init.weights.shape[1] // (laps.max() + 1)
    earlier, named, learned = init.lowered.columns, init.named_scales(), bound.program.learned
    if earlier is not None and bound.columns is not None and earlier != bound.columns:
        raise ValueError(f"init was fitted on the columns {earlier}, but X has {bound.columns}.")
    for name, block in bound.layout.scales.items():
        if name in named and named[name].shape[2:] == block.shape and learned[block.start]:
            unit = bound.targets.noise_unit if block.role == "noise" else 1.0
            scales[:, block.span] = named[name][source, draw].reshape(len(scales), -1) / unit
    center = init.center
    flat = init.weights[source, draw] if center is None else np.tile(center, (len(draw), 1))
    if init.lowered.layout.weights is bound.layout.weights:
        return flat
    return _from_groups(bound, init.named_weights(flat), len(scales))


def _from_theta(bound: BoundModel, init: Any, scales: np.ndarray) -> np.ndarray:
    program = bound.program
    full = program.size + int(program.learned.sum())
    length = program.size if np.shape(init)[-1:] == (program.size,) else full
    theta = _per_chain("init", init, (length,), len(scales))
    if length == full:
        bounds = np.log([arguments.SMALLEST, arguments.LARGEST])
        scales[:, program.learned] = np.exp(theta[:, program.size :].clip(*bounds))
    return theta[:, : program.size]


def start_chains(
    bound: BoundModel, guesses: Guesses, init: Init, chains: int, count: int, seed: int
) -> Chains:
    """Chains at ``count`` different starts, with neighbours sharing one."""
    check_likelihood(bound)
    program = bound.program
    scales = np.tile(guesses.scales, (count, 1))
    if init is None:
        sizes = np.minimum(guesses.typical_sizes, program.weight_scales(guesses.scales))
        # Small weights start a network nearly linear, but would leave a deep one with no signal.
        sizes /= 1 if bound.layout.graph.is_deep else 2
        # Filled chain by chain, so a chain's start does not depend on how many there are.
        weights = sizes * np.random.default_rng(seed).standard_normal((count, program.size))
        for name, prior in bound.priors.groups.items():
            if prior.mean is not None:
                block = bound.layout.weights[name]
                block.of(weights)[...] = block.of(program.means) + _NEAR * block.of(weights)
    elif isinstance(init, Fit):
        weights = _from_fit(bound, init, scales)
    elif isinstance(init, Mapping):
        weights = _from_groups(bound, init, count)
    else:
        weights = _from_theta(bound, init, scales)
    arrays.refuse("init", weights, np.abs(weights) > arguments.LARGEST, "is too large")
    return Chains.at(weights.repeat(chains // count, 0), scales.repeat(chains // count, 0), seed)
