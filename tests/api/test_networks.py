"""Images, sequences, residual blocks and prior means, as users meet them."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import saltus as sl
from saltus import likelihoods, priors
from saltus.io.directory import Directory
from saltus.layers import (
    GRU,
    LSTM,
    AveragePool,
    Conv1D,
    Conv2D,
    Dense,
    Embedding,
    Flatten,
    GlobalAveragePool,
    LayerNorm,
    MaxPool,
    Residual,
)
from tests import reference_layers
from tests.cases import LIKELIHOODS, PRIORS, Linear, sample, sine, targets_for
from tests.conformance import general
from tests.networks import CASES

SHORT = {"chains": 2, "warmup": 12, "draws": 8}
METHODS = [sl.MLE, sl.MAP, sl.Ensemble, sl.VI, sl.Dropout, sl.Laplace, sl.Evidence]


def problem(name, rows=90, seed=0):
    """In odd units, with a target that each of the networks can learn."""
    case = CASES[name]
    X = case.rows(rows, seed)
    signal = np.array(
        [row.mean() if row.ndim > 2 or case.shortest else row[-2:].mean() for row in X]
    )
    y = 7 + 3 * (signal / signal.std() + 0.1 * np.random.default_rng(seed).standard_normal(rows))
    if not case.network.levels:
        X = [50 + 9 * row for row in X] if case.shortest else 50 + 9 * X
    return X, y


def fitted(name, **options):
    return sample(sl.Model(CASES[name].network), *problem(name), **SHORT | options)


def test_dense_layers_in_a_row_are_an_mlp():
    networks = sl.MLP((5, 4), "relu"), sl.Sequential([Dense(5, "relu"), Dense(4, "relu")])
    first, second = (sample(sl.Model(each), *sine(), **SHORT).theta for each in networks)
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    "name", ["image", "skip", "lstm", "gru", "codes", "ragged-codes", "residual"]
)
def test_weights_are_in_the_datas_units_and_start_a_chain_where_they_were(name):
    (X, y), posterior = problem(name), fitted(name)
    last = {group: values[1, -1] for group, values in posterior.weights.items()}
    expected = reference_layers.outputs(posterior.model.network, last, X)[:, 0]
    assert posterior.predict_draws(X)[1, -1] == pytest.approx(expected, abs=2e-3)
    still = sl.HMC(steps=1, step_size=1e-12)
    again = sample(posterior.model, X, y, still, chains=1, warmup=0, draws=1, init=last)
    assert again.predict(X).mean == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", ["image", "lstm", "ragged"])
def test_standardisation_is_by_channel(name):
    X, y = problem(name)
    other = [row * [1e4, 1e-3] + [-3e5, 8] for row in X]
    first, second = (sl.Model(CASES[name].network).bind(each, y) for each in (X, other))
    theta = np.random.default_rng(0).normal(0, 0.3, first.size)
    assert second.network()(theta) == pytest.approx(first.network()(theta), abs=1e-3)
    values = np.concatenate([row.reshape(-1, 2) for row in X], dtype=float)
    assert first._bound.inputs.sd == pytest.approx(values.std(axis=0))


@pytest.mark.parametrize(
    "method", [sl.MAMS, sl.HMC, sl.NUTS, sl.MCLMC, sl.SGHMC, sl.SGLD, *METHODS]
)
@pytest.mark.parametrize(
    ("network", "shape"),
    [
        (
            sl.Sequential(
                [Conv2D(3, 2, "tanh"), AveragePool(2), Flatten(), Residual([Dense(3, "tanh")])]
            ),
            (3, 3, 1),
        ),
        (sl.Sequential([GRU(4)]), (4, 2)),
        (sl.MLP((3,), skip=True), (3,)),
    ],
    ids=["image", "sequence", "skip"],
)
def test_every_method_learns(network, shape, method):
    random = np.random.default_rng(0)
    X = random.normal(5, 2, (600, *shape))
    y = X[:, *[slice(2)] * len(shape)].reshape(600, -1).sum(axis=1) + 0.5 * random.standard_normal(
        600
    )
    if method in METHODS:
        posterior = sl.approximate(
            sl.Model(network), X[:300], y[:300], method(epochs=600), progress=False
        )
    else:
        options = {"max_tree_depth": 6} if method is sl.NUTS else {}
        posterior = sample(
            sl.Model(network), X[:300], y[:300], method(**options), chains=2, warmup=100, draws=50
        )
    predictive = posterior.predict(X[300:])
    lower, upper = predictive.interval(0.9)
    assert np.std(predictive.mean - y[300:]) < 0.8
    assert 0.8 < np.mean((lower < y[300:]) & (y[300:] < upper)) < 0.99


def test_laplace_says_what_it_leaves_fixed():
    X, y = problem("image")
    for curvature in ("full", "kronecker"):
        method = sl.Laplace(epochs=20, curvature=curvature)
        posterior = sl.approximate(sl.Model(CASES["image"].network), X, y, method, progress=False)
        moves = {name for name, values in posterior.weights.items() if np.ptp(values, axis=1).any()}
        assert posterior.info["fixed"] == ("w0", "b0", "w1", "b1")
        assert moves == {"w2", "b2", "w3", "b3"}


@pytest.mark.parametrize("prior", PRIORS)
def test_every_prior(prior):
    X, y = problem("gru")
    posterior = sample(sl.Model(CASES["gru"].network, PRIORS[prior]), X, y, **SHORT)
    assert np.isfinite(posterior.predict(X).log_prob(y)).all()


@pytest.mark.parametrize("name", [*LIKELIHOODS, *general.CASES])
def test_every_likelihood(name):
    random, X = np.random.default_rng(0), CASES["ragged"].rows(40)
    likelihood = LIKELIHOODS.get(name) or general.CASES[name][0]
    y, columns = (
        (targets_for(likelihood, 40, 2, random)[0], {})
        if name in LIKELIHOODS
        else general.some_rows(name, 40, random)
    )
    posterior = sample(
        sl.Model(CASES["ragged"].network, None, likelihood), X, y, **SHORT, **columns
    )
    assert np.isfinite(posterior.stats["lp"]).all()
    assert posterior.stats["acceptance_rate"].mean() > 0.1
    assert len(posterior.predict_draws(X[:3])[0, 0]) == 3


@pytest.mark.parametrize("first", [Conv1D(4, 3, "tanh"), LSTM(4)])
def test_ard_finds_the_channel_that_matters(first):
    random = np.random.default_rng(0)
    X = random.standard_normal((300, 4, 3))
    y = X[:, -2:, 1].sum(axis=1) + 0.1 * random.standard_normal(300)
    model = sl.Model(sl.Sequential([first]), {"w0": priors.ARD()})
    posterior = sample(model, X, y, chains=2, warmup=150, draws=100)
    assert posterior.scales["w0_input"].shape == (2, 100, 3)
    assert posterior.relevance()[1] > 0.8


@pytest.mark.parametrize("name", ["ragged", "ragged-codes", "lstm"])
def test_a_sequence_gives_the_same_alone_and_beside_longer_ones(name):
    X, posterior = list(problem(name)[0]), fitted(name)
    longer = np.concatenate([X[0]] * 30)
    together = posterior.predict([*X[:5], longer]).mean
    alone = [posterior.predict([row]).mean[0] for row in (*X[:5], longer)]
    assert together == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if "codes" not in name])
def test_input_gradients(name):
    X, functions = problem(name, 5)[0], fitted(name).functions(3)
    steps = [np.random.default_rng(0).standard_normal(row.shape) for row in X]
    above, below = (
        functions([row + h * step for row, step in zip(X, steps, strict=True)])
        for h in (0.02, -0.02)
    )
    gradient = functions.gradient(X)
    along = [
        gradient[:, r, : len(step)].reshape(3, -1) @ step.ravel() for r, step in enumerate(steps)
    ]
    assert np.transpose(along) == pytest.approx((above - below) / 0.04, rel=0.03, abs=0.01)
    assert not any(gradient[:, r, len(row) :].any() for r, row in enumerate(X))


def test_each_function_simulates_its_own_row():
    X, y = problem("lstm", 70)
    model = sl.Model(CASES["lstm"].network, likelihood=likelihoods.Gaussian(1e-3))
    functions = sl.sample_prior(model, X, y).functions(70)
    residuals = functions.simulate(X, seed=0) - functions(X).diagonal()
    assert residuals.std() == pytest.approx(1e-3, rel=0.3)
    with pytest.raises(ValueError, match="a row for each of the 70 functions"):
        functions.simulate(X[:3])


@pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_run_is_saved_resumed_and_extended(name, tmp_path):
    (X, y), whole = problem(name), fitted(name, draws=60)
    fitted(name, draws=20, directory=tmp_path / "run").save(tmp_path / "fit")
    loaded = sl.load(tmp_path / "fit")
    assert loaded.model == whole.model
    assert np.array_equal(loaded.with_data(X, y).extend(40, progress=False).theta, whole.theta)
    with Directory.open(tmp_path / "run") as directory:
        directory.save(directory.state.longer(40))
    assert np.array_equal(sl.resume(tmp_path / "run", X, y, progress=False).theta, whole.theta)
    assert np.isfinite(whole.loo().elpd)
    assert set(whole.to_datatree().posterior) >= set(whole.model.groups)


@pytest.mark.parametrize("sampler", [sl.MAMS(), sl.SGHMC(32)])
def test_a_memory_map_gives_the_same_draws(sampler, tmp_path):
    X, y = problem("image")
    np.save(tmp_path / "X.npy", X.astype(np.uint8))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = sl.Model(CASES["image"].network)
    first, second = (
        sample(model, each, y, sampler, **SHORT) for each in (mapped, np.array(mapped))
    )
    assert np.array_equal(first.theta, second.theta)
    assert np.shares_memory(first._fit.data.features[0], mapped) == sampler.by_rows


DEEP = {
    "relu": (sl.MLP((32,) * 24, "relu"), (5,)),
    "tanh": (sl.MLP((32,) * 24), (5,)),
    "silu": (sl.MLP((32,) * 12, "silu"), (5,)),
    "convolutions": (sl.Sequential([Conv2D(16, 3, "relu", padding="same")] * 12), (6, 6, 2)),
    "blocks": (sl.Sequential([Dense(32), *[Residual([Dense(32, "relu"), Dense(32)])] * 30]), (5,)),
    "rectified blocks": (sl.Sequential([Dense(32), *[Residual([Dense(32, "relu")])] * 30]), (5,)),
    "recurrent": (sl.Sequential([*[LSTM(8, True)] * 5, GRU(8)]), (20, 2)),
}


@pytest.mark.parametrize("name", DEEP)
def test_default_priors_keep_a_deep_networks_outputs_of_order_one(name):
    network, shape = DEEP[name]
    X = np.random.default_rng(0).standard_normal((40, *shape))
    prior = sl.sample_prior(sl.Model(network), X, np.resize([-1.0, 1.0], 40), draws=200)
    low, high = np.quantile(np.sqrt(np.mean(prior.predict_draws(X)[0] ** 2, axis=1)), [0.15, 0.85])
    assert 0.1 < low < high < 6


@pytest.mark.parametrize("sampler", [sl.MAMS(), sl.NUTS()])
def test_a_prior_mean_gives_the_exact_posterior(sampler):
    linear, mean = Linear(), np.array([3.0, -2.0, 1.0, 4.0])
    prior = priors.Normal(0.05, mean={"w0": mean[:3, None], "b0": mean[3]})
    linear.model, design = replace(linear.model, prior=prior), np.c_[linear.X, np.ones(200)]
    linear.covariance = np.linalg.inv(design.T @ design / 0.25 + 400 * np.eye(4))
    linear.mean = linear.covariance @ (design.T @ linear.y / 0.25 + 400 * mean)
    assert linear.worst_error(linear.sample(sampler)) < 4.5
    for method in (sl.MAP(), sl.VI()):
        fit = sl.approximate(linear.model, linear.X, linear.y, method, progress=False)
        assert fit.theta.mean(axis=(0, 1)) == pytest.approx(linear.mean, abs=0.01)


@pytest.mark.parametrize("name", CASES)
def test_a_tight_prior_keeps_the_pretrained_function_in_any_units(name, tmp_path):
    network, (X, y) = CASES[name].network, problem(name)
    shapes = {
        k: v.shape[2:] for k, v in sl.sample_prior(sl.Model(network), X, y, draws=1).weights.items()
    }
    weights = {
        k: np.random.default_rng(0).normal(0, 0.02 if k == "w0" else 0.5, v)
        for k, v in shapes.items()
    }
    model = sl.Model(network, priors.Normal(1e-7, mean=weights))
    sample(model, X, y, **SHORT).save(tmp_path / "fit")
    loaded, expected = (
        sl.load(tmp_path / "fit"),
        reference_layers.outputs(network, weights, X)[:, 0],
    )
    assert loaded.predict(X).mean == pytest.approx(expected, rel=1e-3, abs=0.01)
    assert loaded.model == model != replace(model, prior=priors.Normal(1e-7))


def rows(*shape):
    return np.random.default_rng(0).standard_normal((6, *shape))


UNEVEN = [np.ones((n, 2)) for n in (5, 4, 3, 2, 6, 7)]


@pytest.mark.parametrize(
    ("layers", "X", "message"),
    [
        (
            [Conv2D(4, 3), MaxPool(2), Conv2D(2, 5)],
            rows(9, 9, 1),
            r"Layer 2 .*Conv2D.*at least \(5, 5, 4\).*\(3, 3, 4\)",
        ),
        ([Dense(4), Residual([Dense(5)])], rows(3), r"Layer 1 .*Residual.*\(4,\) into \(5,\)"),
        ([LSTM(3)], rows(9), r"LSTM.*\(steps, channels\).*\(9,\).*X\[..., None\]"),
        ([Conv2D(4, 3)], rows(9, 9), r"Conv2D.*\(height, width, channels\).*\(9, 9\)"),
        ([LSTM(3), GRU(3)], rows(9, 2), r"Layer 1 .*GRU.*\(3,\)"),
        ([Conv2D(4, 5)], rows(1, 28, 28), r"Conv2D.*channels-first.*moveaxis"),
        ([Conv2D(4, 3, padding="same")], rows(3, 32, 32), "channels-first"),
        ([Conv1D(4, 9)], rows(2, 256), "channels-first"),
        ([GRU(4)], rows(1, 50), "channels-first"),
        ([Conv1D(2, 2)], UNEVEN, "unequal length.*GlobalAveragePool"),
        ([Conv1D(2, 3), GlobalAveragePool()], UNEVEN, r"X\[3\] is too short.*Conv1D"),
        ([GRU(2)], [row.T for row in UNEVEN[2:]] + UNEVEN[:2], "Channels come last"),
        ([GRU(2)], [*UNEVEN[:5], np.ones((0, 2))], r"X\[5\] has \(0, 2\)"),
        ([GRU(2)], [*UNEVEN[:5], np.array([[1, 2], [np.nan, 3]])], r"X\[5\] has NaN at row 1"),
        (
            [GRU(2)],
            np.where(np.arange(8).reshape(4, 2) == 5, np.inf, rows(4, 2)),
            r"row 0, position \(2, 1\)",
        ),
        ([Embedding(3, 2)], np.arange(12).reshape(6, 2), "has 3 at row 1.*codes, 0 to 2"),
        ([Embedding(3, 2)], np.full((6, 2), 0.5), "codes, 0 to 2"),
        ([Dense(1), Embedding(3, 2)], np.ones((6, 4)), "Layer 1 .*come first"),
        (
            [Conv2D(2, 2)],
            [*rows(4, 4, 1)[1:], np.ones((5, 4, 1))],
            "Images must all have one shape",
        ),
        ([LayerNorm()], rows(4, 1), "two or more channels"),
    ],
)
def test_what_does_not_fit_is_refused(layers, X, message):
    with pytest.raises(ValueError, match=message):
        sl.sample(sl.Model(sl.Sequential(layers)), X, np.arange(6.0))


def test_one_step_of_many_channels_is_not_taken_for_channels_first_in_prediction():
    X = rows(4, 9)
    prior = sl.sample_prior(sl.Model(sl.Sequential([GRU(2)])), X, np.arange(6), draws=3)
    assert prior.predict(X[:1, :1]).mean == pytest.approx(prior.predict([X[0, :1], X[1]]).mean[:1])


@pytest.mark.parametrize("padding", [10**4, 2**31 - 1])
def test_a_layer_too_large_for_memory_is_refused(padding):
    network = sl.Sequential([Conv2D(4, 3, padding=padding), GlobalAveragePool()])
    with pytest.raises(MemoryError, match=r"GiB of memory|limit is"):
        sl.sample(sl.Model(network), rows(4, 4, 1), np.arange(6.0))


def test_rows_to_predict_at_must_fit():
    posterior, X = fitted("image"), problem("image")[0]
    with pytest.raises(ValueError, match=r"needs \(rows, 9, 8, 2\).*channels-first"):
        posterior.predict(np.moveaxis(X, -1, 1))
    with pytest.raises(ValueError, match=r"needs \(rows, 7, 2\)"):
        fitted("residual").predict(rows(8, 2))
    with pytest.raises(ValueError, match=r"needs \(rows, steps, 2\)"):
        fitted("lstm").predict(rows(8, 3))
    with pytest.raises(ValueError, match=r"mean of 'w0' has shape \(2,\)"):
        sl.sample(sl.Model(prior={"w0": priors.Normal(mean=[1, 2])}), *sine())


_PEAK = """
import sys, numpy as np, saltus as sl
from saltus.layers import *
X = np.zeros(eval(sys.argv[2]), np.float32)
target = sl.Model(sl.Sequential(eval(sys.argv[1]))).bind(X, np.arange(len(X)), threads=1)
def status(name): return next(int(l.split()[1]) for l in open("/proc/self/status") if name in l)
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
target.value_and_grad(np.zeros(target.size))
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("layers", "shape", "larger"),
    [
        ("[LSTM(16)]", (500, 1), (2000, 1)),
        ("[Conv2D(16, 3), GlobalAveragePool()]", (50, 50, 1), (100, 100, 1)),
    ],
)
def test_working_memory_ignores_the_rows_and_follows_the_size_of_one(layers, shape, larger):
    base, more_rows, fourfold = (
        int(subprocess.check_output([sys.executable, "-c", _PEAK, layers, str(each)]))
        for each in ((64, *shape), (2048, *shape), (64, *larger))
    )
    assert base > 5000
    assert more_rows < 1.1 * base
    assert fourfold < 4.4 * base
