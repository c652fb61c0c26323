"""Sends a log to one sink from the log's own files, so that a call never waits and nothing is queued."""

import asyncio
import logging
import time
from collections import Counter, deque
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from proxy.audit import cursors, heads, origins, reader, segments
from proxy.audit.cursors import Cursor, CursorFile
from proxy.audit.follower import Batch, Follower
from proxy.audit.log import AuditLog
from proxy.audit.shipping.sinks import Sink
from proxy.pause import pause

log = logging.getLogger(__name__)

_TICK = 0.25
_OTHERS_EVERY = 10.0


class _Standing(NamedTuple):
    """The number of a chain's last record at each stage."""

    written: int
    sent: int
    delivered: int


class _Shipment:
    """Of one chain."""

    def __init__(self, audit: AuditLog, chain: str, sink: Sink) -> None:
        self._chain, self._sink = chain, sink
        self.file = CursorFile(audit.folder, chain, sink.name)
        self._follower = Follower(audit.folder, chain)
        self.sent = self.file.cursor
        self._is_flowing = False

    async def catch_up(self, limit: Cursor | None = None) -> None:
        """Raises OSError."""
        was_flowing, self._is_flowing = self._is_flowing, False
        has_nothing_new = limit is not None and limit.link == self.sent.link
        # A sink that failed is asked before anything is read. So is one that has yet to confirm.
        if not was_flowing or (has_nothing_new and self.sent != self.file.cursor):
            await self._send(Batch(b"", self.sent))
        while limit is None or limit.link != self.sent.link:
            if not (batch := await asyncio.to_thread(self._follower.read, self.sent, limit)):
                break
            await self._send(batch)
        self._is_flowing = True

    async def _send(self, batch: Batch) -> None:
        self.sent, delivered, has_room = await self._sink.send(self._chain, self.file, self.sent, batch)
        self.file.store(delivered)
        if not has_room:
            raise OSError("the stream is full (audit.stream.max_size); is `sidegate audit collect` running?")

    def standing(self, written: int) -> _Standing:
        return _Standing(written, self.sent.link.seq, self.file.cursor.link.seq)

    def close(self) -> None:
        self._follower.close()
        self.file.close()


class Shipper:
    def __init__(self, audit: AuditLog, sink: Sink) -> None:
        self._audit, self._sink = audit, sink
        self._own: _Shipment | None = None
        self._others: dict[str, _Standing] = {}
        """Chains that nobody ships and that are behind."""
        self._unvisited: deque[str] = deque()
        self._others_due = 0.0
        self._is_failing = False

    def lag(self) -> Counter[str]:
        written = self._audit.end.link.seq
        chains = [
            self._own.standing(written) if self._own else _Standing(written, 0, 0),
            *self._others.values(),
        ]
        lag = Counter({self._sink.name: sum(max(0, each.written - each.sent) for each in chains)})
        if self._sink.name == "stream":
            lag["collector"] = sum(max(0, each.written - each.delivered) for each in chains)
        return lag

    async def run(self, stop: asyncio.Event) -> None:
        """After `stop` it makes one more round, which the caller bounds."""
        try:
            while not stop.is_set():
                await self._round()
                await pause(_TICK, unless=stop)
            await self._round()
        finally:
            if behind := self.lag()[self._sink.name]:
                text = "%d audit records have not gone to `audit.%s`. The next sidecar on %s sends them."
                log.warning(text, behind, self._sink.name, self._audit.folder)
            if self._own:
                self._own.close()
            await self._sink.close()

    async def _round(self) -> None:
        try:
            await self._ship()
        except Exception as error:  # Whatever it is, shipping must go on.
            if not self._is_failing:
                log.error("`audit.%s` falls behind, and records wait on disk: %s", self._sink.name, error)
            self._is_failing = True
        else:
            if self._is_failing:
                log.warning("`audit.%s` has caught up.", self._sink.name)
            self._is_failing = False

    async def _ship(self) -> None:
        audit = self._audit
        if self._own and self._own.file.is_removed:
            self._own.close()
            self._own = None
        if self._own is None:
            with suppress(BlockingIOError):  # Another took it for idle, and will let go.
                self._own = _Shipment(audit, audit.chain, self._sink)
        if time.monotonic() >= self._others_due:
            self._others = await asyncio.to_thread(self._others_behind)
            self._others_due = time.monotonic() + _OTHERS_EVERY
            self._unvisited = deque(self._others)
        if self._own:
            await self._own.catch_up(audit.end)
        while self._unvisited:
            self._unvisited.rotate(-1)  # One that fails is tried again, after the rest.
            await self._ship_other(self._unvisited[-1])
            self._unvisited.pop()

    async def _ship_other(self, chain: str) -> None:
        try:
            shipment = _Shipment(self._audit, chain, self._sink)
        except BlockingIOError:
            del self._others[chain]
            return
        with closing(shipment):
            try:
                await shipment.catch_up()
            finally:
                self._others[chain] = shipment.standing(self._others[chain].written)

    def _others_behind(self) -> dict[str, _Standing]:
        folder, behind = self._audit.folder, {}
        for chain, own in segments.in_folder(folder).items():
            if own and chain != self._audit.chain and not origins.is_collected(folder, chain):
                try:
                    standing = self._standing_of(chain, own[max(own)])
                    if standing.written > standing.delivered:
                        CursorFile(folder, chain, self._sink.name).close()
                        behind[chain] = standing
                except BlockingIOError:  # Another sidecar ships it.
                    continue
                except OSError:  # Its own turn tells why, and holds up no other.
                    behind[chain] = _Standing(0, 0, 0)
        return behind

    def _standing_of(self, chain: str, newest: Path) -> _Standing:
        head, tail = heads.read(self._audit.folder, chain), reader.tail_of(newest).link
        written = max(head.link.seq if head else 0, tail.seq if tail else 0)  # A kill leaves the head behind.
        delivered = cursors.delivered(self._audit.folder, chain, self._sink.name).link.seq
        return _Standing(written, self._others[chain].sent if chain in self._others else delivered, delivered)
