"""Appends records to one chain. A written record has reached the kernel, so it survives `kill -9`."""

import asyncio
import contextlib
import logging
import math
import os
import secrets
import time
from collections import deque
from functools import lru_cache
from pathlib import Path

import orjson

from proxy.audit.log import chain, cursors, durable, heads, origins, reader, retention, segments
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.keys import Keyring
from proxy.config.sections.audit import Audit

log = logging.getLogger(__name__)

MAX_BACKLOG = 1000
"""The most records that are kept in memory while the disk fails. No call is forwarded meanwhile."""
_DAY = 86400.0


class UnverifiedChain(OSError):
    """A chain cannot be continued, because that would drop its key or sign a possibly truncated end."""


class AuditLog:
    """The writer of one chain. It locks the chain's head file, so that no other process appends to it.

    A record is passed as `members`: the members of a JSON object, without the braces.
    """

    def __init__(self, folder: Path, settings: Audit, name: str | None = None) -> None:
        """Continues the named chain, or else the latest that is not in use, or starts one. Raises OSError."""
        self.folder = folder
        self.settings = settings
        self.keys = Keyring.of(settings)
        self.healthy = True
        """Whether the log can be written. Calls are refused while it cannot."""
        self._backlog: deque[tuple[str, bytes]] = deque()
        self._lost = 0
        self._batch: list[bytes] = []
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.chain, self._head = (
            (name, _lock_chain(folder, name, self.keys)) if name else _lock_free_chain(folder, self.keys)
        )
        head = heads.parse(self.chain, os.pread(self._head, heads.MAX_LENGTH, 0))
        self._last = head.link if head else ChainEntry()
        self._file = -1
        try:
            self._resume(is_keyed=bool(head and head.signed))
        except OSError:
            self.close()
            raise

    @property
    def end(self) -> cursors.Cursor:
        """The cursor after the last record that is completely written."""
        return cursors.Cursor(self._number, self._size, self._last)

    def configure(self, settings: Audit) -> None:
        """Applies reloaded settings. A chain may gain a key or change it, but never lose it."""
        was_keyed = self.keys.current is not None
        assert settings.key or not was_keyed
        self._flush()
        self.settings, self.keys = settings, Keyring.of(settings)
        if settings.key and not was_keyed:
            self._start_signing()
            self.expire()

    def _start_signing(self) -> None:
        with contextlib.suppress(OSError):
            self._write_head()
            os.fsync(self._head)  # Signed records under an unsigned head would look like a forgery.
        if self._last.seq:
            log.info("Audit chain %s is keyed from record %d on.", self.chain, self._last.seq + 1)
            self.append(_members(event="keyed"))

    def _resume(self, *, is_keyed: bool) -> None:
        """Opens the chain's newest segment, and records any half-written line that a crash left there."""
        own = segments.in_folder(self.folder)[self.chain]
        self._number = max(own, default=1)
        tails = (reader.tail_of(path) for path in reversed(own.values()))
        newest = next(tails, reader.Tail())
        last = newest.link or next((tail.link for tail in tails if tail.link), None)
        # A head beyond the log's end means that records were removed. The gap is kept for `verify`.
        if last and last.seq > self._last.seq:
            self._last = last
        is_archived = bool(own) and own[self._number] != segments.path_of(
            self.folder, self.chain, self._number
        )
        self._open_segment(self._number + is_archived)
        if newest.unfinished and not is_archived:
            self._size -= len(newest.unfinished)
            os.ftruncate(self._file, self._size)
        if self.keys.current and not is_keyed:
            self._start_signing()
        if newest.unfinished:
            self.append(_members(event="recovered", unfinished=newest.unfinished.decode(errors="replace")))
        self._write_head()

    def append(self, members: bytes, *, keep: bool = True) -> bool:
        """Writes a record now, and returns whether that worked.

        With `keep`, a failed write is retried later.
        """
        self._flush()
        return self._append([members], keep=keep)

    def append_soon(self, members: bytes) -> None:
        """Queues a record, so that all records of one event loop iteration share one write.

        After that iteration, `healthy` says whether the write worked.
        """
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
                self._recover()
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
        """Recovers from a failed write, and starts a new segment if this one is deleted or a day old."""
        try:
            if not self.healthy:
                self._recover()
            elif not os.fstat(self._file).st_nlink or (self._size and time.time() > self._opened_at + _DAY):
                self._open_segment(self._number + 1)
        except OSError as error:
            self._fail(error)

    def expire(self) -> None:
        """Applies retention to this chain and to every idle one. With a key, it also signs the idle ones."""
        self.expire_own()
        with contextlib.suppress(OSError):
            for name, paths in segments.in_folder(self.folder).items():
                oldest = min((segments.status_of(path).st_mtime for path in paths.values()), default=math.inf)
                is_due = oldest <= time.time() - self.settings.retention
                if name != self.chain and not origins.is_collected(self.folder, name):
                    self._maintain_idle_chain(name, is_due=is_due)

    def _maintain_idle_chain(self, name: str, *, is_due: bool) -> None:
        head = heads.read(self.folder, name)
        if is_due or (self.keys.current and not (head and head.signed)):
            try:
                with contextlib.closing(AuditLog(self.folder, self.settings, name)) as idle:
                    idle.expire_own()
            except BlockingIOError:
                pass
            except UnverifiedChain as error:
                log.warning("Retention passes over an audit chain: %s", error)

    def expire_own(self) -> None:
        """Deletes this chain's expired segments, after recording each deletion in the chain."""
        try:
            for number, path in segments.in_folder(self.folder).get(self.chain, {}).items():
                is_unused = number == self._number and not self._size
                if is_unused or (end := retention.expired_end(path, self.settings)) is None:
                    return
                last = end.link
                if last and (sink := cursors.sink_behind(self.folder, self.chain, self.settings.sinks, last)):
                    log.warning("%s is kept past retention: `audit.%s` has not delivered it.", path, sink)
                    return
                if number == self._number:
                    self._open_segment(number + 1)
                members = last and _members(event="expired", through_seq=last.seq, through_hash=last.hash)
                if members and not self.append(members, keep=False):
                    return
                segments.delete(path)
        except OSError as error:
            log.warning("Old audit segments could not be deleted: %s", error)

    @property
    def unwritten(self) -> int:
        """The number of records that wait in memory because the log cannot be written."""
        return len(self._backlog)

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

    def _recover(self) -> None:
        """Writes the backlog, and then a `resumed` record that counts what was lost. Raises OSError."""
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
        lines, link = chain.seal(self.chain, self._last, now, records, self.keys.current)
        written = os.write(self._file, lines)
        while written < len(lines):
            written += os.write(self._file, lines[written:])
        self._size += written
        self._last = link
        with contextlib.suppress(OSError):  # A head that lags behind does no harm.
            self._write_head()

    def _write_head(self) -> None:
        os.pwrite(self._head, heads.content(self.chain, self._last, self.keys.current), 0)

    def _open_segment(self, number: int) -> None:
        if not os.fstat(self._head).st_nlink:  # Somebody has removed the folder.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            removed, self._head = self._head, durable.locked(heads.path_of(self.folder, self.chain))
            os.close(removed)
            self._write_head()
        path = segments.path_of(self.folder, self.chain, number)
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        if self._file >= 0:
            os.close(self._file)
        self._file, self._number = descriptor, number
        self._size = os.fstat(descriptor).st_size
        self._opened_at = reader.started_at(path) or time.time()


def _lock_chain(folder: Path, name: str, keys: Keyring) -> int:
    """Locks a chain's head, and returns its descriptor.

    Raises BlockingIOError if the chain is in use. Raises UnverifiedChain if it must not be continued, and
    then leaves it unchanged for `verify` to report.
    """
    had_head = heads.path_of(folder, name).exists()
    descriptor = durable.locked(heads.path_of(folder, name))
    try:
        if reason := _why_unverified(folder, name, keys):
            if not had_head:
                heads.path_of(folder, name).unlink()
            raise UnverifiedChain(f"{name} {reason}")
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _why_unverified(folder: Path, name: str, keys: Keyring) -> str | None:
    """Returns why these keys cannot continue the chain, or None if they can."""
    head = heads.read(folder, name)
    paths = reversed(segments.in_folder(folder)[name].values())
    line = next(filter(None, map(retention.last_line, paths)), b"")
    last, signed = reader.parse(line), chain.signed_part(line)
    if not signed and not (head and head.signed):
        return None
    if keys.current is None:
        return "is keyed, and `audit.key` is not set"
    if not (head and head.signed and keys.verifies(head.signed)):
        return "has a head that neither `audit.key` nor `audit.previous_keys` signed"
    is_beyond_head = last is not None and last["seq"] > head.link.seq
    if is_beyond_head and not (signed and keys.verifies(signed) and chain.is_intact(line)):
        return "ends in a record that neither `audit.key` nor `audit.previous_keys` signed"
    return None


def _lock_free_chain(folder: Path, keys: Keyring) -> tuple[str, int]:
    """Locks the latest chain that can be continued, or a new one. Returns its name and descriptor."""

    def last_written(name: str) -> float:
        statuses = map(segments.status_of, chains[name].values())
        return max((each.st_mtime for each in statuses if each.st_size), default=0)

    chains = segments.in_folder(folder)
    own = [name for name in chains if not origins.is_collected(folder, name)]
    for name in [*sorted(own, key=last_written, reverse=True), secrets.token_hex(4)]:
        try:
            return name, _lock_chain(folder, name, keys)
        except BlockingIOError:
            continue
        except UnverifiedChain as error:
            log.warning("An audit chain is not continued: %s.", error)
    return _lock_free_chain(folder, keys)  # A sidecar that started at the same time took the new chain.


def _members(**members: object) -> bytes:
    return orjson.dumps(members)[1:-1]


def _now() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_to_the_second(seconds)}.{milliseconds:03d}Z"


@lru_cache(maxsize=1)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
