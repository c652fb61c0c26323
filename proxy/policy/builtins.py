"""Rego's time functions, which a WebAssembly module leaves to its host."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# This is the format as Go reads it, which is narrower than the ISO 8601 that Python takes.
_RFC3339 = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d?:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:\d\d)", re.ASCII)


def _int64(number: Any) -> int:
    if type(number) not in (int, float) or number % 1 or not -(2**63) <= number < 2**63:
        raise ValueError("a time must be a whole number of nanoseconds that fits 64 bits")
    return int(number)


def _moment(given: Any) -> datetime:
    parts = given if isinstance(given, list) else [given]
    nanoseconds, zone = [*parts, ""] if len(parts) == 1 else parts
    moment = _EPOCH + timedelta(microseconds=_int64(nanoseconds) // 1000)
    return moment.astimezone(None if zone == "Local" else UTC if zone == "" else ZoneInfo(zone))


def _parse_rfc3339_ns(text: str) -> int:
    if (match := _RFC3339.fullmatch(text)) is None:
        raise ValueError("not a time in the form of RFC 3339")
    day, clock, fraction, offset = match.groups("")
    seconds = (datetime.fromisoformat(f"{day}T{clock:0>8}{offset}") - _EPOCH) // timedelta(seconds=1)
    return _int64(seconds * 10**9 + int(f"{fraction[:9]:0<9}"))


HOST_BUILTINS: dict[str, Callable[..., Any]] = {
    "time.parse_rfc3339_ns": _parse_rfc3339_ns,
    "time.date": lambda given: list(_moment(given).timetuple()[:3]),
    "time.clock": lambda given: list(_moment(given).timetuple()[3:6]),
    "time.weekday": lambda given: _WEEKDAYS[_moment(given).weekday()],
}

CHANGING_BUILTINS = frozenset({"time.now_ns"})
"""The built-ins with which one input can get different decisions, so that none may be cached."""
