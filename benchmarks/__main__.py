"""``python -m benchmarks NAME`` runs one benchmark and prints its table."""

import importlib
import os
import sys

BENCHMARKS = {
    "kernels": "leapfrog steps a second, beside JAX and PyTorch",
    "networks": "convolutions and recurrence, beside PyTorch and JAX",
    "quality": "time to the same test log-likelihood, beside NumPyro and BlackJAX",
    "minibatch": "steps a second of SGHMC, VI, dropout and MAP, beside JAX and PyTorch",
    "methods": "quality, coverage and time of every method",
    "large": "covertype, Fashion-MNIST, and ten million rows from a memory map",
    "estimators": "the default estimators on the standard tables, and beside bde",
    "targets": "money, counts, shares, ranks and survival, beside boosting, forests and GLMs",
    "scale": "checkpoints, Dask workers, the JAX bridge and a custom likelihood",
    "surface": "every method and use, on awkward shapes, beside a peer or a floor",
    "studies": "five published studies, reproduced",
    "bfloat16": "whether rounded products inside trajectories would pay",
    "gpu": "leapfrog steps a second on a GPU, beside JAX and NumPyro",
    "references": "agreement with posteriordb and with Neal's examples, and MCLMC's bias",
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in BENCHMARKS:
        listing = "".join(f"\n  {name:12}{about}" for name, about in BENCHMARKS.items())
        raise SystemExit(f"usage: python -m benchmarks NAME{listing}")

    # Where these are set, they hold BLAS to an older processor's kernels. NumPy has not loaded yet.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    importlib.import_module(f"benchmarks.{sys.argv[1]}.report").main(sys.argv[2:])


if __name__ == "__main__":
    main()
