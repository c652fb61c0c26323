"""Indexes, summarizes and compresses the segments of a log, while other processes write and read them."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple

from proxy.audit.log import durable, frames, heads, index, origins, reader, segments, summaries
from proxy.audit.log.pieces import UNINDEXED_UP_TO

LOCK = "archive.lock"
BLOCK_SIZE = 64 * 1024
"""The size of an index block in bytes. A block extends to the end of its last line."""
_LARGEST_FRAME = 4 * 1024**2
_URGENT_BACKLOG = 1024**2
"""The unindexed bytes at which a segment that is still growing is worth an archiving pass."""
_IDLE_AFTER = 600.0
"""The seconds without a write after which a segment counts as idle."""
_DAY = 86400.0

_Advance = Callable[[int], None]


@dataclass
class ArchiveResult:
    """The result of one archiving pass."""

    indexed: int = 0
    compressed: int = 0
    failures: list[str] = field(default_factory=list)
    is_taken: bool = False
    """Whether another process is archiving the folder, in which case nothing was done."""


class _Task(NamedTuple):
    """The work that one segment needs."""

    path: Path
    size: int
    """The number of bytes to read."""
    is_urgent: bool = True
    """Whether this task alone justifies starting an archiver."""
    compresses: bool = False
    head: Path | None = None
    """The chain's head file, if this is the chain's newest segment."""


def is_due(folder: Path, compress_before: float) -> bool:
    """Returns whether the folder has enough work to justify starting an archiver. Raises OSError."""
    return any(
        each.is_urgent for each in chain(_segment_tasks(folder, compress_before), _unsummarized(folder))
    )


def archive(
    folder: Path, compress_before: float, progress: reader.Progress = lambda *_: None
) -> ArchiveResult:
    """Indexes and summarizes the segments, and compresses those last written before `compress_before`.

    This is too slow to run on the event loop. Raises OSError.
    """
    result, done = ArchiveResult(), 0

    def advance(size: int) -> None:
        nonlocal done
        progress(done := done + size, total)

    with (folder / LOCK).open("ab") as lock:
        _copy_ownership(lock, folder.stat())
        if not _try_lock(lock):
            return ArchiveResult(is_taken=True)
        for path in segments.leftovers(folder):
            path.unlink(missing_ok=True)
        tasks = list(_segment_tasks(folder, compress_before))
        total = sum(each.size for each in tasks)
        # Index first, because searches are slow until then.
        for task in sorted(tasks, key=lambda each: each.compresses):
            with _recording_failure(result, task.path):
                if task.compresses:
                    result.compressed += _compress(task, advance)
                else:
                    _index(task.path, advance)
                    result.indexed += 1
        for task in _unsummarized(folder):
            with _recording_failure(result, task.path):
                _summarize(task.path, lambda: advance(0))
    return result


@contextmanager
def _recording_failure(result: ArchiveResult, path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:  # Retention has deleted the segment.
        pass
    except OSError as error:
        result.failures.append(f"{path.name}: {error.strerror}")


def _unsummarized(folder: Path) -> Iterator[_Task]:
    """Yields a task for each segment whose summary is missing or out of date, except small ones."""
    for path in (path for paths in segments.in_folder(folder).values() for path in paths.values()):
        with suppress(FileNotFoundError):
            status, is_plain = path.stat(), not segments.is_compressed(path)
            if is_plain and status.st_size <= UNINDEXED_UP_TO:
                continue
            known = summaries.load(path) or summaries.Summary()
            if known.stamp != summaries.stamp_of(status):
                size, is_idle = status.st_size - known.covered, status.st_mtime < time.time() - _IDLE_AFTER
                yield _Task(path, size, is_urgent=is_idle or not is_plain or size > _URGENT_BACKLOG)


def _summarize(path: Path, pace: Callable[[], None]) -> None:
    summary, target = summaries.of(path, summaries.load(path), pace=pace), Path(segments.summary_of(path))
    with _drafted(target, path.stat()) as draft:
        draft.write(summaries.content(summary))
        draft.flush()
        segments.draft_of(target).replace(target)
    if not path.exists():
        target.unlink(missing_ok=True)
    pace()


def _segment_tasks(folder: Path, compress_before: float) -> Iterator[_Task]:
    """Yields a task for each segment that should be compressed or indexed."""
    for name, paths in segments.in_folder(folder).items():
        newest = max(paths, default=0)
        for number, path in paths.items():
            with suppress(FileNotFoundError):
                status, is_plain = path.stat(), not segments.is_compressed(path)
                if is_plain and status.st_size and status.st_mtime <= compress_before:
                    head = heads.path_of(folder, name) if number == newest else None
                    if not _conflicts_with_compressed(path) and (
                        head is None or _has_ended(folder, name, path)
                    ):
                        yield _Task(path, status.st_size, compresses=True, head=head)
                        continue
                is_large = status.st_size > (UNINDEXED_UP_TO if is_plain else 0)
                if is_large and (size := status.st_size - index.stored_covered(path)):
                    is_idle = status.st_mtime < time.time() - _IDLE_AFTER
                    is_urgent = size > (UNINDEXED_UP_TO if is_idle else _URGENT_BACKLOG)
                    yield _Task(path, size, is_urgent or not is_plain)


def _conflicts_with_compressed(path: Path) -> bool:
    """Returns whether a compressed file of the same name holds different records.

    A crash can leave both forms of one segment. If they differ, neither may be overwritten.
    """
    if not segments.compressed(path).exists():
        return False
    with path.open("rb") as plain, segments.opened(segments.compressed(path)) as other:
        return plain.readline(BLOCK_SIZE) != other.readline(BLOCK_SIZE)


def _has_ended(folder: Path, name: str, newest: Path) -> bool:
    """Returns whether the chain has no writer, and no unfinished record that a sidecar would recover."""
    # A collector keeps no head locked, so only a long silence shows that a chain's pod is gone.
    if origins.is_collected(folder, name) and newest.stat().st_mtime > time.time() - _DAY:
        return False
    with _locking_head(heads.path_of(folder, name)) as is_unused, newest.open("rb") as file:
        return is_unused and file.seek(-1, os.SEEK_END) >= 0 and file.read() == b"\n"


def _index(path: Path, advance: _Advance) -> None:
    with path.open("rb") as file:
        if segments.is_compressed(path):
            builder = _index_frames(file, advance)
        else:
            builder = known.continued() if (known := index.load(path)) else index.Builder()
            file.seek(builder.ends[0])
            for lines in _blocks(file):
                if whole := lines.rfind(b"\n") + 1:
                    builder.add(reader.parsed(lines[:whole].split(b"\n")), whole, whole)
                advance(len(lines))
        _save_index(path, builder, file)


def _index_frames(file: IO[bytes], advance: _Advance) -> index.Builder:
    """Indexes a compressed segment, with one block for each run of frames that ends in a whole line.

    A file that another program compressed into huge frames gets an empty index, so that it is not tried
    again.
    """
    builder, lines, size = index.Builder(), bytearray(), os.fstat(file.fileno()).st_size

    def end_block(stored_end: int) -> None:
        advance(stored_size := stored_end - builder.ends[1])
        builder.add(reader.parsed(bytes(lines).split(b"\n")), len(lines), stored_size)
        lines.clear()

    for stored_at, parts in groupby(frames.unpacked(file), itemgetter(0)):
        if lines.endswith(b"\n"):
            end_block(stored_at)
        for _, part in parts:
            lines += part
            if len(lines) > _LARGEST_FRAME:
                builder = index.Builder()
                builder.add((), 0, size)
                return builder
    end_block(size)
    return builder


def _compress(task: _Task, advance: _Advance) -> bool:
    """Replaces a segment with its compressed form. Returns False if the segment grew, or is in use."""
    path, builder = task.path, index.Builder()
    target = segments.compressed(path)
    with path.open("rb") as source, _drafted(target, status := os.fstat(source.fileno())) as draft:
        for lines in _blocks(source):
            builder.add(reader.parsed(lines.split(b"\n")), len(lines), draft.write(frames.packed(lines)))
            advance(len(lines))
        draft.flush()
        os.utime(draft.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))  # Retention uses the mtime.
        os.fsync(draft.fileno())
        with _locking_head(task.head) as is_unused:
            if not is_unused or path.stat().st_size != builder.ends[0]:
                return False
            segments.draft_of(target).replace(target)
            _save_index(target, builder, draft)
            durable.sync(path.parent)
            if path.exists() and path.stat().st_size != builder.ends[0]:  # A collector appended to it.
                target.unlink()
                return False
            try:
                path.unlink()
            except FileNotFoundError:  # Retention deleted the segment meanwhile, so it must not come back.
                segments.delete(target)
                raise
    for derived in (segments.index_of(path), segments.summary_of(path)):
        Path(derived).unlink(missing_ok=True)
    return True


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yields blocks of whole lines up to the file's current end. Only the last may end in mid-line."""
    left = os.fstat(file.fileno()).st_size - file.tell()
    while left > 0 and (lines := file.read(min(left, BLOCK_SIZE))):
        lines += b"" if lines.endswith(b"\n") else file.readline(left - len(lines))
        left -= len(lines)
        yield lines


def _save_index(path: Path, builder: index.Builder, segment: IO[bytes]) -> None:
    target = Path(segments.index_of(path))
    with _drafted(target, os.fstat(segment.fileno())) as draft:
        draft.write(builder.content(index.seal_of(segment.fileno(), builder.ends[1])))
        draft.flush()
        segments.draft_of(target).replace(target)
    if not path.exists():
        target.unlink(missing_ok=True)


@contextmanager
def _drafted(target: Path, original: os.stat_result) -> Iterator[IO[bytes]]:
    """Opens a temporary file for `target`, and removes it unless the caller has renamed it."""
    path = segments.draft_of(target)
    try:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b") as draft:
            _copy_ownership(draft, original)
            yield draft
    finally:
        path.unlink(missing_ok=True)


def _copy_ownership(file: IO[bytes], original: os.stat_result) -> None:
    """Gives the file the original's owner and mode, so that the sidecar can read what root archived."""
    with suppress(OSError):
        os.fchmod(file.fileno(), original.st_mode & 0o666)
        os.fchown(file.fileno(), original.st_uid, original.st_gid)


@contextmanager
def _locking_head(head: Path | None) -> Iterator[bool]:
    """Locks a chain's head for the block, and yields whether that succeeded or there was none to lock.

    A sidecar keeps its chain's head locked for as long as it may write. A missing head file yields False.
    """
    if head is None or not head.exists():
        yield head is None
        return
    with head.open("r+b") as file:
        yield _try_lock(file)


def _try_lock(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
