"""Helpers for files that only their owner can read: locks, and writes that survive a power cut."""

import fcntl
import os
from pathlib import Path


def private(path: str, flags: int) -> int:
    """Opens a file with mode 0600. It can be passed to `open` as the `opener`."""
    return os.open(path, flags, 0o600)


def locked(path: Path) -> int:
    """Opens and locks a file, and returns its descriptor. Raises BlockingIOError if it is locked already.

    The lock ends with the process that holds it, however that ends.
    """
    descriptor = private(str(path), os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def append(path: Path, content: bytes) -> None:
    """Appends to a file and syncs it, and syncs its folder too if the file is new."""
    with open(path, "ab", opener=private) as file:
        is_new = not file.tell()
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if is_new:
        sync(path.parent)


def replace(path: Path, content: bytes) -> None:
    """Replaces a file's content atomically."""
    draft = path.with_name(f"{path.name}.draft")
    with open(draft, "wb", opener=private) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
