"""Rego's values in Python, and their text. Sets stay sets, and numbers keep every digit."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

MAX_GENERATED = 65536
"""The most items that a built-in generates from a range."""


class Number(Decimal):
    """A number with a fraction or an exponent, which remembers how it was written."""

    literal: str

    def __new__(cls, literal: str) -> "Number":
        number = super().__new__(cls, literal)
        number.literal = literal
        return number


class Set(tuple[Any, ...]):
    """A set in Rego's order. Its items may be arrays or objects, which Python's sets cannot hold."""

    def __new__(cls, items: Iterable[Any] = ()) -> "Set":
        distinct = {order_of(each): each for each in items}
        return super().__new__(cls, (distinct[key] for key in sorted(distinct)))


def order_of(value: Any) -> tuple[Any, ...]:
    """Returns a key that orders and equates values as Rego does. To Python, true would equal 1."""
    match value:
        case None:
            return (0,)
        case bool():
            return 1, value
        case str():
            return 3, value
        case list():
            return 4, *map(order_of, value)
        case dict():
            return 5, *sorted((order_of(key), order_of(each)) for key, each in value.items())
        case Set():
            return 6, *map(order_of, value)
    return 2, value


def string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("not a string")
    return value


def integer(value: Any) -> int:
    """Returns a whole number that fits 64 bits, however it is written."""
    if type(value) not in (int, Number) or not -(2**63) <= value < 2**63 or value != int(value):
        raise TypeError("not a whole number of 64 bits")
    return int(value)


def items_of(value: Any) -> list[Any]:
    if not isinstance(value, list | Set):
        raise TypeError("neither an array nor a set")
    return list(value)


def as_bytes(value: Any) -> bytes:
    """Returns a string's bytes. As in Go, they need not be UTF-8, as after `hex.decode`."""
    return string(value).encode(errors="surrogateescape")


def as_string(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def is_accepted_by(read: Callable[[Any], object]) -> Callable[[Any], bool]:
    """Returns an `is_valid` built-in for a function that raises on what it cannot read."""

    def is_valid(value: Any) -> bool:
        try:
            read(value)
        except (TypeError, ValueError):
            return False
        return True

    return is_valid


def text_of(value: Any, quoted: Callable[[str], str] = json.encoder.encode_basestring) -> str:
    """Returns the value as Rego writes it."""
    match value:
        case str():
            return quoted(value)
        case Number():
            return value.literal
        case list():
            return f"[{', '.join(text_of(each, quoted) for each in value)}]"
        case Set():
            return f"{{{', '.join(text_of(each, quoted) for each in value)}}}" if value else "set()"
        case dict():
            pairs = (f"{text_of(key, quoted)}: {text_of(value[key], quoted)}" for key in Set(value))
            return f"{{{', '.join(pairs)}}}"
    return json.dumps(value, allow_nan=False)


def _number(literal: str) -> int | Number:
    """Returns a number. The module writes a large whole result of its arithmetic as `6e+9`."""
    number = Number(literal)
    return int(number) if "e+" in literal and number.adjusted() < 19 and number == int(number) else number


_JSON = json.JSONDecoder(parse_float=_number, strict=False)


def parse(text: str) -> Any:
    """Returns the value of a text that `opa_value_dump` or `text_of` wrote."""
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError:  # It has a set, or a key that is no string.
        return _parse_at(text, 0)[0]


def _parse_at(text: str, at: int) -> tuple[Any, int]:
    """Returns the value that starts at this position, and the position after it."""
    at += text[at] == " "
    if text.startswith("set()", at):
        return Set(), at + len("set()")
    if text[at] not in "[{":
        return _JSON.raw_decode(text, at)
    is_array, at = text[at] == "[", at + 1
    items, members = [], {}
    while text[at] not in "]}":
        item, at = _parse_at(text, at + (text[at] == ","))
        if text[at] == ":":
            members[item], at = _parse_at(text, at + 1)
        else:
            items.append(item)
    return items if is_array else Set(items) if items else members, at + 1
