"""A parsed document, which knows its lines and keeps a bad value from spoiling the rest."""

import math
from typing import Any

from adapters.json_text import JsonObject, quote

_MAX_DIGITS = 300


class BadValue:
    """A marker in place of a value that cannot be read, so that only the operations which use it are lost.

    It is no dataclass, since orjson would write one as if it were data.
    """

    def __init__(self, cause: str, line: int | None = None) -> None:
        self.cause, self.line = cause, line


class Document(JsonObject):
    """The top-level object of a document, with the line on which each of its objects starts."""

    def __init__(self, members: JsonObject, lines: dict[int, tuple[object, int]]) -> None:
        super().__init__(members)
        self._lines = lines
        """Each object and its line, by its `id`. Holding the object keeps that id from being reused."""

    def line_of(self, value: object) -> int | None:
        if isinstance(value, BadValue):
            return value.line
        return self._lines.get(id(value), (None, None))[1]


def repeated_key(key: str, line: int | None) -> BadValue:
    return BadValue(f"the key {quote(key)} is there twice; merge the two, or remove one", line)


def number(text: str, line: int | None = None) -> Any:
    """Returns the number that this literal spells. An integer keeps every digit, even beyond 64 bits."""
    if text.lstrip("+-").isdecimal() and len(text) <= _MAX_DIGITS:
        return int(text)
    value = float(text)
    return value if math.isfinite(value) else BadValue(f"{text:.20} is a number that JSON cannot hold", line)
