"""A small map that outlives `kill -9`, for what a sidecar has begun and not yet stored.

Each process appends to a journal of its own, and holds a lock on it for as long as it lives. A line is a JSON
object of changes, in which null removes a key. An append only reaches the kernel's cache, as with the audit
log, so nobody waits for the disk.
"""

import asyncio
import fcntl
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

_COMPACT_FROM = 4 * 1024**2
REMOVED = b"null"
"""The value that removes a key in `Journal.write`."""


def folder_of(state_folder: Path, namespace: str | None) -> Path:
    """Returns the folder of the journals for a Redis namespace, or for SQLite if the namespace is None."""
    return state_folder / "journal" / ("embedded" if namespace is None else f"redis-{namespace}")


class Journal:
    """This process's journal. Its files are made at the first write."""

    def __init__(self, folder: Path) -> None:
        self.id = os.urandom(8).hex()
        self._folder = folder
        self._entries: dict[str, bytes] = {}
        self._finished: list[str] = []
        self._lock = self._file = -1
        self._segment = self._size = 0
        self._compact_at = _COMPACT_FROM
        self._is_failing = self._is_closed = False

    def write(self, changes: Mapping[str, bytes]) -> None:
        """Makes all of the changes or none. Keys are plain ASCII, and values are JSON or `REMOVED`."""
        for key, value in changes.items():
            if value is REMOVED:
                self._entries.pop(key, None)
            else:
                self._entries[key] = value
        self._append(changes)

    def finish(self, key: str) -> None:
        """Removes an entry at the next `maintain`, which suits an entry that is harmless to recover."""
        self._finished.append(key)

    async def maintain(self) -> None:
        """Removes finished entries, and starts a new segment when most of this one is outdated."""
        finished, self._finished = self._finished, []
        await asyncio.sleep(0)  # The audit records of this turn of the loop are written first.
        if finished := [key for key in finished if key in self._entries]:
            self.write(dict.fromkeys(finished, REMOVED))
        if self._size >= self._compact_at:
            with suppress(OSError):  # The present segment then grows on.
                await self._compact()

    def close(self) -> None:
        """Closes the journal, and deletes its files unless the next start has something to recover."""
        self.write(dict.fromkeys(self._entries.keys() & set(self._finished), REMOVED))
        self._is_closed = True
        if self._lock >= 0 and not self._entries:
            _delete(self._folder / f"{self.id}.lock")
        for descriptor in (self._file, self._lock):
            if descriptor >= 0:
                os.close(descriptor)
        self._file = self._lock = -1

    def abandoned(self) -> list["AbandonedJournal"]:
        """Returns the journals in the folder whose process has ended, each locked. It blocks."""
        found = []
        with suppress(OSError):
            for path in self._folder.glob("*.lock"):
                with suppress(OSError):  # Its process lives, or another sidecar is recovering it.
                    found.append(AbandonedJournal(path))
        return found

    def _append(self, changes: Mapping[str, bytes]) -> bool:
        """Appends one line, and returns False if it could not be written."""
        if self._is_closed or not changes:
            return True
        # The line break comes first, so that a line which was cut short spoils no other.
        line = b"\n{%b}" % b",".join([b'"%b":%b' % (key.encode(), value) for key, value in changes.items()])
        try:
            if self._file < 0:
                self._open()
            if os.write(self._file, line) < len(line):
                raise OSError("the disk is full")
        except OSError as error:
            if not self._is_failing:
                log.error("%s cannot be written, so a crash would lose calls: %s", self._folder, error)
            self._is_failing = True
            return False
        self._size, self._is_failing = self._size + len(line), False
        return True

    def _open(self) -> None:
        for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._lock < 0:
            # The file is named only once it is locked, or another sidecar could take it for abandoned.
            draft = self._folder / f"{self.id}.new"
            self._lock = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            draft.rename(draft.with_suffix(".lock"))
        self._file = self._open_segment(self._segment)

    def _open_segment(self, number: int) -> int:
        return os.open(self._path_of(number), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def _path_of(self, number: int) -> Path:
        return self._folder / f"{self.id}.{number:09d}.log"

    async def _compact(self) -> None:
        """Copies the live entries to a new segment, and deletes the old one."""
        new = await asyncio.to_thread(self._open_segment, self._segment + 1)
        if self._is_closed:
            return os.close(new)
        old, old_path = self._file, self._path_of(self._segment)
        self._file, self._segment, self._size = new, self._segment + 1, 0
        is_copied = self._append(self._entries)
        self._compact_at = _COMPACT_FROM + 4 * self._size
        if is_copied:
            await asyncio.to_thread(old_path.unlink)
        return await asyncio.to_thread(os.close, old)


class AbandonedJournal:
    """The journal of a process that has ended. It holds the journal's lock, so it must be closed."""

    def __init__(self, lock: Path) -> None:
        """Locks and reads the journal. It raises OSError while another process holds the lock."""
        self.id = lock.stem
        self.entries: dict[str, Any] = {}
        self._path = lock
        self._lock = os.open(lock, os.O_WRONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.stat()  # Whoever held it just now may have deleted it.
            for changes in self._lines():
                self.entries.update(changes)
        except OSError:
            self.close()
            raise
        self.entries = {key: value for key, value in self.entries.items() if value is not None}

    def _lines(self) -> Iterator[dict[str, Any]]:
        for segment in _segments_of(self._path):
            for line in segment.read_bytes().split(b"\n"):
                with suppress(ValueError):
                    if isinstance(changes := json.loads(line), dict):
                        yield changes

    def delete(self) -> None:
        _delete(self._path)

    def close(self) -> None:
        os.close(self._lock)


def _segments_of(lock: Path) -> list[Path]:
    return sorted(lock.parent.glob(f"{lock.stem}.*.log"))


def _delete(lock: Path) -> None:
    with suppress(OSError):
        for path in (*_segments_of(lock), lock):
            path.unlink()
