"""``python -m benchmarks networks gradients``, or ``images``."""

import argparse

from benchmarks.networks import gradients, images


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks networks")
    parser.add_argument("part", choices=("gradients", "images"))
    parser.add_argument("--sizes", type=int, nargs="+", default=[4000, 60_000], help="of images")
    parser.add_argument("--validate", action="store_true", help="score on held-out training images")
    options = parser.parse_args(arguments)
    if options.part == "gradients":
        gradients.main()
    else:
        images.main(options.sizes, options.validate)
