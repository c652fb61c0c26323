"""Notices that the configuration, a secret's file or the policy has changed on disk.

It compares contents, not times, so an editor's rename and Kubernetes' symlink swap both count.
"""

from pathlib import Path
from typing import NamedTuple

from proxy.config.schema import Policy
from proxy.config.variables import FilesRead, content_or_none
from proxy.policy import compiler
from proxy.policy.decision import PolicyError


class _Contents(NamedTuple):
    """None stands for what cannot be read."""

    config: bytes | None
    secrets: FilesRead
    rules: compiler.Files | None


class Watcher:
    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._policy = Policy()
        self._tried = _Contents(None, {}, None)
        self._previous = _Contents(None, {}, None)

    def loading_config(self) -> FilesRead:
        """Called before the file is loaded, so that an edit made during the load is not missed."""
        self._tried = self._look()._replace(secrets={})
        return self._tried.secrets

    @property
    def files_read(self) -> FilesRead:
        """The files that the last load read. One that is added here is watched too."""
        return self._tried.secrets

    def loading_policy(self, settings: Policy) -> None:
        self._policy = settings
        self._tried = self._tried._replace(rules=self._policy_files())

    def has_changed(self) -> bool:
        """Only once two looks agree: half of a file may be valid, and lack its `deny_tools`."""
        current = self._look()
        is_steady, self._previous = current == self._previous, current
        return is_steady and current != self._tried

    def _look(self) -> _Contents:
        try:
            config = self._file.read_bytes() if self._file else None
        except OSError:
            config = None
        secrets = {path: content_or_none(path) for path in self._tried.secrets}
        return _Contents(config, secrets, self._policy_files())

    def _policy_files(self) -> compiler.Files | None:
        try:
            return compiler.user_files(self._policy)
        except PolicyError:
            return None
