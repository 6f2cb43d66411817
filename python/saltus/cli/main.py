"""The ``saltus`` command and its subcommands."""

from typing import Annotated

import typer

import saltus

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(
            f"saltus {saltus.__version__} (backends: {', '.join(saltus.available_backends())})"
        )
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Exact sampling of Bayesian neural networks."""


@app.command()
def demo(
    backend: Annotated[str, typer.Option(help="auto, cpu, cuda or numba.")] = "auto",
    draws: Annotated[
        int, typer.Option(min=1, help="Transitions a chain, and as many to warm up.")
    ] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the sampler.")] = 0,
) -> None:
    """Sample a network on scikit-learn's digits, and score it on images that it has not seen."""
    from saltus.cli.demo import run

    try:
        run(backend, draws, seed)
    except (ValueError, RuntimeError, MemoryError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
