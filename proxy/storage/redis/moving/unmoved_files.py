"""The SQLite files that a sidecar has yet to move to Redis."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from proxy.storage import journal
from proxy.storage.spec import StoreSpec
from proxy.storage.sqlite import damage, files
from proxy.storage.sqlite.database import Database


class UnmovedFiles:
    """The files that the stores declare a mover for, whether or not they exist in this folder."""

    def __init__(self, folder: Path, specs: Sequence[StoreSpec]) -> None:
        self.folder = folder
        declared = sorted(
            (file for spec in specs for file in spec.files), key=lambda file: file.is_moved_last
        )
        self.movers = {folder / file.name: file.mover for file in declared if file.mover}
        """The name of each file's mover, in the order in which the files are moved."""
        self._tables = {folder / file.name: file.table for file in declared if file.mover}
        self.new_to_redis = folder / "new-to-redis"
        """A marker which says that the sidecar had no Redis when this release first opened the folder."""

    def may_exist(self) -> bool:
        """Whether the folder has anything to move, or calls in flight may still make such a file."""
        if not os.access(self.folder, os.R_OK | os.X_OK):
            return False
        is_in_use = any(each.path in self.movers for each in Database.instances)
        journals = journal.folder_of(self.folder, None).glob("*")
        return is_in_use or any(each.exists() for each in self.movers) or any(journals)

    def of_an_earlier_release(self) -> list[Path]:
        """Returns the files that have no marker, which this release puts beside each file that it uses."""
        return [
            each for each in self.movers if os.access(each, os.F_OK) and not damage.marker_of(each).exists()
        ]

    def require_whole(self) -> None:
        """Raises DamagedFile for the first file that has lost data. It blocks."""
        for path, table in self._tables.items():
            try:
                if os.access(path, os.F_OK) and damage.marker_of(path).exists():
                    files.require_whole({path: table})
            except damage.DamagedFile:
                if path.exists():  # Otherwise another worker has just moved it.
                    damage.mark_created(path)  # Without its marker it would pass for an earlier release's.
                    raise

    def note_if_new_to_redis(self, audit_folder: Path) -> None:
        """Makes the marker `new_to_redis` if the audit log shows that the last run had no Redis.

        The log will show Redis after this start, even if Redis is down and nothing is moved.
        """
        if self.of_an_earlier_release() and not _last_ran_on_redis(audit_folder):
            with suppress(OSError):  # Such a folder cannot be moved either, which is logged.
                self.new_to_redis.touch()


def _last_ran_on_redis(audit_folder: Path) -> bool:
    """Whether the last configuration that the audit log notes had Redis. Redis may be empty by now."""
    with suppress(OSError, ValueError):
        latest = max(audit_folder.glob("*.revision"), key=lambda each: each.stat().st_mtime)
        return b'"state.redis":' in latest.read_bytes()
    return False
