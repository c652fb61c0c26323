"""Reads a log, in bounded memory, while sidecars may be writing to it."""

import heapq
import json
import mmap
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.audit import segments
from proxy.audit.chain import Link

_FRAME = {"version": int, "chain": str, "seq": int, "time": str, "event": str, "prev": str, "hash": str}


def parse(line: bytes) -> JsonObject | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_record = isinstance(record, dict) and all(
        type(record.get(key)) is kind for key, kind in _FRAME.items()
    )
    return record if is_record else None


def records(folder: Path, containing: str = "") -> Iterator[JsonObject]:
    """Every chain's records, oldest first. Damaged lines are left to `verify`."""
    chains = (
        _records_in(paths.values(), containing.encode()) for paths in segments.in_folder(folder).values()
    )
    return heapq.merge(*chains, key=lambda record: str(record["time"]))


def calls(folder: Path) -> Iterator[JsonObject]:
    """One record for each call: its ending, or its `sending` if it never got one."""
    unended: set[str] = set()
    for record in records(folder, containing='"kind":"'):
        if record["event"] == "sending":
            unended.add(record.get("request_id", ""))
        else:
            unended.discard(record.get("request_id", ""))
    for record in records(folder):
        if record["event"] == "call" or (
            record["event"] == "sending" and record.get("request_id") in unended
        ):
            yield record


def _records_in(paths: Iterable[Path], containing: bytes) -> Iterator[JsonObject]:
    for path in paths:
        with segments.opened(path) as file:
            yield from filter(None, (parse(line) for line in file if containing in line))


def started_at(path: Path) -> float | None:
    with segments.opened(path) as file:
        first = parse(file.readline())
    try:
        return datetime.fromisoformat(first["time"]).timestamp() if first else None
    except ValueError:
        return None


class Tail(NamedTuple):
    link: Link | None = None
    unfinished: bytes = b""
    """What follows the last newline: a record whose writer was killed."""


def tail_of(path: Path) -> Tail:
    if not path.stat().st_size:
        return Tail()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        end = content.rfind(b"\n") + 1
        unfinished = content[end:]
        while end:
            start = content.rfind(b"\n", 0, end - 1) + 1
            if record := parse(content[start:end]):
                return Tail(Link(record["seq"], record["hash"]), unfinished)
            end = start
    return Tail(None, unfinished)
