"""Ships a log to one sink by reading the log's own files, so that no call waits and nothing is queued."""

import asyncio
import logging
import time
from collections import Counter, deque
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from proxy.audit.log import cursors, heads, origins, reader, segments
from proxy.audit.log.appender import AuditLog
from proxy.audit.log.cursors import Cursor, CursorFile
from proxy.audit.shipping.follower import Batch, Follower
from proxy.audit.shipping.sinks import Sink
from proxy.pause import pause

log = logging.getLogger(__name__)

_POLL_INTERVAL = 0.25
_ORPHAN_SCAN_INTERVAL = 10.0


class _Progress(NamedTuple):
    """The sequence number of the last record of a chain that has reached each stage."""

    written: int
    sent: int
    delivered: int


class _Shipment:
    """The shipping of one chain to one sink. It holds the lock on that sink's cursor file."""

    def __init__(self, audit: AuditLog, chain: str, sink: Sink) -> None:
        self._chain, self._sink = chain, sink
        self.file = CursorFile(audit.folder, chain, sink.name)
        self._follower = Follower(audit.folder, chain)
        self.sent = self.file.cursor
        self._is_flowing = False

    async def catch_up(self, limit: Cursor | None = None) -> None:
        """Sends the records up to `limit`, or up to the chain's end. Raises OSError."""
        was_flowing, self._is_flowing = self._is_flowing, False
        has_nothing_new = limit is not None and limit.link == self.sent.link
        # Before reading, an empty batch polls a sink that has failed or has yet to confirm delivery.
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

    def progress(self, written: int) -> _Progress:
        return _Progress(written, self.sent.link.seq, self.file.cursor.link.seq)

    def close(self) -> None:
        self._follower.close()
        self.file.close()


class Shipper:
    """Ships this process's chain to a sink, and also any orphan: a chain in the folder that nobody ships."""

    def __init__(self, audit: AuditLog, sink: Sink) -> None:
        self._audit, self._sink = audit, sink
        self._own: _Shipment | None = None
        self._orphans: dict[str, _Progress] = {}
        """The progress of each orphaned chain that has undelivered records."""
        self._unvisited: deque[str] = deque()
        self._orphan_scan_due = 0.0
        self._is_failing = False

    def lag(self) -> Counter[str]:
        """Returns the number of records that the sink lacks and, for the stream, that the collector lacks."""
        written = self._audit.end.link.seq
        chains = [
            self._own.progress(written) if self._own else _Progress(written, 0, 0),
            *self._orphans.values(),
        ]
        lag = Counter({self._sink.name: sum(max(0, each.written - each.sent) for each in chains)})
        if self._sink.name == "stream":
            lag["collector"] = sum(max(0, each.written - each.delivered) for each in chains)
        return lag

    async def run(self, stop: asyncio.Event) -> None:
        """Ships until `stop` is set, and then makes one more round, which the caller must limit in time."""
        try:
            while not stop.is_set():
                await self._round()
                await pause(_POLL_INTERVAL, unless=stop)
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
        except Exception as error:  # Shipping must continue after any error.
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
            # Another sidecar took the chain for an orphan, and will release it.
            with suppress(BlockingIOError):
                self._own = _Shipment(audit, audit.chain, self._sink)
        if time.monotonic() >= self._orphan_scan_due:
            self._orphans = await asyncio.to_thread(self._find_orphans)
            self._orphan_scan_due = time.monotonic() + _ORPHAN_SCAN_INTERVAL
            self._unvisited = deque(self._orphans)
        if self._own:
            await self._own.catch_up(audit.end)
        while self._unvisited:
            self._unvisited.rotate(-1)  # A chain that fails is tried again after the rest.
            await self._ship_orphan(self._unvisited[-1])
            self._unvisited.pop()

    async def _ship_orphan(self, chain: str) -> None:
        try:
            shipment = _Shipment(self._audit, chain, self._sink)
        except BlockingIOError:
            del self._orphans[chain]
            return
        with closing(shipment):
            try:
                await shipment.catch_up()
            finally:
                self._orphans[chain] = shipment.progress(self._orphans[chain].written)

    def _find_orphans(self) -> dict[str, _Progress]:
        folder, behind = self._audit.folder, {}
        for chain, own in segments.in_folder(folder).items():
            if own and chain != self._audit.chain and not origins.is_collected(folder, chain):
                try:
                    progress = self._progress_of(chain, own[max(own)])
                    if progress.written > progress.delivered:
                        CursorFile(folder, chain, self._sink.name).close()
                        behind[chain] = progress
                except BlockingIOError:  # Another sidecar ships it.
                    continue
                except OSError:  # Shipping this chain will log the cause, without delaying the others.
                    behind[chain] = _Progress(0, 0, 0)
        return behind

    def _progress_of(self, chain: str, newest: Path) -> _Progress:
        head, tail = heads.read(self._audit.folder, chain), reader.tail_of(newest).link
        # After a kill, the head may lag behind the records.
        written = max(head.link.seq if head else 0, tail.seq if tail else 0)
        delivered = cursors.delivered(self._audit.folder, chain, self._sink.name).link.seq
        return _Progress(
            written, self._orphans[chain].sent if chain in self._orphans else delivered, delivered
        )
