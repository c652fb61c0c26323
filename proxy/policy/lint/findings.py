"""Collects what is wrong at each place in the rules."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from proxy.policy.analysis.values import Place


class Doubt(str):
    """A message about something that is probably wrong. It is only a warning."""


class Finding(NamedTuple):
    """One thing that is wrong in a rule."""

    file: str
    row: int
    message: str


class Findings:
    """The result of each check, for each way in which a decision reaches the checked term."""

    def __init__(self) -> None:
        self._results: dict[tuple[Place, Place, Hashable], list[str | None]] = defaultdict(list)

    def add(self, place: Place, message: str | None, check: Hashable, origin: Place | None = None) -> None:
        """Notes one result, which is None if the term is right there.

        `check` tells a place's checks apart. `origin` is where a variable or a helper got the checked name.
        """
        self._results[place, origin or place, check].append(message)

    def in_every_context(self) -> list[Finding]:
        """Returns the terms that are right nowhere. A shared helper need only suit one rule that uses it.

        A name that is wrong wherever it is used is reported once, where it is written.
        """
        right = {(origin, check) for (_, origin, check), each in self._results.items() if not all(each)}
        found = set()
        for (place, origin, check), results in self._results.items():
            if all(results):
                at = place if (origin, check) in right else origin
                mildest = max(filter(None, results), key=lambda each: isinstance(each, Doubt))
                found.add(Finding(at.file, at.row, mildest))
        return sorted(found)
