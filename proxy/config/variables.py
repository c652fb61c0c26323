"""Reads the values of `${...}` from the environment, and from files such as those of a Kubernetes Secret."""

import os
from collections.abc import Mapping
from pathlib import Path

FILE = "file:"
SECRETS_DIR = "SIDEGATE_SECRETS_DIR"
MAX_FILE_SIZE = 1024**2

FilesRead = dict[Path, bytes | None]
"""The content of each file that a load read, or None if it was unreadable. A change calls for a reload."""


class Unusable(Exception):
    """A file that a variable names is too large, or is not UTF-8."""


def content_or_none(path: Path) -> bytes | None:
    """Returns the file's content, or None if it cannot be read.

    Past the limit, the file's size and time stand for the rest, so that a change there shows too.
    """
    try:
        with path.open("rb") as file:
            content, status = file.read(MAX_FILE_SIZE + 1), os.fstat(file.fileno())
    except (OSError, ValueError):
        return None
    is_cut = len(content) > MAX_FILE_SIZE
    return content + b"%d %d %d" % (status.st_ino, status.st_size, status.st_mtime_ns) if is_cut else content


class Variables:
    """The values of the variables for one load of a configuration."""

    def __init__(self, environ: Mapping[str, str], folder: Path, files_read: FilesRead) -> None:
        self._environ = environ
        self._folder = folder
        self._files_read = files_read

    def get(self, name: str) -> str | None:
        """Returns the variable's value, or None if it is not set. Raises Unusable.

        A file comes before the environment, since only a file can change.
        """
        path = self._path_of(name)
        if path is None or (content := self.read(path)) is None:
            return self._environ.get(name)
        try:
            return content.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise Unusable(f"{path} is not UTF-8 text; save it as UTF-8") from None

    def read(self, path: Path) -> bytes | None:
        """Returns the file's content, which is read only once so that a load sees one version.

        Raises Unusable.
        """
        self.watch(path)
        if len((content := self._files_read[path]) or b"") > MAX_FILE_SIZE:
            raise Unusable(f"{path} is over 1 MiB")
        return content

    def watch(self, path: Path) -> None:
        """Has any later change of the file, or its appearance, call for a reload."""
        if path not in self._files_read:
            self._files_read[path] = content_or_none(path)

    def can_be_a_file(self, name: str) -> bool:
        return self._path_of(name) is not None

    def is_read_from_a_file(self, name: str) -> bool:
        path = self._path_of(name)
        return path is not None and self._files_read.get(path) is not None

    def why_unset(self, name: str) -> str:
        """Returns the message for a variable that is not set, with the fix."""
        path = self._path_of(name)
        if name.startswith(FILE):
            return f"the file {path} is missing, unreadable or empty"
        if path and self.is_read_from_a_file(name):
            return f"the file {path} is empty"
        fix = f"put it in {path}, or export it" if path else "export it"
        return f"the environment variable {name} is not set, or is empty; {fix}"

    def _path_of(self, name: str) -> Path | None:
        if name.startswith(FILE):
            return self._folder / name.removeprefix(FILE)
        folder = self._environ.get(SECRETS_DIR)
        return Path(folder, name) if folder else None
