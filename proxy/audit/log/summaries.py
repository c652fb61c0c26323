"""A summary records what a segment holds, so that a log can be checked without reading all of it.

The archiver stores each summary beside its segment. Like an index it is a cache: it counts only while the
bytes that it covers are unchanged.
"""

import io
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

import orjson

from adapters.json_text import JsonObject
from proxy.audit.log import chain, frames, reader, segments
from proxy.audit.log.chain import ChainEntry

_VERSION = 1
_MAX_PROBLEMS = 10
_READ_SIZE = 256 * 1024
_LINES_PER_STEP = 4096
_EVENT_IS_WITHIN = 128
"""The number of bytes from a line's start within which its `seq` and `event` are found."""
_PREV_IS_WITHIN = 256
"""The number of bytes from a line's end within which its `prev` is found, even if it is signed."""

Stamp = tuple[int, int, int]


@dataclass
class Summary:
    """A summary of the first `covered` bytes of a segment's file."""

    stamp: Stamp = (0, 0, 0)
    """The file's size, mtime and ctime when it was read. No program can set the ctime back."""
    covered: int = 0
    checksum: int = 0
    """The CRC-32 of the stored bytes that are covered."""
    lines: int = 0
    start: ChainEntry | None = None
    """The record that the segment's first record follows."""
    last: ChainEntry | None = None
    expired: list[ChainEntry] = field(default_factory=list)
    """The last record of each segment that retention deleted, according to this segment's records."""
    problems: list[str] = field(default_factory=list)
    is_unfinished: bool = False
    """Whether the segment's last line lacks its newline."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def of(
    path: Path,
    known: Summary | None,
    *,
    reads_every_byte: bool = False,
    pace: Callable[[], None] = lambda: None,
) -> Summary:
    """Returns the segment's summary, reading only what `known` does not cover. Raises FileNotFoundError.

    `reads_every_byte` also finds what a disk has changed without touching the file's times.
    """
    if known and not reads_every_byte and known.stamp == stamp_of(path.stat()):
        return known
    with path.open("rb") as file:
        stamp, is_compressed = stamp_of(os.fstat(file.fileno())), segments.is_compressed(path)
        size = stamp[0]
        fits = known is not None and (known.covered == size or (known.covered < size and not is_compressed))
        if not (known and fits and known.checksum == _checksum(file, 0, known.covered, 0)):
            known = Summary()
        summary = replace(
            known, stamp=stamp, expired=[*known.expired], problems=[*known.problems], is_unfinished=False
        )
        if known.covered < size:
            file.seek(known.covered)
            lines = io.BufferedReader(frames.Unpacking(file), _READ_SIZE) if is_compressed else file
            read = _read_lines(summary, lines, None if is_compressed else size - known.covered, pace)
            summary.covered = size if is_compressed else known.covered + read
            summary.checksum = _checksum(file, known.covered, summary.covered, known.checksum)
        else:
            summary.is_unfinished = is_compressed and known.is_unfinished
        return summary


def _checksum(file: IO[bytes], start: int, end: int, checksum: int) -> int:
    for at in range(start, end, _READ_SIZE):
        checksum = zlib.crc32(os.pread(file.fileno(), min(_READ_SIZE, end - at), at), checksum)
    return checksum


def _read_lines(summary: Summary, file: IO[bytes], max_bytes: int | None, pace: Callable[[], None]) -> int:
    """Adds whole lines to the summary until it has read `max_bytes`, and returns the bytes read."""
    read = 0
    for line in iter(partial(file.readline, chain.MAX_LINE), b""):
        if not line.endswith(b"\n") and len(line) < chain.MAX_LINE:
            summary.is_unfinished = True
            break
        summary.lines += 1
        if summary.last and (link := _next_link_if_ordinary(summary.last, line)):
            summary.last = link
        elif (problem := _add_line(summary, line)) and len(summary.problems) < _MAX_PROBLEMS:
            summary.problems.append(f"line {summary.lines}: {problem}")
        read += len(line)
        if max_bytes is not None and read >= max_bytes:
            break
        if not summary.lines % _LINES_PER_STEP:
            pace()
    return read


def _next_link_if_ordinary(last: ChainEntry, line: bytes) -> ChainEntry | None:
    """Returns the link of an intact, ordinary record that follows `last`, without the cost of parsing it."""
    front = line[:_EVENT_IS_WITHIN]
    is_next = b',"seq":%d,' % (last.seq + 1) in front and line.find(last.hash.encode(), -_PREV_IS_WITHIN) > 0
    if is_next and b'"expired"' not in front and b'"resumed"' not in front and chain.is_intact(line):
        return ChainEntry(last.seq + 1, line[-67:-3].decode())
    return None


def _add_line(summary: Summary, line: bytes) -> str | None:
    """Adds any line to the summary, and returns what is wrong with it."""
    if (record := reader.parse(line)) is None:
        return "it is damaged, and is no record"
    follows, before = ChainEntry(record["seq"] - 1, record["prev"]), summary.last
    summary.start, summary.last = summary.start or follows, ChainEntry.of(record)
    if not chain.is_intact(line):
        return f"record {record['seq']} was edited"
    if record["event"] == "expired":
        summary.expired.append(ChainEntry(record.get("through_seq", 0), record.get("through_hash", "")))
    return (gap_between(before, follows) if before else None) or loss_in(record)


def loss_in(record: JsonObject) -> str | None:
    """Returns a description of the loss if the record says that others could never be written."""
    lost = record.get("lost") if record["event"] == "resumed" else None
    return f"{lost} records were lost while the log could not be written" if lost else None


def gap_between(last: ChainEntry, follows: ChainEntry) -> str | None:
    """Returns what is wrong if the record after `last` says that it follows another, or else None."""
    if follows.seq > last.seq:
        return f"records {last.seq + 1} to {follows.seq} are missing"
    return None if follows == last else f"record {follows.seq + 1} does not follow the one before it"


def content(summary: Summary) -> bytes:
    return orjson.dumps({"version": _VERSION, **vars(summary)}, default=list)


def load(segment: Path) -> Summary | None:
    """Returns the summary that is stored beside the segment, or None if there is no sound one."""
    try:
        with open(segments.summary_of(segment), "rb", buffering=0) as file:  # noqa: PTH123
            stored = orjson.loads(file.readall())
        if stored.pop("version") != _VERSION:
            return None
        links = {name: ChainEntry(*stored[name]) if stored[name] else None for name in ("start", "last")}
        lists = {
            "stamp": tuple(stored["stamp"]),
            "expired": [ChainEntry(*each) for each in stored["expired"]],
        }
        return Summary(**stored | links | lists)
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return None
