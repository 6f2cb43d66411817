"""Geweke's (2004) joint-distribution test.

Drawing data given the parameters, then moving the parameters given the data, must leave the prior
as it is. Each replicate starts from an exact draw of the prior, so replicates are independent and
their means have honest standard errors, however slowly one of them mixes.
"""

import numpy as np

import saltus as sl
from saltus.backends.contract import Dynamics, Move
from tests import reference
from tests.cases import targets_for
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


def worst_z(backend, prior, likelihood, sampler, replicates=150, rounds=12, columns=1, floor=None):
    random = np.random.default_rng(0)
    X = random.standard_normal((ROWS, 2))
    columns = 2 if isinstance(likelihood, sl.likelihoods.Categorical) else columns
    some_y, _ = targets_for(likelihood, ROWS, columns, random)
    model = sl.Model(sl.MLP((2,)), prior, likelihood, standardize=False)
    dynamics, step_size, decoherence_length = SAMPLERS[sampler]
    dynamics = dynamics._replace(rescale_rate=0.15)
    rig = (
        Rig(backend, model, X, some_y)
        .stretch_metric(2, curvature=1.0)
        .tune(step_size, 4, decoherence_length)
    )
    if floor is not None:
        rig.program.likelihood.floors[:] = floor
        rig.engine = backend.engine(rig.program)
    # One tally for each value, so that they can be overwritten in place.
    targets = len(rig.program.likelihood.floors)
    target_counts = np.array(
        [[k, 0, 1] for k in range(targets) for _ in range(ROWS)], dtype=np.float64
    )
    rig.data = rig.data._replace(target_counts=target_counts)

    def outputs_of(weights):
        groups = {name: block.of(weights) for name, block in rig.bound.layout.weights.items()}
        return reference.layer_sums(model.network, groups, X)[-1]

    def observe(outputs, scales):
        noise = rig.program.noise_scales(scales)[..., None, :]
        return reference.simulate(likelihood, outputs, noise, random).astype(np.float64)

    exact = sl.sample_prior(model, X, some_y, draws=20_000, backend="numba")._fit
    weights, scales = exact.weights[0].astype(np.float64), exact.scales[0]
    outputs = outputs_of(weights)
    direct = _statistics(weights, scales, outputs, observe(outputs, scales))[replicates:]

    history = []
    for replicate in range(replicates):
        rig.chains.weights[0], rig.chains.scales[0] = weights[replicate], scales[replicate]
        rig.chains.velocity[0] = random.standard_normal(rig.program.size)
        current = outputs[replicate]
        for _ in range(rounds):
            y = observe(current, rig.chains.scales[0])
            rig.data.targets[0, :targets, :ROWS], target_counts[:, 1] = y.T, y.T.ravel()
            rig.data = rig.data._replace()  # An engine may keep a copy of a record that it knows.
            rig.advance(dynamics, thin=TRANSITIONS)
            current = outputs_of(rig.chains.weights[0])
            history.append((rig.chains.weights[0].copy(), rig.chains.scales[0].copy(), current, y))
    chained = _statistics(*map(np.array, zip(*history, strict=True)))
    chained = chained.reshape(replicates, rounds, -1).mean(axis=1)

    variance = chained.var(axis=0) / len(chained) + direct.var(axis=0) / len(direct)
    return np.max(np.abs(chained.mean(axis=0) - direct.mean(axis=0)) / np.sqrt(variance + 1e-12))
