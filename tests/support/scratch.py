"""Keeps a run's temporary files in memory, since a sidecar waits for the disk at each start and record."""

import multiprocessing.util
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

_MEMORY = "/dev/shm"
_ROOM = 6 * 1024**3
"""The free space, and the memory, that a run asks for. The tests of installation use the most."""


def _is_memory_usable():
    try:
        volume = os.statvfs(_MEMORY)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (OSError, ValueError):
        return False
    runs_programs = not volume.f_flag & os.ST_NOEXEC
    has_room = min(volume.f_bavail * volume.f_frsize, memory) >= _ROOM
    return runs_programs and has_room and os.access(_MEMORY, os.W_OK)


@contextmanager
def in_memory():
    """Points TMPDIR at a folder in memory that ends with the block, unless it is set or there is no room."""
    if "TMPDIR" in os.environ or not _is_memory_usable():
        yield
        return
    multiprocessing.util.get_temp_dir()  # It removes its own folder later, when the interpreter exits.
    with tempfile.TemporaryDirectory(prefix="", dir=_MEMORY, ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o711)  # PostgreSQL runs as another user, in a folder below it.
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        try:
            yield
        finally:
            del os.environ["TMPDIR"]
            tempfile.tempdir = None
