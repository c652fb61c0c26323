"""How many tokens a value may take, and how to make it take fewer."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from adapters import json_text
from proxy.detection.scanner import Scanner

# A few small letters are a token. So is each capital, digit and mark, and each line break.
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,4}|[^ ]| {2,4}")
_LONGEST_TOKEN = 6
_CUTS = ((100, 4000), (20, 1000), (10, 400), (5, 200), (3, 80), (1, 40))
"""Items of a list, and characters of a text."""
_FEWEST_MEMBERS = 20
_LONGEST_VALUE = 256


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text.dump(value).decode()


def tokens_in(value: Any) -> int:
    """No tokenizer is at hand, so this errs on the high side. A Chinese character is one and a half."""
    text = as_text(value)
    return len(_TOKEN.findall(text)) + (len(text.encode(errors="replace")) - len(text)) // 4


def fits(value: Any, tokens: int) -> bool:
    text = as_text(value)
    return len(text) <= tokens * _LONGEST_TOKEN and tokens_in(text) <= tokens


class Shortener:
    """It cuts between sensitive values, since half of one would pass unrecognised."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def edge(self, text: str, position: int) -> int:
        """The position, or the start of the value that it is in."""
        first = max(0, position - _LONGEST_VALUE)
        spans = self._scanner.spans(text[first : position + _LONGEST_VALUE])
        return next(
            (first + each.start for each in spans if each.start < position - first < each.end), position
        )

    def start_of(self, text: str, tokens: int) -> str:
        start = text[: max(0, tokens) * _LONGEST_TOKEN]
        while (size := tokens_in(start)) > tokens and start:
            start = start[: min(len(start) - 1, len(start) * tokens // size)]
        return text[: self.edge(text, len(start))]

    def __call__(self, value: Any, tokens: int) -> Any:
        """The value itself if it fits. Else one of its shape, with the start of each long list and text."""
        if fits(value, tokens):
            return value
        for items, characters in _CUTS if not isinstance(value, str) else ():
            # Finding the edges takes time, so only for a cut that is going to fit.
            if fits(_cut(value, items, characters, lambda _, position: position), tokens):
                return _cut(value, items, characters, self.edge)
        return self.start_of(as_text(value), tokens - 2) + "…"


def _cut(value: Any, items: int, characters: int, edge: Callable[[str, int], int]) -> Any:
    if isinstance(value, str) and len(value) > characters:
        return value[: edge(value, characters)] + "…"
    if isinstance(value, list):
        rest = [f"… {len(value) - items} more"] * (len(value) > items)
        return [_cut(each, items, characters, edge) for each in value[:items]] + rest
    if isinstance(value, dict):
        most = max(items, _FEWEST_MEMBERS)
        kept = {key: _cut(each, items, characters, edge) for key, each in islice(value.items(), most)}
        return kept | ({"…": f"{len(value) - most} more"} if len(value) > most else {})
    return value
