"""A circuit breaker with one probe at a time, and a third outcome that counts for nothing.

pybreaker keeps the state and the count. It is told of an outcome afterwards, since it would
take a cancelled call for a failed one.
"""

import contextlib
import enum
import logging
from dataclasses import dataclass

import pybreaker

from proxy.config import schema
from proxy.refusals import Refusal

log = logging.getLogger(__name__)


class Verdict(enum.Enum):
    SUCCESS = enum.auto()
    FAILURE = enum.auto()
    NEUTRAL = enum.auto()
    """The caller's own error, a hang-up, a 429, or a call that was never sent."""

    @classmethod
    def of_status(cls, status: int) -> "Verdict":
        if status < 400:
            return cls.SUCCESS
        return cls.NEUTRAL if status < 500 else cls.FAILURE


@dataclass(slots=True)
class Ticket:
    generation: int
    is_probe: bool
    reported: bool = False


class _UpstreamFailure(Exception):
    pass


def _fail() -> None:
    raise _UpstreamFailure


class Breaker(pybreaker.CircuitBreakerListener):
    def __init__(self, name: str, settings: schema.Breaker) -> None:
        self._name = name
        self._circuit = pybreaker.CircuitBreaker(listeners=[self], throw_new_error_on_trip=False)
        self._generation = 0
        self._failed_at = 0.0
        self._probing = False
        self.configure(settings)

    def configure(self, settings: schema.Breaker) -> None:
        self._circuit.fail_max = settings.failures
        self._cooldown = settings.cooldown

    @property
    def state(self) -> str:
        return self._circuit.current_state

    def wait(self, now: float) -> float:
        """How long until a call would be admitted."""
        if self.state == pybreaker.STATE_CLOSED:
            return 0.0
        return max(0.0, self._failed_at + self._cooldown - now) or float(self._probing)

    def admit(self, now: float) -> Ticket:
        if self.state == pybreaker.STATE_CLOSED:
            return Ticket(self._generation, is_probe=False)
        if wait := self.wait(now):
            message = f"The upstream {self._name!r} keeps failing, so calls to it are paused."
            raise Refusal("CIRCUIT_OPEN", message, retry_after=wait)
        if self.state == pybreaker.STATE_OPEN:
            self._circuit.half_open()
        self._probing = True
        return Ticket(self._generation, is_probe=True)

    def report(self, ticket: Ticket, verdict: Verdict, now: float) -> None:
        # A call from before the last change of state says nothing about the present.
        if ticket.reported or ticket.generation != self._generation:
            return
        ticket.reported = True
        self._probing = False
        if verdict is Verdict.FAILURE:
            self._failed_at = now
            with contextlib.suppress(_UpstreamFailure):
                self._circuit.call(_fail)
        elif verdict is Verdict.SUCCESS and (ticket.is_probe or self._circuit.fail_counter):
            self._circuit.call(lambda: None)

    def state_change(self, cb: object, old_state: object, new_state: pybreaker.CircuitBreakerState) -> None:
        self._generation += 1
        log.warning("The breaker of the upstream %r is now %s.", self._name, new_state.name)
