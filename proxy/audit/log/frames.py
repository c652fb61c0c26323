"""The format of a compressed segment: a series of frames, each a gzip member that holds whole lines.

`zcat` reads the whole file, and a search decompresses only the frames that it needs.
"""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

DAMAGE = b"\n(damaged compressed data)\n"
"""The line that replaces data that cannot be decompressed. It is not a record, so `verify` reports it."""

_GZIP = 16 + zlib.MAX_WBITS
_START = b"\x1f\x8b\x08\x00\x00\x00\x00\x00"
_READ_SIZE = 16 * 1024
_MAX_PART_SIZE = 256 * 1024


def packed(lines: bytes) -> bytes:
    """Returns the lines compressed as one frame."""
    return gzip.compress(lines, compresslevel=6, mtime=0)


def unpacked(file: IO[bytes], at: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yields the decompressed content from the frame at offset `at` on, as (frame's offset, part)."""
    while True:
        file.seek(at)
        if not (pending := file.read(_READ_SIZE)):
            return
        frame = zlib.decompressobj(_GZIP)
        try:
            while not frame.eof:
                given = pending or file.read(_READ_SIZE)
                part, pending = frame.decompress(given, _MAX_PART_SIZE), frame.unconsumed_tail
                if not (given or part or frame.eof):
                    raise zlib.error("cut short")
                yield at, part
            at = file.tell() - len(frame.unused_data)
        except zlib.error:
            yield at, DAMAGE
            at = _next_frame(file, at + 1)


def _next_frame(file: IO[bytes], at: int) -> int:
    """Returns the offset of the next gzip header, or of the file's end."""
    while True:
        file.seek(at)
        content = file.read(_READ_SIZE)
        if (found := content.find(_START)) >= 0:
            return at + found
        if len(content) < _READ_SIZE:
            return at + len(content)
        at += _READ_SIZE - len(_START)


class Unpacking(io.RawIOBase):
    """A file object that reads a compressed segment.

    Unlike `gzip.open`, it continues after damage, so that one bad byte costs only one frame.
    """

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
