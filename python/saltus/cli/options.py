"""What the subcommands share: options for reading files, and the way that they fail."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from saltus.data.arrays import DataWarning

_READING = "Reading the file"
Separator = Annotated[
    str | None, typer.Option(help="Between cells. Found by default.", rich_help_panel=_READING)
]
Decimal = Annotated[
    str | None,
    typer.Option(
        help="The decimal mark, . or , By default, the model's or the file's.",
        rich_help_panel=_READING,
    ),
]
Encoding = Annotated[
    str, typer.Option(help="Of a text file, such as cp1252 or utf-16.", rich_help_panel=_READING)
]
Sheet = Annotated[
    str | None,
    typer.Option(help="By default, the first with the header.", rich_help_panel=_READING),
]
DayFirst = Annotated[
    bool | None,
    typer.Option(
        "--day-first/--month-first",
        help="The order in dates like 03/04/2024. Found by default.",
        rich_help_panel=_READING,
    ),
]
Backend = Annotated[str, typer.Option(help="auto, cpu, cuda or numba.")]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, all that may be used.")]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from saltus fit.")]


def say(message: str, err: bool = False) -> None:
    """A reader who has left, as ``head`` does, is no reason to stop a fit."""
    try:
        typer.echo(message, err=err)
    except BrokenPipeError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())


def notice(message: object) -> None:
    say(f"Note: {message}", err=True)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """A failure is one message and a non-zero exit, and a warning is one line."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", DataWarning)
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
    if out.is_file() and any(each and each.exists() and out.samefile(each) for each in inputs):
        raise ValueError(f"--out would overwrite {out}, which is an input.")
    if any(each and each.is_dir() and each.resolve() in out.resolve().parents for each in inputs):
        raise ValueError(f"--out would put {out} inside a folder that is an input.")


def missing_by_column(given: list[str], names: list[str]) -> dict[str | None, list[str]] | None:
    """``--missing`` as ``missing_values``. Each is CODE, for every column, or COLUMN=CODE."""
    from saltus.tabular.cells import fold

    spelled = {fold(name): name for name in names}
    codes: dict[str | None, list[str]] = {}
    for text in given:
        name, _, code = text.rpartition("=")
        if name and fold(name) not in spelled:
            raise ValueError(f"--missing {text} names no column. The columns are {names}.")
        codes.setdefault(spelled[fold(name)] if name else None, []).append(code)
    return codes or None
