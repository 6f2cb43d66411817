"""``saltus fit``, ``predict`` and ``report``."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import saltus as sl
from saltus.cli.main import app
from saltus.cli.targets import choose_task
from tests.estimators.tables import houses

pytestmark = pytest.mark.filterwarnings("default::saltus.SamplingWarning")
TABLE = pd.concat(houses(), axis=1).assign(ref=[f"{i:04}" for i in range(120)])
FIT = "fit data.csv --effort 0.05 --target"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)


def saltus(line, *more, succeeds=True):
    result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert (result.exit_code == 0) == succeeds, result.output
    return result


def predictions(line):
    return pd.read_csv(io.StringIO(saltus(line).stdout), dtype={"ref": str})


def test_a_regression_from_file_to_report():
    said = saltus(f"{FIT} price --holdout 0.25").stdout
    for part in (
        "town    category of 3",
        "left out: an identifier",
        "Task: regression",
        "MAMS (exact)",
        "On 30 held-out rows",
    ):
        assert part in said
    output = predictions("predict model.saltus data.csv --keep ref --interval 0.8")
    assert list(output) == ["ref", "mean", "std", "lower", "upper"]
    assert output.ref.tolist() == TABLE.ref.tolist()
    np.testing.assert_allclose(
        [output.lower, output.upper], sl.load("model.saltus").predictive(TABLE).interval(0.8)
    )
    saltus("report model.saltus")
    page = Path("model.html").read_text()
    for part in ("Verdict", "Calibration", "Residuals", "Relevance", "30 held-out rows"):
        assert part in page
    assert "http" not in page.replace("base64,", " ").split("<img")[0]


def test_a_classification_and_a_report_on_new_rows():
    assert "Task: classification" in saltus(f"{FIT} town --out towns.saltus").stdout
    output = predictions("predict towns.saltus data.csv")
    assert list(output)[:5] == ["label", "probability", "lower", "upper", "probability_Hills"]
    assert np.mean((output.label == "Hills") == (TABLE.town == "Hills")) > 0.9
    pd.concat(houses(50, 1), axis=1).to_csv("new.csv", index=False)
    saltus("report towns.saltus --data new.csv --out page.html")
    for part in ("Confusion matrix", "50 rows of new.csv"):
        assert part in Path("page.html").read_text()


def test_none_is_a_class_and_an_empty_target_is_left_out():
    TABLE.assign(damage=np.resize(["None", "mild", "Mild ", "", "mild"], 120)).to_csv(
        "data.csv", index=False
    )
    assert "24 of 120 rows have no 'damage'" in saltus(f"{FIT} damage --method map").stderr
    assert sl.load("model.saltus").classes_.tolist() == ["None", "mild"]


def test_the_command_resumes_a_run():
    saltus(f"{FIT} price --directory run")
    first = saltus("predict model.saltus data.csv").stdout
    assert "already holds a run" in saltus(f"{FIT} price --directory run", succeeds=False).stderr
    saltus(f"{FIT} price --directory run --resume")
    assert saltus("predict model.saltus data.csv").stdout == first


def test_whole_groups_are_held_out():
    saltus(f"{FIT} price --group town --holdout 0.3")
    fit = sl.load("model.saltus")
    assert fit.assessment_.rows in TABLE.town.value_counts().tolist()
    assert "town" not in fit.feature_names_in_


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0, 1, 2], "classification"),
        ([3, 7, 42], "classification"),
        ([1.5, 9], "classification"),
        ([3, 4, 5, 6, 7], "regression"),
    ],
)
def test_the_task_follows_from_the_target(values, task):
    TABLE.assign(price=np.resize(values, 120)).to_csv("data.csv", index=False)
    assert f"Task: {task}" in saltus(f"{FIT} price --method map").stdout


@pytest.mark.parametrize(
    "option",
    [
        "--seed 1",
        "--drop age",
        "--weight area",
        "--error area",
        "--categorical garden",
        "--method hmc",
    ],
)
def test_every_option_changes_the_model(option):
    results = []
    for line in (f"{FIT} price", f"{FIT} price {option}"):
        saltus(line)
        results.append(saltus("predict model.saltus data.csv").stdout)
    assert results[0] != results[1]


def test_names_and_labels_stay_text():
    hostile = {"Hills": "=cmd()", "harbour": "<script>x</script>", "Old Town": "$a^$"}
    table = TABLE.rename(columns={"area": "<img src=x>", "ref": "@id"}).replace(hostile)
    table.assign(**{"@id": "+" + table["@id"] + "x"}).to_csv("data.csv", index=False)
    saltus(f"{FIT} town")
    output = predictions("predict model.saltus data.csv --keep @id")
    assert output.columns[0] == "'@id"
    assert output.iloc[0, 0] == "'+0000x"
    assert "'=cmd()" in set(output.label)
    saltus("report model.saltus")
    page = Path("model.html").read_text()
    assert "<script" not in page
    assert "<img src=x" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} cost", "no header with 'cost'"),
        ("fit absent.csv --target price", "No such file"),
        ("fit bad.csv --target price", "'area' has 'oops' at line 9"),
        (f"{FIT} price --drop absent", "no column 'absent'"),
        (f"{FIT} price --holdout 2", "--holdout"),
        (f"{FIT} price --method nonsense", "method must be one of"),
        (f"{FIT} ref", "too many for classes"),
        (f"{FIT} price --out data.csv", "would overwrite"),
        (f"{FIT} price --out absent/model", "no folder"),
        ("predict model.saltus bad.csv --out kept.csv", "'oops' at line 9"),
        ("predict model.saltus narrow.csv --out kept.csv", "lacks the column"),
        ("predict data.csv data.csv", "not a Saltus file"),
        ("report model.saltus --data bad.csv --out kept.csv", "'oops' at line 9"),
    ],
)
def test_an_error_is_one_message_and_damages_nothing(line, message):
    saltus(f"{FIT} price --method map")
    TABLE.assign(area=TABLE.area.astype(str).mask(TABLE.index == 7, "oops")).to_csv(
        "bad.csv", index=False
    )
    TABLE.drop(columns="area").to_csv("narrow.csv")
    Path("kept.csv").write_text("old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    error = saltus(line, succeeds=False).stderr
    assert message in error
    assert len(error.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("y", np.random.default_rng(0).poisson(3, 120).clip(max=8), "regression"),
        ("y", np.repeat([0, 1, 2, 3, 7], [70, 30, 14, 5, 1]), "regression"),
        ("visits", np.arange(120) % 9, "regression"),
        ("y", np.arange(120) % 10, "classification"),
        ("cover_type", np.repeat([1, 2, 3, 4], [70, 30, 15, 5]), "classification"),
    ],
)
def test_a_count_is_a_regression_and_numbered_classes_are_not(name, values, task):
    assert choose_task(pd.Series(values, name=name))[0] == task


def test_labels_stay_apart_if_the_inputs_or_the_user_tell_them_apart():
    TABLE.assign(
        gene=np.select([TABLE.area < 90, TABLE.area < 150], ["AA", "Aa"], "aa"),
        sign=np.resize(["+", "-"], 120),
    ).to_csv("data.csv", index=False)
    assert "'AA', 'Aa' and 'aa' are kept apart" in saltus(f"{FIT} gene --method map").stderr
    assert sl.load("model.saltus").classes_.tolist() == ["AA", "Aa", "aa"]
    saltus("report model.saltus --data data.csv")
    saltus(f"{FIT} sign --method map")
    assert sl.load("model.saltus").classes_.tolist() == ["+", "-"]
    TABLE.assign(gene=np.resize(["AA", "aa", "?"], 120)).to_csv("data.csv", index=False)
    saltus(f"{FIT} gene --method map --categorical gene")
    assert sl.load("model.saltus").classes_.tolist() == ["?", "AA", "aa"]


@pytest.mark.parametrize("values", [TABLE.price / 10, TABLE.garden.astype(int)])
def test_a_code_in_the_target_must_be_named(values):
    TABLE.assign(price=values.mask(TABLE.index < 20, -999)).to_csv("data.csv", index=False)
    fit = f"{FIT} price --method map"
    error = saltus(fit, succeeds=False).stderr
    assert "--missing -999" in error
    assert "--real -999" in error
    assert "Fitted 120 rows" in saltus(f"{fit} --real -999").stdout
    assert "Fitted 100 rows" in saltus(f"{fit} --missing Price=-999").stdout
    saltus("report model.saltus --data data.csv")
    assert "100 rows of data.csv" in Path("model.html").read_text()


def test_a_row_is_predicted_in_the_notation_of_the_training_file():
    area = [f"{25 * value:,.0f}".replace(",", ".") for value in TABLE.area]
    german = TABLE[["sold", "price"]].assign(area=area)
    german.to_csv("data.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    saltus(f"{FIT} price --method map")
    Path("same.csv").write_text("area;sold\n3.250;03/04/2021\n")
    Path("plain.csv").write_text("area;sold\n3250;2021-04-03\n")
    Path("other.csv").write_text('area,sold\n"3,250",04/03/2021\n')
    expected = saltus("predict model.saltus plain.csv").stdout
    assert saltus("predict model.saltus same.csv").stdout == expected
    assert saltus("predict model.saltus other.csv --decimal . --month-first").stdout == expected


def test_copies_of_training_rows_are_not_held_out():
    random = np.random.default_rng(0)
    flips = pd.DataFrame(random.normal(size=(200, 5))).assign(y=random.integers(2, size=200))
    pd.concat([flips] * 4).add_prefix("c").to_csv("data.csv", index=False)
    assert "600 of 800 rows are exact copies" in saltus(f"{FIT} cy --holdout 0.2").stderr
    assessment = sl.load("model.saltus").assessment_
    assert assessment.rows == assessment.confusion[:, 2].sum() == 40
    assert assessment.scores["accuracy"] < 0.75


def test_weights_are_relative_and_counts_are_not():
    TABLE.drop(columns="ref").assign(n=1000).to_csv("data.csv", index=False)
    fits = []
    for option in ("--drop", "--weight", "--counts"):
        saltus(f"{FIT} price {option} n")
        fits.append(sl.load("model.saltus").predictive(TABLE).epistemic_std)
    np.testing.assert_array_equal(fits[0], fits[1])
    assert fits[2].mean() < fits[0].mean() / 2


def test_a_closed_pipe_does_not_lose_the_fit():
    command = [sys.executable, "-m", "saltus", *FIT.split(), "price"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert sl.load("model.saltus").assessment_.target == "price"


def test_ctrl_c_saves_the_draws_so_far_beside_an_earlier_model(interrupted):
    Path("model.saltus").write_text("earlier")
    with interrupted():
        saltus(f"{FIT} price --effort 0.5", succeeds=False)
    assert Path("model.saltus").read_text() == "earlier"
    assert sl.load("model.partial.saltus").score(TABLE, TABLE.price) > 0.9


@pytest.mark.parametrize(
    ("options", "likelihood"),
    [
        ("n --exposure years", sl.likelihoods.NegativeBinomial()),
        ("n --trials years", sl.likelihoods.Binomial()),
        (
            "n --likelihood Hurdle-Poisson --drop years",
            sl.likelihoods.Hurdle(sl.likelihoods.Poisson()),
        ),
        ("years --upper until --likelihood weibull", sl.likelihoods.Weibull()),
        (
            "grade --order low --order mid --order high",
            sl.likelihoods.Ordinal(("low", "mid", "high")),
        ),
    ],
)
def test_a_likelihood_and_its_columns_from_file_to_report(options, likelihood):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.random(300), "years": random.integers(1, 30, 300)})
    table["n"] = random.binomial(table.years, table.x)
    if "until" in options:
        table["until"] = table.years.mask(table.years > 20, np.inf)
    if "grade" in options:
        table["grade"] = np.array(["low", "mid", "high"])[(3 * table.x).astype(int)]
    table.to_csv("data.csv", index=False)
    assert "Verdict:" in saltus(f"{FIT} {options} --holdout 0.2").stdout
    assert sl.load("model.saltus").likelihood_ == likelihood
    predicted = predictions("predict model.saltus data.csv")
    if "years" in options.split()[:3][2:]:
        assert np.corrcoef(predicted["mean"], table.n)[0, 1] > 0.9
        table.drop(columns="years").to_csv("other.csv", index=False)
        assert (
            "no column 'years'" in saltus("predict model.saltus other.csv", succeeds=False).stderr
        )
    saltus("report model.saltus --data data.csv")
    assert "checked on 300 held-out rows" in Path("model.html").read_text()
