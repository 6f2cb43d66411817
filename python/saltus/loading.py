"""``sl.load``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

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
        _try_out(posterior)
        if "estimator" not in tree:
            return posterior
        from saltus.estimators.saving import from_tree

        return from_tree(tree["estimator"], posterior)

    return container.read(path, _records(), build)


def _try_out(posterior: Posterior) -> None:
    """One prediction from one draw, so that parts that do not fit together fail at once."""
    setup = posterior._problem
    row = setup.inputs.center if setup.encoder is None else [np.nan] * len(setup.encoder.names)
    predictive = posterior.predict(np.array([row]), draws=1)
    if (
        predictive.mean if posterior.classes is None else predictive.label
    ).size != setup.targets.count:
        raise ValueError("the targets do not fit the network")


def _records() -> Iterator[type]:
    """A posterior alone needs neither pandas nor scikit-learn, which take a second to import."""
    yield from (*saving.RECORDS, *directory.RECORDS)
    from saltus.estimators.saving import RECORDS

    yield from RECORDS
