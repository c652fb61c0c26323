"""The key that a sidecar without `state.key` generates, in a file of `state.dir`."""

import fcntl
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from proxy.storage.encryption.envelope import MAGIC, TEXT_MAGIC
from proxy.storage.spec import StateFile

NAME = "encryption.key"
_FORM = re.compile(rb"[0-9a-f]{64}")


class KeyFileError(Exception):
    """The file cannot be read or made. The message tells the operator what to do."""


def read(folder: Path) -> str | None:
    """Returns the key in the folder, or None if there is no such file. Raises KeyFileError."""
    path = folder / NAME
    try:
        content = path.read_bytes().strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise KeyFileError(f"{path} cannot be read: {error.strerror}.") from None
    if not _FORM.fullmatch(content):
        raise KeyFileError(f"{path} is not the key that Sidegate wrote. Restore it from a backup.")
    return content.decode()


def read_or_generate(folder: Path, files: Iterable[StateFile]) -> str:
    """Returns the folder's key, after generating it if there is none. It blocks, and raises KeyFileError.

    No key is generated beside encrypted values, since their key has then been lost or taken away.
    """
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(folder):
            if (found := read(folder)) is not None:
                return found
            if holder := next((each.name for each in files if _holds_encrypted(folder, each)), None):
                raise KeyFileError(
                    f"{folder / holder} holds encrypted values, but `state.key` is not set and "
                    f"{folder / NAME} is missing. Restore the one that was in use. "
                    "To go on without those values, set `state.key` to a new key."
                )
            _write(folder, key := secrets.token_hex(32))
            return key
    except OSError as error:
        raise KeyFileError(f"{folder / NAME} cannot be made: {error.strerror}.") from None


def restore(folder: Path, key: str) -> bool:
    """Writes the key's file if the folder is still there and lacks it, and returns whether it did."""
    with suppress(OSError):
        if not (folder / NAME).exists():
            with _locked(folder):
                if not (folder / NAME).exists():
                    _write(folder, key)
                    return True
    return False


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps the other sidecars on the folder waiting, and makes its changes durable before they go on."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write(folder: Path, key: str) -> None:
    """Writes the key so that the file appears whole or not at all."""
    draft = folder / f"{NAME}.new"
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with draft.open("w", encoding="ascii") as file:
        file.write(f"{key}\n")
        file.flush()
        os.fsync(file.fileno())
    draft.rename(folder / NAME)


def _holds_encrypted(folder: Path, file: StateFile) -> bool:
    import sqlite3

    path = folder / file.name
    if not (file.encrypted and path.exists()):
        return False
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", timeout=1, uri=True)) as database:
            for table, column in (each.split(".") for each in file.encrypted):
                if not database.execute(
                    "SELECT 1 FROM pragma_table_info(?) WHERE name = ?", (table, column)
                ).fetchone():
                    continue  # The file has an older format.
                query = (
                    f"SELECT 1 FROM {table} WHERE substr({column}, 1, {len(MAGIC)}) = ?"
                    f" OR substr({column}, 1, {len(TEXT_MAGIC)}) = ? LIMIT 1"
                )
                if database.execute(query, (MAGIC, TEXT_MAGIC)).fetchone():
                    return True
    except sqlite3.Error as error:
        raise KeyFileError(f"No key is generated while {path} cannot be read: {error}.") from None
    return False
