"""Finds the members of the input that no rule can read. Calls that differ only there share a decision."""

import re
from collections.abc import Iterable

from adapters import json_text

Member = tuple[str, str]

ARGUMENTS: Member = ("action", "arguments")
NOT_READ_BY_THE_STOCK: tuple[Member, ...] = (
    ARGUMENTS,
    ("user", "id"),
    ("user", "claims"),
    *(("context", each) for each in ("time", "session", "task", "intent", "tools_used", "steps", "failures")),
)
"""The members whose values the stock rules ignore. They ask only whether the user has an id."""
_MENTION = re.compile(rb"\binput\b(?:\.(\w+)(?:\.(\w+))?)?")


def unread_by(sources: Iterable[bytes]) -> frozenset[Member]:
    """Returns the members that these rules cannot read, since each mention of `input` leads elsewhere."""
    mentioned = {
        (outer.decode(), inner.decode()) for each in sources for outer, inner in _MENTION.findall(each)
    }
    return frozenset(
        each for each in NOT_READ_BY_THE_STOCK if mentioned.isdisjoint({each, (each[0], ""), ("", "")})
    )


def without(document: bytes, members: Iterable[Member]) -> bytes:
    """Returns the input with each of these members replaced by an empty string, unless it is null."""
    given = json_text.parse_own(document)
    for outer, inner in members:
        if isinstance(part := given.get(outer), dict) and part.get(inner) is not None:
            part[inner] = ""
    return json_text.dump(given)
