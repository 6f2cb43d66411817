"""A file as people save it reads as the clean one does, or is refused with the line."""

import numpy as np
import pandas as pd
import pytest

from saltus import DataWarning
from saltus.tabular import cells
from saltus.tabular.encoder import Encoder
from saltus.tabular.files import Reading, read_table
from tests.estimators.tables import houses

TABLE = pd.concat(houses(40), axis=1)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


def inputs(path, **reading):
    table = read_table(path, ["price"], Reading(**reading))
    X = table.drop(columns="price")
    return np.c_[Encoder.fit(X).transform(X), cells.numbers(table["price"])]


def written(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def csv(frame=TABLE, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def grouped(value, marks):
    return f"{value:,.2f}".translate(str.maketrans(",.", marks))


VARIANTS = {
    "tabs": csv(sep="\t"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands": csv(TABLE.assign(income=[grouped(x, ",.") for x in TABLE.income])),
    "european thousands": csv(
        TABLE.assign(income=[grouped(x, ".,") + " \u20ac" for x in TABLE.income]),
        sep=";",
        decimal=",",
    ),
    "mark and windows lines": "\ufeff" + csv(lineterminator="\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "title": 'Sales; the "price" of houses, 2024\nprice\n,,\n' + CLEAN,
    "footnote": CLEAN + "\nSource: the land registry\n",
    "two files joined": CLEAN[: CLEAN.index("\n", 500) + 1]
    + CLEAN.split("\n")[0]
    + CLEAN[CLEAN.index("\n", 500) :],
    "reordered": csv(TABLE[TABLE.columns[::-1]]),
    "index and empty column": csv(TABLE.assign(blank=""), index=True),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "spaces": CLEAN.replace(",", " , "),
    "missing": csv(na_rep="N/A"),
    "dashes": csv(na_rep="-"),
    "case": CLEAN.replace("harbour", "HARBOUR ", 3)
    .replace("price", "Price")
    .replace("True", "yes")
    .replace("False", "No"),
    "full stop": CLEAN.replace("Hills", "Hills.", 1),
    "code fence": f"```csv\n{CLEAN}```\n",
    "wide letters": CLEAN.replace("Hills", "\uff28ills", 2),
    "day first": csv(date_format="%d/%m/%Y"),
    "month first": csv(date_format="%m/%d/%y"),
    "dotted dates": csv(date_format="%d.%m.%Y"),
    "named months": csv(date_format="%d %b %Y"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(variant, tmp_path):
    expected = np.c_[Encoder.fit(TABLE.iloc[:, :-1]).transform(TABLE), TABLE.price]
    np.testing.assert_array_equal(inputs(written(tmp_path, VARIANTS[variant])), expected)


def test_excel_parquet_and_compressed_files_read_as_csv_does(tmp_path):
    TABLE.to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"about": ["houses"]}).to_excel(book, sheet_name="notes")
        TABLE.to_excel(book, sheet_name="data", startrow=3, startcol=1, index=False)
    for name in ("table.csv.gz", "table.csv.zip"):
        TABLE.to_csv(tmp_path / name, index=False)
    for name in ("table.parquet", "table.xlsx", "table.csv.gz", "table.csv.zip"):
        np.testing.assert_array_equal(inputs(tmp_path / name), inputs(written(tmp_path, CLEAN)))


def test_another_encoding_is_named_or_given(tmp_path):
    (tmp_path / "table.csv").write_text(CLEAN.replace("Hills", "Hüls"), "cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        inputs(tmp_path / "table.csv")
    assert len(inputs(tmp_path / "table.csv", encoding="cp1252")) == 40


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'Title\n\nx,note,price\n1,"a\nb",2\n\n2,a,3\n3..,b,4\n',
            "'x' has '3..' at line 8, which is not a number",
        ),
        ("x,price\n1,2\n2,3,4\n", "more cells at line 3"),
        (
            "x,price\n01/02/2024,1\n03/04/2024,2\n",
            "line 2, which could have the day or the month first",
        ),
        ("x;price\n1,250;1\n2,500;2\n", "line 2, which could have a decimal comma"),
        ("x,X,price\n1,2,3\n", "two columns named 'X' at line 1"),
        ("x,cost\n1,2\n", r"no header with 'price'.*\['x', 'cost'\]"),
        ("x,price\n", "no rows"),
        ("", "no header"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        inputs(written(tmp_path, text))


def test_a_file_or_an_option_settles_a_doubtful_mark(tmp_path):
    for text, reading in (("x;price\n1,250;0,5\n", {}), ("x;price\n1,250;1\n", {"decimal": ","})):
        table = read_table(written(tmp_path, text), ["price"], Reading(**reading))
        assert cells.numbers(table["x"]) == [1.25]
    table = read_table(written(tmp_path, "x;price\n1.250;0,5\n"), ["price"], Reading())
    assert cells.numbers(table["x"]) == [1250]


def summed(frame, label):
    return f"{label},{frame.area.sum():.1f},{frame.price.sum():.0f}\n"


SALES = TABLE[["town", "area", "price"]]
HEADER = csv(SALES[:0])


@pytest.mark.parametrize(
    "text",
    [
        csv(SALES) + summed(SALES, "Total"),
        csv(SALES) + "\n" + summed(SALES, "Grand total:") + "Source: the land registry\n",
        csv(SALES) + "TOTAL,,\n",
        csv(SALES[["area", "town", "price"]]) + f"{SALES.area.sum()},Total,{SALES.price.sum()}\n",
        csv(SALES) + summed(SALES, "Sum") + f"Average,{SALES.area.mean()},{SALES.price.mean()}\n",
        HEADER
        + "".join(
            csv(part, header=False) + summed(part, "Subtotal") for part in (SALES[:9], SALES[9:])
        )
        + summed(SALES, "Total"),
    ],
)
def test_a_total_is_skipped_with_a_note(text, tmp_path):
    with pytest.warns(DataWarning, match=r"Line \d+ of .* sums up other rows"):
        read = inputs(written(tmp_path, text))
    np.testing.assert_array_equal(read, inputs(written(tmp_path, csv(SALES))))


@pytest.mark.parametrize("rows", [[39], [5, 20, 39]])
def test_a_category_named_total_is_data(rows, tmp_path):
    text = csv(SALES.assign(town=SALES.town.mask(SALES.index.isin(rows), "Total")))
    assert len(inputs(written(tmp_path, text))) == 40


def test_a_partitioned_folder_reads_as_one_file_does(tmp_path):
    table = TABLE.assign(year=TABLE.sold.dt.year, shop=np.resize(["01", "02"], 40))
    table = table.sort_values(["year", "shop"], ignore_index=True)
    table.to_parquet(tmp_path / "one.parquet")
    table.to_parquet(tmp_path / "parts", partition_cols=["year", "shop"])
    np.testing.assert_array_equal(inputs(tmp_path / "parts"), inputs(tmp_path / "one.parquet"))


def test_cells_keep_their_text_and_short_or_padded_rows_are_read(tmp_path):
    text = 'x,price\n"a\rb",1\nNA\n' + "c,2\n" * 200 + "d,3,,\n"
    table = read_table(written(tmp_path, text), ["price"], Reading())
    assert table.x[[2, 3, 204]].tolist() == ["a\rb", "NA", "d"]
    assert table.price.isna().sum() == 1


def test_one_column_may_have_decimal_commas(tmp_path):
    table = read_table(written(tmp_path, "price\n1,5\n2,25\n"), ["price"], Reading())
    assert cells.numbers(table["price"]).tolist() == [1.5, 2.25]
