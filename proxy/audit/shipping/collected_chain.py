"""The collector's copy of one chain. It holds the sidecar's lines unchanged, and adds none of its own."""

import fcntl
import logging
import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from proxy.audit import times
from proxy.audit.log import chain, durable, heads, origins, reader, retention, segments
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.keys import Keyring
from proxy.audit.log.origins import Origin
from proxy.config.sections.audit import Audit

log = logging.getLogger(__name__)

_DAY = 86400.0


class Line(NamedTuple):
    """An intact record from the stream, with the fields that the collector checks."""

    text: bytes
    link: ChainEntry
    prev: str
    time: str
    is_signed: bool
    is_verified: bool
    """Whether one of the collector's keys made the record's signature."""


class CollectedChain:
    """Appends lines from the stream to one chain's segments, and applies retention to them."""

    def __init__(
        self, folder: Path, name: str, paths: dict[int, Path], settings: Audit, keys: Keyring
    ) -> None:
        self.name = name
        self._folder, self._segments, self._settings, self._keys = folder, paths, settings, keys
        self.origin = origins.read(folder, name)
        self.is_local = not origins.is_collected(folder, name) and heads.path_of(folder, name).exists()
        """Whether a sidecar writes this chain into the same folder, as one that serves the console does."""
        self.last: ChainEntry | None = None
        self._pending: list[Line] = []
        self._is_resumed = False
        self._is_keyed = False
        self._may_sign_last = True
        self._started_at: float | None = None

    def take(self, lines: list[Line]) -> tuple[list[Line], list[Line]]:
        """Queues the lines that extend the chain for `commit`, and returns the others in two lists.

        The first list has the lines that are not beyond the chain's end. The second has those that may not
        extend a keyed chain, because their signature is missing or cannot be checked.
        """
        if self.is_local:
            return lines, []
        if not self._is_resumed:
            self._resume(ChainEntry(lines[0].link.seq - 1, lines[0].prev))
        assert self.last is not None
        old, unverified = [], []
        for line in lines:
            if line.link.seq <= self.last.seq:
                old.append(line)
                continue
            follows = ChainEntry(line.link.seq - 1, line.prev) == self.last
            # An unknown key may be a new one that the collector has not been given yet.
            if self._is_keyed and not line.is_verified and not (line.is_signed and follows):
                unverified.append(line)
                continue
            self._is_keyed |= line.is_verified
            if not follows:
                log.error(
                    "Chain %s: record %d does not follow record %d.", self.name, line.link.seq, self.last.seq
                )
            self._pending.append(line)
            self.last = line.link
        return old, unverified

    def holds(self, link: ChainEntry) -> bool:
        """Returns whether the chain has this record, or had it until retention deleted it.

        A hash covers all earlier records, so checking the last of a run checks the whole run.
        """
        if link == self.last or any(link == each.link for each in self._pending):
            return True
        if self.origin and self.origin.joined_after < link.seq <= self.origin.start.seq:
            return True
        if self.is_local or not all(path.exists() for path in self._segments.values()):
            self._list_segments()
        ending = link.line_ending
        for path in reversed(self._segments.values()):
            with segments.opened(path) as file:
                first = reader.parse(line := file.readline(chain.MAX_LINE))
                if first and first["seq"] <= link.seq:
                    return line.endswith(ending) or any(each.endswith(ending) for each in file)
        return False

    def commit(self) -> int:
        """Writes the queued lines, and returns their number.

        The head is written after the lines are synced, so that it is never ahead of the records.
        """
        assert self.last is not None
        pending, self._pending = self._pending, []
        with open(heads.path_of(self._folder, self.name), "ab", opener=durable.private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Otherwise an archiver might replace the segment meanwhile.
            if pending:
                durable.append(self._segment_for(pending[0]), b"".join(each.text for each in pending))
            head = heads.read(self._folder, self.name)
            if pending or (head and head.link.seq < self.last.seq and self._may_sign_last):
                self._write_head(self.last)
        return len(pending)

    def expire(self) -> None:
        """Deletes the segments that are past retention, and in the end the chain's other files."""
        if self._segments:
            self._expire_segments()
        # A day after the last segment expired, no published head refers to the chain.
        elif origins.path_of(self._folder, self.name).stat().st_mtime <= time.time() - _DAY:
            heads.path_of(self._folder, self.name).unlink(missing_ok=True)
            origins.path_of(self._folder, self.name).unlink()

    def _expire_segments(self) -> None:
        if (origin := self._verified_origin()) is None:
            log.warning("Retention passes over chain %s: the collector cannot check its origin.", self.name)
            return
        for path in self._segments.values():
            if (end := retention.expired_end(path, self._settings)) is None:
                return
            origin = origin._replace(start=end.link or origin.start)
            origins.write(self._folder, self.name, origin, self._keys.current)
            segments.delete(path)

    def _verified_origin(self) -> Origin | None:
        """Returns the chain's origin if it can be trusted, signing it first if a key has been added."""
        origin, key = self.origin, self._keys.current
        if origin and origin.signed:
            return origin if key and self._keys.verifies(origin.signed) else None
        return self._sign_origin(origin) if origin and key else origin

    def _sign_origin(self, origin: Origin) -> Origin | None:
        """Signs the origin of a chain that was collected without a key, and its head if that is safe.

        Returns None if signed records may have been removed from the chain's start. The head stays unsigned
        if they may have been removed from its end. A signature would hide either removal.
        """
        with segments.opened(self._segments[min(self._segments)]) as file:
            oldest = file.readline(chain.MAX_LINE)
        if origin.start.seq and (chain.signed_part(oldest) or not reader.parse(oldest)):
            return None
        origin, head = origin._replace(since=times.now()), heads.read(self._folder, self.name)
        origins.write(self._folder, self.name, origin, self._keys.current)
        newest = next(filter(None, map(retention.last_line, reversed(self._segments.values()))), b"")
        if head and not head.signed and newest and not chain.signed_part(newest):
            self._write_head(head.link)
        return origin

    def _resume(self, follows: ChainEntry) -> None:
        """Finds the end of the stored chain. A new chain starts after `follows`."""
        # The origin is written first, so that no sidecar continues the chain.
        if not origins.is_collected(self._folder, self.name):
            self.origin = Origin(follows.seq, follows, times.now())
            origins.write(self._folder, self.name, self.origin, self._keys.current)
        if not all(path.exists() for path in self._segments.values()):
            self._list_segments()
        for path in reversed(self._segments.values()):
            tail = reader.tail_of(path)
            if path == segments.path_of(self._folder, self.name, max(self._segments)):
                if tail.unfinished:  # The partial line was never acknowledged, so the stream sends it again.
                    os.truncate(path, path.stat().st_size - len(tail.unfinished))
                durable.sync(path)
                self._started_at = reader.started_at(path)
            if tail.link:
                self.last, line = tail.link, retention.last_line(path)
                signed = chain.signed_part(line) if chain.is_intact(line) else None
                self._is_keyed = signed is not None and self._keys.verifies(signed)
                self._may_sign_last = self._is_keyed or self._keys.current is None
                break
        else:
            self.last = self.origin.start if self.origin else follows
            if not heads.path_of(self._folder, self.name).exists():
                durable.append(heads.path_of(self._folder, self.name), self._head(self.last))
        self._is_resumed = True

    def _segment_for(self, first: Line) -> Path:
        number, written_at = max(self._segments, default=0), time.time()
        with suppress(ValueError):
            written_at = datetime.fromisoformat(first.time).timestamp()
        path = segments.path_of(self._folder, self.name, number)
        is_recent = self._started_at is not None and written_at < self._started_at + _DAY
        if is_recent and path.exists() and path.stat().st_size < self._settings.segment_size:
            return path
        self._segments[number + 1] = segments.path_of(self._folder, self.name, number + 1)
        self._started_at = written_at
        return self._segments[number + 1]

    def _list_segments(self) -> None:
        self._segments = segments.in_folder(self._folder).get(self.name, {})

    def _head(self, link: ChainEntry) -> bytes:
        return heads.content(self.name, link, self._keys.current)

    def _write_head(self, link: ChainEntry) -> None:
        descriptor = durable.private(str(heads.path_of(self._folder, self.name)), os.O_WRONLY | os.O_CREAT)
        try:
            os.ftruncate(descriptor, os.pwrite(descriptor, self._head(link), 0))
        finally:
            os.close(descriptor)
