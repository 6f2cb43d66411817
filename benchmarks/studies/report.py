"""``python -m benchmarks studies NAME`` reproduces one published study, and draws its figure."""

import argparse
import importlib
import warnings
from pathlib import Path

import saltus as sl

STUDIES = ("cover", "priors", "regularisation", "spam_and_stocks", "phonemes")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks studies")
    parser.add_argument("name", choices=STUDIES)
    parser.add_argument(
        "--small", action="store_true", help="short runs, on bundled or generated data"
    )
    parser.add_argument(
        "--full-table", action="store_true", help="for cover: download all 581,012 rows"
    )
    parser.add_argument("--out", type=Path, default=Path(), help="the folder for NAME.png")
    options = parser.parse_args(arguments)
    if options.full_table and (options.name != "cover" or options.small):
        parser.error("--full-table is for cover alone, and not with --small")
    study = importlib.import_module(f"benchmarks.studies.{options.name}")
    # The runs are short on purpose, and are judged on held-out rows.
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        figure = study.run(options.small, **({"full_table": True} if options.full_table else {}))
    figure.savefig(options.out / f"{options.name}.png", dpi=90)
