"""Checks the SQLite files of a configuration: all of them at the start, and those in use while it runs."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from proxy.config.schema import Config
from proxy.storage.sqlite import damage
from proxy.storage.sqlite.database import Database


def require_whole(files: Mapping[Path, str]) -> None:
    """Raises DamagedFile for the first file that has lost data. Each comes with a table's name. It blocks."""
    in_use = {each.path for each in Database.instances if each.is_open}
    for path, table in files.items():
        damage.require_whole(path, table, is_open_here=path in in_use)


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, which may itself have yet to be made."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.access(each, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


class FileMonitor:
    """Checks the files that a sidecar depends on. `files_of` gives each with one of its tables."""

    def __init__(self, files_of: Callable[[Config], Mapping[Path, str]]) -> None:
        self._files_of = files_of
        self.fault: str | None = None
        """A sentence that names a file which the last check could not use, or None."""

    def require_whole(self, config: Config) -> None:
        """Raises DamagedFile for the first file that has lost data. It blocks, and is called at start."""
        require_whole(self._files_of(config))

    async def check(self, config: Config) -> None:
        """Sets `fault` from the files that are in use, and tries those that have failed again."""
        files = self._files_of(config)
        databases = [each for each in Database.instances if each.path in files]
        unusable = [each.path.name for each in databases if not await each.is_usable(files[each.path])]
        self.fault = f"The state file {min(unusable)} cannot be used." if unusable else None
        # Files are made when first needed. By then a rollout would have replaced every working sidecar.
        if not self.fault and not config.state.redis and not is_writable(config.state.dir):
            self.fault = "The folder `state.dir` cannot be written."
