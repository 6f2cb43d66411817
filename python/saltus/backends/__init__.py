"""The backends behind the kernel contract."""

from typing import Any

from saltus.backends.backend import Backend
from saltus.backends.backend import choose_local as choose_local


def choose(name: str, threads: int | None, client: Any = None, X: Any = None) -> Backend:
    """With a Dask client, its workers share the chains or, if ``X`` is a Dask array, the rows."""
    if client is None:
        return choose_local(name, threads)
    from saltus.backends.dask import chains, rows

    kind = rows.RowsOnWorkers if hasattr(type(X), "__dask_graph__") else chains.ChainsOnWorkers
    # This process only predicts, and may have no GPU.
    here = choose_local("auto" if name == "cuda" else name, threads)
    return kind(here.name, here.threads, here.instruction_set, client, (name, threads))
