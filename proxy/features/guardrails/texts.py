"""The texts that a classifier reads, how data becomes such a text, and how a long one is split."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from adapters import json_text
from proxy.detection.values import MAX_DEPTH, is_json

OVERLAP = 300
"""The characters that a piece or a window repeats of the one before, so that a phrase across both is seen."""
PROMPT_LENGTH = 500
"""The characters from the end of the user's message that go with an answer, as its context."""

Role = Literal["system", "user", "assistant", "tool_arguments", "tool_result"]


class Text(NamedTuple):
    """One masked text, with all that a classifier is told about it."""

    role: Role
    text: str
    tool: str = ""
    """The tool whose arguments or result it is. It is empty if that is not known."""
    prompt: str = ""
    """The end of the user's message, if the text is the answer to it."""

    def pieces(self, length: int) -> Iterator["Text"]:
        """Yields overlapping pieces of at most `length` characters, which cover all but blank stretches."""
        text = self.text.encode(errors="replace").decode()  # A server would reject a lone surrogate.
        for start in range(0, max(1, len(text) - OVERLAP), length - OVERLAP):
            if (piece := text[start : start + length]).strip():
                yield self._replace(text=piece)


def readable(value: Any) -> str:
    """Returns data as lines of `name: value`. A classifier cannot read text that JSON has escaped."""
    return "\n".join(_lines(value, "", 0))


def _lines(value: Any, label: str, depth: int) -> Iterator[str]:
    if isinstance(value, str) and depth < MAX_DEPTH and is_json(value):
        value, depth = json_text.parse(value.removeprefix("\ufeff"), allow_non_finite=True), depth + 1
        yield from _lines(value, label, depth)
    elif isinstance(value, dict | list):
        if label:
            yield label.rstrip()
        members = value.items() if isinstance(value, dict) else (("", each) for each in value)
        for name, member in members:
            yield from _lines(member, f"{name}: " if name else "", depth)
    elif label or value not in (None, ""):
        yield label + json_text.as_text(value)
