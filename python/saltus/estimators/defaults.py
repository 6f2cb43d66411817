"""The one rule that sets the method and the budget for any inputs.

It looks only at their shape. Its constants were chosen by cross-validation inside the
training rows of the benchmarks' first splits, and on generated tables with useless columns.
"""

import math
from typing import Any

from saltus import arguments
from saltus.api.fitting import Plan
from saltus.approximations.methods import APPROXIMATIONS, Ensemble, Method
from saltus.approximations.optimization import default_epochs
from saltus.data.rows import Sparse
from saltus.estimators.networks import COLD
from saltus.fitting.batching import plan_batches
from saltus.lowering.binding import BoundModel
from saltus.lowering.program import Program
from saltus.mcmc.minibatch import SGHMC, SGLD, Langevin, default_steps
from saltus.mcmc.samplers import HMC, MAMS, MCLMC, NUTS
from saltus.mcmc.state import RunLength, Sampler

SAMPLERS = (MAMS, HMC, NUTS, MCLMC, SGHMC, SGLD)
METHODS: dict[str, type] = {kind.__name__.lower(): kind for kind in (*SAMPLERS, *APPROXIMATIONS)}
_CHAINS, _KEPT_DRAWS, _KEPT_WEIGHTS = 4, 1000, 1 << 24
# What predicting one row may cost, in multiply-adds, unless that leaves too few draws.
_KEPT_PRODUCTS, _LEAST_KEPT = 1 << 28, 64
# The budget, in seconds on one nominal core. No clock is read, so a fit repeats on any machine.
_SECONDS_FOR_THOUSAND_ROWS, _GROWTH = 6.4, 0.65
# Images and sequences get more, by the root of their multiply-adds a row over these.
_TABLE_PRODUCTS, _MOST_EXTRA_TIME = 40_000, 9
# Their transitions are short, so that a chain has enough of them for the verdict.
_SHORT_STEPS, _ENOUGH_TRANSITIONS, _COLD_TOLERANCE = 64, 32, 3.0
# Gradients a chain: what an exact run needs, and what a small table has any use for.
_LEAST_EXACT, _MOST_GRADIENTS = 2000, 100_000
_LEAST_EPOCHS = 12
# Beyond these, in all, more chains steady the pooled prediction better than longer ones do.
_AMPLE_GRADIENTS, _AMPLE_EPOCHS, _MORE_CHAINS = 200_000, 3000, 6
_WARM_EFFORT = 1 / 3
# With this many rows, in all and for each input, an ensemble finds a better start than the
# sampler's own few steps of Adam.
# With fewer it overfits, and the chains take long to undo that.
_ROWS_FOR_START, _ROWS_AN_INPUT, _START_SHARE = 500, 50, 0.15
_PILOT_SHARE, _PILOT_COST = 0.25, 0.7  # Its gradients are cheaper than the mixture's.


def resolve(method: Any) -> Sampler | Method | None:
    """None stands for ``"auto"``."""
    if isinstance(method, Sampler | Method):
        return method
    name = method.lower() if isinstance(method, str) else method
    name = arguments.one_of("method", name, ("auto", *METHODS))
    return None if name == "auto" else METHODS[name]()


def _seconds_a_pass(bound: BoundModel, batch: int) -> float:
    """Of one gradient on all rows, in batches of this size, on the nominal core."""
    program, data = bound.program, bound.data
    inputs, units = program.operations[0][["channels", "units"]].item()
    flops = 6 * program.products - 2 * inputs * units
    if isinstance(data.features, Sparse) and not data.ragged:
        # A sparse product runs at a fraction of the speed, but skips the zeros.
        flops += 4 * units * (8 * len(data.features.entries) / data.rows - inputs)
    a_row = (
        flops / 2.3e11
        + 6e-11 * (program.values_in_row - program.outputs)
        + (3e-9 if batch == data.rows else 2e-8)
    )
    a_row += 5e-10 * program.values_in_row * (len(bound.shape) > 1)  # They do not stay in cache.
    a_row += 8e-10 * program.likelihood.components * program.targets
    return data.rows * (a_row + (1.2e-9 * program.size + 5e-7) / batch)


def _length(chains: int, transitions: float, warmup_share: float, program: Program) -> RunLength:
    warmup = max(round(transitions * warmup_share), 4)
    draws = max(round(transitions) - warmup, 4)
    affordable = max(_KEPT_PRODUCTS // program.products, _LEAST_KEPT)
    kept = max(min(_KEPT_DRAWS, _KEPT_WEIGHTS // program.size, affordable) // chains, 4)
    return RunLength(chains, warmup, draws, math.ceil(draws / kept))


def _in_short_steps(epoch: float, epochs: float, cold: bool) -> SGHMC:
    affordable = epochs * epoch / (_CHAINS * _ENOUGH_TRANSITIONS)
    steps = math.ceil(max(epoch, min(affordable, _SHORT_STEPS)))
    if cold:
        return SGHMC(steps=steps, tolerance=_COLD_TOLERANCE, temperature=COLD)
    return SGHMC(steps=steps)


def plan(
    bound: BoundModel, method: Sampler | Method | None, effort: float, warm: bool, cold: bool
) -> Plan:
    """``cold`` says that the model has the priors for ``COLD``."""
    rows, program, is_table = bound.data.rows, bound.program, len(bound.shape) == 1
    effort *= _WARM_EFFORT if warm else 1
    if isinstance(method, Method):
        epochs = math.ceil(effort * (method.epochs or default_epochs(bound)))
        return Plan(type(method)(**vars(method) | {"epochs": epochs}))

    seconds = _SECONDS_FOR_THOUSAND_ROWS * (rows / 1000) ** _GROWTH
    if not is_table:
        seconds *= min(max(program.products / _TABLE_PRODUCTS, 1) ** 0.5, _MOST_EXTRA_TIME)
    passes = min(seconds / _seconds_a_pass(bound, rows), _CHAINS * _MOST_GRADIENTS)
    chains = _MORE_CHAINS if passes > _AMPLE_GRADIENTS else _CHAINS
    gradients = effort * passes / chains
    batch = plan_batches(bound, getattr(method, "batch_size", None)).rows
    epochs = effort * seconds / _seconds_a_pass(bound, batch)  # of all chains together
    piloted = bound.program.likelihood.components > 0 and not bound.likelihood.hurdle
    warmup_share = 0.3 if warm else 0.5
    if method is None:
        # A refit is as exact as the fit that it goes on from. Few rows gain nothing from batches.
        exact = gradients / (_WARM_EFFORT if warm else 1) >= _LEAST_EXACT
        if is_table:
            exact = exact or rows < 8 * batch
            method = MAMS() if exact else SGHMC(cyclical=epochs > 40 * _LEAST_EPOCHS)
        else:
            method = MAMS() if exact and not cold else _in_short_steps(rows / batch, epochs, cold)
    if isinstance(method, Langevin):
        chains = _MORE_CHAINS if epochs > _AMPLE_EPOCHS else 2 if is_table else _CHAINS
        steps = method.steps or default_steps(rows / batch, batch, method.cyclical)
        transitions = max(epochs / chains, _LEAST_EPOCHS) / (steps * batch / rows + 1 / 3)
        first = Plan(
            Ensemble(chains, epochs=math.ceil(_START_SHARE * max(epochs / chains, _LEAST_EPOCHS)))
        )
        length = _length(chains, transitions, warmup_share, program)
        return Plan(method, length, first if piloted else None, piloted)

    gradients, start = max(gradients, effort * _LEAST_EXACT), None
    if rows >= max(_ROWS_FOR_START, _ROWS_AN_INPUT * bound.program.inputs) and not warm:
        start = Plan(Ensemble(chains, epochs=math.ceil(min(_START_SHARE * epochs / chains, 4000))))
        gradients *= 1 - _START_SHARE
    if piloted:
        warmup = max(round(_PILOT_SHARE * gradients / (MAMS.max_steps + 2)), 4)
        start = Plan(MAMS(), RunLength(chains, warmup, 1), start)
        gradients *= 1 - _PILOT_SHARE * _PILOT_COST
    span = getattr(method, "steps", None) or method.max_steps
    return Plan(
        method, _length(chains, gradients / (span + 2), warmup_share, program), start, piloted
    )
