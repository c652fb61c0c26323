"""The texts that a classifier reads, how data becomes such a text, and how a long one is split."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from adapters import json_text
from adapters.formats.places import INLINE_FILE
from proxy.detection.values import MAX_DEPTH, is_json

OVERLAP = 300
"""The characters that a piece or a window repeats of the one before, so that a phrase across both is seen."""
PROMPT_LENGTH = 500
"""The characters from the end of the user's message that go with an answer, as its context."""

_FILE = re.compile(rf"({INLINE_FILE.pattern})[A-Za-z0-9+/]{{256,}}=*")
_ESCAPE = re.compile(r"\\u(?!00[0-7]|[dD][89a-fA-F])([0-9a-fA-F]{4})")
"""An escaped character that is neither ASCII nor half of a surrogate pair."""
_OPTION = re.compile(r"[\w.:/-]{0,64}", re.ASCII)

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
        text = _legible(self.text)
        for start in range(0, max(1, len(text) - OVERLAP), length - OVERLAP):
            if (piece := text[start : start + length]).strip():
                yield self._replace(text=piece)


def _legible(text: str) -> str:
    """Returns the text without the bytes of inline files, and with escaped characters written out.

    Escapes hide Chinese in whatever does not parse as JSON, such as JSON Lines or one window of an answer.
    """
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), _FILE.sub(r"\1", text))
    return text.encode(errors="replace").decode()  # A server would reject a lone surrogate.


def is_option(value: Any) -> bool:
    """Returns whether each string in the value has the look of a setting's value, such as `low`."""
    if isinstance(value, dict | list):
        return all(map(is_option, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str) or _OPTION.fullmatch(value) is not None


def readable(value: Any) -> str:
    """Returns data as lines of `name: value`. A classifier cannot read text that JSON has escaped."""
    lines, pending = [], [("", value, 0)]  # JSON within strings can nest deeper than Python recurses.
    while pending:
        label, value, depth = pending.pop()
        if isinstance(value, str) and depth < MAX_DEPTH and is_json(value):
            parsed = json_text.parse(value.removeprefix("\ufeff"), allow_non_finite=True)
            pending.append((label, parsed, depth + 1))
        elif isinstance(value, dict | list):
            if label:
                lines.append(label.rstrip())
            members = value.items() if isinstance(value, dict) else [("", each) for each in value]
            pending += [(f"{name}: " if name else "", member, depth) for name, member in reversed(members)]
        elif label or value not in (None, ""):
            lines.append(label + json_text.as_text(value))
    return "\n".join(lines)
