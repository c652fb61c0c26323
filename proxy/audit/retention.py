"""When a segment may be deleted."""

import os
import time
from collections import deque
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from proxy.audit import chain, reader, segments
from proxy.audit.chain import Link
from proxy.config.audit import Audit

_USUAL_TAIL = 256 * 1024


def expired_end(path: Path, settings: Audit) -> reader.Tail | None:
    """None while the segment must be kept."""
    cutoff = time.time() - settings.retention
    if path.stat().st_mtime > cutoff:
        return None
    if settings.key is None:
        return reader.tail_of(path)
    if not (line := last_line(path)):
        return reader.Tail()
    # Whoever can write the folder can set a file's time, and would get a signed `expired` for it.
    # A record's time is under its hash, which the next record names.
    with suppress(ValueError):
        record = reader.parse(line) if chain.is_intact(line) else None
        if record and datetime.fromisoformat(record["time"]).timestamp() <= cutoff:
            return reader.Tail(Link(record["seq"], record["hash"]))
    return None


def last_line(path: Path) -> bytes:
    """The last that is whole, or nothing."""
    with segments.opened(path) as file:
        if file.seekable() and file.seek(0, os.SEEK_END) > _USUAL_TAIL:
            file.seek(-_USUAL_TAIL, os.SEEK_END)
            if whole := file.read().split(b"\n")[1:-1]:
                return whole[-1] + b"\n"
        if file.seekable():
            file.seek(0)
        return next((line for line in reversed(deque(file, maxlen=2)) if line.endswith(b"\n")), b"")
