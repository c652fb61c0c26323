"""How far each session has come since a person last looked at it. `state/fleet/sessions.lua` is its twin."""

import os
from dataclasses import dataclass, field

from proxy.features.quotas.config import RECENT_CALLS, Runaway
from proxy.features.quotas.reservations import Proposal, SessionDelta, SessionKey, Step
from proxy.shares import FairCache

MAX_SESSIONS = 20_000
"""Past it, the agent that has the most loses the one that was idle longest."""
IDLE_FOR = 86400.0
FAILURES_SHOWN = 8
FINGERPRINT_LENGTH = 9


@dataclass(slots=True)
class Progress:
    steps: int = 0
    tokens: int = 0
    repeats: int = 0
    failures: int = 0
    """Consecutive turns in which every call failed."""
    last_failures: tuple[str, ...] = ()
    round: str = field(default_factory=lambda: os.urandom(8).hex())
    """It changes with each approval, which therefore counts once."""
    mark: str = ""
    """How much of the conversation's own history has been approved."""
    recent: str = ""
    """Fingerprints of the latest calls."""
    seen_at: float = 0.0
    turn: str = ""
    """The latest one in which a call has ended, if a model is known to have proposed that call."""
    turn_ended_at: float = 0.0
    """When the first of that turn's calls ended."""
    turn_calls: str = ""
    """Fingerprints of those that have ended."""

    def is_new_turn(self, news: SessionDelta, now: float) -> bool:
        """Whether a call that has just ended starts a turn.

        The calls of one answer of a model are one turn, until one of them is tried again.
        Without a proposal to go by, calls that were under way together are one turn.
        """
        began_afterwards = now - news.duration >= self.turn_ended_at
        if news.proposal is None:
            return began_afterwards
        turn, fingerprint = news.proposal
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
    def __init__(self) -> None:
        self._table: FairCache[str, Progress] = FairCache(MAX_SESSIONS)

    def progress(self, session: SessionKey, now: float) -> Progress:
        progress = self._table.get(*session)
        if progress is None or progress.seen_at + IDLE_FOR <= now:
            self._table.put(*session, progress := Progress())
        progress.seen_at = now
        return progress

    def advance(self, step: Step, now: float) -> None:
        progress = self.progress(step.session, now)
        progress.steps += 1
        if step.fingerprint:
            progress.recent = (progress.recent + step.fingerprint)[-RECENT_CALLS * FINGERPRINT_LENGTH :]
            progress.repeats = max(progress.repeats, progress.recent.count(step.fingerprint))

    def note(self, news: SessionDelta, now: float) -> None:
        progress = self.progress(news.session, now)
        progress.tokens += news.tokens
        if not (news.failure or news.has_succeeded):
            return
        turn, fingerprint = news.proposal or ("", "")
        if is_new_turn := progress.is_new_turn(news, now):
            progress.turn, progress.turn_ended_at, progress.turn_calls = turn, now, ""
        progress.turn_calls = (progress.turn_calls + fingerprint)[-RECENT_CALLS * FINGERPRINT_LENGTH :]
        if news.has_succeeded:
            progress.failures, progress.last_failures = 0, ()
        elif is_new_turn or progress.failures:
            progress.failures += is_new_turn
            progress.last_failures = (*progress.last_failures, news.failure)[-FAILURES_SHOWN:]

    def forgive(self, session: SessionKey, approved_round: str, mark: str, now: float) -> None:
        if self.progress(session, now).round == approved_round:
            self._table.put(*session, Progress(mark=mark, seen_at=now))
