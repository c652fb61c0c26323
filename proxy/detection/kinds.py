"""The types that detection shares: kinds of value, directions, actions, spans and the detector protocol."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, Protocol, get_args

NUMBER_KINDS = ("phone", "national_id", "card")
KINDS = (*NUMBER_KINDS, "email", "iban", "ip_address", "credential")

Direction = Literal["to_upstream", "to_caller", "tool_arguments", "tool_results"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
REVERSIBLE: tuple[Direction, ...] = ("to_upstream", "tool_arguments")
"""The directions that allow `replace`, because they have a response in which to restore a placeholder."""

RedactionAction = Literal["record", "replace", "mask", "block"]
REDACTION_ACTIONS: tuple[RedactionAction, ...] = get_args(RedactionAction)
"""The actions, from the weakest to the strongest."""

LOOK_BEHIND = 48
"""The number of characters before a value that a pattern detector may read."""
FAR_BEHIND = 8192
"""The number of characters before a number that are searched for the heading of its list."""

TablesAbove = Mapping[str, tuple[str, ...]]
"""The first lines of each table that began in text that is no longer kept, by the table's delimiter."""
NO_TABLES: TablesAbove = {}


class Span(NamedTuple):
    """The position and the kind of a detected value."""

    start: int
    end: int
    kind: str


class Detector(Protocol):
    """Finds values of some kinds. It returns the same spans however the text is split into pieces."""

    @property
    def kinds(self) -> Collection[str]: ...

    @property
    def hint(self) -> str:
        """An RE2 pattern that matches every text in which this detector finds anything."""

    def skip(self, text: str, raw: bytes, position: int) -> int:
        """Returns the position at which to resume in an unfinished text that does not match the hint.

        `raw` is the UTF-8 of the end of the text.
        """

    def scan(
        self, text: str, position: int, label: str, *, is_whole: bool, above: TablesAbove = NO_TABLES
    ) -> tuple[list[Span], int]:
        """Returns the spans from `position` on that no more text could change, and where to resume.

        `label` is the text that stands before this one, such as the name of its field.
        """


def merged(spans: Iterable[Span]) -> list[Span]:
    """Returns the spans in order, with those that overlap joined into one of the longest one's kind."""
    joined: list[Span] = []
    longest = 0
    for span in sorted(spans):
        length = span.end - span.start
        if joined and span.start < (last := joined[-1]).end:
            joined[-1] = Span(
                last.start, max(last.end, span.end), span.kind if length > longest else last.kind
            )
            longest = max(longest, length)
        else:
            joined.append(span)
            longest = length
    return joined
