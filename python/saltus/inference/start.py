"""Where chains start, and the first guesses that warm-up improves on."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from saltus.backends.contract import Chains
from saltus.model import arguments, arrays
from saltus.model.problem import Problem
from saltus.model.table import ABSENT
from saltus.model.units import from_data_units
from saltus.posterior.posterior import Posterior
from saltus.posterior.record import evenly_spaced

Init: TypeAlias = Posterior | Mapping[str, ArrayLike] | ArrayLike | None

_ROWS_FOR_SIZES = 1024
# An input that is nearly always zero counts as large, so that it does not start with huge weights.
_MOST_SIZES = 3  # in an input's largest value
_FIRST_NOISE = 0.05  # of the targets' size


class Guesses(NamedTuple):
    """Orders of magnitude, from the shapes and the data's size."""

    units: np.ndarray  # [size]: weights of this size give sums of order 1 in every layer
    curvature: np.ndarray  # [size], of the data term at unit stiffness
    scales: np.ndarray


def _size(mean: np.ndarray, variance: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """The root mean square; 1 for a column of zeros."""
    size = np.maximum(np.sqrt(mean**2 + variance), least)
    return np.where(size > 0, size, 1.0)


def check_likelihood(problem: Problem) -> None:
    if problem.table.custom is not None:
        from saltus.backends.compiled import check_derivatives

        check_derivatives(problem)


def guess(problem: Problem) -> Guesses:
    table, data, layout = problem.table, problem.data, problem.layout
    input_size, target_size = np.ones(table.widths[0]), np.ones(len(table.floors))
    if problem.model.standardize is not True and problem.encoder is None:
        some = data.some_rows(evenly_spaced(data.rows, _ROWS_FOR_SIZES))
        input_size = _size(*some.input_moments(), data.input_reach() / _MOST_SIZES)
        if problem.model.likelihood.takes == "numbers" and not problem.model.standardize:
            y = some.targets_and_weights()[0].astype(np.float64)
            target_size = _size(y.mean(axis=0), y.var(axis=0), 0.0)
    output_size = np.ones(table.widths[-1])
    output_size[: len(target_size)] = target_size

    units, curvature = np.empty((2, table.size))
    scales = table.typical_scales()
    last = len(table.widths) - 2
    for name, block in layout.weights.items():
        layer, fan_in = int(name[1:]), block.shape[0] if name[0] == "w" else 1
        source = input_size[:, None] if name == "w0" else 1.0
        result = output_size if layer == last else 1.0
        block.of(units)[...] = result / source / np.sqrt(fan_in)
        sensitivity = 1.0 if layer == last else np.mean(target_size**2) / block.shape[-1]
        block.of(curvature)[...] = data.total_weight * source**2 * sensitivity
        # A learned scale starts where the layer is alive, wherever its hyperprior's middle is.
        if table.learned[scale := layout.scales[name].start]:
            scales[scale] = np.sqrt(np.mean(block.of(units) ** 2))
    for name, block in layout.scales.items():
        if name.endswith(("_input", "_local")):
            scales[block.span] = 1.0
    if table.noise != ABSENT and table.learned[table.noise]:
        scales[table.noise :] = _FIRST_NOISE * target_size
    scales = scales.clip(arguments.SMALLEST, arguments.LARGEST)
    # The last layer's stiffness is the noise's alone. The rest is in the curvature already.
    stiffness = table.stiffness(scales)
    return Guesses(units, curvature * stiffness[-1] / stiffness, scales)


def _per_chain(name: str, values: Any, shape: tuple[int, ...], chains: int) -> np.ndarray:
    array = arrays.as_array(name, values)
    if array.shape not in (shape, (chains, *shape)):
        raise ValueError(
            f"{name} has shape {array.shape}, but needs {shape} or {(chains, *shape)}."
        )
    flat = np.broadcast_to(array, (chains, *shape)).reshape(chains, -1)
    return arrays.finite_numbers(name, flat).astype(np.float64).reshape(chains, *shape)


def _from_groups(problem: Problem, groups: Mapping[str, Any], chains: int) -> np.ndarray:
    blocks = problem.layout.weights
    if set(groups) != set(blocks):
        raise ValueError(f"init has the groups {list(groups)}, but the model has {list(blocks)}.")
    parts = {k: _per_chain(f"init[{k!r}]", groups[k], b.shape, chains) for k, b in blocks.items()}
    return from_data_units(problem, parts)


def _from_posterior(problem: Problem, init: Posterior, scales: np.ndarray) -> np.ndarray:
    """Chains start at the earlier chains' ends, then further back if there are more of them."""
    laps, source = np.divmod(np.arange(len(scales)), init.chains)
    draw = init.draws - 1 - laps * init.draws // (laps.max() + 1)
    earlier = init._problem.columns
    if earlier is not None and problem.columns is not None and earlier != problem.columns:
        raise ValueError(f"init was fitted on the columns {earlier}, but X has {problem.columns}.")
    for name, block in problem.layout.scales.items():
        values = init.scales.get(name)
        if (
            values is None
            or values.shape[2:] != block.shape
            or not problem.table.learned[block.start]
        ):
            continue
        unit = problem.targets.scaling.spread if block.start == problem.table.noise else 1.0
        scales[:, block.span] = values[source, draw].reshape(len(scales), -1) / unit
    return _from_groups(problem, init._starts(source, draw), len(scales))


def _from_theta(problem: Problem, init: Any, scales: np.ndarray) -> np.ndarray:
    table = problem.table
    full = table.size + int(table.learned.sum())
    length = table.size if np.shape(init)[-1:] == (table.size,) else full
    theta = _per_chain("init", init, (length,), len(scales))
    if length == full:
        bounds = np.log([arguments.SMALLEST, arguments.LARGEST])
        scales[:, table.learned] = np.exp(theta[:, table.size :].clip(*bounds))
    return theta[:, : table.size]


def start_chains(
    problem: Problem, guesses: Guesses, init: Init, chains: int, count: int, seed: int
) -> Chains:
    """Chains at ``count`` different starts, with neighbours sharing one."""
    check_likelihood(problem)
    table = problem.table
    scales = np.tile(guesses.scales, (count, 1))
    if init is None:
        sizes = np.minimum(guesses.units, table.weight_scales(guesses.scales)) / 2
        # Filled chain by chain, so a chain's start does not depend on how many there are.
        weights = sizes * np.random.default_rng(seed).standard_normal((count, table.size))
    elif isinstance(init, Posterior):
        weights = _from_posterior(problem, init, scales)
    elif isinstance(init, Mapping):
        weights = _from_groups(problem, init, count)
    else:
        weights = _from_theta(problem, init, scales)
    arrays.refuse("init", weights, np.abs(weights) > arguments.LARGEST, "is too large")
    return Chains.at(weights.repeat(chains // count, 0), scales.repeat(chains // count, 0), seed)
