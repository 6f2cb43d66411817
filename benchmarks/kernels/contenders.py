"""Each contender turns a shape into a function that takes a given number of leapfrog steps."""

import functools
import os
import warnings
from collections.abc import Callable
from unittest import mock

import numpy as np

import saltus as sl
from benchmarks.kernels.shapes import STEP_SIZE, Shape

TRAJECTORY = 50
Stepper = Callable[[int], None]


def saltus(shape: Shape, backend="cpu", instruction_set="", threads=1, chains=1) -> Stepper:
    """All of ``sl.sample``: its checks, standardisation, accept steps and diagnosis are timed."""
    X, y = shape.data()

    def run(steps: int) -> None:
        sampler = sl.HMC(steps=TRAJECTORY, step_size=STEP_SIZE)
        options = {"chains": chains, "threads": threads, "backend": backend, "progress": False}
        with (
            mock.patch.dict(os.environ, SALTUS_INSTRUCTION_SET=instruction_set),
            warnings.catch_warnings(action="ignore", category=sl.SamplingWarning),
        ):
            posterior = sl.sample(
                shape.model(), X, y, sampler, warmup=0, draws=steps // TRAJECTORY, **options
            )
        assert posterior.stats["n_steps"].sum() == steps * chains

    return run


def log_likelihood(outputs, y, exp, log_softmax):
    """``outputs`` is [output, row], and a label ``y`` is one-hot in the same shape."""
    if y.ndim == 2:
        return (log_softmax(outputs) * y).sum()
    if len(outputs) == 1:
        return -((y - outputs[0]) ** 2).sum() / 2
    return -(((y - outputs[0]) * exp(-outputs[1])) ** 2 / 2 + outputs[1]).sum()


def one_hot(shape: Shape, y: np.ndarray) -> np.ndarray:
    return np.eye(shape.widths[-1], dtype=np.float32)[y] if shape.has_labels else y


def jax_network(shape: Shape, features_first: bool = False):
    """``network(layers, X)``. With features first, all its arrays are transposed."""
    import jax

    activation = getattr(jax.nn, shape.activation)
    if shape.activation == "gelu":
        activation = functools.partial(activation, approximate=False)

    def network(layers, values, change=lambda depth, values: values):
        for depth, (w, b) in enumerate(layers):
            values = change(depth, activation(values)) if depth else values
            values = (w @ values if features_first else values @ w) + b
        return values

    return network


def _jax_problem(shape: Shape, features_first: bool, chains: int | None):
    """The log density, and its arguments on the device. Chains add a first axis to the weights."""
    import jax
    import jax.numpy as jnp

    # Full float32, as in Saltus. A GPU would otherwise round the products to TF32.
    jax.config.update("jax_default_matmul_precision", "highest")
    network = jax_network(shape, features_first)
    X, y = shape.data()
    y, start = one_hot(shape, y), shape.start()
    if features_first:
        X, y, start = X.T.copy(), y.T.copy(), [(w.T.copy(), b[:, None]) for w, b in start]
    if chains:
        start = jax.tree.map(lambda leaf: np.repeat(leaf[None], chains, axis=0), start)

    def log_density(layers, X, y):
        values = network(layers, X)
        prior = -sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(layers)) / 2
        if features_first:
            return prior + log_likelihood(values, y, jnp.exp, lambda z: jax.nn.log_softmax(z, 0))
        return prior + log_likelihood(values.T, y.T, jnp.exp, lambda z: jax.nn.log_softmax(z.T).T)

    return log_density, jax.device_put((start, X, y))


def _compiled_ahead(chain, arguments, chains: int | None) -> Stepper:
    """``chain(layers, X, y, steps=)`` under ``jit`` and, with chains, ``vmap``."""
    import jax

    @functools.cache
    def compiled(steps: int):
        function = functools.partial(chain, steps=steps)
        function = jax.vmap(function, in_axes=(0, None, None)) if chains else function
        return jax.jit(function).lower(*arguments).compile()

    def run(steps: int) -> None:
        jax.block_until_ready(compiled(steps)(*arguments))

    run.prepare = compiled
    return run


def jax_scan(shape: Shape, features_first: bool, chains: int | None = None) -> Stepper:
    """Bare leapfrog in ``lax.scan``. It has no accept step, and so needs no energy."""
    import jax

    log_density, arguments = _jax_problem(shape, features_first, chains)

    def chain(layers, X, y, steps):
        def step(state, _):
            position, velocity = state
            gradient = jax.grad(log_density)(position, X, y)
            velocity = jax.tree.map(lambda v, g: v + STEP_SIZE * g, velocity, gradient)
            position = jax.tree.map(lambda x, v: x + STEP_SIZE * v, position, velocity)
            return (position, velocity), None

        velocity = jax.tree.map(jax.numpy.ones_like, layers)
        return jax.lax.scan(step, (layers, velocity), length=steps)[0]

    return _compiled_ahead(chain, arguments, chains)


def numpyro_hmc(shape: Shape, features_first: bool, chains: int) -> Stepper:
    """NumPyro's HMC kernel on vectorised chains, with no adaptation."""
    import jax
    from numpyro.infer import HMC

    log_density, arguments = _jax_problem(shape, features_first, chains)

    def chain(layers, X, y, steps):
        kernel = HMC(
            potential_fn=lambda z: -log_density(z, X, y),
            step_size=STEP_SIZE,
            num_steps=TRAJECTORY,
            trajectory_length=None,
            adapt_step_size=False,
            adapt_mass_matrix=False,
        )
        state = kernel.init(jax.random.PRNGKey(0), 0, layers)
        return jax.lax.fori_loop(
            0, steps // TRAJECTORY, lambda _, s: kernel.sample(s, (), {}), state
        ).z

    return _compiled_ahead(chain, arguments, chains)


def pytorch(shape: Shape) -> Stepper:
    """Bare leapfrog with eager autograd and fused updates."""
    import torch

    torch.set_num_threads(1)
    activation = getattr(torch.nn.functional, shape.activation)
    X, y = shape.data()
    X, y = torch.from_numpy(X), torch.from_numpy(one_hot(shape, y))
    leaves = [torch.tensor(leaf, requires_grad=True) for layer in shape.start() for leaf in layer]
    velocities = [torch.ones_like(leaf) for leaf in leaves]

    def run(steps: int) -> None:
        for _ in range(steps):
            values = X
            for depth in range(0, len(leaves), 2):
                values = activation(values) if depth else values
                values = torch.addmm(leaves[depth + 1], values, leaves[depth])
            fit = log_likelihood(values.T, y.t(), torch.exp, lambda z: z.T.log_softmax(1).T)
            gradients = torch.autograd.grad(fit, leaves)
            with torch.no_grad():
                torch._foreach_sub_(gradients, leaves)
                torch._foreach_add_(velocities, gradients, alpha=STEP_SIZE)
                torch._foreach_add_(leaves, velocities, alpha=STEP_SIZE)

    return run
