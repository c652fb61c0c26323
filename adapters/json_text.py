"""Parses only unambiguous JSON, and writes it back after an edit with its key order and number literals.

orjson is fast, but it hides duplicate keys, rounds large integers, and rejects the lone surrogates
that a client makes by cutting a string inside an emoji. So its result is used only when it can be
shown to have lost nothing, and the standard library reads the rest.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import orjson

from adapters.errors import Malformed
from adapters.json_bounds import MAX_VALUES, check_value_count

JsonObject = dict[str, Any]

MAX_DEPTH = 128
_LONG = 16 * 1024
_SAMPLED_EVERY = 97
_PLAIN = bytes(range(128)).replace(b"\\", b"")
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"
_SURROGATE = re.compile("[\ud800-\udfff]")


class Number(float):
    """A number that remembers how it was written."""

    __slots__ = ("literal",)
    literal: str


def _any_number(literal: str) -> Number:
    number = Number(literal)
    number.literal = literal
    return number


def _finite_number(literal: str) -> Number:
    number = _any_number(literal)
    if not math.isfinite(number):
        raise Malformed("the JSON holds NaN, Infinity or a number too large to represent")
    return number


def _unique_keys(pairs: list[tuple[str, Any]]) -> JsonObject:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise Malformed(f"the JSON has the duplicate key {quote(key)}")
            seen.add(key)
    return members


def _decoder(number: Callable[[str], Number]) -> json.JSONDecoder:
    def integer(literal: str) -> int | Number:
        return int(literal) if len(literal) < 19 and literal != "-0" else number(literal)

    return json.JSONDecoder(
        object_pairs_hook=_unique_keys, parse_float=number, parse_constant=number, parse_int=integer
    )


_FINITE = _decoder(_finite_number)
_NON_FINITE = _decoder(_any_number)


def parse(source: bytes | str, *, allow_non_finite: bool = False) -> Any:
    """Returns the value of a JSON text. Raises Unreadable if it is invalid, ambiguous or past a bound.

    Model servers write `-Infinity` in log probabilities, so responses are read with `allow_non_finite`.
    """
    if len(source) > MAX_VALUES:
        check_value_count(source)
    raw = source.encode(errors="surrogatepass") if isinstance(source, str) else source
    value = None if len(raw) >= _LONG and _is_quicker_to_parse_carefully(raw) else _parse_losslessly(raw)
    if value is None:
        value = _parse_carefully(source, _NON_FINITE if allow_non_finite else _FINITE)
    if len(raw) > 2 * MAX_DEPTH and _count_openings(raw) > MAX_DEPTH:
        _check_depth(value)
    return value


def parse_own(source: bytes) -> Any:
    """Parses JSON that Sidegate has stored. Depth is not checked, since a deepest value may be wrapped."""
    return _NON_FINITE.decode(source.decode())


def _count_openings(raw: bytes) -> int:
    """Returns the number of `{` and `[`. `replace` searches a long text ten times as fast as `count`."""
    if len(raw) < _LONG:
        return raw.count(b"{") + raw.count(b"[")
    return 2 * len(raw) - len(raw.replace(b"{", b"")) - len(raw.replace(b"[", b""))


def _is_quicker_to_parse_carefully(raw: bytes) -> bool:
    """Returns whether the standard library is quicker than orjson with a write-back and a comparison.

    It is quicker for long texts, unless everything is compact ASCII.
    """
    sample = raw[::_SAMPLED_EVERY]
    has_few_numbers = 4 * len(sample.translate(None, b"0123456789")) > 3 * len(sample)
    has_long_texts = has_few_numbers and 32 * sample.count(b'"') < len(sample)
    return has_long_texts and (b'": ' in raw[:256] or 32 * len(sample.translate(None, _PLAIN)) > len(sample))


def _parse_losslessly(raw: bytes) -> Any:
    """Returns orjson's result if it is written back as the same tokens, and None otherwise.

    Such a value has lost no member and no digit.
    """
    try:
        value = orjson.loads(raw)
        written = orjson.dumps(value)
    except (orjson.JSONDecodeError, TypeError):
        return None
    is_same = written == raw or written.translate(None, b" ") == raw.translate(None, b" \t\r\n")
    return value if is_same else None


def _parse_carefully(source: bytes | str, decoder: json.JSONDecoder) -> Any:
    try:
        return decoder.decode(source if isinstance(source, str) else source.decode())
    except UnicodeDecodeError as error:
        raise Malformed(f"the JSON is not UTF-8 (byte {error.start})") from None
    except json.JSONDecodeError as error:
        cause = "it starts with a byte-order mark" if error.doc.startswith("\ufeff") else error.msg
        raise Malformed(f"invalid JSON at line {error.lineno}, column {error.colno}: {cause}") from None
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None


def parse_object(source: bytes | str, *, allow_non_finite: bool = False) -> JsonObject:
    value = parse(source, allow_non_finite=allow_non_finite)
    if not isinstance(value, dict):
        raise Malformed("the JSON must be an object")
    return value


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise Malformed(_TOO_DEEP)


def dump(value: Any) -> bytes:
    """Returns JSON for the wire, in which number literals and lone surrogates are written as they came."""
    try:
        return orjson.dumps(value, default=_as_written)
    except TypeError:
        return _write(value, _as_written).encode(errors="backslashreplace")


def as_text(value: Any) -> str:
    """Returns a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else dump(value).decode()


def dump_sorted(value: Any) -> bytes:
    """Returns what `dump` would, but with every object's keys in order, so that values can be compared."""
    try:
        return orjson.dumps(value, default=_as_written, option=orjson.OPT_SORT_KEYS)
    except TypeError:
        return dump(_sorted(value))


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list | tuple) else value


def dump_plain(value: Any) -> bytes:
    """Returns JSON that every parser reads alike, for policy and audit. A lone surrogate becomes U+FFFD."""
    try:
        return orjson.dumps(value, default=_as_read)
    except TypeError:
        return _SURROGATE.sub("\ufffd", _write(value, _as_read)).encode()


def compact(dumped: bytes) -> bytes:
    """Returns a copy that is cheap to keep, since orjson leaves four kilobytes behind even a short text."""
    return bytes(memoryview(dumped))


def _as_written(number: Number) -> orjson.Fragment:
    return orjson.Fragment(number.literal)


def _as_read(number: Number) -> orjson.Fragment | float:
    return orjson.Fragment(number.literal) if number.literal.lstrip("-").isdigit() else float(number)


def _write(value: Any, number: Callable[[Number], object]) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_write(k, number)}:{_write(v, number)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_write(item, number) for item in value) + "]"
    if isinstance(value, Number):
        return orjson.dumps(number(value)).decode()
    return json.dumps(value, ensure_ascii=False)


def quote(name: str) -> str:
    """Returns a name that a caller chose, quoted for a message, or a placeholder if it is very long."""
    return repr(name) if len(name) <= 128 else "(a very long name)"


def reject_case_variants(members: JsonObject, names: frozenset[str]) -> None:
    """Raises Malformed if a key differs from one of `names` only in case.

    Go and .NET read `Model` as `model`, so it must not slip past a check of `model`.
    """
    if names.issuperset(members):
        return
    for key in members:
        if key not in names and key.casefold() in names:
            raise Malformed(f"the key {quote(key)} must be written {key.casefold()!r}")


def objects_at(parent: JsonObject, key: str) -> list[JsonObject]:
    """Returns the list of objects under `key`, or an empty list if that is absent or null."""
    items = parent.get(key)
    if items is None:
        return []
    if isinstance(items, list):
        for item in items:
            if not isinstance(item, dict):
                break
        else:
            return items
    raise Malformed(f"{key!r} must be a list of objects")


def object_at(parent: JsonObject, key: str) -> JsonObject:
    """Returns the object under `key`, or a detached empty one if that is absent or null."""
    member = parent.get(key)
    if member is None:
        return {}
    if not isinstance(member, dict):
        raise Malformed(f"{key!r} must be an object")
    return member


def filled_at(parent: JsonObject, key: str) -> JsonObject:
    """Returns the object under `key`, unless all of it is blank, as some servers send for what is absent."""
    member = object_at(parent, key)
    return member if any(member.values()) else {}


def at_path(value: Any, path: str) -> Any:
    """Returns the member at a dotted path of names and positions. Raises LookupError with the path."""
    for name in path.split("."):
        if isinstance(value, dict) and name in value:
            value = value[name]
        elif isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            raise LookupError(path)
    return value


def text_at(parent: JsonObject, key: str) -> str:
    """Returns the string under `key`, or an empty one if that is absent or null."""
    text = parent.get(key)
    if text is None:
        return ""
    if not isinstance(text, str):
        raise Malformed(f"{key!r} must be a string")
    return text
