"""``sl.load``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from saltus import backends
from saltus.inference import directory
from saltus.posterior import saving
from saltus.posterior.posterior import Posterior
from saltus.storage import container


def load(path: container.FilePath, *, backend: str = "auto", threads: int | None = None) -> Any:
    """The posterior or estimator that was saved there, on whatever backend it was fitted.

    A run's directory gives the draws up to its last checkpoint.

    Raises:
        ValueError: If the file is damaged, or comes from a newer format.
    """
    chosen = backends.choose(backend, threads)

    if Path(path).is_dir():
        run = directory.Directory.read(path)
        return Posterior(run.record(run.checkpoint, run.setup, chosen))

    def build(tree: dict[str, Any]) -> Any:
        posterior = Posterior(saving.from_tree(tree, chosen))
        if "estimator" not in tree:
            return posterior
        from saltus.estimators.saving import from_tree

        return from_tree(tree["estimator"], posterior)

    return container.read(path, _records(), build)


def _records() -> Iterator[type]:
    """A posterior alone needs neither pandas nor scikit-learn, which take a second to import."""
    yield from (*saving.RECORDS, *directory.RECORDS)
    from saltus.estimators.saving import RECORDS

    yield from RECORDS
