"""Follows a log's files, reading a bounded amount each time. If more was written, it reads an even sample."""

import math
import os
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from proxy.audit.log import reader, segments

MAX_BYTES = 16 * 1024**2
_BLOCK = 8 * 1024


class _Unread(NamedTuple):
    path: Path
    start: int
    end: int


class Tail:
    """Reads the lines that were added to a log since its last read."""

    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        self._offsets: dict[tuple[str, int], int] = {}
        self.misses_compressed = False
        """Whether recent records are in a compressed segment, which cannot be entered midway."""

    def lines(self, since: str, since_seconds: float) -> Iterator[tuple[bytes, float]]:
        """Yields each line that is new since the last call, with the number of lines that it stands for."""
        unread = list(self._unread(since, since_seconds))
        share = min(1.0, self._max_bytes / max(1, sum(each.end - each.start for each in unread)))
        for path, start, end in unread:
            with suppress(FileNotFoundError), path.open("rb") as file:
                yield from _sample(file, start, end, share)

    def _unread(self, since: str, since_seconds: float) -> Iterator[_Unread]:
        before, self._offsets, self.misses_compressed = self._offsets, {}, False
        for chain, paths in segments.in_folder(self._folder).items():
            for number, path in reversed(paths.items()):
                with suppress(FileNotFoundError):  # The segment was just compressed, or expired.
                    if (status := path.stat()).st_mtime < since_seconds:
                        break
                    start = before.get((chain, number))
                    if segments.is_compressed(path):
                        self.misses_compressed |= start is None
                    elif start is None or start < status.st_size:
                        with path.open("rb") as file:
                            end = _end_of_last_line(file)
                            unread = _Unread(
                                path, _offset_of(file, end, since) if start is None else start, end
                            )
                        start = end
                        yield unread
                    if start is not None:
                        self._offsets[chain, number] = start


def _end_of_last_line(file: IO[bytes]) -> int:
    """Returns the offset after the last whole line, since a line may be half written."""
    end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - _BLOCK))
        if (last := file.read(end - start).rfind(b"\n")) >= 0:
            return start + last + 1
        end = start
    return 0


def _offset_of(file: IO[bytes], end: int, since: str) -> int:
    """Returns an offset that is at most one block before the first record of the time `since`."""
    low, high = 0, end
    while high - low > _BLOCK:
        middle = (low + high) // 2
        _seek_line(file, middle)
        record = reader.parse(file.readline())
        low, high = (middle, high) if record and record["time"] < since else (low, middle)
    return low


def _seek_line(file: IO[bytes], offset: int) -> int:
    """Moves to the first line that starts at or after the offset, and returns where that is."""
    file.seek(max(0, offset - 1))
    return offset - 1 + len(file.readline()) if offset else 0


def _sample(file: IO[bytes], start: int, end: int, share: float) -> Iterator[tuple[bytes, float]]:
    """Yields about this share of the lines, each with its weight.

    A line counts for the block in which it starts, so a long line is no likelier than a short one.
    """
    blocks = math.ceil((end - start) * share / _BLOCK)
    if blocks * _BLOCK >= end - start:
        yield from ((line, 1.0) for line in _lines_between(file, start, end))
        return
    stride = (end - start) / blocks
    chance = random.Random(start)  # Blocks at a fixed step could fall in time with a pattern of calls.
    for number in range(blocks):
        begins = start + int(number * stride + chance.random() * (stride - _BLOCK))
        yield from ((line, stride / _BLOCK) for line in _lines_between(file, begins, begins + _BLOCK))


def _lines_between(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    position = _seek_line(file, start)
    while position < end and (line := file.readline()):
        position += len(line)
        yield line
