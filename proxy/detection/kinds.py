"""What can be found, where it can be going, and what can be done with it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple, Protocol, get_args

NUMBER_KINDS = ("phone", "national_id", "card")
KINDS = (*NUMBER_KINDS, "email", "iban", "ip_address", "credential")

Direction = Literal["to_upstream", "to_caller", "tool_arguments", "tool_results"]
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
REVERSIBLE: tuple[Direction, ...] = ("to_upstream", "tool_arguments")
"""Only these have an answer in which a placeholder can be restored."""

RedactionAction = Literal["record", "replace", "mask", "block"]
TREATMENTS: tuple[RedactionAction, ...] = get_args(RedactionAction)
"""Weakest first."""

LOOK_BEHIND = 48
"""The characters before a value that a pattern's detector may read."""
FAR_BEHIND = 8192
"""The characters before a number in which the heading of its list is sought."""

TablesAbove = Mapping[str, tuple[str, ...]]
"""By delimiter, the first lines of a table that began in a part of the text that is no longer kept."""
NO_TABLES: TablesAbove = {}


class Span(NamedTuple):
    start: int
    end: int
    kind: str


class Detector(Protocol):
    """It gives the same spans however its text arrives."""

    @property
    def kinds(self) -> Collection[str]: ...

    @property
    def hint(self) -> str:
        """A pattern that is found in every text in which this finds anything."""

    def skip(self, text: str, raw: bytes, position: int) -> int:
        """Where to go on, in an unfinished text that has no hint. `raw` ends in its UTF-8."""

    def scan(
        self, text: str, position: int, label: str, *, is_whole: bool, above: TablesAbove = NO_TABLES
    ) -> tuple[list[Span], int]:
        """The spans from `position` on that no more text could change, and where to go on.

        `label` stands before the text, as the name of a field does.
        """


def merged(spans: Iterable[Span]) -> list[Span]:
    """Spans that overlap become one, of the kind of the longest."""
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
