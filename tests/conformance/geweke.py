"""Geweke's (2004) joint-distribution test.

Drawing data given the parameters, then moving the parameters given the data, must leave the prior
as it is. Each replicate starts from an exact draw of the prior, so replicates are independent and
their means have honest standard errors, however slowly one of them mixes.
"""

import numpy as np

import saltus as sl
from saltus.backends.backend import Backend
from saltus.backends.contract import Draws, Dynamics, Move, Readout
from saltus.data.observations import Observations
from saltus.lowering.prior import draw_prior
from tests import reference
from tests.cases import targets_for
from tests.conformance import general
from tests.conformance.harness import Rig

ROWS, TRANSITIONS = 5, 3
# Of about 30 statistics in each of several hundred tests, none should pass this by chance.
LIMIT = 4.5

# Each with a step size large enough that many proposals are rejected, and a decoherence_length.
SAMPLERS = {
    "hmc": (sl.HMC().dynamics(), 0.8, 0.0),
    "mams": (sl.MAMS().dynamics(), 0.8, 20.0),
    "nuts": (Dynamics(Move.NUTS, max_tree_depth=3), 0.8, 0.0),
    "mclmc": (sl.MCLMC().dynamics(), 0.1, 1.0),
}


def _statistics(weights, scales, outputs, y):
    """Bounded, so that heavy tails do no harm. The last ones join the parameters to the data."""
    misfit = np.tanh(np.abs(outputs[..., :1] - y[..., :1])).mean(axis=-2)
    agreement = np.tanh(outputs[..., :1] * np.tanh(y[..., :1])).mean(axis=-2)
    sizes = weights**2 / (1 + weights**2)
    parts = np.tanh(weights[..., :3]), sizes, sizes.mean(-1, keepdims=True), scales / (1 + scales)
    return np.concatenate([*parts, misfit, agreement], axis=-1)


def worst_z(
    backend, prior, likelihood, sampler, replicates=150, rounds=12, columns=1, floor=None, case=None
):
    random = np.random.default_rng(0)
    X = random.standard_normal((ROWS, 2)) if case is None else case.rows(ROWS)
    columns = 2 if isinstance(likelihood, sl.likelihoods.Categorical) else columns
    some_y, _ = targets_for(likelihood, ROWS, columns, random)
    model = sl.Model(case.network if case else sl.MLP((2,)), prior, likelihood, standardize=False)
    rig = Rig(backend, model, X, some_y)
    if floor is not None:
        rig.program.likelihood.floors[:] = floor
        rig.engine = backend.engine(rig.program)
    # One tally for each value, so that they can be overwritten in place.
    targets = len(rig.program.likelihood.floors)
    target_counts = np.array(
        [[k, 0, 1] for k in range(targets) for _ in range(ROWS)], dtype=np.float64
    )
    rig.data = rig.data._replace(target_counts=target_counts)

    def observe(outputs, _, scales):
        noise = rig.program.noise_scales(scales)[..., None, :]
        return reference.simulate(likelihood, outputs, noise, random).astype(np.float64)

    def put(y):
        rig.data.targets[0, :targets, :ROWS], target_counts[:, 1] = y.T, y.T.ravel()
        return rig.data._replace()  # An engine may keep a copy of a record that it knows.

    return _worst_z(rig, X, observe, put, sampler, replicates, rounds, random)


def worst_general_z(backend, name, sampler, replicates=150, rounds=12):
    """Where a case is censored, a large value is only known to be so."""
    random, (likelihood, beside) = np.random.default_rng(0), general.CASES[name]
    X = random.standard_normal((ROWS, 2))
    some_y, columns = general.some_rows(name, ROWS, random)
    model = sl.Model(sl.MLP((2,)), sl.priors.Normal(0.5), likelihood, standardize=False)
    rig = Rig(backend, model, X, some_y, **columns)
    coding, limit = rig.bound.targets, 0.7 if name == "beta" else 2
    lowest = (
        1e-30 if likelihood.support.ends[0] == 0 and not likelihood.support.discrete else -np.inf
    )

    def observe(outputs, weights, scales):
        noise = rig.program.noise_scales(scales)[..., None, :]
        extras = weights[..., None, weights.shape[-1] - coding.extras :].astype(np.float64)
        y = general.simulate(likelihood, outputs, noise, extras, coding.floors, columns, random)
        return np.where((y == 0) & likelihood.hurdle, 0, np.maximum(y, lowest))

    def put(y):
        y, given = np.where(np.isnan(some_y), np.nan, y.reshape(some_y.shape)), dict(columns)
        if "y_upper" in beside:
            y, given["y_upper"] = np.minimum(y, limit), np.where(y >= limit, np.inf, y)
        return rig.bound.with_targets(rig.data, Observations(y, **given).checked(X.shape))

    return _worst_z(rig, X, observe, put, sampler, replicates, rounds, random)


def _worst_z(rig, X, observe, put, sampler, replicates, rounds, random):
    dynamics, step_size, decoherence_length = SAMPLERS[sampler]
    dynamics = dynamics._replace(rescale_rate=0.15)
    cpu = Backend("cpu", 1).engine(rig.program)
    rig.stretch_metric(2, curvature=1.0).tune(step_size, 4, decoherence_length)

    def outputs_of(weights):
        if not rig.program.is_perceptron:  # Their forward pass has tests of its own.
            flat = np.array(weights, np.float32, ndmin=2)
            out = np.empty((len(flat), ROWS, rig.program.outputs), np.float32)
            cpu.forward(rig.data, Draws(flat, np.ones((len(flat), 1))), Readout.OUTPUTS, out)
            return out.reshape(*weights.shape[:-1], *out.shape[1:])
        groups = {name: block.of(weights) for name, block in rig.bound.layout.weights.items()}
        return reference.layer_sums(rig.bound.specification.network, groups, X)[-1]

    weights, scales = draw_prior(rig.program, 20_000, np.random.default_rng(0))
    weights = weights.astype(np.float64)
    outputs = outputs_of(weights)
    direct = _statistics(weights, scales, outputs, observe(outputs, weights, scales))[replicates:]

    history = []
    for replicate in range(replicates):
        rig.chains.weights[0], rig.chains.scales[0] = weights[replicate], scales[replicate]
        rig.chains.velocity[0] = random.standard_normal(rig.program.size)
        current = outputs[replicate]
        for _ in range(rounds):
            y = observe(current, rig.chains.weights[0], rig.chains.scales[0])
            rig.data = put(y)
            rig.advance(dynamics, thin=TRANSITIONS)
            current = outputs_of(rig.chains.weights[0])
            history.append((rig.chains.weights[0].copy(), rig.chains.scales[0].copy(), current, y))
    chained = _statistics(*map(np.array, zip(*history, strict=True)))
    chained = chained.reshape(replicates, rounds, -1).mean(axis=1)

    variance = chained.var(axis=0) / len(chained) + direct.var(axis=0) / len(direct)
    return np.max(np.abs(chained.mean(axis=0) - direct.mean(axis=0)) / np.sqrt(variance + 1e-12))
