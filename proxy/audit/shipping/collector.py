"""Moves a fleet's audit records from the Redis stream into one folder."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

from proxy.audit.log import heads
from proxy.audit.log.heads import PublishedHead
from proxy.audit.shipping.collection import Collection
from proxy.audit.shipping.compactor import archive_folder, keep_archiving
from proxy.audit.shipping.redis_stream import RedisAudit
from proxy.config.sections.audit import Audit
from proxy.pause import pause

log = logging.getLogger(__name__)

_POLL_INTERVAL = 0.25
_EXPIRY_INTERVAL = 3600.0


class Collector:
    """The loop of `sidegate audit collect`. It acknowledges records only once they are on disk."""

    def __init__(self, collection: Collection, redis: RedisAudit, settings: Audit) -> None:
        self._collection, self._redis, self._settings = collection, redis, settings
        self._place = heads.place_of(collection.folder)
        self._name = f"{collection.id} {self._place}"
        self._run = secrets.token_hex(8)
        self._expiry_due = 0.0
        self._is_failing = False

    async def run(self, stop: asyncio.Event, *, once: bool) -> None:
        """Collects until `stop` is set or, with `once`, until the stream is empty.

        Raises OtherCollector if another collector holds the stream. With `once`, a failure of Redis or of
        the disk is raised too, as OSError.
        """
        archive = self._collection.folder, self._settings.compress_after
        if once:
            await self._collect(stop, once=True)
            if not stop.is_set():
                await archive_folder(*archive)
            return
        archiving = asyncio.create_task(keep_archiving(lambda: archive))
        try:
            await self._collect(stop, once=False)
        finally:
            archiving.cancel()
            await asyncio.wait([archiving])

    async def _collect(self, stop: asyncio.Event, *, once: bool) -> None:
        try:
            while not stop.is_set():
                if await self._step_or_log(once=once):
                    continue
                if once:
                    return
                await pause(_POLL_INTERVAL, unless=stop)
        finally:
            if not self._is_failing:
                with suppress(ConnectionError):  # The lease then expires by itself.
                    await self._redis.release(self._name)
            await self._redis.close()

    async def _step_or_log(self, *, once: bool) -> bool:
        """Moves one batch, and returns whether there was any. An outage is logged at its start and end."""
        try:
            has_moved = await self._step()
        except OSError as error:
            was_failing, self._is_failing = self._is_failing, True
            if once or self._collection.is_removed:
                raise
            if not was_failing:
                log.error("Nothing is collected for now: %s", error)
            return False
        if self._is_failing:
            log.warning("Records are being collected again.")
        self._is_failing = False
        return has_moved

    async def _step(self) -> bool:
        entries = await self._redis.take(self._name)
        if time.monotonic() >= self._expiry_due:
            self._expiry_due = time.monotonic() + _EXPIRY_INTERVAL
            try:
                self._collection.expire()
            except OSError as error:
                log.warning("Old audit segments could not be deleted: %s", error)
        if not entries:
            return False
        chains = self._collection.add((each.chain, each.lines) for each in entries)
        if self._settings.key:
            # A chain that was deleted and begun again must not replace the head that shows it.
            named = {
                f"{each.name} {self._run} {each.origin and each.origin.joined_after}": PublishedHead(
                    each.name, each.last, "collector", self._place
                ).stored()
                for each in chains
                if each.last
            }
            await self._redis.publish(named, self._settings.retention)
        await self._redis.acknowledge(entries)
        return True
