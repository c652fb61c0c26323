"""Finds the members of the input that no rule can read. Calls that differ only there share a decision."""

import re
from collections.abc import Iterable

from adapters import json_text

Member = tuple[str, str]

ARGUMENTS: Member = ("action", "arguments")
NOT_READ_BY_THE_STOCK: tuple[Member, ...] = (
    ARGUMENTS,
    ("agent", "key"),
    ("user", "id"),
    ("user", "claims"),
    *(("context", each) for each in ("time", "session", "task", "intent")),
    *(("context", each) for each in ("tools_used", "steps", "failures", "history", "totals")),
)
"""The members whose values the stock rules ignore. They ask only whether there is a user id and a session."""
_COMMENT_LINE = re.compile(rb"^[ \t]*#.*", re.MULTILINE)
_RAW_STRING = re.compile(rb"`[^`\n]*`")
_MENTION = re.compile(rb"\binput\b(?:\.(\w+)(?:\.(\w+))?)?")


def unread_by(sources: Iterable[bytes]) -> frozenset[Member]:
    """Returns the members that these rules cannot read, since each mention of `input` leads elsewhere."""
    mentioned = {
        (outer.decode(), inner.decode())
        for each in sources
        for outer, inner in _MENTION.findall(_code_of(each))
    }
    return frozenset(
        each for each in NOT_READ_BY_THE_STOCK if mentioned.isdisjoint({each, (each[0], ""), ("", "")})
    )


def _code_of(source: bytes) -> bytes:
    """Returns the source without its lines of comment, unless it has a string of several lines."""
    code = _COMMENT_LINE.sub(b"", source)
    return source if b"`" in _RAW_STRING.sub(b"", code) else code


def without(document: bytes, members: Iterable[Member]) -> bytes:
    """Returns the input with each of these members replaced by an empty string, unless it is null."""
    given = json_text.parse_own(document)
    for outer, inner in members:
        if isinstance(part := given.get(outer), dict) and part.get(inner) is not None:
            part[inner] = ""
    return json_text.dump(given)
