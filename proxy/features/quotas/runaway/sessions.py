"""Counts how far each session has come since a person last approved it.

`store/redis/sessions.lua` has the same rules.
"""

import os
from dataclasses import dataclass, field

from proxy.features.quotas.config import RECENT_CALLS, Runaway
from proxy.features.quotas.reservations import Proposal, SessionDelta, SessionKey, Step
from proxy.shares import FairCache

MAX_SESSIONS = 20_000
"""The number of sessions in memory. Past it, the agent that has the most loses the one idle longest."""
IDLE_FOR = 86400.0
"""The seconds without a call after which a session is forgotten."""
FAILURES_SHOWN = 8
FINGERPRINT_LENGTH = 9


@dataclass(slots=True)
class Progress:
    """The counts of one session, which the runaway guards compare with their limits."""

    steps: int = 0
    tokens: int = 0
    repeats: int = 0
    failures: int = 0
    """The number of consecutive turns in which every call failed."""
    last_failures: tuple[str, ...] = ()
    round: str = field(default_factory=lambda: os.urandom(8).hex())
    """A random id that changes with each approval, so that an approval counts only once."""
    mark: str = ""
    """The place in the conversation's own history up to which it has been approved."""
    recent: str = ""
    """The fingerprints of the latest calls, joined."""
    seen_at: float = 0.0
    turn: str = ""
    """The latest turn in which a call has ended, if a model is known to have proposed that call."""
    turn_ended_at: float = 0.0
    """The time at which the first of that turn's calls ended."""
    turn_calls: str = ""
    """The fingerprints of that turn's calls that have ended, joined."""

    def is_new_turn(self, delta: SessionDelta, now: float) -> bool:
        """Whether a call that has just ended starts a turn.

        The calls of one response of a model are one turn, until one of them is tried again.
        Without a proposal to go by, calls that were under way together are one turn.
        """
        began_afterwards = now - delta.duration >= self.turn_ended_at
        if delta.proposal is None:
            return began_afterwards
        turn, fingerprint = delta.proposal
        return turn != self.turn or (began_afterwards and fingerprint in self.turn_calls)

    def reached(self, guards: Runaway, proposal: Proposal | None = None) -> list[str]:
        """Returns the guards that stop the next call. A turn that still has calls has not failed."""
        turn, fingerprint = proposal or ("", "")
        is_open = turn == self.turn and fingerprint not in self.turn_calls
        counts = [
            ("steps", guards.steps, self.steps),
            ("tokens", guards.tokens, self.tokens),
            ("repeats", guards.repeats, self.repeats),
            ("failures", guards.failures, self.failures - is_open),
        ]
        return [name for name, most, count in counts if 0 < most <= count]


class Sessions:
    """The progress of each session in this process."""

    def __init__(self) -> None:
        self._table: FairCache[str, Progress] = FairCache(MAX_SESSIONS)

    def progress(self, session: SessionKey, now: float) -> Progress:
        """Returns a session's progress, which is new if the session is unknown or was idle too long."""
        progress = self._table.get(*session)
        if progress is None or progress.seen_at + IDLE_FOR <= now:
            self._table.put(*session, progress := Progress())
        progress.seen_at = now
        return progress

    def advance(self, step: Step, now: float) -> None:
        """Counts a call that has been admitted."""
        progress = self.progress(step.session, now)
        progress.steps += 1
        if step.fingerprint:
            progress.recent = (progress.recent + step.fingerprint)[-RECENT_CALLS * FINGERPRINT_LENGTH :]
            progress.repeats = max(progress.repeats, progress.recent.count(step.fingerprint))

    def note(self, delta: SessionDelta, now: float) -> None:
        """Counts the tokens and the outcome of a call that has ended."""
        progress = self.progress(delta.session, now)
        progress.tokens += delta.tokens
        if not (delta.failure or delta.has_succeeded):
            return
        turn, fingerprint = delta.proposal or ("", "")
        if is_new_turn := progress.is_new_turn(delta, now):
            progress.turn, progress.turn_ended_at, progress.turn_calls = turn, now, ""
        progress.turn_calls = (progress.turn_calls + fingerprint)[-RECENT_CALLS * FINGERPRINT_LENGTH :]
        if delta.has_succeeded:
            progress.failures, progress.last_failures = 0, ()
        elif is_new_turn or progress.failures:
            progress.failures += is_new_turn
            progress.last_failures = (*progress.last_failures, delta.failure)[-FAILURES_SHOWN:]

    def forgive(self, session: SessionKey, approved_round: str, mark: str, now: float) -> None:
        """Starts the session's counts again after an approval, once for each round."""
        if self.progress(session, now).round == approved_round:
            self._table.put(*session, Progress(mark=mark, seen_at=now))
