"""Estimates the tokens that a value takes, and shortens values to fit a budget."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from adapters import json_text
from proxy.detection.scanner import Scanner

# A few lower-case letters are one token. So is each capital, digit, mark and line break.
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,4}|[^ ]| {2,4}")
_LONGEST_TOKEN = 6
_CUTS = ((100, 4000), (20, 1000), (10, 400), (5, 200), (3, 80), (1, 40))
"""The limits that are tried in turn, each as the items kept of a list and the characters kept of a text."""
_FEWEST_MEMBERS = 20
_LONGEST_VALUE = 256


def tokens_in(value: Any) -> int:
    """Returns an estimate that errs high, as there is no tokenizer. A Chinese character counts as 1.5."""
    text = json_text.as_text(value)
    return len(_TOKEN.findall(text)) + (len(text.encode(errors="replace")) - len(text)) // 4


def fits(value: Any, tokens: int) -> bool:
    text = json_text.as_text(value)
    return len(text) <= tokens * _LONGEST_TOKEN and tokens_in(text) <= tokens


class Shortener:
    """Shortens values. It never cuts inside a sensitive value, because half of one would go undetected."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def edge(self, text: str, position: int) -> int:
        """Returns the position, or the start of the sensitive value that it is in."""
        first = max(0, position - _LONGEST_VALUE)
        spans = self._scanner.spans(text[first : position + _LONGEST_VALUE])
        return next(
            (first + each.start for each in spans if each.start < position - first < each.end), position
        )

    def start_of(self, text: str, tokens: int) -> str:
        """Returns the longest start of the text that fits in this many tokens."""
        start = text[: max(0, tokens) * _LONGEST_TOKEN]
        while (size := tokens_in(start)) > tokens and start:
            start = start[: min(len(start) - 1, len(start) * tokens // size)]
        return text[: self.edge(text, len(start))]

    def __call__(self, value: Any, tokens: int) -> Any:
        """Returns the value itself if it fits, or else a copy with each long list and text cut short."""
        if fits(value, tokens):
            return value
        for items, characters in _CUTS if not isinstance(value, str) else ():
            # Scanning for safe cuts takes time, so it is done only for limits that will fit.
            if fits(_cut(value, items, characters, lambda _, position: position), tokens):
                return _cut(value, items, characters, self.edge)
        return self.start_of(json_text.as_text(value), tokens - 2) + "…"


def _cut(value: Any, items: int, characters: int, edge: Callable[[str, int], int]) -> Any:
    if isinstance(value, str) and len(value) > characters:
        return value[: edge(value, characters)] + "…"
    if isinstance(value, list):
        rest = [f"… {len(value) - items} more"] * (len(value) > items)
        return [_cut(each, items, characters, edge) for each in value[:items]] + rest
    if isinstance(value, dict):
        max_members = max(items, _FEWEST_MEMBERS)
        kept = {key: _cut(each, items, characters, edge) for key, each in islice(value.items(), max_members)}
        return kept | ({"…": f"{len(value) - max_members} more"} if len(value) > max_members else {})
    return value
