"""Compares a value in a run's output with the one that a case expects."""

from typing import Any

YES = ("yes", "y", "true", "on", "是", "真", "对")
_NO = ("no", "n", "false", "off", "否", "假", "不是")


class Unquoted(str):
    """Text that had no quotes, so that its writer may have meant a boolean or a number: `Yes`, `.5`, `+5`."""

    __slots__ = ()


def fits(value: Any, wanted: Any) -> bool:
    """Returns whether an output value equals the expected one."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        return value.keys() == wanted.keys() and all(fits(value[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(value, list):
        return len(value) == len(wanted) and all(map(fits, value, wanted))
    if isinstance(wanted, Unquoted) and isinstance(value, bool):
        return wanted.casefold() in (YES if value else _NO)
    if isinstance(wanted, Unquoted) and isinstance(value, int | float):
        return _number_in(wanted) == value
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _number_in(text: str) -> float | None:
    """Returns the number in a text, or None for one with a comma or a unit, which is ambiguous."""
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None


def advice(value: Any, wanted: Any) -> str:
    """Returns what to add to a miss that may come from how the case is written."""
    if isinstance(value, str) and isinstance(wanted, int | float):
        return "; to expect text, put it in quotes"
    if isinstance(wanted, str) and isinstance(value, bool):
        return "; to expect a switch, write true or false without quotes"
    if isinstance(wanted, str) and isinstance(value, int | float):
        return "; to expect a number, write it as 1234.5, without quotes, commas or a unit"
    return ""
