"""One instant is one input, and every kind of time is a time."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from saltus.tabular import times
from saltus.tabular.columns import Column
from saltus.tabular.encoder import Encoder

HOURS = pd.to_timedelta(np.random.default_rng(0).integers(24 * 700, size=200), "h")
INSTANTS = pd.Series(pd.Timestamp("2022-01-01", tz="UTC") + HOURS)
SPANS = pd.Series(HOURS / 701).dt.floor("min")


def table(column):
    return pd.DataFrame({"when": column})


def arrow(values, kind=None):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


def seconds(*texts):
    return [pd.Timestamp(text).timestamp() for text in texts]


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York", "Australia/Adelaide"])
@pytest.mark.parametrize("written", [lambda t: t, lambda t: t.astype(str), arrow])
def test_an_instant_is_read_on_the_clock_of_the_training_zone(zone, written):
    encoder = Encoder.fit(table(written(INSTANTS.dt.tz_convert(zone))))
    later = (INSTANTS + pd.Timedelta(days=900)).dt.tz_convert(zone)
    local = later.dt.tz_localize(None)
    expected = Encoder.fit(table(INSTANTS.dt.tz_convert(zone).dt.tz_localize(None)))
    for spelling in (
        later,
        local,
        local.astype(str),
        later.astype(str),
        later.dt.tz_convert("Europe/Paris"),
        later.dt.tz_convert("Asia/Kolkata").astype(object),
        later.dt.tz_convert("UTC").dt.strftime("%Y%m%dT%H%M%SZ"),
        later.dt.tz_convert("America/Lima").dt.strftime("%a, %d %b %Y %I:%M %p %z"),
        arrow(later.dt.tz_convert("UTC")),
    ):
        np.testing.assert_array_equal(
            encoder.transform(table(spelling)), expected.transform(table(local))
        )


def test_offsets_that_fit_no_zone_are_read_in_utc():
    mixed = [str(t.tz_convert(("Asia/Tokyo", "America/Lima")[i % 2])) for i, t in INSTANTS.items()]
    assert Encoder.fit(table(mixed)).describe()["when"].startswith("date in UTC")


def test_of_zones_that_fit_the_offsets_the_one_that_later_went_its_own_way_is_not_taken():
    written = INSTANTS.dt.tz_convert("America/Santiago").astype(str)
    (column,) = Encoder.fit(table(written)).columns
    assert column.seconds(pd.Series(["2026-07-01 16:00Z"])).tolist() == seconds("2026-07-01 12:00")


def test_a_model_with_no_zone_does_not_guess_one():
    encoder = Encoder.fit(table(INSTANTS.dt.tz_localize(None)))
    with pytest.raises(ValueError, match="fitted on times without one"):
        encoder.transform(table(INSTANTS.dt.tz_convert("Asia/Tokyo")))


def test_a_column_of_format_1_drops_a_typed_zone_and_converts_a_written_one():
    old, noon = Column(0, "date", legacy=True), pd.Series([pd.Timestamp("2024-01-15 12:00+09:00")])
    assert old.seconds(noon).tolist() == seconds("2024-01-15 12:00")
    assert old.seconds(noon.astype(str)).tolist() == seconds("2024-01-15 03:00")


MONTHS = INSTANTS.dt.tz_localize(None).dt.to_period("M")
CLOCKS = pd.Timestamp("2020-01-01") + SPANS


@pytest.mark.parametrize(
    ("column", "kind", "reference"),
    [
        (MONTHS, "date", MONTHS.dt.start_time),
        (MONTHS.astype(str), "date", MONTHS.dt.start_time),
        (MONTHS.dt.strftime("%b %Y"), "date", MONTHS.dt.start_time),
        (MONTHS.dt.strftime("%m/%Y"), "date", MONTHS.dt.start_time),
        (MONTHS.dt.asfreq("Q"), "date", MONTHS.dt.asfreq("Q").dt.start_time),
        (MONTHS.dt.asfreq("W"), "date", MONTHS.dt.asfreq("W").dt.start_time),
        (arrow(MONTHS.dt.start_time.dt.date, pa.date32()), "date", MONTHS.dt.start_time),
        (CLOCKS.dt.strftime("%H:%M"), "time", SPANS),
        (CLOCKS.dt.strftime("%I:%M:%S %p"), "time", SPANS),
        (arrow(CLOCKS.dt.time), "time", SPANS),
        (arrow(SPANS), "duration", SPANS),
        ((-40 * SPANS).astype(str), "duration", -40 * SPANS),
        (pd.Series([span.isoformat() for span in 40 * SPANS]), "duration", 40 * SPANS),
        (pd.Series(["25:30", "01:00"]), "duration", pd.to_timedelta(pd.Series(["25.5h", "1h"]))),
    ],
)
def test_every_kind_of_time_is_read_as_its_seconds(column, kind, reference):
    (read,) = Encoder.fit(table(column)).columns
    origin = pd.Timestamp("1970-01-01") if kind == "date" else pd.Timedelta(0)
    assert read.kind == kind
    np.testing.assert_array_equal(read.seconds(column), (reference - origin).dt.total_seconds())


def test_months_have_no_day_of_the_week_and_seasons_are_no_months():
    assert Encoder.fit(table(MONTHS)).columns[0].cycles == ("year",)
    for words in (["2010-11", "2011-12", "2012-13"], ["1 day", "2 days", "1 week"]):
        assert Encoder.fit(table(words * 3)).describe()["when"] == "category of 3 values"


def test_the_order_of_day_and_month_comes_from_the_model_and_never_from_other_rows():
    (column,) = Encoder.fit(table(["25/12/2023", "01/02/2024", "03/01/2024"])).columns
    read = column.seconds(pd.Series(["03/04/2024", "2024-04-03", "3 April 2024"]))
    assert read.tolist() == seconds("2024-04-03") * 3
    with pytest.raises(ValueError, match=r"'03/04/2024'.*expected order"):
        column.seconds(pd.Series(["03/04/2024", "12/25/2024"]))
    beside = pd.Series(["03/04/2024", "25/12/2024"])
    with pytest.raises(ValueError, match="--day-first"):
        times.as_written(beside, times.stamps(beside), None)
