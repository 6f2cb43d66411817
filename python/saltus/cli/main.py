"""The ``saltus`` command and its subcommands."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

import saltus
from saltus.cli.options import (
    Backend,
    DayFirst,
    Decimal,
    Encoding,
    ModelPath,
    Separator,
    Sheet,
    Threads,
    check_output,
    missing_by_column,
    plain_errors,
)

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
    backend: Backend = "auto",
    draws: Annotated[
        int, typer.Option(min=1, help="Transitions a chain, and as many to warm up.")
    ] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the sampler.")] = 0,
) -> None:
    """Sample a network on scikit-learn's digits, and score it on images that it has not seen."""
    from saltus.cli.demo import run

    with plain_errors():
        run(backend, draws, seed)


def _names(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text, rich_help_panel="Columns")


@app.command()
def fit(
    data: Annotated[
        Path, typer.Argument(help="A CSV, TSV, Excel or Parquet file, or a Parquet folder.")
    ],
    target: Annotated[str, _names("The one to predict.")],
    out: Annotated[Path, typer.Option(help="Where to save the model.")] = Path("model.saltus"),
    task: Annotated[str, typer.Option(help="auto, regression or classification.")] = "auto",
    holdout: Annotated[
        float | None, typer.Option(help="A share of the rows to score on, and not to fit.")
    ] = None,
    group: Annotated[
        str | None, _names("Holds out whole groups of this: a fifth, by default.")
    ] = None,
    drop: Annotated[list[str] | None, _names("Not an input. It may be repeated.")] = None,
    categorical: Annotated[
        list[str] | None, _names("Holds categories, to be taken as written. It may be repeated.")
    ] = None,
    weight: Annotated[str | None, _names("How much each row matters beside the others.")] = None,
    counts: Annotated[str | None, _names("How many times each row was observed.")] = None,
    error: Annotated[str | None, _names("The sd of each target's measurement error.")] = None,
    upper: Annotated[
        str | None,
        typer.Option(
            "--upper",
            "--y-upper",
            metavar="COLUMN",
            help="A censored target's upper end; inf if it has none.",
            rich_help_panel="Columns",
        ),
    ] = None,
    exposure: Annotated[str | None, _names("The time at risk, for a count or an amount.")] = None,
    trials: Annotated[str | None, _names("How many trials the target's successes are of.")] = None,
    likelihood: Annotated[
        str, typer.Option(help="auto, or a likelihood's name, such as gamma or hurdle-gamma.")
    ] = "auto",
    order: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL", help="Of ordered labels: once for each, from the first."),
    ] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE",
            help="Stands for a missing value, as in -999 or age=0. It may be repeated.",
            rich_help_panel="Columns",
        ),
    ] = None,
    real: Annotated[
        list[float] | None,
        typer.Option(
            metavar="VALUE",
            help="A far-off value of the target that was really measured. It may be repeated.",
            rich_help_panel="Columns",
        ),
    ] = None,
    method: Annotated[
        str, typer.Option(help="auto, or a method's name, such as sghmc or vi.")
    ] = "auto",
    effort: Annotated[float, typer.Option(help="Multiplies the work.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the fit and the holdout.")] = 0,
    directory: Annotated[
        Path | None, typer.Option(help="Keeps draws and checkpoints there.")
    ] = None,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume", help="Goes on with the run in --directory. More --effort adds draws."
        ),
    ] = False,
    scheduler: Annotated[str | None, typer.Option(help="A Dask cluster's address.")] = None,
    backend: Backend = "auto",
    threads: Threads = None,
    separator: Separator = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
) -> None:
    """Fit a model to a table, and say how each column was read."""
    from saltus.cli.fit import Roles, run
    from saltus.cli.targets import likelihood_named
    from saltus.tabular.files import Reading, read_table

    with plain_errors(), contextlib.ExitStack() as stack:
        check_output(out, data)
        roles = Roles(
            target,
            group,
            weight,
            counts,
            error,
            upper,
            exposure,
            trials,
            drop or [],
            categorical or [],
        )
        reading = Reading(separator, decimal, encoding, sheet, day_first)
        table = read_table(data, [target], reading, also=roles.not_inputs + roles.categorical)
        settings = {
            "missing_values": missing_by_column(missing or [], table.columns.tolist()),
            "real_values": real or None,
            "likelihood": likelihood_named(likelihood, order),
            "method": method,
            "effort": effort,
            "random_state": seed,
            "backend": backend,
            "n_jobs": threads,
            "directory": directory,
            "resume": resume,
        }
        if scheduler is not None:
            from saltus.backends.dask.cluster import connect

            settings["client"] = stack.enter_context(connect(scheduler))
        run(table, roles, task, holdout, out, settings)


@app.command()
def predict(
    model: ModelPath,
    data: Annotated[Path, typer.Argument(help="A table with the model's columns, in any order.")],
    out: Annotated[
        Path | None,
        typer.Option(help="A CSV, TSV, Excel or Parquet file. By default, standard output."),
    ] = None,
    interval: Annotated[float, typer.Option(help="The probability between lower and upper.")] = 0.9,
    keep: Annotated[list[str] | None, _names("Copied to the output. It may be repeated.")] = None,
    backend: Backend = "auto",
    threads: Threads = None,
    separator: Separator = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
) -> None:
    """Write each row's prediction and interval."""
    from saltus.arguments import fraction
    from saltus.cli.predict import input_names, load_estimator, run
    from saltus.tabular.files import Reading, read_table
    from saltus.tabular.output import format_of

    with plain_errors():
        if out is not None:
            check_output(out, model, data)
            format_of(out)
        estimator = load_estimator(model, backend, threads)
        reading = Reading(separator, decimal, encoding, sheet, day_first)
        also = [*(keep or []), *getattr(estimator, "roles_", {}).values()]
        table = read_table(data, input_names(estimator), reading, also=also)
        run(estimator, table, keep or [], fraction("--interval", interval), out)


@app.command()
def report(
    model: ModelPath,
    out: Annotated[
        Path | None, typer.Option(help="By default, the model's name with .html.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="New rows to score on, with their targets.")
    ] = None,
    target: Annotated[str | None, _names("In --data. By default, the one that was fitted.")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    encoding: Encoding = "utf-8-sig",
    sheet: Sheet = None,
) -> None:
    """Write one HTML page with the verdict, calibration, errors and relevance."""
    from saltus.cli.assessment import assess_file
    from saltus.cli.predict import input_names, load_estimator
    from saltus.cli.report import page
    from saltus.cli.targets import as_fitted
    from saltus.io.atomic import replacing
    from saltus.tabular.files import Reading, read_table

    with plain_errors():
        out = out or model.with_suffix(".html")
        check_output(out, model, data)
        estimator = load_estimator(model)
        assessment = getattr(estimator, "assessment_", None)
        if data is not None:
            target = target or (assessment and assessment.target)
            if not target:
                raise ValueError("This model does not know its target's name. Give --target.")
            reading = Reading(separator, decimal, encoding, sheet, day_first)
            table = read_table(
                data,
                [target, *input_names(estimator)],
                reading,
                also=[*getattr(estimator, "roles_", {}).values()],
            )
            assessment = assess_file(
                estimator, as_fitted(table, target, estimator), target, data.name
            )
        with replacing(out) as temporary:
            temporary.write_text(page(estimator, assessment), encoding="utf-8")
        typer.echo(f"Saved {out}")
