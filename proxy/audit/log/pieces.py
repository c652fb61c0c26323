"""Reads one segment in pieces of whole lines, while it may be written to, compressed or deleted.

No file stays open between two pieces, because a search may be in the middle of thousands of segments.
"""

import io
import os
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from proxy.audit.log import frames, index, segments
from proxy.audit.log.index import Block
from proxy.audit.log.selection import Selection

UNINDEXED_UP_TO = 16 * 1024
"""The size up to which a plain segment gets no index, because it is read as quickly as one."""
_PIECE_SIZE = 128 * 1024


class Piece(NamedTuple):
    """A run of whole lines, and the offset of their end in the uncompressed segment."""

    end: int
    lines: bytes


class Segment:
    """A view of a segment, up to where it had been written when this object was made."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._index: index.Index | None = None
        self._content: bytes | None = None
        self._unindexed: _UnindexedGzip | None = None
        self.size = 0
        """The size of the segment's lines, before any compression."""
        try:
            self._load()
        except FileNotFoundError:
            self.size = self._unindexed_gzip().size

    def _load(self) -> None:
        if segments.is_compressed(self._path):
            self._index = found if (found := index.load(self._path)) and found.covered else None
            self.size = self._index.covered if self._index else self._unindexed_gzip().size
            return
        self.size = self._path.stat().st_size
        if self.size > UNINDEXED_UP_TO:
            self._index = index.load(self._path)
        else:
            self._content = self._read_stored(0, self.size) if self.size else b""

    @property
    def weight(self) -> int:
        """The approximate number of bytes that this object holds in memory."""
        return 512 + (self._index.size if self._index else len(self._content or b""))

    def pieces(self, selection: Selection, *, backward: bool = False, after: int = 0) -> Iterator[Piece]:
        """Yields the pieces that may hold selected records. `after` is the end of a piece already read."""
        covered = max(after, self._index.covered if self._index else 0)
        blocks = [each for each in self._blocks(selection) if each.end > after]
        if backward:
            yield from self._backward(covered)
        for block in reversed(blocks) if backward else blocks:
            yield Piece(block.end, self._block(block)[max(0, after - block.start) :])
        if not backward:
            yield from self._forward(covered)

    def _blocks(self, selection: Selection) -> Iterator[Block]:
        return filter(selection.overlaps, self._index.blocks(selection.hashes) if self._index else ())

    def edge(self, selection: Selection, *, backward: bool) -> str | Piece | None:
        """Returns where `pieces` would begin: the time if the index knows it, or else the first piece."""
        covered = self._index.covered if self._index else 0
        blocks = list(self._blocks(selection))
        if blocks and not (backward and covered < self.size):
            return (blocks[-1].latest if backward else blocks[0].earliest).decode(errors="replace")
        return next(self._backward(covered) if backward else self._forward(covered), None)

    def _forward(self, start: int) -> Iterator[Piece]:
        size = self._piece_size()
        while start < self.size and (content := self._read(start, min(start + size, self.size))):
            length = len(content) if len(content) < size else content.rfind(b"\n") + 1
            if length:
                start += length
                yield Piece(start, content[:length])
            size = self._piece_size() if length else 2 * size

    def _backward(self, floor: int) -> Iterator[Piece]:
        end, size = self.size, self._piece_size()
        while end > floor:
            start = max(floor, end - size)
            if not (content := self._read(start, end)):
                return
            cut = content.find(b"\n", 0, -1) + 1 if start > floor else 0
            if is_whole := bool(cut or start == floor):
                yield Piece(end, content[cut:])
                end = start + cut
            size = self._piece_size() if is_whole else 2 * size

    def _piece_size(self) -> int:
        # The `gzip` program makes one frame, which each read must decompress from its start.
        return max(_PIECE_SIZE, self._unindexed.largest_frame // 8 if self._unindexed else 0)

    def _block(self, block: Block) -> bytes:
        if not segments.is_compressed(self._path):
            return self._read(block.start, block.end)
        try:
            stored = self._read_stored(block.stored_start, block.stored_end)
        except FileNotFoundError:
            return b""
        return b"".join(part for _, part in frames.unpacked(io.BytesIO(stored)))

    def _read(self, start: int, end: int) -> bytes:
        if self._content is not None:
            return self._content[start:end]
        if self._unindexed is None:
            try:
                return self._read_stored(start, end)
            except FileNotFoundError:
                pass
        return self._unindexed_gzip().read(start, end)

    def _read_stored(self, start: int, end: int) -> bytes:
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            return os.pread(descriptor, end - start, start)
        finally:
            os.close(descriptor)

    def _unindexed_gzip(self) -> "_UnindexedGzip":
        self._unindexed = self._unindexed or _UnindexedGzip(segments.compressed(self._path))
        return self._unindexed


class _UnindexedGzip:
    """Random access to a compressed segment that has no index. A deleted segment reads as empty."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = 0
        starts: dict[int, int] = {}
        for stored_at, part in self._parts(0):
            starts.setdefault(stored_at, self.size)
            self.size += len(part)
        self._stored_starts, self._starts = list(starts), list(starts.values())
        self.largest_frame = max((b - a for a, b in pairwise([*self._starts, self.size])), default=0)

    def read(self, start: int, end: int) -> bytes:
        if not self._starts:
            return b""
        frame = bisect_right(self._starts, start) - 1
        at, found = self._starts[frame], []
        for _, part in self._parts(self._stored_starts[frame]):
            found.append(part[max(0, start - at) : end - at])
            if (at := at + len(part)) >= end:
                break
        return b"".join(found)

    def _parts(self, stored_at: int) -> Iterator[tuple[int, bytes]]:
        try:
            with self._path.open("rb") as file:
                yield from frames.unpacked(file, stored_at)
        except FileNotFoundError:
            return
