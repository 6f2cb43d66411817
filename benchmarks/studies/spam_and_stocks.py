"""The two applications in Davtyan's (2024) survey."""

from matplotlib.figure import Figure

from benchmarks.studies import spam, stocks


def run(small: bool) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    for part, ax in zip((spam, stocks), figure.subplots(1, 2, width_ratios=(2, 3)), strict=True):
        part.report(small, ax)
    return figure
