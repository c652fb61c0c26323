"""What rules cannot reach of the input. Calls that differ only there share a decision."""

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
"""Of the id, the stock rules ask only whether there is one."""
_MENTION = re.compile(rb"\binput\b(?:\.(\w+)(?:\.(\w+))?)?")


def unread_by(sources: Iterable[bytes]) -> frozenset[Member]:
    """Those for which each mention of `input` spells out a path that leads elsewhere."""
    mentioned = {
        (outer.decode(), inner.decode()) for each in sources for outer, inner in _MENTION.findall(each)
    }
    return frozenset(
        each for each in NOT_READ_BY_THE_STOCK if mentioned.isdisjoint({each, (each[0], ""), ("", "")})
    )


def without(document: bytes, members: Iterable[Member]) -> bytes:
    """Each is left as an empty text."""
    given = json_text.parse_own(document)
    for outer, inner in members:
        if isinstance(part := given.get(outer), dict) and part.get(inner) is not None:
            part[inner] = ""
    return json_text.dump(given)
