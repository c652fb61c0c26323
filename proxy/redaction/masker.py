"""Replaces the digits of detected values with asterisks, in whole texts and in streams.

A mask is as long as its value, so the offsets of citations and annotations stay true.
"""

import re
from collections.abc import Collection

from proxy.redaction import detectors
from proxy.redaction.detectors import Found

# Enough for a person to tell which of their phones or cards is meant.
_SHOWN_AT_THE_END = {"phone": 4, "card": 4, "national_id": 0}
_QUOTING = re.compile(r'["\\]')


class _JsonPlace:
    """Follows a JSON text far enough to know whether it is inside a string."""

    def __init__(self) -> None:
        self.is_in_string = False
        self._escaped_at = -1

    def advance(self, text: str) -> None:
        for match in _QUOTING.finditer(text):
            if match.start() != self._escaped_at:
                self.is_in_string ^= match[0] == '"'
                self._escaped_at = match.end() if match[0] == "\\" else -1
        self._escaped_at -= len(text)


class Masker:
    """Masks one text. `counts` is shared by the texts of a call."""

    def __init__(
        self, kinds: Collection[str], counts: dict[str, int], before: str = "", *, is_json: bool = False
    ) -> None:
        self._json = _JsonPlace() if is_json else None
        self._kinds = kinds
        self._counts = counts
        self._before = before
        self._undecided = ""

    def feed(self, text: str) -> str:
        return self._scan(text, final=False) if self._kinds else text

    def finish(self, text: str = "") -> str:
        return self._scan(text, final=True) if self._kinds else text

    def _scan(self, more: str, *, final: bool) -> str:
        text = self._before + self._undecided + more
        copied = position = len(self._before)
        decided, pieces = len(text), []
        while candidate := detectors.CANDIDATE.search(text, position):
            start = candidate.start()
            if not final and detectors.is_unfinished(text, start):
                decided = start
                break
            position = start + 1
            if found := detectors.find_at(text, start):
                masked = _mask(text, start, found)
                position = start + len(masked)
                if found.kind in self._kinds:
                    self._counts[found.kind] = self._counts.get(found.kind, 0) + 1
                    pieces.append(self._passed(text[copied:start]))
                    if self._json and not self._json.is_in_string:  # A number cannot hold asterisks.
                        masked = f'"{masked[2:]}"'
                    pieces.append(masked)
                    copied = position
        self._before = text[max(0, decided - detectors.LOOK_BEHIND) : decided]
        self._undecided = text[decided:]
        return "".join(pieces) + self._passed(text[copied:decided])

    def _passed(self, text: str) -> str:
        if self._json:
            self._json.advance(text)
        return text


def _mask(text: str, start: int, found: Found) -> str:
    masked, left = [], found.symbols
    for character in text[start : start + detectors.LOOK_AHEAD]:
        if detectors.is_symbol(character):
            left -= 1
            character = "*" if left >= _SHOWN_AT_THE_END[found.kind] else character
        masked.append(character)
        if not left:
            break
    return "".join(masked)


def mask(
    text: str, kinds: Collection[str], counts: dict[str, int], before: str = "", *, is_json: bool = False
) -> str:
    """`before` is read as context, such as the name of the field that holds the text."""
    if not detectors.may_hold_a_value(text):
        return text
    return Masker(kinds, counts, before, is_json=is_json).finish(text)
