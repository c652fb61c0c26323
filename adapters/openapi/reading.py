"""Parses the bytes of a JSON or YAML document into plain JSON values."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from adapters import saved_text
from adapters.json_text import JsonObject
from adapters.openapi import yaml_values
from adapters.openapi.document import BadValue, Document, number, repeated_key
from adapters.openapi.errors import BadDocument

MAX_BYTES = 64 * 1024**2
_JSON_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|([{}\n])')
_SURROGATES = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class _Parsed(NamedTuple):
    root: Any
    lines: dict[int, tuple[object, int]]
    faults: list[BadValue]


def read(content: bytes) -> Document:
    """Returns the parsed document. Raises BadDocument unless it is OpenAPI 3.0 or 3.1, or Swagger 2.0."""
    if len(content) > MAX_BYTES:
        raise BadDocument(f"the document is larger than {MAX_BYTES // 1024**2} MiB")
    try:
        text = saved_text.decode(content)
    except saved_text.NotText as error:
        raise BadDocument(f"line {error.line}: this is not UTF-8 text; save the document as UTF-8") from None
    root, lines, faults = _parse(text)
    members = root if isinstance(root, dict) else {}
    version = members.get("openapi") or members.get("swagger")
    # Without a version, a fault anywhere may be the reason. With one, only the top level must be sound.
    for value in [*members.values(), *([] if version else faults)]:
        if isinstance(value, BadValue):
            raise BadDocument(f"line {value.line or 1}: {value.cause}")
    if not version:
        raise BadDocument("this is not an OpenAPI document: it has no `openapi` or `swagger` key")
    if not re.match(r"(?:2\.0|3\.[01])(?![0-9])", str(version)):
        raise BadDocument(f"version {version} is not supported; give OpenAPI 3.0 or 3.1, or Swagger 2.0")
    return Document(members, lines)


def _parse(text: str) -> _Parsed:
    try:
        return _parse_json(text)
    except json.JSONDecodeError as error:
        json_fault = _fault(text, error.lineno, f"invalid JSON: {error.msg}")
    except RecursionError:
        json_fault = "the document is nested too deeply"
    try:
        builder = yaml_values.Builder()
        return _Parsed(builder.build(text), builder.lines, builder.faults)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        yaml_fault = _fault(text, line, f"invalid YAML: {error.problem}")
        if "\t" in re.split(r"\S", "".join(text.split("\n", line)[line - 1 : line]), maxsplit=1)[0]:
            yaml_fault += "; indent with spaces, not tabs"
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        yaml_fault = f"line {line}: invalid YAML: {error.reason}"
    raise BadDocument(json_fault if text.lstrip().startswith("{") else yaml_fault)


def _fault(text: str, line: int, cause: str) -> str:
    return "; ".join([f"line {line}: {cause}", *saved_text.advice_near(text, line)])


def _parse_json(text: str) -> _Parsed:
    lines: dict[int, tuple[object, int]] = {}
    starts = _object_lines(text)

    def mapping(pairs: list[tuple[str, Any]]) -> JsonObject:
        line, members = next(starts, 1), JsonObject()
        for key, value in pairs:
            if isinstance(value, BadValue):
                value = BadValue(value.cause, line)
            members[key] = repeated_key(key, lines.get(id(value), (0, line))[1]) if key in members else value
        lines[id(members)] = members, line
        return members

    # A generator that cuts a description inside an emoji leaves half of a character.
    whole = _SURROGATES.sub(lambda match: r"\ufffd" if match[1] else match[0], text)
    root = json.loads(
        whole, object_pairs_hook=mapping, parse_int=number, parse_float=number, parse_constant=number
    )
    return _Parsed(root, lines, [])


def _object_lines(text: str) -> Iterator[int]:
    """Yields the line on which each object starts, in the order in which they end and are decoded."""
    line, unclosed = 1, []
    for match in _JSON_TOKEN.finditer(text):
        if match[1] == "\n":
            line += 1
        elif match[1] == "{":
            unclosed.append(line)
        elif match[1] and unclosed:
            yield unclosed.pop()
