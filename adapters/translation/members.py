"""Reads an object so that nothing in it can be overlooked."""

from collections.abc import Iterator
from typing import Any

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.contract import count_at
from adapters.json_text import JsonObject
from adapters.translation.neutral import Untranslatable

_BLANKS: tuple[object, ...] = (None, "", [])
"""Not `false`, `0` or `{}`: each can be a request, as in `enable_thinking: false`."""


class Members:
    """Leaving the `with` block refuses, by name, any member that has a value and was not read."""

    def __init__(self, source: JsonObject, dropped: set[str]) -> None:
        self._source = source
        self._dropped = dropped
        self._unread = set(source)
        self._inner: dict[str, Members] = {}

    def __enter__(self) -> "Members":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None and (left := self._overlooked()):
            raise Untranslatable(", ".join(map(json_text.quote, left[:8])))

    def _overlooked(self) -> list[str]:
        own = [key for key in sorted(self._unread) if self._source[key] not in _BLANKS]
        return own + [f"{key}.{each}" for key, inner in self._inner.items() for each in inner._overlooked()]

    def value(self, key: str) -> Any:
        self._unread.discard(key)
        return self._source.get(key)

    def has(self, key: str, value: object) -> bool:
        """A look that does not count as reading it."""
        return self._source.get(key) == value

    def text(self, key: str) -> str:
        self._unread.discard(key)
        return json_text.text_at(self._source, key)

    def count(self, key: str) -> int | None:
        if self.value(key) is not None and not count_at(self._source, key):
            raise Malformed(f"{key!r} must be a whole number above zero")
        return count_at(self._source, key) or None

    def texts(self, key: str) -> list[str]:
        given = self.value(key) or []
        return [
            json_text.text_at({key: each}, key) for each in (given if isinstance(given, list) else [given])
        ]

    def raw(self, key: str) -> JsonObject:
        """An object that is carried as it is, such as a schema."""
        self._unread.discard(key)
        return json_text.object_at(self._source, key)

    def inside(self, key: str) -> "Members":
        """It is checked with its parent."""
        if key not in self._inner:
            self._inner[key] = Members(self.raw(key), self._dropped)
        return self._inner[key]

    def each(self, key: str) -> Iterator["Members"]:
        self._unread.discard(key)
        for item in json_text.objects_at(self._source, key):
            with Members(item, self._dropped) as members:
                yield members

    def numbers(self, *keys: str) -> JsonObject:
        """Those that are set. A penalty of zero is none."""
        given = {key: self.value(key) for key in keys}
        return {k: v for k, v in given.items() if v is not None and (v or not k.endswith("_penalty"))}

    def skip(self, *keys: str) -> None:
        """For members that say nothing, or that are dealt with elsewhere."""
        self._unread.difference_update(keys)

    def skip_if_blank(self, key: str) -> None:
        """For an object that some servers send with blank members where it is absent."""
        if not json_text.filled_at(self._source, key):
            self.skip(key)

    def only(self, key: str, *defaults: object) -> None:
        """For a member that can be carried only by leaving it at its default."""
        if self._source.get(key) in defaults:
            self.skip(key)

    def drop(self, *keys: str) -> None:
        """For hints. They are reported, unless they ask for the default."""
        self._dropped.update(key for key in keys if (given := self.value(key)) and given != "auto")
