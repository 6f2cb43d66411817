"""Every method and use through its public call, on one core, beside a peer or a floor."""

import warnings
from collections.abc import Callable, Iterable

import saltus as sl
from benchmarks.kernels.shapes import Shape
from benchmarks.surface.shapes import SHAPES
from benchmarks.tables import print_table
from benchmarks.timing import Race, use_cores


def _table(title: str, races: Callable[[Shape], Iterable[Race]], names: list[str]) -> None:
    # The first call of each kind imports what it needs.
    list(races(Shape(30, (1, 2, 1), "tanh")))
    cells: dict[str, dict[str, str]] = {}
    for name in names:
        for race in races(SHAPES[name]):
            cell = f"{float(f'{1e3 * race.ours:.3g}'):,g} ({race.theirs / race.ours:.1f})"
            cells.setdefault(race.name, {})[name] = cell
    rows = ([task, *(row.get(name, "") for name in names)] for task, row in cells.items())
    print_table(f"{title}: milliseconds (and times faster than the peer)", ["", *names], rows)


def main(arguments: list[str]) -> None:
    """The arguments may name parts and shapes."""
    use_cores(1)
    warnings.simplefilter("ignore", sl.SamplingWarning)
    from benchmarks.surface import fitting, growth, tables, using

    names = [name for name in SHAPES if name in arguments] or list(SHAPES)
    parts = {
        "fitting": lambda: _table("Fitting", fitting.races, names),
        "using": lambda: _table("Using a posterior", using.races, names),
        "row": tables.one_row,
        "command": tables.command,
        "growth": growth.report,
    }
    print_table("Shapes", ["name", "rows x layers"], ([name, SHAPES[name]] for name in names))
    for part in [name for name in parts if name in arguments] or parts:
        parts[part]()
