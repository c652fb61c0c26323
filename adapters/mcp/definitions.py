"""Compares the definitions that an MCP server gives its tools, and shows them to a person."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.contract import name_at
from adapters.json_text import JsonObject

INSTRUCTIONS = " instructions"
"""The name under which a server's instructions are compared. No tool has it, since it starts with a space."""

Definitions = dict[str, dict[str, JsonObject]]
"""Each tool's definitions, by its name and then by digest. A list may have one name twice."""
Digests = Mapping[str, frozenset[str]]
"""The digests of each tool's definitions, by its name."""

_DEFAULTS = {"execution": {"taskSupport": "forbidden"}}
"""The members that mean the same when they are left out, as a server does in some revisions of MCP."""
_NOT_PLAIN = re.compile(r"[^ -~\u4e00-\u9fa5]")
_BLANK_LETTERS_AND_MARKS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


class Difference(NamedTuple):
    """One place at which two definitions differ. A side is a list of its value, or empty if it has none."""

    path: str
    before: list[Any]
    after: list[Any]


def of_tools(entries: Iterable[Any]) -> Definitions:
    """Returns the definitions in a list of tools. An entry without a usable name is never shown or called."""
    found: Definitions = {}
    for entry in entries:
        try:
            name = name_at(entry if isinstance(entry, dict) else {}, "name", "a tool")
        except Malformed:
            continue
        stated = {key: each for key, each in entry.items() if each != _DEFAULTS.get(key) and each is not None}
        found.setdefault(name, {}).update(by_digest(stated))
    return found


def of_instructions(instructions: Any) -> Definitions:
    """Returns a server's instructions in the form of a definition, or nothing if it has none."""
    return {} if instructions in (None, "") else {INSTRUCTIONS: by_digest({"instructions": instructions})}


def joined(*several: Definitions) -> Definitions:
    """Returns every definition that any of these has."""
    found: Definitions = {}
    for name, variants in (item for each in several for item in each.items()):
        found.setdefault(name, {}).update(variants)
    return found


def digests_of(definitions: Definitions) -> Digests:
    return {name: frozenset(variants) for name, variants in definitions.items()}


def label_of(server: str, name: str) -> str:
    """Returns the name by which records and commands know a server's tool, or its instructions."""
    return f"{server}:instructions" if name == INSTRUCTIONS else f"{server}.{name}"


def by_digest(definition: JsonObject) -> dict[str, JsonObject]:
    """Returns the definition in its normal form, under its digest."""
    normal = _normal(definition)
    return {hashlib.sha256(json_text.dump(normal)).hexdigest(): normal}


def _normal(value: Any, key: str = "") -> Any:
    """Returns the value without what differs between two runs of one server: orders and number literals."""
    if isinstance(value, dict):
        return {name: _normal(value[name], name) for name in sorted(value)}
    if isinstance(value, list):
        is_a_set = key == "required" and all(isinstance(each, str) for each in value)
        return sorted(value) if is_a_set else [_normal(each) for each in value]
    if isinstance(value, float) and abs(value) < 2**53:  # A larger number may have lost digits.
        return int(value) if value.is_integer() else float(value)
    return value


def differences(before: JsonObject, after: JsonObject, path: str = "") -> Iterator[Difference]:
    """Yields each member that differs, at any depth. A list is compared whole."""
    for key in sorted(before.keys() | after.keys()):
        at, (old, new) = f"{path}{key}", ([each[key]] if key in each else [] for each in (before, after))
        if old and new and isinstance(old[0], dict) and isinstance(new[0], dict):
            yield from differences(old[0], new[0], f"{at}.")
        elif json_text.dump(old) != json_text.dump(new):  # Python takes 1 for True.
            yield Difference(at, old, new)


def closest(definition: JsonObject, others: Iterable[JsonObject]) -> JsonObject:
    """Returns the one of the others that differs least from the definition, or {} if there is none."""
    return min(
        others,
        key=lambda each: len(json_text.dump(list(map(list, differences(each, definition))))),
        default={},
    )


def visible(text: str) -> str:
    """Returns the text with JSON's escape for each character that a reader would not see.

    A model reads such characters, and a terminal may obey them. Chinese and other scripts stay as they are.
    """
    return _NOT_PLAIN.sub(_escaped_if_invisible, text)


def _escaped_if_invisible(found: re.Match[str]) -> str:
    character = found[0]
    if unicodedata.category(character)[0] in "CZ" or _BLANK_LETTERS_AND_MARKS.match(character):
        return json.dumps(character)[1:-1]
    return character


def readable(value: Any, indent: str = "") -> str:
    """Returns indented JSON in which every character is visible, and which reads back the same."""
    inner = f"{indent}  "
    if isinstance(value, dict) and value:
        members = (f"{inner}{readable(key)}: {readable(each, inner)}" for key, each in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + readable(each, inner) for each in value) + f"\n{indent}]"
    return visible(json_text.dump(value).decode())
