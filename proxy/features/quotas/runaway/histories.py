"""Measures how far a conversation has come, from the history in its own request."""

from collections import Counter
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.contract import History, StepResults
from proxy.features.quotas.config import RECENT_CALLS
from proxy.features.quotas.runaway.sessions import Progress


class Mark(NamedTuple):
    """A place in a conversation's history, as the counts up to it."""

    turns: int = 0
    calls: int = 0
    tokens: int = 0
    failures: int = 0
    """The number of earlier turns in which every call failed, consecutive or not."""

    @classmethod
    def at_end_of(cls, history: History, prompt_tokens: int) -> "Mark":
        # Each turn sent all that came before it, which is taken to have grown evenly.
        tokens = prompt_tokens * history.turns // 2
        return cls(history.turns, len(history.calls), tokens, sum(map(_has_failed, history.step_results)))

    @classmethod
    def read(cls, text: str) -> "Mark":
        """Parses a mark from its `str`."""
        return cls(*map(int, text.split()))

    def __str__(self) -> str:
        return " ".join(map(str, self))


def progress_since(start: Mark, end: Mark, history: History, *, with_repeats: bool) -> Progress:
    """Returns the progress between two marks.

    A count below that of `start` belongs to a history that was cut, and all of it then counts as new.
    """
    turns, calls, tokens, failures = (
        now - then if now >= then else now for then, now in zip(start, end, strict=True)
    )
    repeats = _repeats(history, min(calls, RECENT_CALLS)) if with_repeats and calls else 0
    latest = takewhile(
        lambda step: _has_failed(step) and not step.ends_in_text, reversed(history.step_results)
    )
    in_a_row = sum(1 for _ in latest)
    return Progress(turns + calls, tokens, repeats, min(in_a_row, failures), round="")


def _has_failed(step: StepResults) -> bool:
    return 0 < step.calls <= step.failures


def _repeats(history: History, latest: int) -> int:
    """Returns how often the most frequent call occurs among the latest calls."""
    calls = zip(history.tools_used[-latest:], history.calls[-latest:], strict=True)
    return max(Counter((name, _canonical(arguments)) for name, (_, arguments) in calls).values())


def _canonical(arguments: Any) -> bytes:
    if isinstance(arguments, str):
        with suppress(Unreadable):
            arguments = json_text.parse_object(arguments)
    return json_text.dump_sorted(arguments)
