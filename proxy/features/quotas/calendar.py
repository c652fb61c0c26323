"""The days and months that budgets and reports count by."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

UNTIL = "until-"
"""The start of the name of a period that is the life of an issued key. A day in UTC follows it."""
_KEPT_AFTER_A_LIFE = timedelta(days=3)


class Calendar:
    """Turns times into days of one time zone. It remembers the current day, since every call asks."""

    def __init__(self, time_zone: str) -> None:
        self._zone = ZoneInfo(time_zone)
        self._day, self._starts, self._ends = "", 0.0, 0.0

    def day(self, now: float) -> str:
        """Returns the day of a time, such as 2026-03-01. Its first seven characters are the month."""
        if not self._starts <= now < self._ends:
            today = datetime.fromtimestamp(now, self._zone).date()
            self._day, self._starts = today.isoformat(), now
            self._ends = datetime.combine(today + timedelta(days=1), time(), self._zone).timestamp()
        return self._day


def month_of(day: str) -> str:
    return day[:7]


def seconds_left_of(life: str, now: float) -> float:
    """Returns how long the accounts of a period that starts with `UNTIL` are still kept, and at least 1."""
    ends = datetime.fromisoformat(life.removeprefix(UNTIL)).replace(tzinfo=UTC) + _KEPT_AFTER_A_LIFE
    return max(1.0, ends.timestamp() - now)
