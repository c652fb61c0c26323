"""Arguments that a tool marks `sensitive`. They are found by name, at any depth, in any case."""

from collections.abc import Collection, Iterator
from typing import Any

from adapters import json_text
from proxy.redaction.scrubber import REDACTED


def hide(value: Any, names: Collection[str]) -> Any:
    if names and isinstance(value, dict):
        return {key: REDACTED if _is_one_of(key, names) else hide(each, names) for key, each in value.items()}
    return [hide(item, names) for item in value] if names and isinstance(value, list) else value


def unquote(message: str, arguments: Any, names: Collection[str]) -> str:
    quoted = {
        text
        for _, value in members_in(arguments, names)
        for text in texts_in(value)
        if text and text in message
    }
    for text in sorted(quoted, key=len, reverse=True):
        message = message.replace(text, REDACTED)
    return message


def _is_one_of(key: str, names: Collection[str]) -> bool:
    return any(key.casefold() == name.casefold() for name in names)


def members_in(value: Any, names: Collection[str]) -> Iterator[tuple[str, Any]]:
    if names and isinstance(value, dict):
        for key, member in value.items():
            yield from [(key, member)] if _is_one_of(key, names) else members_in(member, names)
    elif names and isinstance(value, list):
        for item in value:
            yield from members_in(item, names)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)
    else:
        yield value if isinstance(value, str) else json_text.dump_plain(value).decode()
