"""Rego's `time` built-ins. A time is a number of nanoseconds, alone or in an array with its zone."""

import calendar
import re
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from proxy.policy.builtins import Builtins, time_layouts
from proxy.policy.builtins.time_layouts import EPOCH, SECOND, WEEKDAYS
from proxy.policy.builtins.values import integer, string

_HOUR = 3600 * SECOND
_UNITS = {"ns": 1, "us": 1000, "\u00b5s": 1000, "\u03bcs": 1000, "ms": 10**6, "s": SECOND, "m": 60 * SECOND}
_UNITS |= {"h": _HOUR, "d": 24 * _HOUR, "w": 7 * 24 * _HOUR, "y": 365 * 24 * _HOUR}
_SPAN = re.compile(r"(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?([^0-9.]+)")


def _parts(given: Any) -> tuple[int, str, str]:
    """Returns the nanoseconds, the zone and the layout."""
    nanoseconds, *rest = given if isinstance(given, list) else [given]
    zone, layout = [*rest, "", ""][:2]
    return integer(nanoseconds), string(zone), string(layout)


def _in_zone(nanoseconds: int, zone: str) -> datetime:
    moment = EPOCH + timedelta(seconds=nanoseconds // SECOND)
    return moment.astimezone(None if zone == "Local" else UTC if zone in ("", "UTC") else ZoneInfo(zone))


def _moment(given: Any) -> datetime:
    return _in_zone(*_parts(given)[:2])


def _add_date(given: Any, years: Any, months: Any, days: Any) -> int:
    """Adds as Go does: a day that the month lacks runs over into the next month."""
    nanoseconds, zone, _ = _parts(given)
    start = _in_zone(nanoseconds, zone)
    year, month = divmod((start.year + integer(years)) * 12 + start.month - 1 + integer(months), 12)
    wall = start.replace(year, month + 1, 1, tzinfo=UTC) + timedelta(days=start.day - 1 + integer(days))
    # Where the clocks change, a wall time is missing or occurs twice. Two look-ups choose as Go does.
    moment = wall
    for _ in range(2):
        offset = _in_zone(time_layouts.nanoseconds_of(moment), zone).utcoffset()
        moment = wall - (offset or timedelta())
    return integer(time_layouts.nanoseconds_of(moment) + nanoseconds % SECOND)


def _diff(first: Any, second: Any) -> list[int]:
    """Returns the years, months, days, hours, minutes and seconds between two times, in the first's zone."""
    (one, zone, _), other = _parts(first), _parts(second)
    _in_zone(*other[:2])
    early, late = (_in_zone(each, zone).timetuple()[:6] for each in sorted((one, other[0])))
    spans = [end - start for start, end in zip(early, late, strict=True)]
    sizes = (0, 12, calendar.monthrange(*early[:2])[1], 24, 60, 60)
    for place in range(5, 0, -1):
        if spans[place] < 0:
            spans[place] += sizes[place]
            spans[place - 1] -= 1
    return spans


def _parse_duration_ns(text: Any) -> int:
    spans = text[1:] if string(text).startswith(("+", "-")) else text
    total, at = 0, 0
    while spans != "0" and (at == 0 or at < len(spans)):
        if (found := _SPAN.match(spans, at)) is None:
            raise ValueError("not a duration")
        whole, fraction, unit = found.groups("")
        total += int(whole + fraction) * _UNITS[unit] // 10 ** len(fraction)
        total, at = integer(total - 1) + 1, found.end()
    return integer(-total if text.startswith("-") else total)


def _format(given: Any) -> str:
    nanoseconds, zone, layout = _parts(given)
    return time_layouts.written(_in_zone(nanoseconds, zone), nanoseconds % SECOND, layout or "RFC3339Nano")


BUILTINS: Builtins = {
    "time.add_date": _add_date,
    "time.clock": lambda given: list(_moment(given).timetuple()[3:6]),
    "time.date": lambda given: list(_moment(given).timetuple()[:3]),
    "time.diff": _diff,
    "time.format": _format,
    "time.parse_duration_ns": _parse_duration_ns,
    "time.parse_ns": lambda layout, text: integer(time_layouts.parse(string(layout), string(text))),
    "time.parse_rfc3339_ns": lambda text: integer(time_layouts.parse("RFC3339", string(text))),
    "time.weekday": lambda given: WEEKDAYS[_moment(given).weekday()],
}
