"""Appends to one chain. A record is in the kernel's hands on return, so it survives `kill -9`."""

import asyncio
import contextlib
import fcntl
import logging
import math
import os
import secrets
import time
from collections import deque
from functools import lru_cache
from pathlib import Path

import orjson

from proxy.audit import chain, reader, segments
from proxy.audit.chain import Link
from proxy.config.audit import Audit

log = logging.getLogger(__name__)

MAX_BACKLOG = 1000
"""Records kept in memory while the disk refuses them. No call is forwarded meanwhile."""
_DAY = 86400.0


class AuditLog:
    def __init__(self, folder: Path, settings: Audit, name: str | None = None) -> None:
        """Continues the named chain, else the latest that nobody holds, or starts one. Raises OSError."""
        self.folder = folder
        self.settings = settings
        self.healthy = True
        self._backlog: deque[tuple[str, bytes]] = deque()
        self._lost = 0
        self._batch: list[bytes] = []
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.chain, self._head = (name, _lock_head(folder, name)) if name else _claim_chain(folder)
        self._last = chain.read_head(os.pread(self._head, 128, 0)) or Link()
        self._file = -1
        try:
            self._resume()
        except OSError:
            self.close()
            raise

    def _resume(self) -> None:
        own = segments.in_folder(self.folder)[self.chain]
        self._number = max(own, default=1)
        tails = (reader.tail_of(path) for path in reversed(own.values()))
        newest = next(tails, reader.Tail())
        last = newest.link or next((tail.link for tail in tails if tail.link), None)
        # A head beyond the log's end means that records were removed. The gap stays, to be seen.
        if last and last.seq > self._last.seq:
            self._last = last
        self._open_segment(self._number)
        if newest.unfinished:
            self._size -= len(newest.unfinished)
            os.ftruncate(self._file, self._size)
            self.append(_members(event="recovered", unfinished=newest.unfinished.decode(errors="replace")))
        os.pwrite(self._head, self._last.as_head(), 0)

    def append(self, members: bytes, *, keep: bool = True) -> bool:
        """False when the record could not be written. With `keep`, it is written later if possible."""
        self._flush()
        return self._append([members], keep=keep)

    def append_soon(self, members: bytes) -> None:
        """Records of one turn of the loop share a write. After that turn, `healthy` says how it went."""
        if not self._batch:
            asyncio.get_running_loop().call_soon(self._flush)
        self._batch.append(members)

    def _flush(self) -> None:
        if batch := self._batch:
            self._batch = []
            self._append(batch, keep=True)

    def _append(self, records: list[bytes], *, keep: bool) -> bool:
        now = _now()
        try:
            if not self.healthy:
                self._catch_up()
            self._write(now, *records)
        except OSError as error:
            self._fail(error)
            if keep:
                kept = records[: MAX_BACKLOG - len(self._backlog)]
                self._backlog += ((now, members) for members in kept)
                self._lost += len(records) - len(kept)
            return False
        return True

    def maintain(self) -> None:
        """Recovers from a failed write, and notices a segment that was deleted under us."""
        try:
            if not self.healthy:
                self._catch_up()
            elif not os.fstat(self._file).st_nlink or (self._size and time.time() > self._opened_at + _DAY):
                self._open_segment(self._number + 1)
        except OSError as error:
            self._fail(error)

    def expire(self) -> None:
        """Applies retention to this chain, and to each that no running sidecar holds."""
        self._expire_own()
        with contextlib.suppress(OSError):
            for name, paths in segments.in_folder(self.folder).items():
                oldest = min((path.stat().st_mtime for path in paths.values()), default=math.inf)
                if name != self.chain and oldest <= time.time() - self.settings.retention:
                    with (
                        contextlib.suppress(BlockingIOError),
                        contextlib.closing(AuditLog(self.folder, self.settings, name)) as idle,
                    ):
                        idle._expire_own()

    def _expire_own(self) -> None:
        """Deletes this chain's segments that are past retention, and says so in the chain first."""
        cutoff = time.time() - self.settings.retention
        try:
            for number, path in segments.in_folder(self.folder).get(self.chain, {}).items():
                if path.stat().st_mtime > cutoff or (number == self._number and not self._size):
                    return
                if number == self._number:
                    self._open_segment(number + 1)
                last = reader.tail_of(path).link
                members = last and _members(event="expired", through_seq=last.seq, through_hash=last.hash)
                if members and not self.append(members, keep=False):
                    return
                segments.delete(path)
        except OSError as error:
            log.warning("Old audit segments could not be deleted: %s", error)

    def close(self) -> None:
        self._flush()
        if not self.healthy:
            self.maintain()
        if unwritten := len(self._backlog) + self._lost:
            log.error("%d audit records could not be written, and are lost.", unwritten)
        for descriptor in (self._file, self._head):
            with contextlib.suppress(OSError):
                os.fsync(descriptor)
            with contextlib.suppress(OSError):
                os.close(descriptor)
        self._file = self._head = -1

    def _fail(self, error: OSError) -> None:
        if self.healthy:
            log.error("The audit log cannot be written, so calls are refused until it can: %s", error)
        self.healthy = False

    def _catch_up(self) -> None:
        os.ftruncate(self._file, self._size)  # Half a record may have fitted.
        if not os.fstat(self._file).st_nlink:
            self._open_segment(self._number + 1)
        while self._backlog:
            self._write(*self._backlog[0])
            self._backlog.popleft()
        self._write(_now(), _members(event="resumed", lost=self._lost))
        self._lost, self.healthy = 0, True
        log.warning("The audit log is being written again.")

    def _write(self, now: str, *records: bytes) -> None:
        if self._size >= self.settings.segment_size:
            self._open_segment(self._number + 1)
        lines, link = chain.seal(self.chain, self._last, now, records)
        written = os.write(self._file, lines)
        while written < len(lines):
            written += os.write(self._file, lines[written:])
        self._size += written
        self._last = link
        with contextlib.suppress(OSError):  # A head that lags behind does no harm.
            os.pwrite(self._head, link.as_head(), 0)

    def _open_segment(self, number: int) -> None:
        if not os.fstat(self._head).st_nlink:  # The folder was removed under us.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            removed, self._head = self._head, _lock_head(self.folder, self.chain)
            os.close(removed)
            os.pwrite(self._head, self._last.as_head(), 0)
        path = segments.path_of(self.folder, self.chain, number)
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        if self._file >= 0:
            os.close(self._file)
        self._file, self._number = descriptor, number
        self._size = os.fstat(descriptor).st_size
        self._opened_at = reader.started_at(path) or time.time()


def _lock_head(folder: Path, name: str) -> int:
    """The lock ends with the process that holds it, however that ends. Raises BlockingIOError."""
    descriptor = os.open(chain.head_path(folder, name), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _claim_chain(folder: Path) -> tuple[str, int]:
    def last_written(name: str) -> float:
        return max((path.stat().st_mtime for path in chains[name].values() if path.stat().st_size), default=0)

    chains = segments.in_folder(folder)
    for name in [*sorted(chains, key=last_written, reverse=True), secrets.token_hex(4)]:
        with contextlib.suppress(BlockingIOError):
            return name, _lock_head(folder, name)
    return _claim_chain(folder)  # A sidecar that started with us took even the new one.


def _members(**members: object) -> bytes:
    return orjson.dumps(members)[1:-1]


def _now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_to_the_second(seconds)}.{milliseconds:03d}Z"


@lru_cache(maxsize=1)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
