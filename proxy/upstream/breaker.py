"""A circuit breaker with an error rate, a limit on probes, and a neutral result that counts for nothing.

pybreaker keeps the state and the count of consecutive failures. It is given each result afterwards and does
not wrap the call, because it would take a cancelled call for a failed one.
"""

import contextlib
import logging
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from proxy import footprint
from proxy.config.sections.breaker import Breaker as BreakerSettings
from proxy.upstream.call_result import CallResult

if TYPE_CHECKING:
    import pybreaker
else:
    pybreaker = footprint.import_without("pybreaker", "redis")

log = logging.getLogger(__name__)

CLOSED, HALF_OPEN, OPEN = pybreaker.STATE_CLOSED, pybreaker.STATE_HALF_OPEN, pybreaker.STATE_OPEN
_SLICES = 10
_MIN_CALLS_PER_FAILURE = 4


@dataclass(slots=True)
class _Slice:
    """The counts for a tenth of the sliding window."""

    ends_at: float
    calls: int = 0
    failures: int = 0


class _UpstreamFailure(Exception):
    pass


def _fail() -> None:
    raise _UpstreamFailure


class Breaker(pybreaker.CircuitBreakerListener):
    """One circuit breaker. It opens after consecutive failures, or at an error rate within its window."""

    def __init__(self, title: str, settings: BreakerSettings) -> None:
        """Makes a closed breaker. `title` names it in messages, as in "the upstream 'crm'"."""
        self.title = title
        self.state: str = CLOSED
        self.is_known = False
        """Whether its target is configured or has responded, so that no caller can have made up the name."""
        self._circuit = pybreaker.CircuitBreaker(listeners=[self], throw_new_error_on_trip=False)
        self._generation = 0
        self._opened_at = 0.0
        self._probes_in_flight = self._probes_passed = 0
        self._has_failures_in_a_row = False
        self._window: deque[_Slice] = deque(maxlen=_SLICES)
        self.configure(settings)

    def configure(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._circuit.fail_max = settings.failures

    def wait(self, now: float) -> float:
        """Returns the seconds until a call would be admitted, which is zero if one would be now."""
        if self.state == CLOSED:
            return 0.0
        is_full = (
            self._probes_in_flight > 0
            and self._probes_in_flight + self._probes_passed >= self._settings.probes
        )
        return max(0.0, self._opened_at + self._settings.cooldown - now) or float(is_full)

    def admit(self) -> int:
        """Admits a call for which `wait` returned zero. Pass the returned number to `report` exactly once."""
        if self.state != CLOSED:
            if self.state == OPEN:
                self._circuit.half_open()
            self._probes_in_flight += 1
        return self._generation

    def report(self, generation: int, verdict: CallResult, now: float) -> None:
        # A call from before the last change of state says nothing about now.
        if generation != self._generation:
            return
        if self.state != CLOSED:
            self._probes_in_flight -= 1
            self._probes_passed += verdict is CallResult.SUCCESS
            if verdict is CallResult.FAILURE:
                self._open(now)
            elif self._probes_passed >= self._settings.probes:
                self.reset()
        elif verdict is CallResult.SUCCESS:
            self._slice(now).calls += 1
            if self._has_failures_in_a_row:
                self._has_failures_in_a_row = False
                self._circuit.call(lambda: None)
        elif verdict is CallResult.FAILURE:
            self._count_failure(now)

    def reset(self) -> None:
        self._circuit.close()

    def counts(self, now: float) -> tuple[int, int]:
        """Returns the number of calls and the number of failures within the window."""
        recent = [each for each in self._window if each.ends_at > now - self._settings.window]
        return sum(each.calls for each in recent), sum(each.failures for each in recent)

    def _count_failure(self, now: float) -> None:
        settings, latest = self._settings, self._slice(now)
        latest.calls += 1
        latest.failures += 1
        self._opened_at, self._has_failures_in_a_row = now, True
        calls, failures = self.counts(now)
        is_enough = calls >= (settings.min_calls or settings.failures * _MIN_CALLS_PER_FAILURE)
        if is_enough and failures / calls >= settings.error_rate:
            self._open(now)
        else:
            with contextlib.suppress(_UpstreamFailure):
                self._circuit.call(_fail)

    def _open(self, now: float) -> None:
        self._opened_at = now
        self._circuit.open()

    def _slice(self, now: float) -> _Slice:
        if not self._window or self._window[-1].ends_at <= now:
            self._window.append(_Slice(now + self._settings.window / _SLICES))
        return self._window[-1]

    def state_change(self, cb: object, old_state: object, new_state: pybreaker.CircuitBreakerState) -> None:
        if new_state.name != self.state:
            log.warning("The breaker of %s is now %s.", self.title, new_state.name)
        self.state = new_state.name
        self._generation += 1
        self._probes_in_flight = self._probes_passed = 0
        self._window.clear()
