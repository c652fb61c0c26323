"""Notices that the configuration, a secret's file or the policy has changed on disk.

It compares contents, not times, so an editor's rename and Kubernetes' symlink swap both count.
"""

from pathlib import Path
from typing import NamedTuple

from proxy.config.sections.policy import Policy
from proxy.config.variables import FilesRead, content_or_none
from proxy.policy import compiler
from proxy.policy.decision import PolicyError


class _Contents(NamedTuple):
    """The contents of the watched files. None stands for what cannot be read."""

    config: bytes | None
    secrets: FilesRead
    rules: compiler.Files | None


class Watcher:
    """Compares the files on disk with what the last load read, whether or not that load succeeded."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._policy = Policy()
        self._loaded = _Contents(None, {}, None)
        self._previous = _Contents(None, {}, None)

    def loading_config(self) -> FilesRead:
        """Notes the files just before a load, so that an edit made during the load is not missed.

        Returns the table in which the loader must enter each secret's file that it reads.
        """
        self._loaded = self._read_all()._replace(secrets={})
        return self._loaded.secrets

    @property
    def files_read(self) -> FilesRead:
        """The files that the last load read. One that is added here is watched too."""
        return self._loaded.secrets

    def loading_policy(self, settings: Policy) -> None:
        """Notes the policy's files just before they are compiled."""
        self._policy = settings
        self._loaded = self._loaded._replace(rules=self._policy_files())

    def has_changed(self) -> bool:
        """Returns whether the files differ from the last load, and have been the same for two checks.

        The second check matters because half of a file may be valid, and lack its `deny_tools`.
        """
        current = self._read_all()
        is_steady, self._previous = current == self._previous, current
        return is_steady and current != self._loaded

    def _read_all(self) -> _Contents:
        try:
            config = self._file.read_bytes() if self._file else None
        except OSError:
            config = None
        secrets = {path: content_or_none(path) for path in self._loaded.secrets}
        return _Contents(config, secrets, self._policy_files())

    def _policy_files(self) -> compiler.Files | None:
        try:
            return compiler.user_files(self._policy)
        except PolicyError:
            return None
