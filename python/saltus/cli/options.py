"""What the subcommands share: options for reading files, and the way that they fail."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

_READING = "Reading the file"
Separator = Annotated[
    str | None, typer.Option(help="Between cells. Found by default.", rich_help_panel=_READING)
]
Decimal = Annotated[
    str | None,
    typer.Option(help="The decimal mark, . or , Found by default.", rich_help_panel=_READING),
]
Encoding = Annotated[
    str, typer.Option(help="Of a text file, such as cp1252 or utf-16.", rich_help_panel=_READING)
]
Sheet = Annotated[
    str | None,
    typer.Option(help="By default, the first with the header.", rich_help_panel=_READING),
]
Backend = Annotated[str, typer.Option(help="auto, cpu, cuda or numba.")]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, all that may be used.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from saltus fit.")]


def notice(message: object) -> None:
    typer.echo(f"Note: {message}", err=True)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """A failure is one message and a non-zero exit, and a warning is one line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: notice(message)
        try:
            yield
        except BrokenPipeError:
            raise
        except (
            ValueError,
            TypeError,
            LookupError,
            ArithmeticError,
            RuntimeError,
            OSError,
            MemoryError,
            ImportError,
        ) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None


def check_output(out: Path, *inputs: Path | None) -> None:
    from saltus.io.atomic import check_writable

    check_writable(out)
    if out.exists() and any(each and each.exists() and out.samefile(each) for each in inputs):
        raise ValueError(f"--out would overwrite {out}, which is an input.")
