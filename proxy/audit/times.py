"""Converts between the times that people type and the timestamps in records."""

import re
from datetime import UTC, datetime, timedelta

AFTER_ALL = "9"
"""A string that sorts after every record's timestamp."""

_AGE = re.compile(r"([0-9]{1,6}) ?(s|m|min|h|d|w)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def bound(given: str | None, *, is_end: bool = False) -> str | None:
    """Parses a day, a time or an age into a timestamp that compares with a record's `time` as text.

    A time without a zone is UTC. With `is_end`, a day means the end of that day. Returns None for an empty
    text, and raises ValueError for a malformed one.
    """
    if not (text := (given or "").strip()):
        return None
    try:
        if age := _AGE.fullmatch(text):
            moment = datetime.now(UTC) - timedelta(seconds=int(age[1]) * _SECONDS[age[2]])
        else:
            is_whole_day = is_end and len(text) <= len("2027-01-31")
            moment = datetime.fromisoformat(text) + timedelta(days=is_whole_day)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        forms = "a day (2027-01-31), a time (2027-01-31T09:30+08:00) or an age (30m, 2h, 7d)"
        raise ValueError(f"{text!r} is not {forms}") from None
    return of_datetime(moment)


def of_datetime(moment: datetime) -> str:
    """Returns a UTC time as a record's timestamp."""
    return moment.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z"


def of_epoch(seconds: float) -> str:
    return of_datetime(datetime.fromtimestamp(seconds, UTC))


def now() -> str:
    return of_datetime(datetime.now(UTC))


def to_the_second(time: str) -> str:
    return time[: len("2027-01-31T09:30:00")] + "Z"
