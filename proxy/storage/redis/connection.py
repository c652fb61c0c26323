"""The way to Redis: a deadline on every command, no command while it is down, and the way back up."""

import asyncio
import logging
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from redis import exceptions

from proxy.config.schema import State
from proxy.errors import ProxyError
from proxy.shares import share_of
from proxy.storage.background import Background
from proxy.storage.losses import Losses
from proxy.storage.redis.backup import Backup
from proxy.storage.redis.clients import MAX_CONNECTIONS, Client
from proxy.storage.redis.epochs import Epoch, EpochEnded
from proxy.storage.redis.recovery import Execute, Recovery
from proxy.storage.redis.scripts import Argument, Command, Script

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_BACKLOG = 10_000
MAX_BACKLOG_BYTES = 32 * 1024**2
_PROBE_EVERY = 0.25
_HEARTBEAT_EVERY = 1.0
_MAX_REJECTIONS = 3
_COMPLAIN_EVERY = 60.0
_LONGEST_WAIT_FOR_RECOVERY = 5.0

_COMMON = Script()

Undo = Callable[[Any], Awaitable[object]]


def prefix_of(settings: State) -> str:
    """The braces put every key in one slot of a Cluster, so that a script can use any of them."""
    return f"{{{settings.namespace}}}:{FORMAT_VERSION}:"


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def unavailable() -> ProxyError:
    message = "The fleet's store cannot be used, and this call cannot be made without it."
    return ProxyError("STATE_UNAVAILABLE", message, retry_after=1)


class Overloaded(ProxyError):
    """Redis answers, so this is no outage, and nothing may be counted without it."""

    def __init__(self) -> None:
        super().__init__("STATE_UNAVAILABLE", "Too many calls wait for the fleet's store.", retry_after=1)


class RedisConnection:
    def __init__(self, settings: Callable[[], State], losses: Losses) -> None:
        self._settings = settings
        self._prefix = prefix_of(settings())
        self._client: Client | None = None
        self.is_up = False
        self._is_known_down = False
        self._clock_offset = self._quiet_until = 0.0
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._background = Background()
        self.spawn = self._background.spawn
        self._backlog: deque[tuple[Command, int]] = deque()
        """Each with how often the server has rejected it."""
        self._backlog_bytes = self._lost = 0
        self.on_catch_up: list[Callable[[int], list[Command]]] = []
        """The sources of pending writes, which are sent after the backlog. Each is told how many to give."""
        self.on_close: list[Callable[[], None]] = []
        """The functions to call while the backup can still be written."""
        self.losses = losses
        self.backup = Backup(settings().dir, settings().namespace)
        self._recovery = Recovery(self.backup, losses)
        self._recovered = asyncio.Event()
        """It is clear from a loss until the fleet has put back what it knows. Commands wait for it."""
        self._recovered.set()
        self._probe_now = asyncio.Event()
        self._is_closing = False
        self.on_loss = self._recovery.restorers
        """Each yields the commands that put back what its store knows, after Redis has lost data.

        They are sent before the backlog and before any other command of this sidecar. If Redis fails
        meanwhile, each is asked again, so its commands must be harmless to repeat.
        """
        self.on_return: list[Callable[[], AsyncIterator[Command]]] = []
        """Each yields commands to send when Redis first answers, and after each outage."""
        self._first: Callable[[Execute], Awaitable[None]] | None = None

    def now(self) -> float:
        return time.time() + self._clock_offset

    async def start(self) -> None:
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
        """A caller that is cancelled does not cut the command off. `undo` then gets its answer, if any."""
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
        """For a command that is harmless to repeat: if it fails, it is sent again when Redis is back."""
        return self.spawn(self.send_or_keep(Command(script, arguments, keys=keys, agent=agent)))

    async def send(self, command: Command) -> Any:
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
            if (now := time.monotonic()) > due:
                if now >= self._quiet_until:
                    self._quiet_until = now + _COMPLAIN_EVERY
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
        try:
            await self.send(command)
        except ProxyError:
            self._keep(command, 0)

    async def close(self) -> None:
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
        if lost := len(self._backlog) + len(self._take_pending(sys.maxsize)) + self._lost:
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

    def _keep(self, command: Command, rejections: int) -> None:
        is_full = len(self._backlog) >= MAX_BACKLOG or self._backlog_bytes + command.size > MAX_BACKLOG_BYTES
        if (is_full and self._has_its_share(command)) or rejections >= _MAX_REJECTIONS:
            self._lost += 1
            command.when_over()
        else:
            self._backlog.append((command, rejections))
            self._backlog_bytes += command.size

    def _has_its_share(self, command: Command) -> bool:
        """Whether the command's agent has its share of the backlog already, or would pass it."""
        own = (each for each, _ in self._backlog if each.agent == command.agent)
        sizes = [each.size for each in islice(own, share_of(MAX_BACKLOG))]
        return len(sizes) >= share_of(MAX_BACKLOG) or sum(sizes) + command.size > share_of(MAX_BACKLOG_BYTES)

    def _fail(self, client: Client | None, error: Exception) -> None:
        if client is not self._client:  # It was given up before, and says nothing of the present.
            return
        if not self._is_known_down:
            log.error(
                "Redis is unavailable, so `state.outage` applies until it is back: %s", explained(error)
            )
        self.is_up, self._is_known_down = False, True
        self._recovered.set()  # No call waits for a Redis that is down.
        self._retire_client()  # A new one asks again where the master is.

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
        """It writes, since a server that only reads is of no use. What is owed goes before any new call."""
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
        if self._lost:
            log.error("%d writes could not be kept for Redis, and are lost.", self._lost)
        self.is_up, self._is_known_down, self._lost = True, False, 0

    def _take_pending(self, most: int) -> list[Command]:
        commands: list[Command] = []
        for take in self.on_catch_up:
            commands += take(most - len(commands))
        return commands

    async def _catch_up(self, client: Client) -> None:
        while True:
            batch = [self._backlog.popleft() for _ in range(min(len(self._backlog), MAX_CONNECTIONS))]
            self._backlog_bytes -= sum(command.size for command, _ in batch)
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
                self._keep(command, rejections + (type(error) is exceptions.ResponseError))
            if failed:
                raise failed[0][2]
            if len(batch) < MAX_CONNECTIONS:  # Under load there is always more, which the next probe sends.
                return


async def _undo(sending: "asyncio.Task[Any]", undo: Undo) -> None:
    if reply := await sending:
        await undo(reply)


def explained(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time (state.timeout)"
    if isinstance(error, exceptions.MovedError):
        return "it is a node of a Cluster; write redis+cluster://"
    if isinstance(error, exceptions.ClusterError) and "TTL exhausted" in str(error):
        return "the Cluster keeps redirecting, as it does while the namespace's slot is being moved"
    return f"{type(error).__name__} {str(error)[:200]!r}"
