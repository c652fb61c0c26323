"""Estimates tokens from the size of a text. Every string of a body counts, whatever its format."""

import re
from collections.abc import Iterator
from typing import Any

from adapters.formats.contract import Usage
from adapters.formats.stream_editor import size_of

# This lies between English at four bytes a token, and Chinese at three bytes a character.
_BYTES_PER_TOKEN = 3.5
_INLINE_FILE = re.compile(r"data:[^,]{0,100};base64,|(?=.{0,256}[A-Z])(?=.{0,256}\d)[\w+/-]{256}", re.ASCII)


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            pending += each.values() if isinstance(each, dict) else each


def text_size(document: Any) -> int:
    """Returns the bytes of all strings but inline files, whose size says little about their tokens."""
    return sum(size_of(text) for text in _strings(document) if not _INLINE_FILE.match(text))


def tokens_in(size: int) -> int:
    """Returns the likely number of tokens in this many bytes of text."""
    return round(size / _BYTES_PER_TOKEN)


def completed_usage(request: Any, usage: Usage | None, output_bytes: int) -> Usage:
    """Returns the usage with estimates for what is missing, since a provider bills for what it began."""
    usage = usage or Usage(tokens_in(text_size(request)), 0, estimated=True)
    if usage.estimated:
        usage.output = max(usage.output, tokens_in(output_bytes))
    return usage
