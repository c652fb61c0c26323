"""The SQLite files that a sidecar has yet to move to Redis."""

import os
from pathlib import Path

from proxy.storage.sqlite import damage
from proxy.storage.sqlite.database import Database

_TABLES = {
    "spend.db": "accounts",
    "trails.db": "trails",
    "ledger.db": "entries",
    "state.db": "owners",
    "memory.db": "memories",
    "runs.db": "runs",
    "shelf.db": "things",
}


def may_exist(folder: Path) -> bool:
    """Whether the folder has any, or calls in flight may still make one."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return False
    paths = {folder / name for name in _TABLES}
    is_in_use = any(each.path in paths for each in Database.instances)
    return is_in_use or any(each.exists() for each in paths) or any(folder.glob("journal/embedded/*"))


def of_an_earlier_release(folder: Path) -> list[Path]:
    """Returns the files that have no marker, which this release puts beside each file that it uses."""
    paths = (folder / name for name in _TABLES)
    return [each for each in paths if os.access(each, os.F_OK) and not damage.marker_of(each).exists()]


def require_whole(folder: Path) -> None:
    """Raises DamagedFile for one that has lost data. It blocks."""
    in_use = {each.path for each in Database.instances if each.is_open}
    for path in (folder / name for name in _TABLES):
        try:
            if os.access(path, os.F_OK) and damage.marker_of(path).exists():
                damage.require_whole(path, _TABLES[path.name], is_open_here=path in in_use)
        except damage.DamagedFile:
            if path.exists():  # Otherwise another worker has just moved it.
                damage.mark_created(path)  # Without its marker it would pass for an earlier release's.
                raise
