"""Folds text into the form that detectors read: no full-width forms, invisible characters or JSON escapes."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from proxy.detection import linear
from proxy.detection.pacing import pace

SLICE = 16 * 1024
"""The size of the slices in which a long text is scanned.

Only a slice that matches a hint is read closely, and no single search keeps other threads waiting.
"""

_INVISIBLE = (
    "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
)
_CHINESE_PUNCTUATION = "，：；！？（）"
_PLAIN = (
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F) if chr(code) not in _CHINESE_PUNCTUATION}
    | dict.fromkeys("\u3000\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\u2010\u2011\u2212", "-")
    | dict.fromkeys(_INVISIBLE, "")
)
_ESCAPES = {
    "\\n": "\n",
    "\\r": "\r",
    "\\t": "\t",
    "\\b": "\b",
    "\\f": "\f",
    "\\/": "/",
    '\\"': '"',
    "\\\\": "\\",
}
_FOLDED = _PLAIN | _ESCAPES
_ODD = f"[{''.join(_PLAIN)}]"
_FOLDABLE = re.compile(rf'[\\{"".join(_PLAIN)}](?:(?<!\\)|[nrtbf/"\\]|u[0-9a-fA-F]{{4}})')
_ESCAPE = re.compile(r'\\(?:[nrtbf/"\\]|u[0-9a-fA-F]{4})')
"""Matches only escapes. `re` finds one fixed character many times faster than one of a class."""
_HALF_AN_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{0,3})?\Z")

DISGUISE = rf"{_ODD}|\\u[0-9a-fA-F]|\\/"
"""A pattern for what can hide a value from a hint until the text is folded. Hints allow for other escapes."""
ANY_FOLDING = rf"{_ODD}|\\"
_disguise_in = linear.compiled(DISGUISE).search
may_fold = linear.compiled(ANY_FOLDING).search


class TextFolder:
    """Folds a text that arrives in pieces, and knows where each folded character came from."""

    def __init__(self) -> None:
        self._length = 0
        self._held = ""
        # Twice the index of a folded character, plus one for after it, and the characters lost up to there.
        self._places = [-1]
        self._lost = [0]

    def feed(self, text: str, *, is_last: bool, is_plain: bool = False) -> str:
        """Returns the next piece, folded. `is_plain` promises that the piece has no match of `DISGUISE`."""
        if text.isascii() and "\\" not in text and not self._held:  # Most pieces of a stream need no folding.
            self._length += len(text)
            return text
        text, self._held = self._held + text, ""
        pieces: list[str] = []
        copied, lost_before = 0, self._lost[-1]
        for match in (_ESCAPE if is_plain or text.isascii() else _FOLDABLE).finditer(text):
            given = match[0]
            if (plain := _FOLDED.get(given)) is None:
                character = chr(int(given[2:], 16))
                plain = _PLAIN.get(character, character)
            if len(plain) != len(given):
                index = self._length + match.start() - (self._lost[-1] - lost_before)
                self._places.append(2 * index + len(plain))
                self._lost.append(self._lost[-1] + len(given) - len(plain))
            pieces += text[copied : match.start()], plain
            copied = match.end()
        if not is_last and (half := _HALF_AN_ESCAPE.search(text, max(copied, len(text) - 5))):
            text, self._held = text[: half.start()], half[0]
        folded = "".join(pieces) + text[copied:]
        self._length += len(folded)
        return folded

    def start_of(self, index: int) -> int:
        """Returns the original offset of a span that starts at this folded index."""
        return index + self._lost[bisect_right(self._places, 2 * index) - 1]

    def end_of(self, index: int) -> int:
        """Returns the original offset of a span that ends at this folded index."""
        return index + self._lost[bisect_right(self._places, 2 * index - 1) - 1]

    def forget_before(self, index: int) -> None:
        if (gone := bisect_right(self._places, 2 * index - 1) - 1) > 0:
            del self._places[:gone], self._lost[:gone]


def slices(text: str) -> Iterator[tuple[str, bool]]:
    """Yields each slice and whether it is the last. Other scans may run between two."""
    for start in range(0, len(text), SLICE):
        pace.checkpoint()
        yield text[start : start + SLICE], start + SLICE >= len(text)


def folded(text: str) -> str:
    folder, is_plain = TextFolder(), len(text) > SLICE and not _disguise_in(linear.utf8(text))
    return "".join(folder.feed(each, is_last=is_last, is_plain=is_plain) for each, is_last in slices(text))
