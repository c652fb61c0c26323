"""Has Redis rewrite its append-only file, which otherwise keeps every value that was ever erased."""

import asyncio
import logging
from contextlib import suppress

from proxy.config.sections.state import State
from proxy.storage.redis.clients import Client
from proxy.storage.redis.connection import explained, prefix_of

log = logging.getLogger(__name__)

_LONGEST_WAIT = 8.0
_POLL_EVERY = 0.05


class AppendOnlyFile:
    """Asks Redis for rewrites. Erasures that wait together share one."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._requests = self._served = 0

    async def rewrite(self, settings: State) -> None:
        """Waits for a rewrite that begins after this call.

        A failure is only logged, since the data is erased.
        """
        self._requests += 1
        own = self._requests
        # Managed services refuse the command, which must not count as an outage of the shared connection.
        client = Client(settings)
        try:
            async with asyncio.timeout(_LONGEST_WAIT), self._lock:
                if self._served < own:
                    await self._rewrite(client, prefix_of(settings))
        except Exception as error:  # The driver's errors have no common base.
            why = "it takes too long" if isinstance(error, TimeoutError) else explained(error)
            log.warning("Redis's append-only file may keep what was erased until it is rewritten: %s", why)
        finally:
            with suppress(Exception):
                await client.close()

    async def _rewrite(self, client: Client, key: str) -> None:
        # A rewrite that is under way may have begun before the erasure.
        if (await _when_idle(client, key)).get("aof_enabled"):
            covered = self._requests
            await client.send_to_server_of(key, "BGREWRITEAOF")
            if (await _when_idle(client, key)).get("aof_last_bgrewrite_status") == "err":
                raise OSError("the rewrite failed")
            self._served = covered


async def _when_idle(client: Client, key: str) -> dict[str, object]:
    """Returns the server's `INFO persistence` once no rewrite runs or is scheduled."""
    while True:
        info: dict[str, object] = await client.send_to_server_of(key, "INFO", "persistence")
        if not info.get("aof_rewrite_in_progress") and not info.get("aof_rewrite_scheduled"):
            return info
        await asyncio.sleep(_POLL_EVERY)
