"""Reads dates, periods, times of day and durations, as seconds. Each cell is read by itself."""

import contextlib
import functools
import re
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from saltus.tabular import cells, zones

DAY = 86400.0
_EPOCH = datetime(1970, 1, 1)
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
_OFFSET = r"(z|utc|gmt)? ?(?:([-+])(\d\d?):?(\d\d)?(?::(\d\d))?)?"
_STAMP = re.compile(rf"(.{{4,40}}?)(?:(?:t|,? |,? at ){_CLOCK} ?{_OFFSET})?")
_SIGNED_CLOCK = re.compile(rf"(-?){_CLOCK}")
_DURATION = re.compile(r"-?\d+ days?(?:,? \+?\d+:\d\d:[\d.]+)?|-?p(?=.*\d[dhms])[\d.dthms]+")
_SHORT_ISO = re.compile(r"^(\d{4}-?\d\d-?\d\d)[t ](\d\d)(\d\d)?(\d\d)?(?=$|[-+z.])")
_DECORATION = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b"
    r"|(?<=-\d\d)/\d{4}-\d\d-\d\d$"  # the end of a week, as pandas writes that period
)
_DAYS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_PERIODS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y")
# Outside these years, 1234-05 is more likely a code than a month.
_PERIOD_YEARS = range(1600, 2300)


def _midnight(text: str, formats: tuple[str, ...], years: range = range(10_000)) -> float:
    for format in formats:
        with contextlib.suppress(ValueError):
            if (day := datetime.strptime(text, format)).year in years:
                return (day - _EPOCH).total_seconds()
    return np.nan


def _day(text: str) -> tuple[float, float]:
    """With the day first and with the month first. A period is its first day."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", _DECORATION.sub("", text))
    if quarter := re.fullmatch(r"(\d{4})[- ]?q([1-4])|q([1-4])[- /](\d{4})", text):
        text = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2}"
    spaced = re.sub("[-/., ]+", " ", text)
    if re.fullmatch(r"\d\d? \d\d? (\d\d){1,2}", spaced):
        day_first = _midnight(spaced, ("%d %m %Y", "%d %m %y"))
        # Nobody writes the month first between points.
        return day_first, day_first if "." in text else _midnight(spaced, ("%m %d %Y", "%m %d %y"))
    if not re.fullmatch(r"(?:(?:\d{1,4}|[a-z]{3,9}) ){0,2}\d{1,4}", spaced):
        return np.nan, np.nan
    whole = spaced.count(" ") == 2
    seconds = _midnight(spaced, _DAYS) if whole else _midnight(spaced, _PERIODS, _PERIOD_YEARS)
    return seconds, seconds


def _clock(hour: str, minute: str | None, second: str | None, half: str | None = None) -> float:
    hours = int(hour) if half is None else int(hour) % 12 + 12 * (half == "p")
    return 3600 * hours + 60 * int(minute or 0) + float((second or "0").replace(",", "."))


def _stamp(text: str, day: Callable[[str], tuple[float, float]]) -> tuple[float, float, float]:
    text = _SHORT_ISO.sub(lambda m: f"{m[1]}t{m[2]}:{m[3] or '00'}:{m[4] or '00'}", text)
    if not (parts := _STAMP.fullmatch(text)) or int(parts[2] or 0) > 24:
        return np.nan, np.nan, np.nan
    clock = _clock(*parts.group(2, 3, 4, 5)) if parts[2] else 0.0
    offset = 0.0 if parts[6] else np.nan
    if parts[7]:
        offset = _clock(*parts.group(8, 9, 10)) * (-1 if parts[7] == "-" else 1)
    day_first, month_first = day(parts[1])
    return day_first + clock, month_first + clock, offset


class Stamps(NamedTuple):
    """A column's dates as written, in seconds since 1970, and NaN where an order gives none."""

    day_first: np.ndarray
    month_first: np.ndarray
    offset: np.ndarray  # seconds east of UTC, and NaN where none is given
    unread: np.ndarray  # marks cells that are neither a date nor a gap

    def only_with(self, day_first: bool) -> np.ndarray:
        """Marks the cells that show their order to be this one."""
        this, other = self[:2] if day_first else self[1::-1]
        return np.isnan(other) & ~np.isnan(this)


def _seconds(column: pd.Series) -> np.ndarray:
    elapsed = column.dt.tz_localize(None) - pd.Timestamp(_EPOCH).as_unit("s")
    return elapsed.dt.total_seconds().to_numpy()


def stamps(column: pd.Series) -> Stamps:
    column = cells.native(column)
    if isinstance(column.dtype, pd.StringDtype):
        # Arrow reads ISO dates with no offset many times faster than the loop below.
        with contextlib.suppress(pa.ArrowInvalid):
            column = pa.array(column.array).cast(pa.timestamp("us")).to_pandas()
    if types.is_datetime64_any_dtype(column):
        clock = _seconds(column)
        utc = np.nan if column.dt.tz is None else _seconds(column.dt.tz_convert("UTC"))
        return Stamps(clock, clock, np.round(clock - utc), np.zeros(len(clock), dtype=bool))
    index, texts = cells.texts(column)
    day = functools.cache(_day)
    day_first, month_first, offset = np.array([_stamp(text, day) for text in texts]).T[:, index]
    filled = np.array(list(map(bool, texts)))[index]
    return Stamps(
        day_first, month_first, offset, filled & np.isnan(np.fmax(day_first, month_first))
    )


def own_order(column: pd.Series, read: Stamps) -> bool | None:
    """Whether the day comes first, if the column shows it. It must not show both orders."""
    days, months = read.only_with(True), read.only_with(False)
    if days.any() and months.any():
        fewer = months if days.sum() >= months.sum() else days
        cells.refuse(column, fewer, "is not a date like the others")
    return bool(days.any()) if days.any() or months.any() else None


def as_written(column: pd.Series, read: Stamps, day_first: bool | None) -> np.ndarray:
    """The time on each cell's own clock. ``day_first`` decides only cells like 03/04/2024."""
    if read.unread.any():
        cells.refuse(column, read.unread, f"is not a date like the others. {cells.MEND}")
    doubtful = np.abs(read.day_first - read.month_first) > 0
    if doubtful.any() and (day_first is None or read.only_with(not day_first).any()):
        why = "" if day_first is None else ", as other cells do not have the expected order"
        advice = "Write dates as 2024-12-31, or give the command --day-first or --month-first"
        cells.refuse(column, doubtful, f"could have the day or the month first{why}. {advice}")
    first, second = read[:2] if day_first else read[1::-1]
    return np.where(np.isnan(first), second, first)


def own_zone(column: pd.Series, clock: np.ndarray, offset: np.ndarray) -> str | None:
    """The zone of a column's type, or else one that explains its offsets."""
    rules = getattr(cells.native(column).dtype, "tz", None)
    if name := getattr(rules, "key", None) or getattr(rules, "zone", None):
        return name
    known = ~np.isnan(clock - offset)
    return zones.infer((clock - offset)[known], offset[known]) if known.any() else None


def in_zone(
    column: pd.Series, clock: np.ndarray, offset: np.ndarray, zone: str | None
) -> np.ndarray:
    """The time on the zone's clock. A time with no offset is on that clock already."""
    known = ~np.isnan(clock - offset)
    if zone is None and (foreign := known & (offset != 0)).any():
        cells.refuse(
            column,
            foreign,
            "has a time zone, but the model was fitted on times without one. Give the local time "
            "alone, or fit on times with their zone",
        )
    if zone is None or not known.any():
        return clock
    local = clock.copy()
    local[known] += zones.offsets(zone, (clock - offset)[known]) - offset[known]
    return local


def _span(text: str) -> float:
    if parts := _SIGNED_CLOCK.fullmatch(text):
        return _clock(*parts.group(2, 3, 4, 5)) * (-1 if parts[1] else 1)
    if _DURATION.fullmatch(text):
        # Python writes "-1 day, 23:00:00" for what pandas writes as "-1 days +23:00:00".
        written = text.upper() if "p" in text else text.replace(", ", " +" if "-" in text else " ")
        with contextlib.suppress(ValueError):
            return pd.Timedelta(written).total_seconds()
    return np.nan


def spans(column: pd.Series, bare_seconds: bool) -> np.ndarray:
    """The seconds of durations, or since midnight. A plain number may stand for seconds."""
    column = cells.native(column)
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds().to_numpy()
    index, texts = cells.texts(column)
    seconds = np.array([_span(text) for text in texts])
    if bare_seconds:
        plain = pd.to_numeric(np.array(texts, dtype=object), errors="coerce")
        seconds = np.where(np.isnan(seconds), plain, seconds)
    if (unread := ~np.isfinite(seconds) & np.array(list(map(bool, texts)))).any():
        cells.refuse(column, unread[index], f"is not a time like the others. {cells.MEND}")
    return seconds[index]


def kind_of(texts: list[str], shares: np.ndarray) -> str | None:
    """``"date"``, ``"time"`` or ``"duration"``, if most rows of these folded texts are that."""
    seconds = np.array([_span(text) for text in texts])
    has_clock = np.array([":" in text for text in texts])
    timed = ~np.isnan(seconds)
    # Beside "1 week", "2 days" is a category and not a duration with a slip.
    if timed.any() and (timed[shares > 0].all() or shares[timed & has_clock].sum() > 0.5):
        clocks = all(_SIGNED_CLOCK.fullmatch(texts[at]) for at in np.flatnonzero(timed))
        within = seconds[timed].min() >= 0 and seconds[timed].max() <= DAY
        return "time" if clocks and within else "duration"
    day = functools.cache(_day)
    dated = ~np.isnan([_stamp(text, day)[:2] for text in texts]).all(axis=1)
    # Beside the season 2012-13, 2011-12 is no month.
    seasons = any(re.fullmatch(r"\d{4}[-/]\d\d", texts[at]) for at in np.flatnonzero(~dated))
    return "date" if shares[dated].sum() > 0.5 and not seasons else None
