"""Writes and reads times in Go's layouts, which show how `Mon Jan 2 15:04:05 MST 2006` would look."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECOND = 10**9
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_NAMED = {
    "ANSIC": "Mon Jan _2 15:04:05 2006",
    "UnixDate": "Mon Jan _2 15:04:05 MST 2006",
    "RubyDate": "Mon Jan 02 15:04:05 -0700 2006",
    "RFC822": "02 Jan 06 15:04 MST",
    "RFC822Z": "02 Jan 06 15:04 -0700",
    "RFC850": "Monday, 02-Jan-06 15:04:05 MST",
    "RFC1123": "Mon, 02 Jan 2006 15:04:05 MST",
    "RFC1123Z": "Mon, 02 Jan 2006 15:04:05 -0700",
    "RFC3339": "2006-01-02T15:04:05Z07:00",
    "RFC3339Nano": "2006-01-02T15:04:05.999999999Z07:00",
}
_ELEMENT = re.compile(
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|002|0[1-6]|15|2006|__2|_2(?!006)|[1-5]|PM|pm"
    r"|[-Z]07(?::00:00|0000|:00|00)?|[.,](?:0+|9+)(?![0-9]))"
)
_ONE_OR_TWO = r"\d\d?+"
_NUMBERS = {
    "2006": ("year", "04", r"\d{4}"),
    "06": ("short_year", "02", r"\d\d"),
    "01": ("month", "02", r"\d\d"),
    "1": ("month", "", _ONE_OR_TWO),
    "02": ("day", "02", r"\d\d"),
    "2": ("day", "", _ONE_OR_TWO),
    "_2": ("day", "2", r" ?\d\d?+"),
    "002": ("day_of_year", "03", r"\d{3}"),
    "__2": ("day_of_year", "3", r" {0,2}\d{1,3}+"),
    "15": ("hour", "02", _ONE_OR_TWO),
    "03": ("short_hour", "02", r"\d\d"),
    "3": ("short_hour", "", _ONE_OR_TWO),
    "04": ("minute", "02", r"\d\d"),
    "4": ("minute", "", _ONE_OR_TWO),
    "05": ("second", "02", r"\d\d"),
    "5": ("second", "", _ONE_OR_TWO),
}
"""The elements that are numbers, each with its field, its format and the pattern that reads it."""
_WORDS = {
    "January": _MONTH_NAMES,
    "Jan": tuple(each[:3] for each in _MONTH_NAMES),
    "Monday": WEEKDAYS,
    "Mon": tuple(each[:3] for each in WEEKDAYS),
}
_ANY_FRACTION = r"(?:[.,]\d++)?+"
_ZONE_NAME = r"UTC|ChST|MeST|GMT(?:[+-](?:2[0-3]|[01]?\d))?|[+-](?:2[0-3]|[01]?\d)|WITA|[A-Z]{3,4}T|[A-Z]{3}"


def nanoseconds_of(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(seconds=1) * SECOND


def written(moment: datetime, nanoseconds: int, layout: str) -> str:
    """Returns a moment, with the nanoseconds past its second, in a layout or in the layout of that name."""
    return _ELEMENT.sub(lambda found: _written(found[0], moment, nanoseconds), _NAMED.get(layout, layout))


def _written(element: str, moment: datetime, nanoseconds: int) -> str:
    if element in _NUMBERS:
        field, form, _ = _NUMBERS[element]
        derived = {"short_year": moment.year % 100, "short_hour": moment.hour % 12 or 12}
        derived["day_of_year"] = moment.timetuple().tm_yday
        return format(derived[field] if field in derived else getattr(moment, field), form)
    if element in _WORDS:
        return _WORDS[element][moment.month - 1 if element[0] == "J" else moment.weekday()]
    if element in ("PM", "pm"):
        return element if moment.hour >= 12 else {"PM": "AM", "pm": "am"}[element]
    if element == "MST":
        return moment.tzname() or ""
    if element[0] in ".,":
        fraction = element[0] + f"{nanoseconds:09}"[: len(element) - 1]
        return fraction if element[1] == "0" else fraction.rstrip("0").rstrip(".,")
    offset = (moment.utcoffset() or timedelta()) // timedelta(seconds=1)
    if element[0] == "Z" and not offset:
        return "Z"
    parts = (abs(offset) // 3600, abs(offset) // 60 % 60, abs(offset) % 60)[
        : len(element.replace(":", "")) // 2
    ]
    return "+-"[offset < 0] + (":" * (":" in element)).join(f"{each:02}" for each in parts)


@lru_cache(32)
def _reader(layout: str) -> tuple[re.Pattern[str], list[str]]:
    """Returns the pattern of a layout, and the element that each of its groups reads."""
    pieces = _ELEMENT.split(layout)
    pattern, elements = _literal(pieces[0]), []
    for at in range(1, len(pieces), 2):
        element, following = pieces[at], "".join(pieces[at + 2 : at + 3])
        pattern += f"({_pattern_of(element)})"
        elements.append(element)
        if element in ("05", "5") and not following.startswith((".", ",")):  # A fraction may always follow.
            pattern += f"({_ANY_FRACTION})"
            elements.append(".9")
        pattern += _literal(pieces[at + 1])
    return re.compile(pattern, re.ASCII), elements


def _literal(text: str) -> str:
    return r"(?: ++|\Z)".join(map(re.escape, re.split(" +", text)))


def _pattern_of(element: str) -> str:
    if element in _NUMBERS:
        return _NUMBERS[element][2]
    if element in _WORDS:
        return f"(?i:{'|'.join(_WORDS[element])})"
    if element[0] in ".,":
        return _ANY_FRACTION if element[1] == "9" else rf"[.,]\d{{{len(element) - 1}}}"
    if element[0] in "-Z":
        return "Z|" * (element[0] == "Z") + "[+-]" + re.sub("[07]", r"\\d", element[1:])
    return {"PM": "[AP]M", "pm": "[ap]m", "MST": _ZONE_NAME}[element]


def parse(layout: str, text: str) -> int:
    """Returns the nanoseconds of a time. As in Go, a zone's name is read as UTC."""
    pattern, elements = _reader(_NAMED.get(layout, layout))
    if (found := pattern.fullmatch(text)) is None:
        raise ValueError("the time does not fit the layout")
    fields: dict[str, int] = {}
    for element, given in zip(elements, found.groups(), strict=True):
        fields |= _fields_in(element, given)
    hour = fields.get("hour", 0)
    if "is_afternoon" in fields and hour <= 12:
        hour = hour % 12 + 12 * fields["is_afternoon"]
    day = datetime(fields.get("year", 0), fields.get("month", 1), fields.get("day", 1), tzinfo=UTC)
    if "day_of_year" in fields:
        day = day.replace(month=1, day=1) + timedelta(days=fields["day_of_year"] - 1)
        if any(
            fields.get(each, getattr(day, each)) != getattr(day, each) for each in ("year", "month", "day")
        ):
            raise ValueError("the day of the year does not fit the date")
    moment = day.replace(hour=hour, minute=fields.get("minute", 0), second=fields.get("second", 0))
    return nanoseconds_of(moment) - fields.get("offset", 0) * SECOND + fields.get("nanoseconds", 0)


def _fields_in(element: str, given: str) -> dict[str, int]:
    if element in _NUMBERS:
        field, number = _NUMBERS[element][0], int(given)
        if field == "short_year":
            return {"year": number + (1900 if number >= 69 else 2000)}
        if field == "short_hour" and number > 12:
            raise ValueError("the hour is out of range")
        return {field.removeprefix("short_"): number}
    if element in ("January", "Jan"):
        return {"month": _WORDS[element].index(given.title()) + 1}
    if element in ("PM", "pm"):
        return {"is_afternoon": given == element}
    if element[0] in ".,":
        return {"nanoseconds": int(given[1:10].ljust(9, "0"))}
    if element[0] in "-Z" and given != "Z":
        digits = given[1:].replace(":", "").ljust(6, "0")
        hours, minutes, seconds = (int(digits[at : at + 2]) for at in (0, 2, 4))
        if hours > 24 or minutes > 60 or seconds > 60:
            raise ValueError("the offset is out of range")
        return {"offset": (hours * 3600 + minutes * 60 + seconds) * (-1 if given[0] == "-" else 1)}
    return {}
