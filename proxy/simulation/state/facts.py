"""The members of `input.context` that come from earlier calls, as far as the records show them."""

from collections.abc import Iterator
from itertools import chain, combinations, islice
from typing import NamedTuple

from adapters.json_text import JsonObject

_MAX_COMBINATIONS = 62


class Range(NamedTuple):
    """A fact that may be more than its least value."""

    most: JsonObject
    """The members of `input.context` with the most that the fact can be."""
    why: frozenset[str]
    """The reasons why the fact is not known exactly."""


class Facts(NamedTuple):
    """What one decision sees of earlier calls."""

    least: JsonObject
    ranges: list[Range]
    unknown: frozenset[str] = frozenset()
    """The reasons why a history that the rules may read has values that no range covers."""

    @property
    def open_totals(self) -> list[str]:
        """The names of the totals that may be more than `least` says."""
        return [name for each in self.ranges for name in each.most.get("totals", ())]

    def alternatives(self) -> Iterator[tuple[JsonObject, frozenset[str]]]:
        """Yields the members with some facts at their most, fewest first, and why those may be so.

        A rule may ask for much of one fact and little of another, so it is not enough to raise them all.
        """
        some = (each for size in range(1, len(self.ranges)) for each in combinations(self.ranges, size))
        for raised in chain(islice(some, _MAX_COMBINATIONS), [self.ranges] if self.ranges else []):
            members = dict(self.least)
            for name, value in (item for each in raised for item in each.most.items()):
                members[name] = members[name] | value if name == "totals" else value
            yield members, frozenset().union(*(each.why for each in raised))
