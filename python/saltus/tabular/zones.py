"""Time zones, by an IANA name such as ``Europe/Berlin`` or by an offset such as ``+09:00``."""

import zoneinfo
from collections import Counter
from datetime import datetime

import numpy as np
import pandas as pd

# Dozens of zones share each rule of daylight saving. These are the names that users know them by.
_FAMILIAR = (
    "Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Chicago",
    "America/Denver", "America/Los_Angeles", "Australia/Sydney", "Pacific/Auckland",
)  # fmt: skip
_MONTH = 30 * 86400.0
_FARTHEST = 9e9  # seconds from 1970; a zone's rules overflow near the year 9999


def offsets(zone: str, instants: np.ndarray) -> np.ndarray:
    """Seconds east of UTC at these instants, which are in seconds since 1970."""
    try:
        rules = datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else zoneinfo.ZoneInfo(zone)
    except zoneinfo.ZoneInfoNotFoundError:
        raise ValueError(f"This machine has no time zone {zone}. Install tzdata.") from None
    whole = np.floor(instants.clip(-_FARTHEST, _FARTHEST)).astype(np.int64)
    local = pd.DatetimeIndex(whole.astype("datetime64[s]"), tz="UTC").tz_convert(rules)
    return local.tz_localize(None).to_numpy().astype(np.int64) - whole


def infer(instants: np.ndarray, written: np.ndarray) -> str:
    """A zone that has the written offset at each instant, or UTC if there is none."""
    if np.ptp(written) == 0:
        hours, minutes = divmod(abs(int(written[0])) // 60, 60)
        return f"{'-' if written[0] < 0 else '+'}{hours:02}:{minutes:02}" if written[0] else "UTC"
    # One instant for each offset rules out most zones at little cost.
    few = np.unique(written, return_index=True)[1]

    def fits(zone: str) -> bool:
        return all(np.array_equal(offsets(zone, instants[at]), written[at]) for at in (few, ...))

    if familiar := next(filter(fits, _FAMILIAR), None):
        return familiar
    # Zones that agree on these instants may part later. The course that most take is the best bet.
    later = instants.max() + _MONTH * np.arange(120)
    found = filter(fits, sorted(name for name in zoneinfo.available_timezones() if "/" in name))
    courses = {zone: offsets(zone, later).tobytes() for zone in found}
    votes = Counter(courses.values())
    return max(courses, key=lambda zone: votes[courses[zone]], default="UTC")
