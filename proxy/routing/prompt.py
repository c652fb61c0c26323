"""What routing wants to know about a request's text. Every string counts, whatever the format."""

import re
from collections.abc import Iterator
from typing import Any

from adapters.formats.anthropic_messages.history import CALL_BLOCKS
from adapters.formats.contract import Usage
from adapters.formats.stream_editor import size_of
from adapters.json_text import JsonObject

# Between English at four bytes a token, and Chinese at three bytes a character.
_BYTES_PER_TOKEN = 3.5
_INLINE_FILE = re.compile(r"data:[^,]{0,100};base64,|(?=.{0,256}[A-Z])(?=.{0,256}\d)[\w+/-]{256}", re.ASCII)
_OPAQUE = frozenset({"encrypted_content", "signature", "thoughtSignature", "thought_signature"})
_HOLDING_PARTS = frozenset({"messages", "input", "contents", "content", "parts", "output"})
HOLDING_A_FILE = frozenset(
    {"image_url", "input_audio", "file", "file_data", "source", "inlineData", "inline_data"}
)


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            pending += each.values() if isinstance(each, dict) else each


def text_size(document: Any) -> int:
    """In bytes, without inline files, whose size says little about their tokens."""
    return sum(size_of(text) for text in _strings(document) if not _INLINE_FILE.match(text))


def texts_in(request: Any) -> Iterator[str]:
    """Yields the strings that the model reads as text. A file is known by its place, as in `files_in`."""
    pending = [request]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, list):
            pending += each
        elif isinstance(each, dict):
            pending += (
                member
                for key, member in each.items()
                if key not in _OPAQUE and not (key in HOLDING_A_FILE and _file_size(member))
            )


def files_in(request: Any) -> list[int]:
    """The size of each inline file. Only its place in a message shows that a text is not read as one."""
    sizes = (_file_size(member) for _, key, member in members_of_parts(request) if key in HOLDING_A_FILE)
    return [size for size in sizes if size]


def members_of_parts(request: Any) -> Iterator[tuple[JsonObject, str, Any]]:
    """Yields each member that could hold a file, after its part of a message and its key."""
    pending = [request]
    while pending:
        each = pending.pop()
        if isinstance(each, list):
            if each and not isinstance(each[0], int):  # A list of token ids has no parts, and is long.
                pending += each
        elif isinstance(each, dict) and each.get("type") not in CALL_BLOCKS:
            for key, member in each.items():
                if key in _HOLDING_PARTS:
                    pending.append(member)
                else:
                    yield each, key, member


def _file_size(holder: Any) -> int:
    if isinstance(holder, dict):
        if holder.get("type") in ("text", "content"):
            return 0
        holder = holder.get("data") or holder.get("url") or holder.get("file_data")
    return len(holder) if isinstance(holder, str) else 0


def tokens_in(size: int) -> int:
    return round(size / _BYTES_PER_TOKEN)


def completed_usage(request: Any, usage: Usage | None, output_bytes: int) -> Usage:
    """A provider bills for what it began, whether or not its count ever reached us."""
    usage = usage or Usage(tokens_in(text_size(request)), 0, estimated=True)
    if usage.estimated:
        usage.output = max(usage.output, tokens_in(output_bytes))
    return usage
