"""JAX, PyTorch and the libraries on top of them. `make test-bridges` installs them all."""

import pickle

import numpy as np
import pytest

import saltus as sl
from saltus import likelihoods, priors
from tests.cases import SMALL, Linear, sample, sine
from tests.networks import CASES

# These libraries warn of one another's deprecations, and of any later fork.
pytestmark = pytest.mark.filterwarnings("ignore")
LINEAR = Linear()
MODEL = sl.Model(sl.MLP(()), priors.Normal(priors.HalfCauchy(1.0)), likelihoods.Gaussian())
TARGET = SMALL.bind(*sine(50))
THETA = np.random.default_rng(0).standard_normal((2, 3, TARGET.size)).astype(np.float32) / 2


@pytest.fixture(scope="module")
def own():
    return sample(MODEL, LINEAR.X, LINEAR.y, sl.NUTS(), draws=2000).theta.reshape(-1, 7)


def assert_agrees(draws, own):
    draws, sd = np.reshape(draws, (-1, 7)), own.std(axis=0)
    np.testing.assert_allclose((draws.mean(axis=0) - own.mean(axis=0)) / sd, 0, atol=0.25)
    np.testing.assert_allclose(draws.std(axis=0) / sd, 1, atol=0.2)


def plain_outputs(theta, x, tanh):
    return (
        tanh(x * theta[..., None, :8] + theta[..., None, 8:16]) @ theta[..., 16:24, None]
        + theta[..., 24:25, None]
    )


def test_jax_functions_work_under_jit_vmap_and_grad():
    jax = pytest.importorskip("jax")
    from saltus.bridges.jax import forward, log_density

    values, gradients = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(log_density(TARGET)))))(THETA)
    np.testing.assert_allclose(values, TARGET.value_and_grad(THETA)[0], rtol=1e-6)
    np.testing.assert_array_equal(gradients, TARGET.value_and_grad(THETA)[1])
    x, own = TARGET._bound.data.inputs(), forward(TARGET)
    for transform in (
        jax.vmap,
        lambda f: jax.vmap(jax.grad(lambda theta: jax.numpy.sin(f(theta)).sum())),
        lambda f: jax.jacrev(lambda theta: f(theta[0, 0])),
    ):
        expected = transform(lambda theta: plain_outputs(theta, x, jax.numpy.tanh))(THETA)
        np.testing.assert_allclose(jax.jit(transform(own))(THETA), expected, atol=1e-4)
    with pytest.raises(ValueError, match="theta has shape"):
        own(THETA[..., 1:])


def test_blackjax_and_numpyro_agree_with_saltus(own):
    jax, blackjax, numpyro = map(pytest.importorskip, ("jax", "blackjax", "numpyro"))
    from saltus.bridges.jax import log_density

    density, key = log_density(MODEL.bind(LINEAR.X, LINEAR.y)), jax.random.key(0)
    start = jax.numpy.asarray(own[0], "float32")
    (state, tuning), _ = blackjax.window_adaptation(blackjax.nuts, density).run(key, start, 300)
    states = blackjax.util.run_inference_algorithm(
        key, blackjax.nuts(density, **tuning), 1000, initial_state=state
    )[1][0]
    assert_agrees(states.position, own)

    kernel = numpyro.infer.NUTS(potential_fn=lambda theta: -density(theta))
    run = numpyro.infer.MCMC(kernel, num_warmup=300, num_samples=1000, progress_bar=False)
    run.run(key, init_params=start)
    assert_agrees(run.get_samples(), own)


def test_pymc_agrees_with_saltus(own):
    pm = pytest.importorskip("pymc")
    from saltus.bridges.pymc import log_density

    with pm.Model():
        pm.Potential(
            "saltus", log_density(MODEL.bind(LINEAR.X, LINEAR.y))(pm.Flat("theta", shape=7))
        )
        options = {"chains": 2, "cores": 2, "mp_ctx": "spawn", "progressbar": False}
        trace = pm.sample(1000, tune=500, random_seed=0, **options)
    assert_agrees(trace.posterior["theta"].to_numpy(), own)


def test_torch_operations_have_autograd():
    torch = pytest.importorskip("torch")
    from saltus.bridges.torch import forward, log_density

    theta, x = torch.tensor(THETA, requires_grad=True), torch.tensor(TARGET._bound.data.inputs())
    (gradient,) = torch.autograd.grad(2 * log_density(TARGET)(theta).sum(), theta)
    np.testing.assert_array_equal(gradient, 2 * TARGET.value_and_grad(THETA)[1])
    own, plain = (
        torch.autograd.grad(f.sin().sum(), theta)[0]
        for f in (forward(TARGET)(theta), plain_outputs(theta, x, torch.tanh))
    )
    np.testing.assert_allclose(own, plain, atol=1e-4)


def test_torch_transforms_work_and_second_derivatives_raise():
    torch = pytest.importorskip("torch")
    from saltus.bridges.torch import forward, functions, log_density

    theta, density = torch.tensor(THETA[0]), pickle.loads(pickle.dumps(log_density(TARGET)))
    values, gradients = TARGET.value_and_grad(THETA[0])
    np.testing.assert_allclose(torch.vmap(density, 1)(theta.T), values, rtol=1e-6)
    np.testing.assert_array_equal(torch.vmap(torch.func.grad(density))(theta), gradients)
    x = torch.tensor(TARGET._bound.data.inputs())
    own, plain = (
        torch.func.jacrev(f)(theta[0])
        for f in (forward(TARGET), lambda theta: plain_outputs(theta, x, torch.tanh))
    )
    np.testing.assert_allclose(own, plain, atol=1e-5)

    weights = torch.linspace(0, 1, 50)
    posterior = sample(SMALL, *sine(50), sample_weight=weights, warmup=5, draws=5)
    drawn = posterior.functions(2)
    slopes = torch.vmap(torch.func.grad(lambda x: functions(drawn)(x[None]).sum()))(x)
    np.testing.assert_allclose(slopes, drawn.gradient(x).sum(axis=0), atol=1e-5)
    for function in (density, lambda theta: forward(TARGET)(theta).sum()):
        with pytest.raises(NotImplementedError, match="no second derivatives"):
            torch.autograd.functional.hessian(function, theta[0])
        with pytest.raises(NotImplementedError):
            torch.func.hessian(function)(theta[0])


def test_a_function_model_pickles():
    pytest.importorskip("botorch")
    import torch

    from saltus.bridges.botorch import FunctionModel

    model, x = FunctionModel(sample(SMALL, *sine(), warmup=5, draws=5), 4), torch.rand(3, 1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_a_sequential_comes_in_and_other_layers_are_refused_by_name():
    torch = pytest.importorskip("torch")
    nn, (X, y) = torch.nn, sine(50)
    sequential = nn.Sequential(
        nn.Linear(1, 4), nn.GELU(), nn.Linear(4, 3), nn.GELU(), nn.Linear(3, 1)
    )
    network, weights = sl.from_torch(sequential)
    assert network == sl.MLP((4, 3), "gelu")
    start = sample(
        sl.Model(network), X, y, sl.HMC(steps=1, step_size=1e-12), warmup=0, draws=1, init=weights
    )
    np.testing.assert_allclose(
        start.predict(X).mean, sequential(torch.tensor(X).float()).detach()[:, 0], atol=1e-5
    )
    for place, layer, message in (
        (1, nn.ELU(), "Layer 1 is ELU"),
        (2, nn.Conv1d(1, 1, 1), "Layer 2 is Conv1d"),
        (1, nn.GELU("tanh"), "Layer 1 is GELU"),
    ):
        with pytest.raises(ValueError, match=message):
            sl.from_torch(nn.Sequential(*sequential[:place], layer, *sequential[place + 1 :]))


def test_images_and_sequences_cross_the_bridges():
    torch, jax = map(pytest.importorskip, ("torch", "jax"))
    from saltus.bridges import jax as to_jax
    from saltus.bridges import torch as to_torch

    case = CASES["lstm"]
    X, model = case.rows(9), sl.Model(case.network)
    target, functions = (
        model.bind(X, X[:, -1, 0]),
        sl.sample_prior(model, X, X[:, -1, 0]).functions(2),
    )
    theta, longer = np.full(target.size, 0.3, np.float32), np.tile(X, (1, 2, 1))
    by_jax = jax.grad(lambda at: to_jax.forward(target, longer)(at).sum())(theta)
    by_torch = torch.func.grad(lambda at: to_torch.forward(target, longer)(at).sum())(
        torch.tensor(theta)
    )
    np.testing.assert_array_equal(by_jax, by_torch)
    np.testing.assert_array_equal(by_jax, target.network(longer).pullback(theta, np.ones((9, 1))))
    slopes = torch.func.grad(lambda at: to_torch.functions(functions)(at).sum())(torch.tensor(X))
    np.testing.assert_allclose(slopes, functions.gradient(X).sum(axis=0), rtol=1e-5)


def test_botorch_finds_the_maximum():
    torch, botorch = map(pytest.importorskip, ("torch", "botorch"))
    from saltus.bridges.botorch import FunctionModel

    torch.manual_seed(0)
    X, y = sine(60)
    acquisition = botorch.acquisition.qSimpleRegret(
        FunctionModel(sample(SMALL, X, y, warmup=100, draws=100))
    )
    bounds = torch.tensor([[-3.0], [3.0]], dtype=torch.float64)
    best = botorch.optim.optimize_acqf(acquisition, bounds, q=1, num_restarts=2, raw_samples=4)[0]
    assert best.item() == pytest.approx(np.pi / 2, abs=0.3)
