"""Checks the SQLite files of a configuration: all of them at the start, and those in use while it runs."""

import os
from pathlib import Path

from proxy.config.schema import Config
from proxy.storage.sqlite import damage
from proxy.storage.sqlite.database import Database

_REGISTRY = {"registry.db": "tools"}
_EMBEDDED = _REGISTRY | {
    "ledger.db": "entries",
    "shelf.db": "things",
    "state.db": "owners",
    "trails.db": "trails",
    "memory.db": "memories",
    "runs.db": "runs",
    "spend.db": "accounts",
    "buckets.db": "buckets",
}


def _files_of(config: Config) -> dict[Path, str]:
    """Returns the files whose loss matters under this configuration, each with one of its tables."""
    names = _REGISTRY if config.state.redis else _EMBEDDED
    files = {config.state.dir / name: table for name, table in names.items()}
    if config.knowledge.enabled and not config.knowledge.url:
        files[config.knowledge_file] = "documents"
    return files


def require_whole(config: Config) -> None:
    """Raises DamagedFile for the first file that has lost data. It blocks."""
    in_use = {each.path for each in Database.instances if each.is_open}
    # Calls do not depend on the fleet's backup, so it is checked here and not while the sidecar runs.
    backup = {config.state.dir / "fleet.db": "copies"} if config.state.redis else {}
    for path, table in (_files_of(config) | backup).items():
        damage.require_whole(path, table, is_open_here=path in in_use)


def _is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, which may itself have yet to be made."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.access(each, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


class Files:
    """The files that a running sidecar depends on."""

    def __init__(self) -> None:
        self.fault: str | None = None
        """Names a file that cannot be used."""

    async def check(self, config: Config) -> None:
        files = _files_of(config)
        databases = [each for each in Database.instances if each.path in files]
        unusable = [each.path.name for each in databases if not await each.is_usable(files[each.path])]
        self.fault = f"The state file {min(unusable)} cannot be used." if unusable else None
        # Files are made when first needed. By then a rollout would have replaced every working sidecar.
        if not self.fault and not config.state.redis and not _is_writable(config.state.dir):
            self.fault = "The folder `state.dir` cannot be written."
