"""Cursors record how much of a chain each sink has delivered. They are stored beside the chain."""

import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple

from proxy.audit.log import durable
from proxy.audit.log.chain import ChainEntry

_CURSOR = re.compile(r"([0-9]{10}) ([0-9]{20}) ([0-9]{20}) ([0-9a-f]{64})")
_FILE = re.compile(r"1 ([0-9a-f]{16}) (.*)\n")


class Cursor(NamedTuple):
    """A position between two records of a chain."""

    segment: int = 0
    offset: int = 0
    """The byte offset into the segment's uncompressed lines."""
    link: ChainEntry = ChainEntry()
    """The record before the position."""

    def __str__(self) -> str:
        """Returns a text of fixed length, so that one write replaces the stored cursor."""
        return f"{self.segment:010d} {self.offset:020d} {self.link.seq:020d} {self.link.hash}"


def parse(text: str) -> Cursor | None:
    match = _CURSOR.fullmatch(text)
    return Cursor(int(match[1]), int(match[2]), ChainEntry(int(match[3]), match[4])) if match else None


def delivered(folder: Path, chain: str, sink: str) -> Cursor:
    """Returns the sink's stored cursor, or the start of the chain if it has none."""
    try:
        return _parse_file(_path_of(folder, chain, sink).read_bytes())[1]
    except FileNotFoundError:
        return Cursor()


def sink_behind(folder: Path, chain: str, sinks: list[str], link: ChainEntry) -> str | None:
    """Returns the first sink that has not yet delivered the record `link`, or None."""
    return next((sink for sink in sinks if delivered(folder, chain, sink).link.seq < link.seq), None)


class CursorFile:
    """The locked file that stores a cursor. The process that has it open ships the chain to that sink.

    If the file is lost, the whole chain is sent again.
    """

    def __init__(self, folder: Path, chain: str, sink: str) -> None:
        """Opens and locks the file. Raises BlockingIOError if another process has it."""
        self._file = durable.locked(_path_of(folder, chain, sink))
        try:
            self.source, self.cursor = _parse_file(os.pread(self._file, 256, 0))
            """`source` is this file's random id, under which a sink remembers what it has received."""
            os.ftruncate(self._file, self._write(self.cursor))
        except OSError:
            self.close()
            raise

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self._file).st_nlink

    def store(self, cursor: Cursor) -> None:
        if cursor != self.cursor:
            self._write(cursor)
            self.cursor = cursor

    def close(self) -> None:
        os.close(self._file)

    def _write(self, cursor: Cursor) -> int:
        return os.pwrite(self._file, f"1 {self.source} {cursor}\n".encode(), 0)


def _parse_file(content: bytes) -> tuple[str, Cursor]:
    """Returns the stored id and cursor. An empty or damaged file gets a new id and starts over."""
    match = _FILE.fullmatch(content.decode(errors="replace"))
    if match and (cursor := parse(match[2])):
        return match[1], cursor
    return secrets.token_hex(8), Cursor()


def _path_of(folder: Path, chain: str, sink: str) -> Path:
    return folder / f"{chain}.{sink}"
