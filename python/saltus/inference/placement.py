"""Where a run's rows are, and where its kernels run."""

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from saltus import backends
from saltus.backends import Backend, Venue
from saltus.model.model import Model
from saltus.model.problem import Problem, Setup, prepare
from saltus.posterior.diagnosis import diagnose
from saltus.posterior.record import Digest, Record


@dataclass(frozen=True)
class Placement:
    problem: Problem
    backend: Backend  # this process's
    venue: Venue | None = None  # a cluster's
    # Where the rows are spread over workers, this describes them, and the problem has only some.
    spread: Digest | None = None

    def digest(self) -> Digest:
        return self.spread or Digest.of(self.problem)

    def finish(self, record: Record) -> Record:
        """Leaves no sample of the rows to be taken for all of them."""
        if self.spread is None:
            return record
        record = replace(record, digest=self.spread)
        digest = self.spread._replace(diagnosis=diagnose(record, self.problem.data))
        return replace(record, problem=self.problem.without_data(), digest=digest)


def place(
    model: Model | Setup,
    X: Any,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    y_error: ArrayLike | None,
    by_rows: bool,
    backend: str,
    threads: int | None,
    client: Any,
) -> Placement:
    """For a model's new run, or for one that goes on under its setup."""
    spread = hasattr(type(X), "__dask_graph__")
    if client is None and spread:
        raise ValueError(
            "X is a Dask array, so its rows stay on the workers: pass client=, or X.compute()."
        )
    venue = None
    if client is not None:
        from saltus.inference.cluster import chains, rows

        venue = chains.Cluster.of(client, backend, threads)
        # This process only predicts, and may have no GPU.
        backend = "auto" if backend == "cuda" else backend
        if spread:
            if by_rows:
                raise ValueError(
                    "Rows on workers need a sampler that reads all of them, such as sl.MAMS()."
                )
            problem, relay, digest = rows.spread(venue, model, X, y, sample_weight, y_error)
            return Placement(problem, backends.choose("cpu", threads), relay, digest)
    chosen = backends.choose(backend, threads)
    if isinstance(model, Setup):
        return Placement(
            model.with_rows(chosen.place(X), y, sample_weight, y_error, by_rows), chosen, venue
        )
    return Placement(
        prepare(model, chosen.place(X), y, sample_weight, y_error, by_rows), chosen, venue
    )
