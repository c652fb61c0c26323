"""Edits JSON data, wherever in it a value stands: in a string, a number, a key, or JSON inside a string."""

import json
import re
from collections.abc import Iterable
from typing import Any, Protocol

from adapters import json_text
from adapters.errors import TooLarge, Unreadable
from proxy.redaction import labels
from proxy.redaction.kinds import LOOK_BEHIND
from proxy.redaction.vocabulary import PERSONAL

_STARTS_LIKE_JSON = re.compile(r'[\ufeff\s]*[{\["]')
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(?=(\s*+:)?)|-?\d[\d.eE+-]*+', re.DOTALL)
_SHORTEST_NUMBER = 4
MAX_DEPTH = 8
"""Of JSON inside a string, inside a string."""


class TextEditor(Protocol):
    def may_hold(self, text: str, label: str = "") -> bool: ...

    def text(self, text: str, label: str = "") -> str: ...

    def too_deep(self) -> str:
        raise TooLarge(f"it has JSON inside a string more than {MAX_DEPTH} times over")


class Keep(str):
    """A text that is not to be edited."""

    __slots__ = ()


def label_of(name: object, outer: str = "") -> str:
    """Returns what stands before a member's string in JSON, since a name such as `phone` says what it is.

    A name also says what a `number` or a `value` inside its member is.
    """
    if name in ("number", "value") and labels.nearest(outer).direct in PERSONAL:
        return outer
    return f'"{name[-LOOK_BEHIND:]}":"' if isinstance(name, str) else ""


def edit_value(value: Any, editor: TextEditor, label: str = "", *, with_numbers: bool = True) -> Any:
    """An edited number becomes a string."""
    if isinstance(value, str):
        return value if isinstance(value, Keep) else edit_text(value, editor, label)
    if isinstance(value, list | tuple):
        return [edit_value(item, editor, label, with_numbers=with_numbers) for item in value]
    if isinstance(value, dict):
        return {
            name: edit_value(member, editor, label_of(key, label), with_numbers=with_numbers)
            for name, (key, member) in zip(edited_keys(value, editor), value.items(), strict=True)
        }
    if value is None or isinstance(value, bool) or not with_numbers:
        return value
    return _edited_number(json_text.dump_plain(value).decode(), editor, label) or value


def edited_keys(keys: Iterable[str], editor: TextEditor) -> Iterable[str]:
    """Returns each key as edited. Two keys can have one mask, and neither member may be lost."""
    names: dict[str, None] = {}
    for key in keys:
        name = editor.text(key)
        while name in names:
            name = f"{name} ({len(names)})"
        names[name] = None
    return names


def _edited_number(literal: str, editor: TextEditor, label: str) -> str | None:
    """A number is judged as its string would be, since somebody has asked to protect this data."""
    digits = literal.removesuffix(".0")
    edited = editor.text(digits, label) if len(digits) >= _SHORTEST_NUMBER else digits
    return None if edited == digits else edited


def is_json(text: str) -> bool:
    if not _STARTS_LIKE_JSON.match(text):
        return False
    try:
        json_text.parse(text.removeprefix("\ufeff"), allow_non_finite=True)
    except Unreadable:
        return False
    return True


def edit_text(text: str, editor: TextEditor, label: str = "", depth: int = 0) -> str:
    """Text that is JSON stays JSON, spelt as it was wherever nothing changes."""
    if _STARTS_LIKE_JSON.match(text) and editor.may_hold(text, label) and is_json(text):
        return _edited_json(text, editor, label, depth + 1) if depth < MAX_DEPTH else editor.too_deep()
    return editor.text(text, label)


def _edited_json(text: str, editor: TextEditor, label: str, depth: int) -> str:
    keys: dict[str, str] = {}
    taken: set[str] = set()

    def edited_key(key: str) -> str:
        if key not in keys:  # Most keys come again in every row.
            name = editor.text(key)
            keys[key] = f"{name} ({len(taken)})" if name != key and name in taken else name
            taken.add(keys[key])
        return keys[key]

    def edit(token: re.Match[str]) -> str:
        nonlocal label
        if token[1] is None:
            number = _edited_number(token[0], editor, label)
            return token[0] if number is None else json_text.dump(number).decode()
        given = json.loads(token[1]) if "\\" in token[1] else token[1][1:-1]
        if token[2]:
            edited, label = edited_key(given), label_of(given, label)
        else:
            edited = edit_text(given, editor, label, depth)
        return token[0] if edited == given else json_text.dump(edited).decode()

    return _TOKEN.sub(edit, text)
