"""The stores' connection to Redis.

Every command has a deadline, and none is sent while Redis is down. A heartbeat finds out when Redis is back
or has lost data, and sends what Redis lacks before any new call.
"""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from redis import exceptions

from proxy.config.sections.state import State
from proxy.error_log import LogThrottle
from proxy.errors import ProxyError
from proxy.storage.background import Background
from proxy.storage.losses import Losses
from proxy.storage.redis.backlog import Backlog
from proxy.storage.redis.backup import Backup
from proxy.storage.redis.clients import MAX_CONNECTIONS, Client
from proxy.storage.redis.epochs import Epoch, EpochEnded
from proxy.storage.redis.recovery import Execute, Recovery
from proxy.storage.redis.scripts import Argument, Command, Script

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PROBE_EVERY = 0.25
_HEARTBEAT_EVERY = 1.0
_LONGEST_WAIT_FOR_RECOVERY = 5.0

_COMMON = Script()

Undo = Callable[[Any], Awaitable[object]]


def prefix_of(settings: State) -> str:
    """Returns the prefix of every key.

    Its braces put all keys in one Cluster slot, so a script can use any.
    """
    return f"{{{settings.namespace}}}:{FORMAT_VERSION}:"


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def unavailable() -> ProxyError:
    """Returns the error for a call that needs Redis while Redis is down."""
    message = "The fleet's store cannot be used, and this call cannot be made without it."
    return ProxyError("STATE_UNAVAILABLE", message, retry_after=1)


class Overloaded(ProxyError):
    """A command has waited too long for a connection.

    This is no outage, so nothing may be counted locally.
    """

    def __init__(self) -> None:
        super().__init__("STATE_UNAVAILABLE", "Too many calls wait for the fleet's store.", retry_after=1)


class RedisConnection:
    """Sends the commands of every store, keeps the writes that failed, and watches Redis's health."""

    def __init__(self, settings: Callable[[], State], losses: Losses) -> None:
        self._settings = settings
        self._prefix = prefix_of(settings())
        self._client: Client | None = None
        self.is_up = False
        self._is_known_down = False
        self._clock_offset = 0.0
        self._log_throttle = LogThrottle()
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._background = Background()
        self.spawn = self._background.spawn
        self._backlog = Backlog()
        self.on_catch_up: list[Callable[[int], list[Command]]] = []
        """The sources of pending writes, which are sent after the backlog. Each is told how many to give."""
        self.on_close: list[Callable[[], None]] = []
        """The functions to call while the backup can still be written."""
        self.losses = losses
        self.backup = Backup(settings().dir, settings().namespace)
        self._recovery = Recovery(self.backup, losses)
        self._recovered = asyncio.Event()
        """An event that is clear from a loss until the fleet has put back what it knows.

        Commands wait for it.
        """
        self._recovered.set()
        self._probe_now = asyncio.Event()
        self._is_closing = False
        self.on_loss = self._recovery.restorers
        """The functions that yield the commands which put back what a store knows, after a loss.

        The commands are sent before the backlog and before any other command of this sidecar. If Redis fails
        meanwhile, each function is asked again, so its commands must be harmless to repeat.
        """
        self.on_return: list[Callable[[], AsyncIterator[Command]]] = []
        """The functions that yield commands to send when Redis is first reached, and after each outage."""
        self._first: Callable[[Execute], Awaitable[None]] | None = None

    def now(self) -> float:
        """Returns the time by Redis's clock, as of the last heartbeat."""
        return time.time() + self._clock_offset

    async def start(self) -> None:
        """Probes Redis once, and starts the heartbeat. A Redis that is down is no error."""
        await self._recovery.start()
        await self._probe()
        self._watching = asyncio.create_task(self._watch())

    async def run_first(self, work: Callable[[Execute], Awaitable[None]]) -> None:
        """Holds every other command back until the work is done. If Redis fails, it is begun again later."""
        self._first = work
        if self.is_up:
            self._recovered.clear()
            self._probe_now.set()
            await self._recovered.wait()

    async def run(
        self, script: Script, *arguments: Argument, keys: Sequence[str] = (), undo: Undo | None = None
    ) -> Any:
        """Runs an operation of a script, and returns its reply. It raises ProxyError if Redis cannot be used.

        A caller that is cancelled does not cut the command off. `undo` then gets the reply, if there is one.
        """
        if not self.is_up:
            raise unavailable()
        sending = self.spawn(self.send(Command(script, arguments, keys=keys)))
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            if undo:
                self.spawn(_undo(sending, undo))
            raise

    async def scan(self, pattern: str) -> list[str]:
        """Returns the names of the keys that match. It goes through all of Redis, so it is for commands."""
        cursor, found = b"0", set[str]()
        while True:
            cursor, names = await self.run(_COMMON, "scan", pattern, cursor)
            found.update(each.decode() for each in names)
            if cursor == b"0":
                return sorted(found)

    def deliver(
        self, script: Script, *arguments: Argument, keys: Sequence[str] = (), agent: str = ""
    ) -> "asyncio.Task[Any]":
        """Sends a command that is harmless to repeat in the background, and again later if it fails."""
        return self.spawn(self.send_or_keep(Command(script, arguments, keys=keys, agent=agent)))

    async def send(self, command: Command) -> Any:
        """Sends a command and returns its reply. After a loss, it first waits until the data is restored."""
        while True:
            if not self._recovered.is_set():
                await self._wait_for_recovery()
            epoch = self._recovery.epoch
            try:
                return await self._send(command, epoch)
            except EpochEnded:
                if self._is_closing:
                    raise unavailable() from None
                if epoch is self._recovery.epoch:
                    self._recovered.clear()
                    self._probe_now.set()

    async def _wait_for_recovery(self) -> None:
        try:
            async with asyncio.timeout(_LONGEST_WAIT_FOR_RECOVERY):
                await self._recovered.wait()
        except TimeoutError:
            raise unavailable() from None

    async def _send(self, command: Command, epoch: Epoch) -> Any:
        due = time.monotonic() + self._settings().timeout
        async with self._slots:
            client = self._client
            if not self.is_up or client is None:
                raise unavailable()
            if time.monotonic() > due:
                if self._log_throttle.allows():
                    log.warning(
                        "Redis is too slow for this load, so calls that wait longest for it are refused."
                    )
                raise Overloaded
            try:
                return await self._execute(client, command, epoch)
            except EpochEnded:
                raise
            except Exception as error:  # The driver's errors have no common base.
                self._fail(client, error)
                raise unavailable() from None

    async def send_or_keep(self, command: Command) -> None:
        """Sends a command, and puts it in the backlog if that fails."""
        try:
            await self.send(command)
        except ProxyError:
            self._backlog.add(command)

    async def close(self) -> None:
        """Makes a last try to send the backlog, logs how many writes are lost, and disconnects."""
        for callback in self.on_close:
            callback()
        self._watching.cancel()
        await asyncio.wait([self._watching])
        self._is_closing = True
        if not self._recovered.is_set():  # What waits goes to the backlog, which the last probe delivers.
            self.is_up = False
            self._recovered.set()
        await self._background.finish()
        await self._probe()
        if lost := len(self._backlog) + len(self._take_pending(sys.maxsize)) + self._backlog.dropped:
            log.error("%d writes could not be made to Redis, and are lost.", lost)
        self._retire_client()
        await self._background.finish()
        await self.backup.close()

    async def _execute(self, client: Client, command: Command, epoch: Epoch | None = None) -> Any:
        epoch = epoch or self._recovery.epoch
        if not command.is_checked:
            epoch = Epoch(sidecar=epoch.sidecar)
        async with asyncio.timeout(self._settings().timeout):
            reply = await command.script.run(client, self._prefix, epoch, command.keys, command.arguments)
        command.when_over()
        return reply

    def _fail(self, client: Client | None, error: Exception) -> None:
        """Marks Redis as down after this client has failed."""
        if client is not self._client:  # The error comes from a client that was retired already.
            return
        if not self._is_known_down:
            log.error(
                "Redis is unavailable, so `state.outage` applies until it is back: %s", explained(error)
            )
        self.is_up, self._is_known_down = False, True
        self._recovered.set()  # No call waits for a Redis that is down.
        self._retire_client()  # A new client asks again where the master is.

    def _retire_client(self) -> None:
        if self._client:
            self.spawn(self._close(self._client))
        self._client = None

    async def _close(self, client: Client) -> None:
        with suppress(Exception):
            async with asyncio.timeout(self._settings().timeout):
                await client.close()

    async def _watch(self) -> None:
        while True:
            is_calm = self.is_up and not self._backlog and self._recovered.is_set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_EVERY if is_calm else _PROBE_EVERY):
                    await self._probe_now.wait()
            self._probe_now.clear()
            await asyncio.shield(self.spawn(self._probe()))

    async def _probe(self) -> None:
        """Makes one heartbeat, and sends whatever is pending before any new call.

        The heartbeat writes, since a server that only reads is of no use.
        """
        client, recovery = self._client, self._recovery
        try:
            client = self._client = client or Client(self._settings())
            asked_at = time.time()
            self._clock_offset = (
                await recovery.probe(partial(self._execute, client)) - (asked_at + time.time()) / 2
            )
            if recovery.unrestored and not self._is_closing:
                self._recovered.clear()
            await recovery.restore(partial(self._execute, client))
            if self._first and not self._is_closing:
                await self._first(partial(self._execute, client))
                self._first = None
            for unsent in () if self.is_up else self.on_return:
                async for command in unsent():
                    await self._execute(client, command)
            await self._catch_up(client)
        except EpochEnded:
            self._probe_now.set()
            return
        except Exception as error:
            self._fail(client, error)
            return
        if client is not self._client:
            return
        recovery.remember()
        if (recovery.are_others_restoring or self._first) and not self._is_closing:
            self._recovered.clear()
        else:
            self._recovered.set()
        if self._is_known_down:
            log.warning("Redis is available again.")
        if self._backlog.dropped:
            log.error("%d writes could not be kept for Redis, and are lost.", self._backlog.dropped)
        self.is_up, self._is_known_down, self._backlog.dropped = True, False, 0

    def _take_pending(self, most: int) -> list[Command]:
        commands: list[Command] = []
        for take in self.on_catch_up:
            commands += take(most - len(commands))
        return commands

    async def _catch_up(self, client: Client) -> None:
        """Sends the backlog and then the stores' pending writes, in batches."""
        while True:
            batch = self._backlog.take(MAX_CONNECTIONS)
            if len(batch) < MAX_CONNECTIONS:
                batch += [(command, 0) for command in self._take_pending(MAX_CONNECTIONS - len(batch))]
            sending = (self._execute(client, command) for command, _ in batch)
            results = await asyncio.gather(*sending, return_exceptions=True)
            failed = [
                (*each, error)
                for each, error in zip(batch, results, strict=True)
                if isinstance(error, Exception)
            ]
            for command, rejections, error in failed:
                self._backlog.add(command, rejections + (type(error) is exceptions.ResponseError))
            if failed:
                raise failed[0][2]
            if len(batch) < MAX_CONNECTIONS:  # Under load there is always more, which the next probe sends.
                return


async def _undo(sending: "asyncio.Task[Any]", undo: Undo) -> None:
    if reply := await sending:
        await undo(reply)


def explained(error: Exception) -> str:
    """Returns a driver's error in words for the log, with advice where the cause is known."""
    if isinstance(error, TimeoutError):
        return "no answer in time (state.timeout)"
    if isinstance(error, exceptions.MovedError):
        return "it is a node of a Cluster; write redis+cluster://"
    if isinstance(error, exceptions.ClusterError) and "TTL exhausted" in str(error):
        return "the Cluster keeps redirecting, as it does while the namespace's slot is being moved"
    return f"{type(error).__name__} {str(error)[:200]!r}"
