"""Indexes and summarizes a folder's segments and compresses old ones, beside whoever else uses them."""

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

from proxy.audit import durable, frames, heads, index, origins, reader, segments, summaries
from proxy.audit.pieces import UNINDEXED_UP_TO

LOCK = "archive.lock"
BLOCK_SIZE = 64 * 1024
"""A block goes on to the end of the line in which this falls."""
_LARGEST_FRAME = 4 * 1024**2
_WORTH_A_PASS = 1024**2
"""Of unindexed lines in a segment that still grows."""
_QUIET = 600.0
_DAY = 86400.0

_Advance = Callable[[int], None]


@dataclass
class Archived:
    indexed: int = 0
    compressed: int = 0
    failures: list[str] = field(default_factory=list)
    is_taken: bool = False
    """Another process is archiving the folder, so nothing was done."""


class _Chore(NamedTuple):
    path: Path
    size: int
    """Of what is to be read."""
    is_pressing: bool = True
    compresses: bool = False
    head: Path | None = None
    """Of the chain, if this is its newest segment."""


def is_due(folder: Path, compress_before: float) -> bool:
    """Whether a pass is worth a process. Raises OSError."""
    return any(each.is_pressing for each in chain(_chores(folder, compress_before), _unsummarized(folder)))


def archive(folder: Path, compress_before: float, progress: reader.Progress = lambda *_: None) -> Archived:
    """Compresses what was last written before that time. Too slow for a loop. Raises OSError."""
    result, done = Archived(), 0

    def advance(size: int) -> None:
        nonlocal done
        progress(done := done + size, total)

    with (folder / LOCK).open("ab") as lock:
        _give_to_owner(lock, folder.stat())
        if not _takes(lock):
            return Archived(is_taken=True)
        for path in segments.leftovers(folder):
            path.unlink(missing_ok=True)
        chores = list(_chores(folder, compress_before))
        total = sum(each.size for each in chores)
        for chore in sorted(chores, key=lambda each: each.compresses):  # Searches wait for the indexes.
            with _noting_failure(result, chore.path):
                if chore.compresses:
                    result.compressed += _compress(chore, advance)
                else:
                    _index(chore.path, advance)
                    result.indexed += 1
        for chore in _unsummarized(folder):
            with _noting_failure(result, chore.path):
                _summarize(chore.path, lambda: advance(0))
    return result


@contextmanager
def _noting_failure(result: Archived, path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:  # It has expired.
        pass
    except OSError as error:
        result.failures.append(f"{path.name}: {error.strerror}")


def _unsummarized(folder: Path) -> Iterator[_Chore]:
    """Yields the segments that a reader would have to read in order to know that they are whole."""
    for path in (path for paths in segments.in_folder(folder).values() for path in paths.values()):
        with suppress(FileNotFoundError):
            status, is_plain = path.stat(), not segments.is_compressed(path)
            if is_plain and status.st_size <= UNINDEXED_UP_TO:
                continue
            known = summaries.load(path) or summaries.Summary()
            if known.stamp != summaries.stamp_of(status):
                size, is_quiet = status.st_size - known.covered, status.st_mtime < time.time() - _QUIET
                yield _Chore(path, size, is_pressing=is_quiet or not is_plain or size > _WORTH_A_PASS)


def _summarize(path: Path, pace: Callable[[], None]) -> None:
    summary, target = summaries.of(path, summaries.load(path), pace=pace), Path(segments.summary_of(path))
    with _drafted(target, path.stat()) as draft:
        draft.write(summaries.content(summary))
        draft.flush()
        segments.draft_of(target).replace(target)
    if not path.exists():
        target.unlink(missing_ok=True)
    pace()


def _chores(folder: Path, compress_before: float) -> Iterator[_Chore]:
    for name, paths in segments.in_folder(folder).items():
        newest = max(paths, default=0)
        for number, path in paths.items():
            with suppress(FileNotFoundError):
                status, is_plain = path.stat(), not segments.is_compressed(path)
                if is_plain and status.st_size and status.st_mtime <= compress_before:
                    head = heads.path_of(folder, name) if number == newest else None
                    if not _hides_another(path) and (head is None or _has_ended(folder, name, path)):
                        yield _Chore(path, status.st_size, compresses=True, head=head)
                        continue
                is_large = status.st_size > (UNINDEXED_UP_TO if is_plain else 0)
                if is_large and (size := status.st_size - index.stored_covered(path)):
                    is_quiet = status.st_mtime < time.time() - _QUIET
                    is_pressing = size > (UNINDEXED_UP_TO if is_quiet else _WORTH_A_PASS)
                    yield _Chore(path, size, is_pressing or not is_plain)


def _hides_another(path: Path) -> bool:
    """After a crash, both forms hold the same. If they do not, neither may be lost."""
    if not segments.compressed(path).exists():
        return False
    with path.open("rb") as plain, segments.opened(segments.compressed(path)) as other:
        return plain.readline(BLOCK_SIZE) != other.readline(BLOCK_SIZE)


def _has_ended(folder: Path, name: str, newest: Path) -> bool:
    """Whether nobody writes to this chain, nor has an unfinished record to recover."""
    # A collector holds no head, so only a long silence says that a chain's pod is gone.
    if origins.is_collected(folder, name) and newest.stat().st_mtime > time.time() - _DAY:
        return False
    with _holding(heads.path_of(folder, name)) as is_idle, newest.open("rb") as file:
        return is_idle and file.seek(-1, os.SEEK_END) >= 0 and file.read() == b"\n"


def _index(path: Path, advance: _Advance) -> None:
    with path.open("rb") as file:
        if segments.is_compressed(path):
            builder = _of_frames(file, advance)
        else:
            builder = known.continued() if (known := index.load(path)) else index.Builder()
            file.seek(builder.ends[0])
            for lines in _blocks(file):
                if whole := lines.rfind(b"\n") + 1:
                    builder.add(reader.parsed(lines[:whole].split(b"\n")), whole, whole)
                advance(len(lines))
        _save_index(path, builder, file)


def _of_frames(file: IO[bytes], advance: _Advance) -> index.Builder:
    """What another program compressed gets an index of nothing, so that it is not tried again."""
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


def _compress(chore: _Chore, advance: _Advance) -> bool:
    path, builder = chore.path, index.Builder()
    target = segments.compressed(path)
    with path.open("rb") as source, _drafted(target, status := os.fstat(source.fileno())) as draft:
        for lines in _blocks(source):
            builder.add(reader.parsed(lines.split(b"\n")), len(lines), draft.write(frames.packed(lines)))
            advance(len(lines))
        draft.flush()
        os.utime(draft.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))  # Retention goes by it.
        os.fsync(draft.fileno())
        with _holding(chore.head) as is_idle:
            if not is_idle or path.stat().st_size != builder.ends[0]:
                return False
            segments.draft_of(target).replace(target)
            _save_index(target, builder, draft)
            durable.sync(path.parent)
            if path.exists() and path.stat().st_size != builder.ends[0]:  # A collector was late.
                target.unlink()
                return False
            try:
                path.unlink()
            except FileNotFoundError:  # It expired meanwhile, and must not come back.
                segments.delete(target)
                raise
    for derived in (segments.index_of(path), segments.summary_of(path)):
        Path(derived).unlink(missing_ok=True)
    return True


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Up to where the file ends now. Only the last may end in the middle of a line."""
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
def _drafted(target: Path, like: os.stat_result) -> Iterator[IO[bytes]]:
    path = segments.draft_of(target)
    try:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b") as draft:
            _give_to_owner(draft, like)
            yield draft
    finally:
        path.unlink(missing_ok=True)


def _give_to_owner(file: IO[bytes], like: os.stat_result) -> None:
    """Or what root archives would be closed to the sidecar."""
    with suppress(OSError):
        os.fchmod(file.fileno(), like.st_mode & 0o666)
        os.fchown(file.fileno(), like.st_uid, like.st_gid)


@contextmanager
def _holding(head: Path | None) -> Iterator[bool]:
    """A sidecar holds its chain's head for as long as it may write."""
    if head is None or not head.exists():
        yield head is None
        return
    with head.open("r+b") as file:
        yield _takes(file)


def _takes(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
