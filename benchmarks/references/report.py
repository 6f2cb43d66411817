"""Agreement with published posteriors."""

import argparse

from benchmarks.references import bias, neal, posteriordb


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser("python -m benchmarks references", description=__doc__).parse_args(
        arguments
    )
    for part in (posteriordb, neal, bias):
        part.report()
