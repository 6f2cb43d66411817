"""The default estimator on one row, and the command beside a script that does the same."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import saltus as sl
from benchmarks.tables import print_table
from benchmarks.timing import best_of, timed

# It reads and writes as the command does, but trusts its file.
_SCRIPT = """
import sys, pandas as pd, saltus as sl
task, table, model = sys.argv[1:]
frame = pd.read_csv(table)
if task == "fit":
    sl.BNNRegressor(effort=0.1).fit(frame.drop(columns="y"), frame["y"]).save(model)
else:
    predictive = sl.load(model).predictive(frame)
    columns = predictive.mean, predictive.std, *predictive.interval()
    pd.DataFrame(dict(enumerate(columns))).to_csv(sys.stdout, index=False)
"""


def _frame(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.standard_normal((rows, 9)).round(4), columns=list("abcdefghi"))
    frame["kind"] = random.choice(["red", "green", "blue"], rows)
    noise = random.standard_normal(rows) / 3
    return frame.assign(y=(np.sin(frame.a) + (frame.kind == "red") * frame.b + noise).round(4))


def one_row() -> None:
    rows = []
    for count in (30, 1000, 50_000):
        frame = _frame(count)
        y, numbers = frame.pop("y"), frame.drop(columns="kind")
        row = [f"{count:,}"]
        for X in (numbers.to_numpy(), numbers, frame):
            estimator = sl.BNNRegressor(effort=min(1, 5000 / count)).fit(X, y)
            row.append(f"{1e3 * best_of(50, estimator.predict, X[:1], return_std=True):.2f}")
        rows.append([*row, repr(estimator.posterior_).split(" of a ")[1].split(" by ")[0]])
    header = ["fitted rows", "array", "frame", "frame with text", "the last one's posterior"]
    print_table("Milliseconds for one row's mean and sd, from the default estimator", header, rows)


def command() -> None:
    def seconds(*arguments: object) -> float:
        words = [sys.executable, *map(str, arguments)]
        return timed(subprocess.run, words, check=True, capture_output=True)[1]

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        table, ours, theirs = (Path(folder, name) for name in ("table.csv", "ours", "theirs"))
        for task, count in (("fit", 30), ("fit", 20_000), ("predict", 30), ("predict", 300_000)):
            _frame(count).to_csv(table, index=False)
            fitting = table, "--target", "y", "--effort", 0.1, "--out", ours
            own = seconds("-m", "saltus", task, *(fitting if task == "fit" else (ours, table)))
            script = seconds("-c", _SCRIPT, task, table, theirs)
            rows.append([task, f"{count:,}", f"{own:.2f}", f"{script:.2f}"])
    print_table("Seconds for the command", ["command", "rows", "saltus", "a bare script"], rows)
