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
"""The fraction of `maxmemory` from which an agent that has more than its share may store no more."""
KEY_OVERHEAD = 512
"""The bytes that Redis spends on a stored value's key and indexes, roughly."""
LONGEST_COUNTED = 30 * 86400.0
"""The seconds for which a value without an expiry counts, since a deletion does not say how much it frees."""
_SCRIPT = Script(lua_of(__file__))


class MemoryShares:
    """The bytes that each agent has stored in Redis.

    Writes are added up here and sent once a second, so that no call pays a round trip for them.
    """

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._unsent: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """The bytes that Redis has not been told of, by agent and then by the time at which they expire."""
        self._over: set[str] = set()

    def is_over(self, agent: str) -> bool:
        """Whether Redis is nearly full and the agent has more than its share, as of the last `sync`."""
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
        """Sends the bytes that were noted, and learns which agents are over their share."""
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
    """Returns the error for an agent that may store no more."""
    message = f"The fleet's store is nearly full, and agent '{agent}' has more than its share in it."
    return ProxyError("STATE_UNAVAILABLE", message, retry_after=60)
