"""Reads a log, in bounded memory, while sidecars may be writing to it and archiving it."""

import heapq
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.log import frames, segments, terms
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.pieces import Piece, Segment
from proxy.audit.log.selection import Selection

log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]
"""A callback that takes the amount of work done and the total."""

_ENVELOPE = itemgetter("version", "seq", "chain", "time", "event", "prev", "hash")
_ENVELOPE_TYPES = [int, int, str, str, str, str, str]
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19
_EVERYTHING = Selection()


def parse(line: bytes) -> JsonObject | None:
    """Returns the record on a line, or None if it is not JSON with the fields that every record has."""
    try:
        record = _load_json(line)
        is_record = type(record) is dict and list(map(type, _ENVELOPE(record))) == _ENVELOPE_TYPES
    except (ValueError, RecursionError, KeyError):
        return None
    return record if is_record else None


def _load_json(line: bytes) -> Any:
    """Parses with orjson where that is exact.

    It is faster, but rounds long integers and rejects surrogates.
    """
    try:
        return json.loads(line) if _LONG_NUMBER in line.translate(_DIGITS_AS_ZEROS) else orjson.loads(line)
    except orjson.JSONDecodeError:
        return json.loads(line)


def parsed(lines: Iterable[bytes]) -> Iterator[JsonObject]:
    """Yields the records among the lines, and skips every other line."""
    return filter(None, map(parse, filter(None, lines)))


def records(folder: Path, containing: str = "") -> Iterator[JsonObject]:
    """Yields the records of all chains, oldest first."""
    return LogReader(folder).in_order(Selection(containing=containing))


def calls(folder: Path) -> Iterator[JsonObject]:
    """Yields one record for each call: its final record, or its `sending` record if it never ended."""
    return LogReader(folder).in_order(Selection([terms.CALLS]), once_per_call=True)


class LogReader:
    """Reads records from the segments that a folder had when this object was made."""

    def __init__(self, folder: Path, progress: Progress | None = None, *, keep: int = 0) -> None:
        """Lists the segments. Up to `keep` bytes of indexes stay in memory from one search to the next."""
        self._chains = [list(each.values()) for each in segments.in_folder(folder).values() if each]
        self._cached: dict[Path, Segment] = {}
        self._damaged: set[Path] = set()
        self._cache_room = keep
        self._progress = progress
        self._sizes = (
            {path: segments.size_of(path) for paths in self._chains for path in paths} if progress else {}
        )
        self._done, self._total = 0, sum(self._sizes.values())

    def in_any_order(self, selection: Selection) -> Iterator[JsonObject]:
        """Yields the selected records one chain after another, which is cheaper than merging them."""
        for paths in self._chains:
            for path in paths:
                for piece in self._segment(path).pieces(selection):
                    yield from self._selected(selection, piece, path)

    def in_order(
        self, selection: Selection, *, newest_first: bool = False, once_per_call: bool = False
    ) -> Iterator[JsonObject]:
        """Yields the selected records of all chains, merged by time."""
        chains = (self._chain(paths, selection, newest_first, once_per_call) for paths in self._chains)
        merged = heapq.merge(*chains, key=itemgetter("time"), reverse=newest_first)
        return (each for each in merged if "event" in each)

    def _chain(
        self, paths: list[Path], selection: Selection, backward: bool, once_per_call: bool
    ) -> Iterator[JsonObject]:
        """Yields one chain's selected records, after a placeholder that has only the first time.

        The placeholder lets the merge order the chains, so a chain takes no memory until the merge reaches
        it.
        """
        has_begun = len(self._chains) == 1
        for position in reversed(range(len(paths))) if backward else range(len(paths)):
            path = paths[position]
            if not has_begun:
                if (time := self._first_time(path, selection, backward)) is None:
                    self._advance(self._sizes.get(path, 0))
                    continue
                has_begun = True
                yield {"time": time}
            segment, left = self._segment(path), self._sizes.get(path, 0)
            for piece in segment.pieces(selection, backward=backward):
                found = self._selected(selection, piece, path)
                if once_per_call:
                    found = self._last_of_calls(found, piece, segment, paths[position + 1 :])
                left -= self._advance(min(left, self._sizes.get(path, 0) * len(piece.lines) // segment.size))
                yield from reversed(found) if backward else found
            self._advance(left)

    def _selected(self, selection: Selection, piece: Piece, path: Path) -> list[JsonObject]:
        found = list(map(parse, filter(None, selection.lines_in(piece.lines))))
        if (None in found or frames.DAMAGE in piece.lines) and path not in self._damaged:
            self._damaged.add(path)
            log.warning("%s is damaged, so records may be missing here; run `sidegate audit verify`.", path)
        return [each for each in found if each and selection.accepts(each)]

    def _first_time(self, path: Path, selection: Selection, backward: bool) -> str | None:
        edge = self._segment(path).edge(selection, backward=backward)
        if not isinstance(edge, Piece):
            return edge
        lines = edge.lines.split(b"\n")
        first = next(parsed(reversed(lines) if backward else lines), None)
        if first:
            return str(first["time"])
        return times.AFTER_ALL if backward else ""  # With no time, it is read before any other chain.

    def _last_of_calls(
        self, found: list[JsonObject], piece: Piece, segment: Segment, later: list[Path]
    ) -> list[JsonObject]:
        """Returns the records without each `sending` record that a later record of its call supersedes."""
        if all(each["event"] != "sending" for each in found):
            return found
        last = {str(each.get("request_id")): each for each in found}
        sent = {name: each["seq"] for name, each in last.items() if each["event"] == "sending"}
        if sent:
            wanted = Selection([{("id", name) for name in sent}])
            for each in self._pieces_from(piece, segment, later, wanted):
                for record in parsed(wanted.lines_in(each.lines)):
                    name = str(record.get("request_id"))
                    if record["event"] in terms.CALL_EVENTS and record["seq"] > sent.get(name, record["seq"]):
                        del sent[name]
                if not sent:
                    break
        return [
            each
            for each in found
            if each["event"] != "sending" or sent.get(str(each.get("request_id"))) == each["seq"]
        ]

    def _pieces_from(
        self, piece: Piece, segment: Segment, later: list[Path], wanted: Selection
    ) -> Iterator[Piece]:
        yield piece
        yield from segment.pieces(wanted, after=piece.end)
        for path in later:
            yield from self._segment(path).pieces(wanted)

    def _segment(self, path: Path) -> Segment:
        if (segment := self._cached.get(path)) is None:
            segment = Segment(path)
            if segment.weight <= self._cache_room:
                self._cached[path], self._cache_room = segment, self._cache_room - segment.weight
        return segment

    def _advance(self, size: int) -> int:
        if self._progress:
            self._done += size
            self._progress(self._done, self._total)
        return size


def started_at(path: Path) -> float | None:
    """Returns the time of a segment's first record in epoch seconds, or None if it has none."""
    with segments.opened(path) as file:
        first = parse(file.readline())
    try:
        return datetime.fromisoformat(first["time"]).timestamp() if first else None
    except ValueError:
        return None


class Tail(NamedTuple):
    """The end of a segment."""

    link: ChainEntry | None = None
    """The last whole record, if there is one."""
    unfinished: bytes = b""
    """The bytes after the last newline: part of a record whose writer was killed."""


def tail_of(path: Path) -> Tail:
    """Returns the end of a segment. Raises FileNotFoundError if the segment has expired."""
    unfinished = None
    for piece in Segment(path).pieces(_EVERYTHING, backward=True):
        *lines, rest = piece.lines.split(b"\n")
        unfinished = rest if unfinished is None else unfinished
        if record := next(parsed(reversed(lines)), None):
            return Tail(ChainEntry.of(record), unfinished)
    segments.status_of(path)
    return Tail(None, unfinished or b"")
