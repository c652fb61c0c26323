"""Recognizes the SQLite files that an earlier release left when it moved to Redis, and erases from them."""

import sqlite3
from contextlib import suppress
from pathlib import Path

from proxy.apps.memory.store.base import Space
from proxy.storage.redis import erasures, unmoved_files

NEW_TO_REDIS = "new-to-redis"
"""The name of a file which says that the folder's sidecar had no Redis when this release first opened it."""
STATEMENTS = {
    "memory.db": "DELETE FROM memories WHERE has_erased_value(key, owner, agent, kind, session)",
    "runs.db": "DELETE FROM runs WHERE has_erased_run(owner, value)",
    "ledger.db": "UPDATE entries SET snapshot = x'', summary = x'', ending = NULL,"
    " state = iif(state IN ('running', 'done', 'unknown'), 'unknown', 'expired')"
    " WHERE has_erased_entry(snapshot, ending)",
}


def note_if_new_to_redis(folder: Path, audit_folder: Path) -> None:
    """Keeps what the audit log shows now. It will show Redis after this start, even if Redis is down."""
    if unmoved_files.of_an_earlier_release(folder) and not _last_ran_on_redis(audit_folder):
        with suppress(OSError):  # Such a folder cannot be moved either, which is logged.
            (folder / NEW_TO_REDIS).touch()


def _last_ran_on_redis(audit_folder: Path) -> bool:
    """Whether the last configuration that the audit log notes had Redis. Redis may be empty by now."""
    with suppress(OSError, ValueError):
        latest = max(audit_folder.glob("*.revision"), key=lambda each: each.stat().st_mtime)
        return b'"state.redis":' in latest.read_bytes()
    return False


def erase_from(file: sqlite3.Connection, name: str, noted: set[str]) -> None:
    """Leaves nothing in the file of what the noted erasures cover. It blocks."""

    def is_noted(digests: list[str]) -> bool:
        return not noted.isdisjoint(digests)

    file.create_function(
        "has_erased_value", 5, lambda key, *space: is_noted(erasures.of_value(Space(*space), key))
    )
    file.create_function("has_erased_run", 2, lambda *run: is_noted(erasures.of_run(*run)))
    file.create_function("has_erased_entry", 2, lambda *entry: is_noted(erasures.of_entry(*entry)))
    file.execute("PRAGMA secure_delete = ON")
    if file.execute(STATEMENTS[name]).rowcount:
        file.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
