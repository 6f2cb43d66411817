"""Runs each sampler at a doubling ladder of budgets, one line of JSON for each finished run."""

import importlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.datasets import uci_split
from benchmarks.quality.scoring import score

DATASETS = ("yacht", "energy", "concrete")
SPLITS = range(5)


class Contender(NamedTuple):
    module: str
    function: str
    budgets: tuple[int, ...]
    options: tuple[float | bool, ...] = ()
    datasets: tuple[str, ...] = DATASETS


_MCLMC_STEPS = (500, 1000, 2000, 4000, 8000, 16000, 32000)
CONTENDERS = {
    "Saltus": Contender("ours", "default", tuple(2**k for k in range(3, 13))),
    # For the ESS alone: a user who wants more draws leaves the warm-up as it is.
    "Saltus, warmup=500": Contender("ours", "default", (2048, 4096, 8192), (500,), ("concrete",)),
    "NumPyro NUTS": Contender("peers", "nuts", (16, 31, 62, 125, 250, 500)),
    # The best three of eight tunings (energy variance, preconditioning) screened on yacht split 7.
    "BlackJAX MCLMC/0.005": Contender("peers", "mclmc", _MCLMC_STEPS, (0.005, False)),
    "BlackJAX MCLMC/0.05": Contender("peers", "mclmc", _MCLMC_STEPS, (0.05, False)),
    "BlackJAX MCLMC/0.05 diagonal": Contender("peers", "mclmc", _MCLMC_STEPS, (0.05, True)),
}


def read(path: Path) -> list[dict]:
    """The finished runs in a results file."""
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _cells() -> Iterator[dict]:
    for sampler, contender in CONTENDERS.items():
        for budget in reversed(contender.budgets):
            for dataset in contender.datasets:
                for split in SPLITS:
                    yield {"sampler": sampler, "dataset": dataset, "budget": budget, "split": split}


def complete(path: Path) -> None:
    """Runs whatever ``path`` lacks, so that an interrupted benchmark goes on where it stopped."""
    finished = read(path)
    for cell in _cells():
        if any(cell.items() <= row.items() for row in finished):
            continue
        contender = CONTENDERS[cell["sampler"]]
        module = importlib.import_module(f"benchmarks.quality.{contender.module}")
        split = uci_split(cell["dataset"], cell["split"])
        run = getattr(module, contender.function)(
            split, cell["split"], cell["budget"], *contender.options
        )
        line = json.dumps(cell | score(run, split.y_test))
        print(line, flush=True)
        with path.open("a") as file:
            file.write(line + "\n")
