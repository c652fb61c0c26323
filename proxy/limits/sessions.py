"""How far each session has come since a person last looked at it. `state/fleet/sessions.lua` is its twin."""

import os
from collections import OrderedDict
from dataclasses import dataclass, field

from proxy.config.quotas import RECENT_CALLS, Runaway
from proxy.limits.claims import SessionNews, Step

MAX_SESSIONS = 20_000
"""Past it, the one that was idle longest is forgotten."""
IDLE_FOR = 86400.0
FAILURES_SHOWN = 8
FINGERPRINT_LENGTH = 9


@dataclass(slots=True)
class Progress:
    steps: int = 0
    tokens: int = 0
    repeats: int = 0
    failures: int = 0
    last_failures: tuple[str, ...] = ()
    round: str = field(default_factory=lambda: os.urandom(8).hex())
    """It changes with each approval, which therefore counts once."""
    mark: str = ""
    """How much of the conversation's own history has been approved."""
    recent: str = ""
    """Fingerprints of the latest calls."""
    seen_at: float = 0.0

    def reached(self, guards: Runaway) -> list[str]:
        counts = [
            ("steps", guards.steps, self.steps),
            ("tokens", guards.tokens, self.tokens),
            ("repeats", guards.repeats, self.repeats),
            ("failures", guards.failures, self.failures),
        ]
        return [name for name, most, count in counts if 0 < most <= count]


class Sessions:
    def __init__(self) -> None:
        self._table: OrderedDict[str, Progress] = OrderedDict()

    def progress(self, session: str, now: float) -> Progress:
        progress = self._table.pop(session, None)
        if progress is None or progress.seen_at + IDLE_FOR <= now:
            progress = Progress()
        self._table[session], progress.seen_at = progress, now
        if len(self._table) > MAX_SESSIONS:
            self._table.popitem(last=False)
        return progress

    def advance(self, step: Step, now: float) -> None:
        progress = self.progress(step.session, now)
        progress.steps += 1
        if step.fingerprint:
            progress.recent = (progress.recent + step.fingerprint)[-RECENT_CALLS * FINGERPRINT_LENGTH :]
            progress.repeats = max(progress.repeats, progress.recent.count(step.fingerprint))

    def note(self, news: SessionNews, now: float) -> None:
        progress = self.progress(news.session, now)
        progress.tokens += news.tokens
        if news.failure:
            progress.failures += 1
            progress.last_failures = (*progress.last_failures, news.failure)[-FAILURES_SHOWN:]

    def forgive(self, session: str, approved_round: str, mark: str, now: float) -> None:
        if self.progress(session, now).round == approved_round:
            self._table[session] = Progress(mark=mark, seen_at=now)
