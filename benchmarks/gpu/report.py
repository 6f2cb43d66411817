"""Leapfrog steps a second on a GPU, and the size at which it overtakes the CPU."""

import argparse
import functools
import os
import time

from benchmarks.kernels import contenders
from benchmarks.kernels.shapes import STANDARD, Shape
from benchmarks.tables import print_table
from saltus.data import devices

CHAINS = (4, 128, 2048)
# A case that takes more than this for one trajectory would take minutes over all contenders.
MAX_FLOPS = 1e14


def _peak_flops() -> float:
    """Of float32 multiply-adds, outside the tensor cores."""
    device = devices.cupy().cuda.Device()
    lanes = 64 if device.compute_capability in ("75", "80") else 128
    return 2e3 * lanes * device.attributes["MultiProcessorCount"] * device.attributes["ClockRate"]


def _rate(run: contenders.Stepper, shape: Shape, chains: int, flops_a_second: float) -> float:
    """Steps a second over all chains: the better of two rounds of about half a second."""
    seconds_a_step = chains * shape.flops / flops_a_second + 2e-5
    steps = contenders.TRAJECTORY * max(round(0.5 / seconds_a_step / contenders.TRAJECTORY), 1)
    getattr(run, "prepare", lambda steps: None)(steps)
    times = []
    for _ in range(2):
        start = time.perf_counter()
        run(steps)
        times.append(time.perf_counter() - start)
    return steps * chains / min(times)


def _peer_rate(contender, shape: Shape, chains: int, rate) -> float | None:
    """In its better layout, or None if neither fits in memory."""
    from jax.errors import JaxRuntimeError

    rates = []
    for features_first in (False, True):
        try:
            rates.append(rate(contender(shape, features_first, chains)))
        except JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
    return max(rates, default=None)


def measure(name: str, shape: Shape, chains: int, peak: float) -> list:
    rate = functools.partial(_rate, shape=shape, chains=chains, flops_a_second=peak / 5)
    ours = rate(contenders.saltus(shape, "cuda", threads=None, chains=chains))
    others = [
        _peer_rate(contenders.jax_scan, shape, chains, rate),
        _peer_rate(contenders.numpyro_hmc, shape, chains, rate),
    ]
    cpu = contenders.saltus(shape, threads=None, chains=chains)
    quick_enough = chains * shape.flops < 1e11
    others.append(_rate(cpu, shape, chains, 1e12) if quick_enough else None)
    ratios = (f"{ours / other:.2f}" if other else "-" for other in others)
    return [name, chains, f"{ours:,.0f}", f"{ours * shape.flops / peak:.1%}", *ratios]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks gpu", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=STANDARD, default=list(STANDARD))
    parser.add_argument("--chains", nargs="+", type=int, default=CHAINS)
    options = parser.parse_args(arguments)
    # JAX would otherwise keep most of the card for itself.
    os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
    import jax

    if jax.default_backend() != "gpu":
        raise SystemExit("JAX sees no GPU. Install jax[cuda12] or jax[cuda13].")
    peak, rows = _peak_flops(), []
    for name in options.shapes:
        for chains in options.chains:
            if chains * STANDARD[name].flops * contenders.TRAJECTORY <= MAX_FLOPS:
                rows.append(measure(name, STANDARD[name], chains, peak))
                print(*rows[-1], flush=True)
    header = ["shape", "chains", "steps a second", "of peak", "x JAX", "x NumPyro", "x cpu backend"]
    print_table(
        f"{jax.devices()[0].device_kind}, {peak / 1e12:.0f} TFLOP/s in float32", header, rows
    )
