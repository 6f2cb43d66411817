"""One and two workers of one thread, beside the cost model of docs/clusters.md."""

import numpy as np

import saltus as sl
from benchmarks.kernels.shapes import STEP_SIZE, Shape
from benchmarks.tables import print_table
from benchmarks.timing import best_of, timed

WIDTHS = (20, 128, 128, 1)
TINY = Shape(128, (20, 1), "tanh")
# Rows, chains and steps.
JOBS = {
    "chains": [(4000, 2, 1600)],
    "rows": [(20_000, 2, 100), (200_000, 2, 20), (2_000_000, 2, 5)],
}


def _seconds(shape: Shape, chains: int, steps: int, client=None, spread=False) -> float:
    """Of the steps alone: the difference between a run and one of a single step."""
    import dask.array as da

    X, y = shape.data()
    if spread:
        X = client.persist(
            da.random.default_rng(0).standard_normal(X.shape, chunks=(len(X) // 2, -1), dtype="f")
        )

    def run(count: int) -> None:
        sampler, draws = sl.HMC(steps=min(count, 100), step_size=STEP_SIZE / 100), -(-count // 100)
        options = {"chains": chains, "warmup": 0, "draws": draws, "threads": None if client else 1}
        sl.sample(shape.model(), X, y, sampler, client=client, progress=False, **options)

    start = best_of(2, run, 1)
    return (timed(run, steps)[1] - start) * steps / (steps - 1)


def report() -> None:
    from distributed import Client, LocalCluster

    jobs = [
        (mode, Shape(rows, WIDTHS, "relu"), *rest) for mode in JOBS for rows, *rest in JOBS[mode]
    ]
    local, seconds, trips = [_seconds(*job[1:]) for job in jobs], {}, {}
    for count in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
        with (
            LocalCluster(n_workers=count, memory_limit=None, **options) as cluster,
            Client(cluster) as client,
        ):
            trips[count] = _seconds(TINY, 1, 100, client, True) / 100
            seconds[count] = [_seconds(*job[1:], client, job[0] == "rows") for job in jobs]
    rows = []
    for (mode, shape, chains, steps), alone, one, two in zip(
        jobs, local, *seconds.values(), strict=True
    ):
        model = alone / 2 + (chains * steps * trips[2] if mode == "rows" else 0)
        cells = (f"{value:.2f}" for value in (alone, one, two, model, one / two))
        rows.append([mode, f"{shape.rows:,}", chains * steps, *cells])
    header = [
        "spread",
        "rows",
        "gradients",
        "one thread, s",
        "1 worker",
        "2 workers",
        "2, by the model",
        "speed-up",
    ]
    print_table(f"Workers, on a {'-'.join(map(str, WIDTHS))} network", header, rows)
    print(f"\nA round of tasks takes {np.round(1e3 * trips[2], 1)} ms.")
