"""A compressed segment: gzip members of whole lines, so that `zcat` reads all, and a search reads one."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

DAMAGE = b"\n(damaged compressed data)\n"
"""Stands for what cannot be unpacked. It is no record, so `verify` reports it."""

_GZIP = 16 + zlib.MAX_WBITS
_START = b"\x1f\x8b\x08\x00\x00\x00\x00\x00"
_READ_SIZE = 16 * 1024
_MOST_AT_ONCE = 256 * 1024


def packed(lines: bytes) -> bytes:
    return gzip.compress(lines, compresslevel=6, mtime=0)


def unpacked(file: IO[bytes], at: int = 0) -> Iterator[tuple[int, bytes]]:
    """The content from the frame at this offset on, in parts, each with the offset of its frame."""
    while True:
        file.seek(at)
        if not (pending := file.read(_READ_SIZE)):
            return
        frame = zlib.decompressobj(_GZIP)
        try:
            while not frame.eof:
                given = pending or file.read(_READ_SIZE)
                part, pending = frame.decompress(given, _MOST_AT_ONCE), frame.unconsumed_tail
                if not (given or part or frame.eof):
                    raise zlib.error("cut short")
                yield at, part
            at = file.tell() - len(frame.unused_data)
        except zlib.error:
            yield at, DAMAGE
            at = _next_frame(file, at + 1)


def _next_frame(file: IO[bytes], at: int) -> int:
    while True:
        file.seek(at)
        content = file.read(_READ_SIZE)
        if (found := content.find(_START)) >= 0:
            return at + found
        if len(content) < _READ_SIZE:
            return at + len(content)
        at += _READ_SIZE - len(_START)


class Unpacking(io.RawIOBase):
    """Unlike `gzip.open`, it goes on behind damage, so that one bad byte costs one frame."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._parts = (part for _, part in unpacked(file) if part)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._parts, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()
