"""The heartbeat's part in a loss: it notices one, has the stores put back what they know, and reports it."""

import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict
from typing import Any

import orjson
from redis import exceptions

from proxy.storage.losses import Loss, Losses
from proxy.storage.redis.backup import Backup
from proxy.storage.redis.epochs import SAFE_POLICY, Epoch
from proxy.storage.redis.scripts import Command, Script, lua_of

log = logging.getLogger(__name__)

GRACE = 2.0
"""The seconds that calls wait after a loss, so that every other sidecar notices and starts to restore."""
_MAX_REJECTIONS = 3
_SCRIPT = Script(lua_of(__file__))

Restore = Callable[[Loss], AsyncIterator[Command]]
Execute = Callable[[Command], Awaitable[Any]]


class Recovery:
    """This sidecar's view of the current epoch, and of a loss that it has yet to restore."""

    def __init__(self, backup: Backup, losses: Losses) -> None:
        self._backup = backup
        self._losses = losses
        self.epoch = Epoch()
        self.restorers: list[Restore] = []
        self.unrestored: Loss | None = None
        self.are_others_restoring = False
        self._policy: str | None = None
        self._rejections = 0

    async def start(self) -> None:
        self.epoch = await self._backup.last_epoch()

    async def probe(self, execute: Execute) -> float:
        """Asks Redis whether it has lost anything, and returns its time."""
        known, fresh_id = self.epoch, os.urandom(8).hex()
        arguments = "probe", orjson.dumps(asdict(known)), fresh_id, round(GRACE * 1000)
        reply = await execute(Command(_SCRIPT, arguments, is_checked=False))
        now, found_at, writes, restoring_until = map(int, reply[:4])
        epoch_id, cause, policy = (each.decode() for each in reply[4:])
        self.are_others_restoring = now < restoring_until
        self._losses.may_evict = policy not in ("", SAFE_POLICY)
        self._losses.last_found_at = found_at / 1000 if cause else None
        if epoch_id == known.id:
            known.writes = max(known.writes, writes)
        else:
            self.epoch = Epoch(epoch_id, found_at, writes, sidecar=known.sidecar)
        # A loss from before a sidecar's first start is not its own, unless it is the one that found it.
        is_loss = bool(cause) and (epoch_id == fresh_id or known.id not in ("", epoch_id))
        if is_loss:
            self.unrestored, self._rejections = Loss(epoch_id, cause, found_at / 1000), 0
            self._losses.add(self.unrestored)
        if policy != self._policy:
            self._note_policy(policy, is_reported=is_loss and cause == "eviction_policy")
        return now / 1000

    def _note_policy(self, policy: str, *, is_reported: bool) -> None:
        """Logs a new eviction policy.

        Every sidecar reports an unsafe one, even if it joins the fleet later.
        """
        self._policy = policy
        if not policy:
            log.warning("Redis does not answer INFO, so evictions cannot be noticed. Allow that command.")
        elif self._losses.may_evict:
            log.error("Redis's maxmemory-policy is %s. Set it to %s.", policy, SAFE_POLICY)
            if not is_reported:
                self._losses.add(Loss(self.epoch.id, "eviction_policy", self.epoch.found_at / 1000))

    async def restore(self, execute: Execute) -> None:
        """Sends every store's commands for the last loss, unless that has been done."""
        if (loss := self.unrestored) is None:
            return
        for restorer in self.restorers:
            try:
                async for command in restorer(loss):
                    await execute(command)
                    if self.are_others_restoring:
                        await execute(Command(_SCRIPT, ("still_restoring", round(GRACE * 500))))
            except exceptions.ResponseError as error:
                self._rejections += type(error) is exceptions.ResponseError
                if self._rejections < _MAX_REJECTIONS:
                    raise
                log.error("Redis rejects some of what this sidecar puts back: %.200s", error)
        self.unrestored = None

    def remember(self) -> None:
        """Stores the epoch for the next start. A loss not yet restored and audited is found again."""
        if self.epoch.id and not self.unrestored and not self._losses.unreported:
            self._backup.keep_epoch(self.epoch)
