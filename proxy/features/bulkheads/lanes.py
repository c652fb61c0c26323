"""Bulkheads give each agent its own share of the sidecar: a number of active calls, and a queue."""

from collections.abc import Callable

from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.shares import share_of

_DEFAULT_SHARE = 0.75
"""The share of `bounds.calls` that one of several agents gets, so that it cannot take them all."""
_SHED_AT = {"low": 0.6, "normal": 0.85}
"""For each priority, the share of `bounds.calls` in use at which its calls are shed."""
_RANKS = ("low", "normal", "high")


class Lane:
    """The bulkhead of one agent."""

    def __init__(self, agent: str) -> None:
        self.agent = agent
        self.concurrent = self.queue = self.active = self.rank = 0
        self.shed_at: float | None = None
        """The number of calls of all agents at which this agent's are shed, or None if they never are."""
        self.waiting: dict[str, Callable[[], object]] = {}
        """The ids of the queued calls in order, each with the callback that starts it."""

    @property
    def calls(self) -> int:
        return self.active + len(self.waiting)


class Bulkheads:
    """The lanes of all agents. They keep their counts across reloads."""

    def __init__(self) -> None:
        self.lanes: dict[str, Lane] = {}
        self._calls = self._share = 0

    def configure(self, config: Config) -> None:
        max_calls, priorities = config.bounds.calls, {agent.priority for agent in config.agents.values()}
        default = max_calls if len(config.agents) == 1 else max(1, int(max_calls * _DEFAULT_SHARE))
        is_outranked = {"low": bool(priorities - {"low"}), "normal": "high" in priorities, "high": False}
        self._share = share_of(max_calls)
        for name, agent in config.agents.items():
            lane = self.lanes.setdefault(name, Lane(name))
            lane.concurrent, lane.queue = agent.bulkhead.concurrent or default, agent.bulkhead.queue
            lane.shed_at = max_calls * _SHED_AT[agent.priority] if is_outranked[agent.priority] else None
            lane.rank = _RANKS.index(agent.priority)
            self._advance(lane)

    def enter(self, agent: str) -> bool:
        """Returns whether a call may begin now. If not, the caller must add it to its lane's `waiting`.

        Raises ProxyError if the call is shed or the queue is full.
        """
        lane = self.lanes[agent]
        if (
            lane.shed_at is not None
            and self._calls >= lane.shed_at
            and not self._is_within_share(lane, lane.shed_at)
        ):
            raise busy("SHED", f"The sidecar is under pressure, and other agents come before '{agent}'.")
        has_room = lane.active < lane.concurrent
        if not has_room and len(lane.waiting) >= lane.queue:
            raise busy("BULKHEAD_FULL", f"Agent '{agent}' has as many calls in flight as its bulkhead takes.")
        self._calls += 1
        lane.active += has_room
        return has_room

    def leave(self, agent: str, call_id: str) -> None:
        """Removes an active or queued call, and starts the next queued one if there is room."""
        lane = self.lanes[agent]
        self._calls -= 1
        if lane.waiting.pop(call_id, None) is None:
            lane.active -= 1
            self._advance(lane)

    def _is_within_share(self, lane: Lane, shed_at: float) -> bool:
        """Returns whether the agent has few calls, and the load is not from agents of higher priority."""
        above = sum(each.calls for each in self.lanes.values() if each.rank > lane.rank)
        return lane.calls < self._share and above < shed_at

    def _advance(self, lane: Lane) -> None:
        while lane.waiting and lane.active < lane.concurrent:
            lane.active += 1
            lane.waiting.pop(next(iter(lane.waiting)))()


def busy(reason: str, message: str) -> ProxyError:
    return ProxyError.because("BUSY", "limit", reason, message, retry_after=1)
