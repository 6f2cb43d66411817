"""Each contender turns a method, a shape and a batch size into a function that takes steps."""

import functools
import math
import warnings

import numpy as np

import saltus as sl
from benchmarks.kernels.contenders import Stepper, jax_network, log_likelihood, one_hot
from benchmarks.kernels.shapes import STEP_SIZE, Shape

METHODS = ("SGHMC", "VI", "Dropout", "MAP")
RATE, LEARNING_RATE = 0.1, 1e-3


def whole_epochs(shape: Shape, batch: int, steps: int) -> int:
    """The next number of steps that some number of epochs makes."""
    return math.ceil(math.ceil(steps * batch / shape.rows) * shape.rows / batch)


def saltus(method: str, shape: Shape, batch: int, learned: bool = False) -> Stepper:
    """The whole public call, with its checks, standardisation, shuffling and result."""
    (X, y), model = shape.data(), shape.model(learned)
    options = {"threads": 1, "progress": False}

    def run(steps: int) -> None:
        if method in ("SGHMC", "SGLD"):
            sampler = getattr(sl, method)(batch, steps=steps, step_size=STEP_SIZE**2)
            with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
                fit = sl.sample(model, X, y, sampler, chains=1, warmup=0, draws=1, **options)
            assert fit.stats["n_steps"].sum() == steps
            return
        settings = {"epochs": steps * batch // shape.rows, "batch_size": batch}
        settings |= {"rate": RATE} if method == "Dropout" else {}
        sl.approximate(model, X, y, getattr(sl, method)(**settings), draws=1, **options)

    return run


def _jax_step(method: str, shape: Shape, batch: int, key):
    """The first state, and ``step(state, key, X, y)``."""
    import jax
    import jax.numpy as jnp
    import optax

    network = jax_network(shape)

    def fit(layers, X, y, key=None):
        def drop(depth, values):
            stays = jax.random.bernoulli(jax.random.fold_in(key, depth), 1 - RATE, values.shape)
            return values * stays / (1 - RATE)

        outputs = network(layers, X) if key is None else network(layers, X, drop)
        total = log_likelihood(outputs.T, y.T, jnp.exp, lambda z: jax.nn.log_softmax(z.T).T)
        return total * (shape.rows / batch)

    def log_density(layers, X, y, key=None):
        return fit(layers, X, y, key) - sum(jnp.sum(x**2) for x in jax.tree.leaves(layers)) / 2

    start = jax.device_put(shape.start())
    if method == "SGHMC":
        from blackjax.sgmcmc import diffusions

        integrate = diffusions.sghmc(0.01, 0.0)

        def step(state, key, X, y):
            return integrate(key, *state, jax.grad(log_density)(state[0], X, y), STEP_SIZE, 1.0)

        return (start, jax.tree.map(jnp.zeros_like, start)), step

    if method == "SGLD":
        from blackjax.sgmcmc import diffusions

        move = diffusions.overdamped_langevin()
        return start, lambda x, key, X, y: move(key, x, jax.grad(log_density)(x, X, y), STEP_SIZE)

    if method == "VI":
        import numpyro
        from numpyro import distributions, infer

        def model(X, y):
            def draw(name, like):
                return numpyro.sample(name, distributions.Normal().expand(like.shape).to_event())

            layers = [(draw(f"w{k}", w), draw(f"b{k}", b)) for k, (w, b) in enumerate(start)]
            numpyro.factor("fit", fit(layers, X, y))

        guide = infer.autoguide.AutoNormal(
            model, init_loc_fn=infer.init_to_feasible, init_scale=0.01
        )
        svi = infer.SVI(model, guide, optax.adam(LEARNING_RATE), infer.Trace_ELBO())
        X, y = shape.data()
        first = svi.init(key, X[:batch], one_hot(shape, y)[:batch])
        return first, lambda state, _, X, y: svi.update(state, X, y)[0]

    optimizer = optax.adam(LEARNING_RATE)

    def step(state, key, X, y):
        key = key if method == "Dropout" else None
        gradient = jax.grad(lambda layers: -log_density(layers, X, y, key))(state[0])
        update, moments = optimizer.update(gradient, state[1])
        return optax.apply_updates(state[0], update), moments

    return (start, optimizer.init(start)), step


def jax_scan(method: str, shape: Shape, batch: int, generator: str) -> Stepper:
    """All steps in one ``lax.scan``. Their rows and keys are drawn beforehand, and not timed."""
    import jax

    key = jax.random.key(0, impl=generator)
    state, step = _jax_step(method, shape, batch, key)
    if method == "Ensemble":
        state = jax.tree.map(lambda leaf: jax.numpy.stack([leaf] * sl.Ensemble.members), state)
        step = jax.vmap(step, (0, None, None, None))
    X, y = shape.data()
    X, y = jax.device_put((X, one_hot(shape, y)))

    def chain(state, X, y, keys, picks):
        def body(state, each):
            return step(state, each[0], X[each[1]], y[each[1]]), None

        return jax.lax.scan(body, state, (keys, picks))[0]

    @functools.cache
    def prepared(steps: int):
        picks = np.random.default_rng(0).integers(shape.rows, size=(steps, batch), dtype=np.int32)
        arguments = state, X, y, jax.random.split(key, steps), jax.device_put(picks)
        return functools.partial(jax.jit(chain).lower(*arguments).compile(), *arguments)

    def run(steps: int) -> None:
        jax.block_until_ready(prepared(steps)())

    run.prepare = prepared
    return run


def pytorch(method: str, shape: Shape, batch: int) -> Stepper:
    """Eager autograd, with fused updates and the prior's gradient written by hand."""
    import torch

    torch.set_num_threads(1)
    activation = getattr(torch.nn.functional, shape.activation)
    X, y = shape.data()
    X, y = torch.from_numpy(X), torch.from_numpy(one_hot(shape, y))
    leaves = [torch.tensor(leaf, requires_grad=True) for layer in shape.start() for leaf in layer]
    velocities = [torch.zeros_like(leaf) for leaf in leaves]
    log_sds = [torch.full_like(x, -5.0, requires_grad=True) for x in leaves if method == "VI"]
    groups = [{"params": leaves, "weight_decay": 1.0}, {"params": log_sds}]
    optimizer = torch.optim.Adam(groups, LEARNING_RATE, fused=True)

    def run(steps: int) -> None:
        for picks in torch.randint(shape.rows, (steps, batch)):
            weights, values, loss = leaves, X[picks], 0.0
            if method == "VI":
                sds = [log_sd.exp() for log_sd in log_sds]
                weights = [m + s * torch.randn_like(m) for m, s in zip(leaves, sds, strict=True)]
                loss = sum((s * s / 2 - t).sum() for s, t in zip(sds, log_sds, strict=True))
            for depth in range(0, len(weights), 2):
                values = activation(values) if depth else values
                if depth and method == "Dropout":
                    values = torch.nn.functional.dropout(values, RATE)
                values = torch.addmm(weights[depth + 1], values, weights[depth])
            fit = log_likelihood(values.T, y[picks].t(), torch.exp, lambda z: z.T.log_softmax(1).T)
            optimizer.zero_grad()
            (loss - fit * (shape.rows / batch)).backward()
            if method != "SGHMC":
                optimizer.step()
                continue
            with torch.no_grad():
                forces = torch._foreach_add([leaf.grad for leaf in leaves], leaves)
                torch._foreach_mul_(velocities, 0.99)
                torch._foreach_add_(velocities, forces, alpha=-STEP_SIZE)
                torch._foreach_add_(
                    velocities, [torch.randn_like(v) for v in velocities], alpha=0.1
                )
                torch._foreach_add_(leaves, velocities, alpha=STEP_SIZE)

    return run
