"""Dates and durations, in whatever form they come, as numbers of days."""

import calendar
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Vector

_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_MONTH = "(" + "|".join(f"{name[:3]}({name[3:]}|t?\\.?)" for name in calendar.month_name[1:]) + ")"
_ISO = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?([T ]{_CLOCK} ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?"
    r"|\d{4}-(0[1-9]|1[0-2]))"  # 1960-74 is a range of years, and so a label.
    r"(/\d{4}-\d\d-\d\d)?"  # The end of a week.
)
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])")
_DURATION = re.compile(rf"-?\d+ days?(,? \+?{_CLOCK})?")
_OTHER = re.compile(
    rf"(\d\d?([-/.]) ?\d\d?\2 ?(\d\d){{1,2}}|\d\d?/\d{{4}}|\d{{4}}-W\d\d|Q[1-4][- ]\d{{4}}"
    rf"|(\w+, )?(\d\d?(\.|st|nd|rd|th)?[- /]?)?{_MONTH}[- /]?(\d\d?\w*, | \d\d? )?(\d\d){{1,2}}"
    rf"|\d{{4}}[- ]{_MONTH})(,?[T ]{_CLOCK}.*)?",
    re.IGNORECASE,
)


def kind_of_text(text: str) -> str | None:
    """``"dates"`` or ``"durations"`` for text that spells one, even ambiguously."""
    if _DURATION.fullmatch(text):
        return "durations"
    return "dates" if any(form.fullmatch(text) for form in (_ISO, _QUARTER, _OTHER)) else None


def kind_of_dtype(dtype: Any) -> str | None:
    """The same for a column's type."""
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return "dates"
    return "durations" if dtype.kind == "m" else None


def days(column: Any) -> Vector:
    """Since the start of 1970 in UTC. A period counts from its start."""
    times = pd.Index(column)
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    if isinstance(times, pd.DatetimeIndex):
        times = times.tz_convert(None) if times.tz else times
        return (times.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return times.to_numpy() / np.timedelta64(1, "D")


def parsed_days(texts: Sequence[str], kind: str) -> Vector:
    """NaN for any spelling that does not put the year first."""
    if kind == "durations":
        lengths = [text if re.search("day|:.*:", text) else None for text in texts]
        return days(pd.to_timedelta(lengths, errors="coerce"))
    if len(texts) > 1 and all(map(_could_be_a_season, texts)):
        return np.full(len(texts), np.nan)
    return days(pd.to_datetime(list(map(_iso, texts)), format="ISO8601", utc=True, errors="coerce"))


def _could_be_a_season(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d", text)) and int(text[5:]) == int(text[2:4]) + 1


def _iso(text: str) -> str | None:
    if found := _QUARTER.fullmatch(text):
        return f"{found[1]}-{3 * int(found[2]) - 2:02}"
    return found[1].replace("UTC", "Z") if (found := _ISO.fullmatch(text)) else None
