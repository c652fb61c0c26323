"""Masks the strings of an answer that its format has no rule for.

Every string counts as text unless it is known to be protocol or binary data, so a member that a
provider adds is masked from its first day.
"""

import re
from collections.abc import Iterable, Iterator, Set
from typing import Any, NamedTuple

from adapters.formats.contract import AnswerGuard
from adapters.json_text import JsonObject

_LOG_PROBABILITIES = frozenset({"logprobs", "prompt_logprobs", "logprobsResult"})
"""No single token is a value. Each format empties those that stand beside an edited text."""
_TOOL_DATA = frozenset({"input", "args", "arguments", "response", "structuredContent", "attributes"})
"""An object under one of these names belongs to a tool, so no name inside it is the protocol's."""
_BINARY = frozenset({"data", "b64_json", "partial_image_b64", "result", "blob", "bytes"})
_PROTOCOL_NAME = re.compile(
    r"(?:\w+_)?(?:ids?|signature|token|fingerprint|type|status|(?:finish|stop)_reason)|encrypted_\w+"
    r"|[a-z]\w*(?:Ids?|Signature|Token|Type|Status)|finishReason"
    r"|role|model|object|format|channel|phase|tool_name|server_name|server_label"
)
_TOKEN = re.compile(r"(?![\d+.-]*[Xx]?\Z)[\w+/=.:~-]++", re.ASCII)
"""An id or a signature has no spaces, and is more than a number."""
_BASE64 = re.compile(r"(?![\d+/-]*[Xx]?\Z)[\w+/-]++=*", re.ASCII)
_INLINE_FILE = re.compile(r"data:[^,]{0,100};base64,")
_SAMPLE = 256
_NOTHING: frozenset[str] = frozenset()


class Member(NamedTuple):
    """A string of an answer, or an object that holds a tool's data."""

    owner: Any
    key: str | int
    path: tuple[str, ...]
    """The names that lead to it, without the positions in lists."""

    @property
    def value(self) -> Any:
        return self.owner[self.key]

    def mask(self, guard: AnswerGuard) -> bool:
        """Masks it in place, and returns whether that changed it."""
        masked = guard.mask_data(self.value, self.path)
        if masked == self.value:
            return False
        self.owner[self.key] = masked
        return True


def mask_rest(parent: JsonObject, guard: AnswerGuard, handled: Set[str] = _NOTHING) -> bool:
    """Masks everything under the members that are not `handled`, and returns whether anything changed."""
    return not parent.keys() <= handled and mask_all(members_of(parent, handled), guard)


def mask_all(members: Iterable[Member], guard: AnswerGuard) -> bool:
    changes = [each.mask(guard) for each in members]
    return any(changes)


def members_of(
    parent: JsonObject, handled: Set[str] = _NOTHING, path: tuple[str, ...] = ()
) -> Iterator[Member]:
    """Yields each member that may hold text, at any depth below the members that are not `handled`."""
    for key, value in parent.items():
        if (
            value
            and isinstance(value, str | dict | list)
            and not (key in handled or key in _LOG_PROBABILITIES)
        ):
            yield from _at(parent, key, (*path, key))


def _at(owner: Any, key: str | int, path: tuple[str, ...]) -> Iterator[Member]:
    value = owner[key]
    if isinstance(value, str):
        is_plain_text = isinstance(owner, dict) and owner.get("type") == "text"
        if value and not _is_opaque(path[-1], value, is_plain_text):
            yield Member(owner, key, path)
    elif isinstance(value, list):
        for position in range(len(value)):
            yield from _at(value, position, path)
    elif isinstance(value, dict):
        yield from [Member(owner, key, path)] if key in _TOOL_DATA else members_of(value, _NOTHING, path)


def _is_opaque(name: str, value: str, is_plain_text: bool) -> bool:
    """Returns whether both the name and the look of a string say that it is not text."""
    if _PROTOCOL_NAME.fullmatch(name):
        return bool(_TOKEN.fullmatch(value))
    if head := _INLINE_FILE.match(value):
        return _is_base64(value[head.end() :])
    is_long_word = len(value) > 2 * _SAMPLE and " " not in value and "\n" not in value
    return (is_long_word or (name in _BINARY and not is_plain_text)) and _is_base64(value)


def _is_base64(value: str) -> bool:
    """Judges by both ends, since reading a whole image would keep other calls waiting."""
    return bool(_BASE64.fullmatch(value if len(value) <= 2 * _SAMPLE else value[:_SAMPLE] + value[-_SAMPLE:]))
