"""Rego's time functions, which a WebAssembly module leaves to its host."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _moment(given: Any) -> datetime:
    nanoseconds, zone = given if isinstance(given, list) else (given, "")
    moment = _EPOCH + timedelta(microseconds=nanoseconds // 1000)
    return moment.astimezone(None if zone == "Local" else ZoneInfo(zone) if zone else UTC)


def _parse_rfc3339_ns(text: str) -> int:
    return (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1) * 1000


HOST_BUILTINS: dict[str, Callable[..., Any]] = {
    "time.now_ns": time.time_ns,
    "time.parse_rfc3339_ns": _parse_rfc3339_ns,
    "time.date": lambda given: list(_moment(given).timetuple()[:3]),
    "time.clock": lambda given: list(_moment(given).timetuple()[3:6]),
    "time.weekday": lambda given: _WEEKDAYS[_moment(given).weekday()],
}

CHANGING_BUILTINS = frozenset({"time.now_ns"})
"""A policy that uses one may answer the same input differently, so its decisions are not cached."""
