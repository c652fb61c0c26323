"""Keeps one agent from filling Redis's `maxmemory`, at which the store would be down for all."""

import logging
from collections import Counter, defaultdict

import orjson

from proxy.errors import ProxyError
from proxy.shares import share_of
from proxy.storage.redis.connection import RedisConnection
from proxy.storage.redis.scripts import Script, lua_of

log = logging.getLogger(__name__)

NEARLY_FULL = 0.8
KEY_OVERHEAD = 512
"""About what Redis spends on a stored value's key and indexes."""
LONGEST_COUNTED = 30 * 86400.0
"""What never expires counts for this long, since a deletion does not say how much it frees."""
_SCRIPT = Script(lua_of(__file__))


class MemoryShares:
    """Writes are added up here and sent once a second, so that no call pays a round trip for them."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._unsent: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """By agent, the bytes that expire at each time."""
        self._over: set[str] = set()

    def is_over(self, agent: str) -> bool:
        return agent in self._over

    def require_room(self, agent: str) -> None:
        if self.is_over(agent):
            raise over_share(agent)

    def note(self, agent: str, size: int, lifetime: float | None) -> None:
        """Counts stored bytes until about when they expire. Times are rounded up, so that there are few."""
        seconds = int(min(lifetime or LONGEST_COUNTED, LONGEST_COUNTED))
        step = 1 << max(0, seconds.bit_length() - 4)
        self._unsent[agent][(int(self._connection.now() + seconds) // step + 1) * step] += size

    async def sync(self) -> None:
        agents = [agent for agent in {*self._unsent, *self._over} if agent]
        if not agents or not self._connection.is_up:
            return
        unsent, self._unsent = self._unsent, defaultdict(Counter)
        given = orjson.dumps([list(unsent[agent].items()) for agent in agents])
        used, most, *held = await self._connection.run(
            _SCRIPT, "add", given, keys=[f"stored:{agent}" for agent in agents]
        )
        is_nearly_full = 0 < most * NEARLY_FULL <= used
        sizes = zip(agents, held, strict=True)
        over = {agent for agent, size in sizes if is_nearly_full and size >= share_of(most)}
        for agent in over - self._over:
            log.error("Redis is nearly at its maxmemory, so agent %r may store no more. Raise it.", agent)
        self._over = over


def over_share(agent: str) -> ProxyError:
    message = f"The fleet's store is nearly full, and agent '{agent}' has more than its share in it."
    return ProxyError("STATE_UNAVAILABLE", message, retry_after=60)
