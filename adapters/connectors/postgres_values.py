"""Converts JSON values to PostgreSQL's types, and back.

Arguments go as text, which the server reads as it would a literal. Results come in binary, with our own
decoders where asyncpg's lose something: the months of an interval, infinite dates, a real's digits.
"""

import base64
import datetime
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import asyncpg
from asyncpg.types import Type

from adapters import json_text
from adapters.connectors.contract import Rejected
from adapters.connectors.values import exact_number, json_scalar, not_unicode
from adapters.errors import Malformed

_EPOCH = datetime.datetime(2000, 1, 1)


def cast_from_text(target: Type) -> str:
    """Returns the cast after a placeholder that makes it take text, or an array of texts, for this type."""
    brackets = "[]" if target.name.endswith("[]") else ""
    parts = (target.schema, target.name.removesuffix("[]"))
    name = ".".join('"' + part.replace('"', '""') + '"' for part in parts)
    return f"::text{brackets}::{name}{brackets}"


def as_text(name: str, value: Any, type_name: str) -> Any:
    """Returns an argument as the text, or the nested lists of texts, that PostgreSQL reads as this type."""
    if value is None:
        return None
    if type_name.endswith("[]"):
        if not isinstance(value, list):
            raise Rejected(f"The argument {name!r} must be an array.", is_callers=True)
        element = type_name.removesuffix("[]")
        has_dimensions = element not in ("json", "jsonb")
        return [
            as_text(name, item, type_name if has_dimensions and isinstance(item, list) else element)
            for item in value
        ]
    if type_name == "bytea":
        try:
            return "\\x" + base64.b64decode(value, validate=True).hex()
        except (TypeError, ValueError):
            raise Rejected(f"The argument {name!r} must be base64 text.", is_callers=True) from None
    if type_name in ("int2", "int4", "int8") and isinstance(value, float):
        return str(exact_number(value))
    if type_name in ("json", "jsonb") or not isinstance(value, str):
        return json_text.dump(value).decode()
    try:
        value.encode()
    except UnicodeEncodeError:
        raise not_unicode() from None
    return value


def as_json(value: Any) -> Any:
    match value:
        case dict():  # Parsed from a JSON column.
            return value
        case asyncpg.Record():
            return {name: as_json(member) for name, member in value.items()}
        case list() | tuple():
            return [as_json(item) for item in value]
        case asyncpg.Range() if value.isempty:
            return "empty"
        case asyncpg.Range():
            bounds = "(["[value.lower_inc] + ")]"[value.upper_inc]
            return {"lower": as_json(value.lower), "upper": as_json(value.upper), "bounds": bounds}
        case asyncpg.BitString():
            return value.as_string().replace(" ", "")
        case asyncpg.Path():
            return as_json(value.points)
    return json_scalar(value)


async def install_decoders(connection: asyncpg.Connection) -> None:
    decoders: dict[str, Callable[[bytes], Any]] = {
        "json": _json,
        "jsonb": lambda raw: _json(raw[1:]),  # After a version byte.
        "float4": _real,
        "interval": _interval,
        "date": partial(_moment, lambda days: _EPOCH.date() + datetime.timedelta(days)),
        "timestamp": partial(_moment, _timestamp),
        "timestamptz": partial(_moment, lambda count: _timestamp(count).replace(tzinfo=datetime.UTC)),
    }
    for name, decoder in decoders.items():
        await connection.set_type_codec(
            name, schema="pg_catalog", encoder=bytes, decoder=decoder, format="binary"
        )


def _json(raw: bytes) -> Any:
    try:
        return json_text.parse(raw)
    except Malformed as error:
        raise Rejected(f"A column cannot be read, as {error}; select it with ::text.") from None


def _real(raw: bytes) -> float:
    """Returns the shortest decimal that is the same real: 0.1, not 0.10000000149011612."""
    value: float = struct.unpack("!f", raw)[0]
    for digits in range(6, 10):
        shorter = float(f"{value:.{digits}g}")
        if struct.unpack("f", struct.pack("f", shorter))[0] == value:
            return shorter
    return value


def _infinity(raw: bytes) -> str | None:
    """Returns "infinity" or "-infinity" for the two extreme integers, which stand for them, or else None."""
    limit = 1 << (8 * len(raw) - 1)
    return {limit - 1: "infinity", -limit: "-infinity"}.get(int.from_bytes(raw, signed=True))


def _timestamp(microseconds: int) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(microseconds=microseconds)


def _moment(after_epoch: Callable[[int], datetime.date], raw: bytes) -> str:
    try:
        return _infinity(raw) or after_epoch(int.from_bytes(raw, signed=True)).isoformat()
    except OverflowError:
        raise Rejected("A date is outside the years 1 to 9999; select it with ::text.") from None


def _interval(raw: bytes) -> str:
    """Returns an ISO 8601 duration. Months, days and seconds stay apart, since their ratios vary."""
    microseconds, days, months = struct.unpack("!qii", raw)
    date = "".join(f"{count}{unit}" for count, unit in ((months, "M"), (days, "D")) if count)
    time = f"T{Decimal(microseconds).scaleb(-6).normalize():f}S" if microseconds or not date else ""
    return _infinity(raw[:8]) or f"P{date}{time}"
