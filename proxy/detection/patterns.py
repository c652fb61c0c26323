"""Detectors that consist of one pattern: the built-in kinds that are not numbers, and an operator's own."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

from proxy.detection import linear
from proxy.detection.folding import folded, may_fold
from proxy.detection.kinds import LOOK_BEHIND, NO_TABLES, Span, TablesAbove
from proxy.detection.pacing import pace

_VALUE = b"value"
_UNAMBIGUOUS_LENGTH = 8
"""The length from which a known value counts even inside a word, since it is no coincidence."""


class PatternDetector:
    """Finds the matches of an RE2 pattern. The value is the group `value`, or else the whole match."""

    def __init__(
        self, kind: str, source: str, length: Callable[[str, str], int] | None = None, hint: str = ""
    ) -> None:
        """Compiles the pattern `source`.

        `length` is an optional check. Given a value and the text before it, it returns how many characters
        are really a value. True means all of them.
        """
        self.kinds: Collection[str] = (kind,)
        self.hint = hint or source
        self._source = source
        self._length = length
        self._locator = linear.Locator(source)
        self._group = self._locator.pattern.groupindex.get(_VALUE, 0)

    @cached_property
    def unfinished(self) -> linear.Locator:
        """The locator for an ending of a text that more text could turn into a match."""
        return linear.Locator(linear.unfinished(self._source))

    def may_be_in(self, text: str) -> bool:
        raw = linear.utf8(text)
        return self._locator.is_in(raw) or bool(may_fold(raw))

    def kind_of(self, value: str) -> str:
        return next(iter(self.kinds))

    def skip(self, text: str, raw: bytes, position: int) -> int:
        return max(position, len(text) - len(raw[self.unfinished.search(raw)[0][0] :].decode()))

    def scan(
        self, text: str, position: int, label: str, *, is_whole: bool, above: TablesAbove = NO_TABLES
    ) -> tuple[list[Span], int]:
        seen_from = max(0, position - LOOK_BEHIND)
        raw = linear.utf8(text[seen_from:])
        spans: list[Span] = []
        at, decided = len(linear.utf8(text[seen_from:position])), -1
        while True:
            pace.checkpoint()
            if decided < at:
                decided = len(raw) if is_whole else self.unfinished.search(raw, at)[0][0]
            groups = self._locator.search(raw, at) if at < decided else None
            if groups is None or not 0 <= groups[0][0] < decided:
                return spans, position + len(raw[at:decided].decode())
            opens, closes = groups[0]
            first, last = groups[self._group if groups[self._group][0] >= 0 else 0]
            end = position + max(len(raw[at:closes].decode()), len(raw[at:opens].decode()) + 1)
            if last > first:
                start, value = position + len(raw[at:first].decode()), raw[first:last].decode()
                before = (label + text[max(0, start - LOOK_BEHIND) : start])[-LOOK_BEHIND:]
                if length := self._length(value, before) if self._length else True:
                    end = start + (len(value) if length is True else length)
                    spans.append(Span(start, end, self.kind_of(value)))
            at, position = at + len(linear.utf8(text[position:end])), end


def _at_word_edges(source: str, text: str) -> str:
    """Adds a word boundary at each end that is a Latin letter or a digit. Chinese has no spaces."""
    left, right = (r"\b" * bool(re.match(r"\w", each, re.ASCII)) for each in (text[0], text[-1]))
    return left + source + right


def _as_alternatives(texts: Iterable[str], key: Callable[[str], Any]) -> list[str]:
    """Returns the texts in the order for an alternation, with each before its own prefixes.

    RE2 merges common prefixes only of adjacent alternatives, and without that its state grows huge.
    """
    return sorted(texts, key=key, reverse=True)


def of_words(kind: str, words: Iterable[str]) -> PatternDetector:
    """Returns a detector for a list of words or phrases, in any letter case and with any spacing."""
    spaced = filter(None, (" ".join(folded(word).split()) for word in words))
    sources = [
        _at_word_edges(r"\s+".join(map(linear.escaped, word.split())), word)
        for word in _as_alternatives(spaced, str.lower)
    ]
    return PatternDetector(kind, f"(?i:{'|'.join(sources)})")


class KnownValues(PatternDetector):
    """Finds values that were detected once, wherever they occur again. It takes each value's kind."""

    def __init__(self, kinds: Mapping[str, str]) -> None:
        self._kinds = {linear.utf8(folded(value)).decode(): kind for value, kind in kinds.items()}
        sources = [
            linear.escaped(each)
            if len(each) >= _UNAMBIGUOUS_LENGTH
            else _at_word_edges(linear.escaped(each), each)
            for each in _as_alternatives(
                filter(None, self._kinds), lambda each: (len(each) >= _UNAMBIGUOUS_LENGTH, each)
            )
        ]
        super().__init__("", "|".join(sources) or linear.any_of([]))
        self.kinds = set(kinds.values())

    def kind_of(self, value: str) -> str:
        return self._kinds[value]
