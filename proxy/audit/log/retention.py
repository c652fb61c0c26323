"""Decides when a segment is past `audit.retention` and may be deleted."""

import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from proxy.audit.log import chain, reader, segments
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.pieces import Segment
from proxy.audit.log.selection import Selection
from proxy.config.sections.audit import Audit


def expired_end(path: Path, settings: Audit) -> reader.Tail | None:
    """Returns the end of a segment that may be deleted, or None if the segment must be kept."""
    cutoff = time.time() - settings.retention
    if segments.status_of(path).st_mtime > cutoff:
        return None
    if settings.key is None:
        return reader.tail_of(path)
    if not (line := last_line(path)):
        return None if segments.status_of(path).st_size else reader.Tail()
    # Anyone who can write the folder can backdate a file, and would get a signed `expired` record.
    # So a keyed log also checks the last record's time, which the hash chain protects.
    with suppress(ValueError):
        record = reader.parse(line) if chain.is_intact(line) else None
        if record and datetime.fromisoformat(record["time"]).timestamp() <= cutoff:
            return reader.Tail(ChainEntry.of(record))
    return None


def last_line(path: Path) -> bytes:
    """Returns the segment's last whole line, or empty bytes.

    It reads from the end, because decompressing a whole segment would block the event loop.
    """
    for piece in Segment(path).pieces(Selection(), backward=True):
        if end := piece.lines.rfind(b"\n") + 1:
            return piece.lines[piece.lines.rfind(b"\n", 0, end - 1) + 1 : end]
    return b""
