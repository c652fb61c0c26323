"""Files that only their owner can read: locks on them, and writes that outlast a power cut."""

import fcntl
import os
from pathlib import Path


def private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def locked(path: Path) -> int:
    """A descriptor, whose lock ends with its process. Raises BlockingIOError while another has it."""
    descriptor = private(str(path), os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def append(path: Path, content: bytes) -> None:
    with open(path, "ab", opener=private) as file:
        is_new = not file.tell()
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    if is_new:
        sync(path.parent)


def replace(path: Path, content: bytes) -> None:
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
