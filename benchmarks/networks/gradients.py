"""The time of one gradient on all rows, through ``sl.sample`` and in the peers."""

import ctypes
import warnings
from statistics import geometric_mean

import saltus as sl
from benchmarks.kernels.peak import peak_flops
from benchmarks.networks import peers
from benchmarks.networks.shapes import STANDARD, UNTUNED, Shape
from benchmarks.tables import print_table
from benchmarks.timing import best_of, timed, use_cores

_STEP_SIZE = 1e-7  # so small that no trajectory diverges and ends early


def saltus(shape: Shape, backend: str = "cpu", threads: int = 1, chains: int = 1) -> float:
    """All of ``sl.sample``: its checks, standardisation, accept steps and diagnosis are timed."""
    X, y = shape.data()
    seconds = chains * shape.flops / (1.5e11 if backend == "cpu" else 1.5e10)
    steps, draws = (50, max(round(2 / seconds / 50), 1)) if backend == "cpu" else (10, 2)
    options = {"chains": chains, "threads": threads, "backend": backend, "progress": False}
    sampler, init = sl.HMC(steps=steps, step_size=_STEP_SIZE), shape.start()

    def run() -> None:
        with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
            posterior = sl.sample(
                shape.model(), X, y, sampler, warmup=0, draws=draws, init=init, **options
            )
        assert posterior.stats["n_steps"].sum() == steps * draws * chains

    return best_of(2, run) / (steps * draws * chains)


def _fastest(forms) -> float:
    """Compilation is not timed. The two forms that look best get more rounds."""
    tried = [(timed(form)[1] and timed(form)[1], k, form) for k, form in enumerate(forms)]
    return min(best_of(5, form) for *_, form in sorted(tried)[:2])


def _keep_freed_memory() -> None:
    """Otherwise glibc hands the peers' temporaries back, and each gradient faults them in anew."""
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, 1 << 30), mallopt(mmap_threshold, 1 << 25)


def main() -> None:
    everything = STANDARD | UNTUNED
    use_cores(2)
    on_two = {
        name: [saltus(each, threads=2, chains=c) for c in (1, 2)]
        for name, each in everything.items()
    }
    use_cores(1)
    peak, ours = peak_flops(), {name: saltus(each) for name, each in everything.items()}
    twins = {name: saltus(each, "numba") for name, each in everything.items()}
    _keep_freed_memory()
    for title, shapes in (("One gradient on one core", STANDARD), ("On other shapes", UNTUNED)):
        rows, ratios = [], []
        for name, shape in shapes.items():
            torch, jax = (_fastest(peer(shape, 1)) for peer in (peers.pytorch, peers.jax_jit))
            own = ours[name]
            ratios.append(
                [torch / own, jax / own, torch / twins[name], *(own / t for t in on_two[name])]
            )
            times = (f"{1e3 * each:.1f}" for each in (own, torch, jax))
            rows.append(
                [
                    name,
                    shape,
                    f"{shape.flops / own / peak:.0%}",
                    *times,
                    *(f"{r:.2f}" for r in ratios[-1]),
                ]
            )
        means = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
        header = ["shape", "X", "of peak", "ms", "PyTorch ms", "JAX ms", "x PyTorch", "x JAX"]
        header += ["Numba x PyTorch", "2 cores, 1 chain", "2 cores, 2 chains"]
        print_table(title, header, [*rows, ["geometric mean", *[""] * 5, *means]])
    print(f"\nPeak GFLOP/s: {peak / 1e9:.0f}")
