"""What ``saltus predict`` writes is what was kept, in the format that the name asks for."""

import errno
import io
import os
import stat
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import saltus as sl
from tests.cli.test_commands import saltus
from tests.estimators.tables import quick

IDS = [1234567890123456789, None, 1234567890123456790]
NOTES = ["hello\r=1+1", "=1+1", "0012"]
PREDICT = "predict model.saltus new.parquet --threads 1 --keep id --keep note"


@pytest.fixture(scope="module")
def fit():
    x = np.linspace(0, 2, 30)
    return quick(sl.BNNRegressor, pd.DataFrame({"x": x}), np.sin(9 * x), method="map", n_jobs=1)


@pytest.fixture(autouse=True)
def folder(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("model.saltus")
    parquet.write_table(pa.table({"id": IDS, "note": NOTES, "x": [0.0, 1, 2]}), "new.parquet")


@pytest.mark.parametrize("name", [None, "o.csv", "o.csv.gz", "o.csv.zip", "o.tsv.xz"])
def test_text_output_keeps_rows_whole_and_identifiers_exact(name):
    printed = saltus(PREDICT, *(["--out", name] if name else [])).stdout_bytes
    separator = "\t" if "tsv" in str(name) else ","
    written = pd.read_csv(name or io.BytesIO(printed), sep=separator, dtype=str, na_filter=False)
    assert written["id"].tolist() == [str(IDS[0]), "", str(IDS[2])]
    assert written["note"].tolist() == ["hello\r=1+1", "'=1+1", "0012"]


def test_parquet_and_workbooks_are_real_and_hold_text_as_text(fit):
    means = fit.predict([[0.0], [1], [2]])
    saltus(f"{PREDICT} --out o.parquet")
    written = parquet.read_table("o.parquet").to_pydict()
    assert (written["id"], written["note"], written["mean"]) == (IDS, NOTES, pytest.approx(means))
    saltus(f"{PREDICT} --out o.xlsx")
    ids, notes, mean, *_ = openpyxl.load_workbook("o.xlsx").active.iter_cols(min_row=2)
    assert [cell.value for cell in ids] == [str(IDS[0]), None, str(IDS[2])]
    assert [(cell.value, cell.data_type) for cell in notes[1:]] == [("=1+1", "s"), ("0012", "s")]
    assert [cell.value for cell in mean] == pytest.approx(means)


@pytest.mark.parametrize("name", ["o.xls", "o.parquet.gz", "o.json"])
def test_a_format_that_cannot_be_written_is_refused(name):
    assert "End the name with" in saltus(f"{PREDICT} --out {name}", succeeds=False).stderr
    assert not Path(name).exists()


def test_a_fifo_is_written_to_and_stays_one():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        saltus(f"{PREDICT} --out pipe")
        assert reader.read() == saltus(PREDICT).stdout_bytes
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_a_model_is_saved_where_modes_cannot_be_set(fit, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chmod", refuse)
    Path("model.saltus").write_text("old")
    fit.save("model.saltus")
    assert sl.load("model.saltus").predict([[1.0]]) == fit.predict([[1.0]])
