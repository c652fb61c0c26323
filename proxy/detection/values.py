"""Edits JSON data, wherever in it a value stands: in a string, a number, a key, or JSON inside a string."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from adapters import json_text
from adapters.errors import TooLarge, Unreadable
from proxy.detection import labels
from proxy.detection.kinds import LOOK_BEHIND
from proxy.detection.pacing import pace
from proxy.detection.vocabulary import PERSONAL

_STARTS_LIKE_JSON = re.compile(r'[\ufeff\s]*[{\["]')
_NUMBERS_AT_ONCE = 64
"""The count of adjacent numbers that are prefiltered together, since most numbers are not sensitive."""
_NUMBER = re.compile(r"-?\d[\d.eE+-]*+")
_TOKEN = re.compile(
    r'("(?:[^"\\]++|\\.)*+")(?=(\s*+:)?)'
    rf"|{_NUMBER.pattern}(?:[\s,\[\]]++{_NUMBER.pattern}){{0,{_NUMBERS_AT_ONCE - 1}}}+",
    re.DOTALL,
)
_NUMBER_TYPES = frozenset({int, float, json_text.Number})
_SHORTEST_NUMBER = 4
MAX_DEPTH = 8
"""The number of times that JSON may be nested inside a string of other JSON."""


class TextEditor(Protocol):
    """The editor that `edit_value` applies to each text that it finds in JSON data."""

    def may_hold(self, text: str, label: str = "") -> bool:
        """Returns False if `text` would surely neither change nor record anything in this text."""

    def text(self, text: str, label: str = "") -> str:
        """Returns the edited text. `label` is what stands before it, such as its key."""

    def may_hold_in_numbers(self, numbers: str, label: str) -> bool:
        """Returns whether `text` might change or record any of these JSON numbers under this label."""
        return True

    def too_deep(self) -> str:
        """Returns the replacement for JSON that is nested beyond MAX_DEPTH. By default it raises TooLarge."""
        raise TooLarge(f"it has JSON inside a string more than {MAX_DEPTH} times over")


class Keep(str):
    """A string that editors leave unchanged."""

    __slots__ = ()


def label_of(name: object, outer: str = "") -> str:
    """Returns what stands before a member's string in JSON, since a name such as `phone` says what it is.

    A name also says what a `number` or a `value` inside its member is.
    """
    if name in ("number", "value") and labels.nearest(outer).direct in PERSONAL:
        return outer
    return f'"{name[-LOOK_BEHIND:]}":"' if isinstance(name, str) else ""


def edit_value(value: Any, editor: TextEditor, label: str = "", *, with_numbers: bool = True) -> Any:
    """Returns an edited copy of parsed JSON, keys included. A number that is edited becomes a string."""
    if isinstance(value, str):
        return value if isinstance(value, Keep) else edit_text(value, editor, label)
    if isinstance(value, list | tuple):
        return edited_items(
            value, editor, label, lambda item: edit_value(item, editor, label, with_numbers=with_numbers)
        )
    if isinstance(value, dict):
        return {
            name: edit_value(member, editor, label_of(key, label), with_numbers=with_numbers)
            for name, (key, member) in zip(edited_keys(value, editor), value.items(), strict=True)
        }
    if value is None or isinstance(value, bool) or not with_numbers:
        return value
    return _edited_number(json_text.dump_plain(value).decode(), editor, label) or value


def edited_items(
    items: Sequence[Any], editor: TextEditor, label: str, edit: Callable[[Any], Any]
) -> list[Any]:
    """Returns the items with `edit` applied, skipping runs of numbers that hold no value."""
    edited: list[Any] = []
    for start in range(0, len(items), _NUMBERS_AT_ONCE):
        pace.checkpoint()
        run = items[start : start + _NUMBERS_AT_ONCE]
        is_clear = _NUMBER_TYPES.issuperset(map(type, run)) and not editor.may_hold_in_numbers(
            json_text.dump_plain(run).decode(), label
        )
        edited += run if is_clear else map(edit, run)
    return edited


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
    """Returns a number's edited text, or None if it is unchanged.

    A number is scanned as its string would be, because somebody has asked to protect this data.
    """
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
    """Returns the edited text.

    A text that is JSON stays JSON, and keeps its spelling where nothing changes.
    """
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

    def edit_number(literal: re.Match[str]) -> str:
        number = _edited_number(literal[0], editor, label)
        return literal[0] if number is None else json_text.dump(number).decode()

    def edit(token: re.Match[str]) -> str:
        nonlocal label
        pace.checkpoint()
        if token[1] is None:
            is_clear = "," in token[0] and not editor.may_hold_in_numbers(token[0], label)
            return token[0] if is_clear else _NUMBER.sub(edit_number, token[0])
        given = json.loads(token[1]) if "\\" in token[1] else token[1][1:-1]
        if token[2]:
            edited, label = edited_key(given), label_of(given, label)
        else:
            edited = edit_text(given, editor, label, depth)
        return token[0] if edited == given else json_text.dump(edited).decode()

    return _TOKEN.sub(edit, text)
