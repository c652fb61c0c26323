"""Estimates a request's size in tokens, without a tokenizer."""

import string
from typing import Any

from adapters.formats import prompt_parts

# Each byte of UTF-8 is common (a small letter, a space, or the start of a letter of another alphabet), rare
# (a capital, a digit, a mark, or the start of a Chinese character), or the rest of a character. On English,
# Python, JavaScript, JSON, numbers, Chinese and Russian, these weights give 70 to 97% of o200k_base's count.
_COMMON = (string.ascii_lowercase + " \t").encode() + bytes(range(0xC0, 0xE0))
_CONTINUING = bytes(range(0x80, 0xC0))
_COMMON_PER_TOKEN = 6.0
_RARE_PER_TOKEN = 2.3
_INDENT = b"    "


def fewest_tokens(request: Any) -> int:
    """Returns a low estimate of the tokens in a request's text."""
    text = " ".join(prompt_parts.texts_in(request)).encode(errors="replace").translate(None, _CONTINUING)
    rare = len(text.translate(None, _COMMON))
    common = len(text) - rare - (len(_INDENT) - 1) * text.count(_INDENT)
    return round(common / _COMMON_PER_TOKEN + rare / _RARE_PER_TOKEN)
