"""Each agent's own share of this sidecar: calls at work, and a queue of those that wait to be."""

from collections.abc import Callable

from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.shares import share_of

_USUAL_SHARE = 0.75
"""Of `bounds.calls`, for one agent of several: it can never take every place."""
_SHED_AT = {"low": 0.6, "normal": 0.85}
_RANKS = ("low", "normal", "high")


class Lane:
    def __init__(self, agent: str) -> None:
        self.agent = agent
        self.concurrent = self.queue = self.active = self.rank = 0
        self.shed_at: float | None = None
        """How many calls of all agents leave no room for this one's."""
        self.waiting: dict[str, Callable[[], object]] = {}
        """Ids of calls, in order, each with what tells it that its turn has come."""

    @property
    def calls(self) -> int:
        return self.active + len(self.waiting)


class Bulkheads:
    def __init__(self) -> None:
        self.lanes: dict[str, Lane] = {}
        self._calls = self._share = 0

    def configure(self, config: Config) -> None:
        places, priorities = config.bounds.calls, {agent.priority for agent in config.agents.values()}
        usual = places if len(config.agents) == 1 else max(1, int(places * _USUAL_SHARE))
        is_outranked = {"low": bool(priorities - {"low"}), "normal": "high" in priorities, "high": False}
        self._share = share_of(places)
        for name, agent in config.agents.items():
            lane = self.lanes.setdefault(name, Lane(name))
            lane.concurrent, lane.queue = agent.bulkhead.concurrent or usual, agent.bulkhead.queue
            lane.shed_at = places * _SHED_AT[agent.priority] if is_outranked[agent.priority] else None
            lane.rank = _RANKS.index(agent.priority)
            self._advance(lane)

    def enter(self, agent: str) -> bool:
        """Whether it may begin. If not, the caller puts it in its lane's `waiting`."""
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
        lane = self.lanes[agent]
        self._calls -= 1
        if lane.waiting.pop(call_id, None) is None:
            lane.active -= 1
            self._advance(lane)

    def _is_within_share(self, lane: Lane, shed_at: float) -> bool:
        """Whether the agent has few calls, and the pressure is not from agents that come before it."""
        above = sum(each.calls for each in self.lanes.values() if each.rank > lane.rank)
        return lane.calls < self._share and above < shed_at

    def _advance(self, lane: Lane) -> None:
        while lane.waiting and lane.active < lane.concurrent:
            lane.active += 1
            lane.waiting.pop(next(iter(lane.waiting)))()


def busy(reason: str, message: str) -> ProxyError:
    return ProxyError.because("BUSY", "limit", reason, message, retry_after=1)
