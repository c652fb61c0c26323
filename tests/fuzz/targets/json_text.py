"""JSON: we accept what has one reading, read it as the standard library does, and write it back as it was."""

import json
import math
from typing import NamedTuple

import orjson

from adapters import json_text
from adapters.errors import Malformed


class Literal(NamedTuple):
    text: str


class Members(NamedTuple):
    pairs: list


def seeds():
    yield from (b'{"a":1,"a":2}', b'{"a": 1, "\\u0061": 2}', b"[NaN]", b"1e999", b"null", b'"\xff"')
    yield b'{"b": [1.0, -0, 1E3, 0.10, 12345678901234567890123, true], "a": {"": null}}'
    yield '{\r\n\t"订单": "a b\\n\\ud83d\\ude00 \\/",\r\n\t"cut": "\\ud83d", "n": -1.50}'.encode()
    yield b'{"model":"small","max_tokens":64,"temperature":0.5,"messages":[{"content":"Hi"}]}'
    yield from (b"[" * depth + b"]" * depth for depth in (json_text.MAX_DEPTH, json_text.MAX_DEPTH + 1))


def tokens(raw):
    """Parses JSON, and loses nothing but white space and the spelling of strings."""
    hooks = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), Literal)
    return json.loads(raw.decode(), object_pairs_hook=Members, **hooks)


def has_one_reading(value, depth=1):
    if isinstance(value, Literal):
        return math.isfinite(float(value.text))
    if isinstance(value, Members):
        if len(dict(value.pairs)) < len(value.pairs):
            return False
        value = [member for _, member in value.pairs]
    if isinstance(value, list):
        return depth <= json_text.MAX_DEPTH and all(has_one_reading(each, depth + 1) for each in value)
    return True


def is_acceptable(data):
    try:
        return has_one_reading(tokens(data))
    except (ValueError, RecursionError):
        return False


def check(data):
    try:
        value = json_text.parse(data)
    except Malformed:
        assert not is_acceptable(data)
        return
    assert is_acceptable(data)
    written = json_text.dump(value)
    assert tokens(written) == tokens(data)
    assert json_text.dump(json_text.parse(data.decode())) == written
    assert json_text.dump(json_text.parse_own(written)) == written
    assert json.loads(json_text.dump_sorted(value)) == json.loads(data.decode())
    orjson.loads(json_text.dump_plain(value))  # The strictest parser at hand.
