"""The inverted index of a segment, which says which of its blocks may hold a search term.

An index is a cache: one that is damaged or out of date is ignored. The file has a header, a table of
blocks, and sorted postings. A posting has a term's hash in its high bits and a block's number in its low
bits.
"""

import os
import struct
import sys
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.audit.log import segments, terms
from proxy.audit.log.terms import Term

VERSION = 1

_MAGIC = f"SGIX{VERSION:03d}{sys.byteorder[0]}".encode()
_SEAL_SIZE = 80
_HEADER = struct.Struct(f"<8sQQ{_SEAL_SIZE}sII")
_BLOCK = struct.Struct("<QQQQ24s24s")
_CHECKSUM_SIZE = 8
_POSTING_SIZE = 8
_BLOCK_BITS = 32


class Block(NamedTuple):
    """A run of whole lines, with its offsets in the uncompressed segment and its range of times."""

    start: int
    end: int
    stored_start: int
    """The offset in the file, which differs from `start` if the segment is compressed."""
    stored_end: int
    earliest: bytes
    latest: bytes


class _Header(NamedTuple):
    magic: bytes
    covered: int
    stored_covered: int
    seal: bytes
    """The last stored bytes that the index covers. They hold a hash, which ties it to its segment."""
    blocks: int
    postings: int

    @property
    def postings_at(self) -> int:
        return _HEADER.size + self.blocks * _BLOCK.size

    def matches(self, own_size: int, segment: Path) -> bool:
        """Returns whether this header is valid for an index file of `own_size` bytes and for this segment."""
        expected = self.postings_at + self.postings * _POSTING_SIZE + _CHECKSUM_SIZE
        if (self.magic, own_size) != (_MAGIC, expected):
            return False
        descriptor = os.open(segment, os.O_RDONLY)
        try:
            is_outgrown = (
                segments.is_compressed(segment) and os.fstat(descriptor).st_size != self.stored_covered
            )
            return not is_outgrown and self.seal == seal_of(descriptor, self.stored_covered)
        finally:
            os.close(descriptor)


class Index:
    """A loaded index file."""

    def __init__(self, header: _Header, content: bytes) -> None:
        self.covered = header.covered
        """The bytes of lines that are indexed. A segment that is still being written has more."""
        self.size = len(content)
        self._table = memoryview(content)[_HEADER.size : header.postings_at]
        self._postings = memoryview(content)[header.postings_at : -_CHECKSUM_SIZE].cast("Q")

    def blocks(self, required_hashes: Sequence[Iterable[int]] = ()) -> list[Block]:
        """Returns the blocks, in order, that may hold at least one hash from each of the given sets."""
        if not required_hashes:
            return list(map(Block._make, _BLOCK.iter_unpack(self._table)))
        numbers = self._blocks_with(required_hashes[0])
        for alternatives in required_hashes[1:]:
            numbers = numbers and numbers & self._blocks_with(alternatives)
        return [Block._make(_BLOCK.unpack_from(self._table, each * _BLOCK.size)) for each in sorted(numbers)]

    def _blocks_with(self, hashes: Iterable[int]) -> set[int]:
        postings, numbers = self._postings, set[int]()
        for each in hashes:
            lowest = each << _BLOCK_BITS
            start = bisect_left(postings, lowest)
            if start < len(postings) and postings[start] >> _BLOCK_BITS == each:
                end = bisect_left(postings, (each + 1) << _BLOCK_BITS, start)
                numbers.update(posting - lowest for posting in postings[start:end])
        return numbers

    def continued(self) -> "Builder":
        """Returns a builder that extends this index."""
        return Builder(self.blocks(), self._postings)


class Builder:
    """Builds an index file, one block at a time."""

    def __init__(self, blocks: Iterable[Block] = (), postings: Iterable[int] = ()) -> None:
        self._blocks = list(blocks)
        self._postings = array("Q", postings)

    @property
    def ends(self) -> tuple[int, int]:
        """The end of what is indexed so far, as an offset in the lines and as an offset in the file."""
        return (self._blocks[-1].end, self._blocks[-1].stored_end) if self._blocks else (0, 0)

    def add(self, records: Iterable[JsonObject], size: int, stored_size: int) -> None:
        found: set[Term] = set()
        times = []
        for record in records:
            found |= terms.of(record)
            times.append(record["time"].encode(errors="replace"))
        number, (start, stored_start) = len(self._blocks), self.ends
        self._postings.extend(hash_of(each) << _BLOCK_BITS | number for each in found)
        period = min(times, default=b""), max(times, default=b"")
        self._blocks.append(Block(start, start + size, stored_start, stored_start + stored_size, *period))

    def content(self, seal: bytes) -> bytes:
        header = _HEADER.pack(_MAGIC, *self.ends, seal, len(self._blocks), len(self._postings))
        table = b"".join(_BLOCK.pack(*each) for each in self._blocks)
        covered = b"".join([header, table, array("Q", sorted(self._postings)).tobytes()])
        return covered + _checksum(covered)


def hash_of(term: Term) -> int:
    return zlib.crc32(":".join(term).encode(errors="surrogatepass"))


def seal_of(descriptor: int, covered: int) -> bytes:
    """Returns the bytes that end at offset `covered` in a segment, padded to a fixed size."""
    size = min(covered, _SEAL_SIZE)
    return os.pread(descriptor, size, covered - size).ljust(_SEAL_SIZE, b"\0")


def load(segment: Path) -> Index | None:
    """Returns the segment's index, or None if it is missing, damaged or for other content."""
    try:
        with open(segments.index_of(segment), "rb", buffering=0) as file:  # noqa: PTH123
            content = file.readall()
        header = _Header._make(_HEADER.unpack_from(content))
        is_whole = content[-_CHECKSUM_SIZE:] == _checksum(memoryview(content)[:-_CHECKSUM_SIZE])
        return Index(header, content) if is_whole and header.matches(len(content), segment) else None
    except (OSError, OverflowError, struct.error):
        return None


def stored_covered(segment: Path) -> int:
    """Returns how many bytes of the segment's file are indexed, reading only the index's header."""
    try:
        with open(segments.index_of(segment), "rb", buffering=0) as file:  # noqa: PTH123
            header = _Header._make(_HEADER.unpack(file.read(_HEADER.size)))
            return header.stored_covered if header.matches(os.fstat(file.fileno()).st_size, segment) else 0
    except (OSError, OverflowError, struct.error):
        return 0


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_SIZE)
