"""Hides the secret members of a tool's arguments or result, by their names, at any depth and in any case.

A name is secret if it is among `names`, or if it looks like a secret's and is not among `harmless`.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote as percent_decoded

from adapters import json_text
from proxy.detection.scrubber import REDACTED
from proxy.detection.secret_names import is_secret_name
from proxy.detection.values import MAX_DEPTH, is_json

EVERY_NAME = "*"
"""The wildcard that stands for every name, in `names` or in `harmless`."""
_MIN_COPY_LENGTH = 4
"""The shortest secret whose copies are searched for. A shorter one may be in any word by chance."""
_MAX_COPIES = 64
_LONGEST_PAIRED_NAME = 128
_NAMING_MEMBERS = ("name", "key", "header", "field", "Name", "Key")
_ASSIGNED_NAME = re.compile(r"""(?:(?<![\w.%\]\[-])([\w.%\]\[-]++)["']?[ \t]*[=:：][ \t]*|--([\w-]++)[ =])""")
_ELEMENT = re.compile(r"<(?:[\w.-]++:)?([\w.-]++)(?: [^<>]*+)?(?<!/)>")
_ELEMENT_VALUE = re.compile(r"<!\[CDATA\[(?:(?!\]\]>).)*+(?:\]\]>)?|[^<]++(?=</)", re.DOTALL)
_QUERY_NAME = re.compile(r"[?&#;]([\w.%\]\[-]++)=")
_ASSIGNED_VALUE = re.compile(r""""[^"]*"|'[^']*'|(?:(?:Bearer|Basic|Token) )?[^\s&;，。]+""")
_QUERY_VALUE = re.compile(r"""[^\s&#'"]+""")


def name_key(name: str) -> str:
    """Returns one spelling for `maiden_name`, `maidenName` and `Maiden-Name`."""
    return name.casefold().replace("_", "").replace("-", "")


class _Names:
    def __init__(self, names: Collection[str], harmless: Collection[str]) -> None:
        self._secret = set(map(name_key, names))
        self._harmless = {name.casefold() for name in harmless}

    def is_secret(self, name: str, value: Any = "") -> bool:
        """Returns whether a member with this name and value is secret.

        A flag such as `change_password: true` holds no secret, and policy may depend on it.
        """
        if self._secret and (name_key(name) in self._secret or EVERY_NAME in self._secret):
            return True
        if (
            value is None
            or isinstance(value, bool)
            or name.casefold() in self._harmless
            or EVERY_NAME in self._harmless
        ):
            return False
        return is_secret_name(name)

    def secret_keys(self, members: dict[str, Any]) -> set[str]:
        """Returns the keys of the secret members, including `value` in a name and value pair.

        Headers and variables often come as `{"name": "Authorization", "value": ...}`.
        """
        keys = {key for key, member in members.items() if self.is_secret(key, member)}
        for key in ("value", "Value"):
            if key in members and EVERY_NAME not in self._harmless:
                named = (members.get(each) for each in _NAMING_MEMBERS)
                if any(isinstance(each, str) and self.is_secret(each, members[key]) for each in named):
                    keys.add(key)
        return keys

    def is_secret_pair(self, value: Any) -> bool:
        """Returns whether the value is a secret's name and value, as in `["Authorization", "Bearer abc"]`."""
        is_pair = isinstance(value, list) and len(value) == 2 and isinstance(value[0], str)
        return is_pair and len(value[0]) <= _LONGEST_PAIRED_NAME and self.is_secret(*value)


def hide(value: Any, names: Collection[str], harmless: Collection[str] = ()) -> Any:
    """Returns the value with its secret members replaced. No text is edited, so it suits an approver."""
    return _hidden(value, _Names(names, harmless))


def _hidden(value: Any, names: _Names) -> Any:
    if isinstance(value, dict):
        secret = names.secret_keys(value)
        return {key: REDACTED if key in secret else _hidden(each, names) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    # A pair counts only in a list. Alone, it may be a command such as `["token", "revoke"]`, to be approved.
    return [[item[0], REDACTED] if names.is_secret_pair(item) else _hidden(item, names) for item in value]


def for_record(
    value: Any, names: Collection[str], harmless: Collection[str] = (), *, arguments: Any = None
) -> Any:
    """Returns the value without its secret members, those inside its texts, or copies of either.

    For a result, `arguments` are those of its call, whose secrets it may repeat.
    """
    known = _Names(names, harmless)
    if EVERY_NAME in names and not isinstance(value, dict):
        return REDACTED
    found = {text for _, each in _members([value, arguments], known, 0) for text in texts_in(each)}
    if not found:
        return _hidden(value, known)
    copies = sorted((text for text in found if len(text) >= _MIN_COPY_LENGTH), key=len, reverse=True)
    return _without(value, known, copies[:_MAX_COPIES], 0)


def _without(value: Any, names: _Names, copies: list[str], depth: int) -> Any:
    if isinstance(value, dict):
        secret = names.secret_keys(value)
        return {
            key: REDACTED if key in secret else _without(each, names, copies, depth)
            for key, each in value.items()
        }
    if names.is_secret_pair(value):
        return [_without(value[0], names, copies, depth), REDACTED]
    if isinstance(value, list):
        return [_without(item, names, copies, depth) for item in value]
    if not isinstance(value, str):
        is_number = value is not None and not isinstance(value, bool)
        return REDACTED if is_number and next(texts_in(value)) in copies else value
    if (inside := _json_in(value, depth)) is not None:
        safe = _without(inside, names, copies, depth + 1)
        return value if safe == inside else json_text.dump(safe).decode()
    value = _replaced(value, _elements(value, names))
    value = _replaced(value, _assignments(value, names))
    for text in copies:
        value = value.replace(text, REDACTED)
    return value


def without_query_secrets(text: str) -> str:
    """Returns a URI, or a text that quotes one, without values such as that of `?token=`."""
    return _replaced(text, _assignments(text, _Names((), ()), in_query_only=True)) if "=" in text else text


def unquote(message: str, arguments: Any, names: Collection[str], harmless: Collection[str] = ()) -> str:
    """Returns the message without the secrets of `arguments` that it quotes."""
    found = {text for _, value in members_in(arguments, names, harmless) for text in texts_in(value)}
    return without_texts(message, found)


def without_texts(message: str, texts: Collection[str]) -> str:
    """Returns the message without these texts, whether it has them as they are or as JSON spells them."""
    spellings = {each for text in texts for each in (text, json_text.dump_plain(text)[1:-1].decode())}
    for text in sorted((each for each in spellings if each and each in message), key=len, reverse=True):
        if len(text) >= _MIN_COPY_LENGTH:
            message = message.replace(text, REDACTED)
        else:
            message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])", REDACTED, message)
    return message


def members_in(
    value: Any, names: Collection[str], harmless: Collection[str] = ()
) -> Iterator[tuple[str, Any]]:
    """Yields each secret with its name, also from JSON, a query or an assignment inside a text."""
    return _members(value, _Names(names, harmless), 0)


def _members(value: Any, names: _Names, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        secret = names.secret_keys(value)
        for key, member in value.items():
            yield from [(key, member)] if key in secret else _members(member, names, depth)
    elif isinstance(value, list):
        if is_pair := names.is_secret_pair(value):
            yield value[0], value[1]
        for item in value[:1] if is_pair else value:
            yield from _members(item, names, depth)
    elif isinstance(value, str):
        if (inside := _json_in(value, depth)) is not None:
            yield from _members(inside, names, depth + 1)
        else:
            written = _elements(value, names) + _assignments(value, names)
            yield from ((name, match[0].strip("\"'")) for name, match in written)


def _json_in(text: str, depth: int) -> Any:
    """Returns the object or the list that the text holds, or None."""
    if depth < MAX_DEPTH and text.lstrip()[:1] in ("{", "[") and is_json(text):
        return json_text.parse(text, allow_non_finite=True)
    return None


def _assignments(text: str, names: _Names, *, in_query_only: bool = False) -> list[tuple[str, re.Match[str]]]:
    """Returns the name and the value of each secret that is written as in `token=abc` or `password: abc`."""
    if not ("=" in text or ":" in text or "--" in text or "\uff1a" in text):
        return []
    if in_query_only:
        return _named_values(text, names, _QUERY_NAME, _QUERY_VALUE)
    return _named_values(text, names, _ASSIGNED_NAME, _ASSIGNED_VALUE)


def _elements(text: str, names: _Names) -> list[tuple[str, re.Match[str]]]:
    """Returns the name and the value of each secret that is written as in `<password>abc</password>`."""
    return _named_values(text, names, _ELEMENT, _ELEMENT_VALUE) if "</" in text else []


def _named_values(
    text: str, names: _Names, name_pattern: re.Pattern[str], value_pattern: re.Pattern[str]
) -> list[tuple[str, re.Match[str]]]:
    found, position = [], 0
    while named := name_pattern.search(text, position):
        name, position = percent_decoded(named[named.lastindex or 0]), named.end()
        if names.is_secret(name) and (value := value_pattern.match(text, position)):
            found.append((name, value))
            position = value.end()
    return found


def _replaced(text: str, assignments: list[tuple[str, re.Match[str]]]) -> str:
    starts = [0, *(match.end() for _, match in assignments)]
    ends = [*(match.start() for _, match in assignments), len(text)]
    return REDACTED.join(text[start:end] for start, end in zip(starts, ends, strict=True))


def texts_in(value: Any) -> Iterator[str]:
    """Yields each string and number as text. A boolean or a null says too little to search for elsewhere."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)
    elif value is not None and not isinstance(value, bool):
        yield value if isinstance(value, str) else json_text.dump_plain(value).decode()
