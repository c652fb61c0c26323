"""How many tokens a value may take, and how to make it take fewer."""

import re
from itertools import islice
from typing import Any

from adapters import json_text

# A few small letters are a token. So is each capital, digit and mark, and each line break.
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,4}|[^ ]| {2,4}")
_LONGEST_TOKEN = 6
_CUTS = ((100, 4000), (20, 1000), (10, 400), (5, 200), (3, 80), (1, 40))
"""Items of a list, and characters of a text."""
_FEWEST_MEMBERS = 20


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text.dump(value).decode()


def tokens_in(value: Any) -> int:
    """No tokenizer is at hand, so this errs on the high side. A Chinese character is one and a half."""
    text = as_text(value)
    return len(_TOKEN.findall(text)) + (len(text.encode(errors="replace")) - len(text)) // 4


def fits(value: Any, tokens: int) -> bool:
    text = as_text(value)
    return len(text) <= tokens * _LONGEST_TOKEN and tokens_in(text) <= tokens


def start_of(text: str, tokens: int) -> str:
    text = text[: max(0, tokens) * _LONGEST_TOKEN]
    while (size := tokens_in(text)) > tokens and text:
        text = text[: min(len(text) - 1, len(text) * tokens // size)]
    return text


def summary(value: Any, tokens: int) -> Any:
    """The value itself if it fits. Else one of its shape, with the start of each long list and text."""
    if fits(value, tokens):
        return value
    for items, characters in _CUTS if not isinstance(value, str) else ():
        if fits(shorter := _cut(value, items, characters), tokens):
            return shorter
    return start_of(as_text(value), tokens - 2) + "…"


def _cut(value: Any, items: int, characters: int) -> Any:
    if isinstance(value, str) and len(value) > characters:
        return value[:characters] + "…"
    if isinstance(value, list):
        rest = [f"… {len(value) - items} more"] * (len(value) > items)
        return [_cut(each, items, characters) for each in value[:items]] + rest
    if isinstance(value, dict):
        most = max(items, _FEWEST_MEMBERS)
        kept = {key: _cut(each, items, characters) for key, each in islice(value.items(), most)}
        return kept | ({"…": f"{len(value) - most} more"} if len(value) > most else {})
    return value
