"""When a segment may be deleted."""

import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from proxy.audit import chain, reader, segments
from proxy.audit.chain import ChainEntry
from proxy.audit.pieces import Segment
from proxy.audit.selection import Selection
from proxy.config.audit import Audit


def expired_end(path: Path, settings: Audit) -> reader.Tail | None:
    """None while the segment must be kept."""
    cutoff = time.time() - settings.retention
    if segments.status_of(path).st_mtime > cutoff:
        return None
    if settings.key is None:
        return reader.tail_of(path)
    if not (line := last_line(path)):
        return None if segments.status_of(path).st_size else reader.Tail()
    # Whoever can write the folder can set a file's time, and would get a signed `expired` for it.
    # A record's time is under its hash, which the next record names.
    with suppress(ValueError):
        record = reader.parse(line) if chain.is_intact(line) else None
        if record and datetime.fromisoformat(record["time"]).timestamp() <= cutoff:
            return reader.Tail(ChainEntry.of(record))
    return None


def last_line(path: Path) -> bytes:
    """The last that is whole, or nothing. Unpacking a whole segment for it would hold up the loop."""
    for piece in Segment(path).pieces(Selection(), backward=True):
        if end := piece.lines.rfind(b"\n") + 1:
            return piece.lines[piece.lines.rfind(b"\n", 0, end - 1) + 1 : end]
    return b""
