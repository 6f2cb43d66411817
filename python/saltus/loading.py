"""``sl.load``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from saltus import backends
from saltus.api.posterior import Posterior
from saltus.io import schema
from saltus.io.container import FilePath
from saltus.io.directory import Directory
from saltus.mcmc.run import fit_of
from saltus.tabular import encoder_from_records


def load(path: FilePath, *, backend: str = "auto", threads: int | None = None) -> Any:
    """The posterior or estimator that was saved there, on whatever backend it was fitted.

    A run's directory gives the draws up to its last checkpoint.

    Raises:
        ValueError: If the file is damaged, or comes from a newer format.
    """
    chosen = backends.choose_local(backend, threads)

    if Path(path).is_dir():
        run = Directory.read(path).checked()
        fit = replace(fit_of(run.state, run, run.lowered, chosen), stored_summary=run.summary)
        return Posterior(fit, encoder_from_records(run.encoder), run.state, run.path)

    def build(tree: dict[str, Any]) -> Any:
        state, verdict = schema.from_records((tree["state"], tree["diagnosis"]))
        fit, encoder = schema.fit_from_tree(tree, chosen), encoder_from_records(tree["encoder"])
        posterior = Posterior(fit, encoder, state, None, verdict)
        _try_out(posterior)
        if "estimator" not in tree:
            return posterior
        from saltus.estimators import classifier, regressor, saving

        kinds = {kind._task: kind for kind in (regressor.BNNRegressor, classifier.BNNClassifier)}
        return saving.from_records(tree["estimator"], kinds)._adopt(posterior)

    return schema.read(path, build)


def _try_out(posterior: Posterior) -> None:
    """One prediction from one draw, so that parts that do not fit together fail at once."""
    lowered, encoder = posterior._fit.lowered, posterior._encoder
    row = np.broadcast_to(lowered.inputs.center, lowered.shape)
    if encoder is not None:
        row = np.full((*lowered.shape[:-1], len(encoder.names)), np.nan)
    predictive = posterior._predictive(posterior._rows(np.array([row])), np.zeros(1, int))
    result = predictive.mean if posterior.classes is None else predictive.label
    if result.size != lowered.targets.count:
        raise ValueError("the targets do not fit the network")
