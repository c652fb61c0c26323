"""Finds out whether a SQLite file has lost what was stored in it.

SQLite takes an empty or a missing file for a new database, so budgets, keys and taint would silently start
again. Sidegate therefore never leaves an empty file, and puts a marker beside each file that it has made.
"""

import os
import struct
import time
from contextlib import closing, suppress
from pathlib import Path

from proxy.errors import OperatorError

MAX_CHECKED_BYTES = 256 * 1024**2
"""The size of the largest file whose pages are all read. A larger one would hold up the start for seconds."""
_SMALLEST_PAGE = 512
_WAL_HEADER_BYTES = 32
_WAL_INDEX = struct.Struct("=12xB3xI76xI")
"""The members `isInit`, `mxFrame` and `nBackfill` of https://www.sqlite.org/walformat.html."""


class DamagedFile(OperatorError):
    """A state file has lost data. The message names the file, and says what to do."""


def marker_of(path: Path) -> Path:
    """Returns the path of the marker which shows that Sidegate has made this file."""
    return path.with_name(f"{path.name}.created")


def mark_created(path: Path) -> None:
    with suppress(OSError):  # A file in a read-only folder can still be read.
        if not marker_of(path).exists():
            marker_of(path).touch(0o600)


def outward_damage(path: Path) -> str | None:
    """Returns what is wrong with the file, as far as its size tells. It does not open the file."""
    was_created = os.access(marker_of(path), os.F_OK)  # Checked first, as another process makes it last.
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        return "it is missing" if was_created else None
    except OSError:
        return None
    if size == 0:
        return "it is empty"
    return "it is cut short or overwritten" if size % _SMALLEST_PAGE else None


def require_whole(path: Path, table: str, *, is_open_here: bool) -> None:
    """Raises DamagedFile unless the file is a sound database that has `table`, or has never existed."""
    if path.is_dir():
        return
    damage = outward_damage(path)
    if not os.access(path, os.F_OK):
        if damage:
            raise DamagedFile(
                f"{path} is missing, although Sidegate has stored state in it. Restore it from a backup. "
                f"To start without what it held, delete {marker_of(path)}."
            )
        return
    if not damage and not is_open_here:  # Reading the log's index would drop this process's locks on it.
        damage = _lost_log(path)
    if damage := damage or inward_damage(path, table):
        with suppress(OSError):  # The operator has been told, so deleting the file is all that is needed.
            marker_of(path).unlink(missing_ok=True)
        raise DamagedFile(
            f"{path} is damaged: {damage}. Restore it from a backup. "
            "To start without what it held, delete it, with its -wal and -shm files."
        )
    mark_created(path)


def inward_damage(path: Path, table: str) -> str | None:
    """Returns what SQLite finds wrong with the file. One that is locked or forbidden is not damaged."""
    import sqlite3

    # Closing a connection that may write would copy the log into a damaged file.
    mode = "ro" if os.access(f"{path}-wal", os.F_OK) else "rw"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", timeout=1, uri=True)) as file:
            (version,) = file.execute("PRAGMA user_version").fetchone()
            tables = [name for (name,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            if not version or (tables and table not in tables):
                return "it is not the database that Sidegate wrote"
            is_small = path.stat().st_size <= MAX_CHECKED_BYTES
            if is_small and file.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return "some of its pages are cut off or overwritten"
    except (sqlite3.OperationalError, OSError):
        return None
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        return str(error)
    return None


def _lost_log(path: Path) -> str | None:
    """Returns what is wrong if the -wal file has lost writes, or None.

    After a process was killed, its last writes are in the -wal file alone, and the -shm file counts them. The
    -shm file is never synced, so it says nothing once the machine has restarted.
    """
    index, log = Path(f"{path}-shm"), Path(f"{path}-wal")
    with suppress(OSError, struct.error), index.open("rb", buffering=0) as file:
        header = file.read(_WAL_INDEX.size)
        is_in_use, written, copied = _WAL_INDEX.unpack(header)
        size = log.stat().st_size if log.exists() else 0
        is_short = (
            is_in_use and written > copied and size < _WAL_HEADER_BYTES + written * _frame_bytes(header)
        )
        time_up = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
        is_of_this_boot = index.stat().st_mtime > time.time() - time_up
        # A header that has changed meanwhile belongs to a sidecar that is running.
        if is_short and is_of_this_boot and os.pread(file.fileno(), len(header), 0) == header:
            return f"its last writes are gone from {log.name}"
    return None


def _frame_bytes(header: bytes) -> int:
    (page_size,) = struct.unpack_from("=H", header, 14)
    return int(page_size) + 24
