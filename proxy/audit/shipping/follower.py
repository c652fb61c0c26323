"""Reads a chain from a cursor onward, in batches of whole lines and without parsing each line."""

import logging
from pathlib import Path
from typing import IO, NamedTuple

from proxy.audit.log import chain, reader, segments
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.cursors import Cursor

log = logging.getLogger(__name__)

BATCH_BYTES = 256 * 1024
"""The size of a batch. A batch extends to the end of its last line."""


class Batch(NamedTuple):
    """Consecutive whole lines of a chain, and the cursor after them."""

    lines: bytes
    end: Cursor


class Follower:
    """Tails one chain across its segments."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name
        self._position: Cursor | None = None
        """The end of the last batch that was read."""
        self._file: IO[bytes] | None = None
        """The current segment. It stays open only in mid-segment, where seeking back may be costly."""

    def read(self, cursor: Cursor, limit: Cursor | None = None) -> Batch | None:
        """Returns the batch after `cursor`, or None if there is nothing new. Raises OSError.

        For a chain that this process writes, `limit` is the end of what is completely written.
        """
        if cursor != self._position:
            self.close()
            cursor = self._checked(cursor)
        self._position = None
        # Segments are listed before they are read, because one that has a successor gets no more lines.
        for number, path in self._segments_from(cursor, limit).items():
            if number != cursor.segment:
                self.close()
            offset = cursor.offset if number == cursor.segment else 0
            max_bytes = limit.offset - offset if limit and number == limit.segment else None
            if lines := self._lines(path, offset, max_bytes):
                self._position = Cursor(number, offset + len(lines), _last_link(lines) or cursor.link)
                return Batch(lines, self._position)
        return None

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _segments_from(self, cursor: Cursor, limit: Cursor | None) -> dict[int, Path]:
        if limit and cursor.segment == limit.segment:  # A fleet's folder is too large to list each time.
            path = segments.path_of(self._folder, self._name, limit.segment)
            if path.exists():
                return {limit.segment: path}
        return {
            number: path
            for number, path in segments.in_folder(self._folder).get(self._name, {}).items()
            if number >= cursor.segment and (limit is None or number <= limit.segment)
        }

    def _checked(self, cursor: Cursor) -> Cursor:
        """Returns the cursor if the log still matches it, or else the start of a segment to send again.

        A power cut can lose records that were already shipped, and others are then written in their place.
        """
        own = segments.in_folder(self._folder).get(self._name, {})
        if own and cursor.segment > max(own):
            return Cursor(max(own))
        if cursor.segment not in own or not cursor.offset:
            return cursor
        ending = cursor.link.line_ending
        with _opened_at(own[cursor.segment], max(0, cursor.offset - len(ending))) as file:
            if file.read(len(ending)) == ending:
                return cursor
        log.warning("%s no longer holds what was shipped, so it is sent again.", own[cursor.segment])
        return Cursor(cursor.segment)

    def _lines(self, path: Path, offset: int, max_bytes: int | None) -> bytes:
        file = self._file = self._file or _opened_at(path, offset)
        lines = file.read(BATCH_BYTES if max_bytes is None else max(0, min(BATCH_BYTES, max_bytes)))
        is_full = len(lines) == BATCH_BYTES
        if is_full and not lines.endswith(b"\n"):
            lines += file.readline(chain.MAX_LINE)
        if not (is_full and lines.endswith(b"\n")):
            self.close()
        return lines[: lines.rfind(b"\n") + 1]


def _opened_at(path: Path, offset: int) -> IO[bytes]:
    file = segments.opened(path)
    try:
        if file.seekable():
            file.seek(offset)
        else:
            while offset and (skipped := file.read(min(offset, BATCH_BYTES))):
                offset -= len(skipped)
    except BaseException:
        file.close()
        raise
    return file


def _last_link(lines: bytes) -> ChainEntry | None:
    end = len(lines)
    while end:
        start = lines.rfind(b"\n", 0, end - 1) + 1
        if record := reader.parse(lines[start:end]):
            return ChainEntry.of(record)
        end = start
    return None
