"""Notices that the configuration, a secret's file or the policy has changed on disk.

It compares contents, not times, so an editor's rename and Kubernetes' symlink swap both count.
"""

from pathlib import Path

from proxy.config.schema import Policy
from proxy.config.variables import FilesRead, content_or_none
from proxy.policy import compiler
from proxy.policy.decision import PolicyError

Snapshot = tuple[bytes | None, FilesRead, compiler.Files | None]


class Watcher:
    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._policy = Policy()
        self._tried: Snapshot = (None, {}, None)
        self._previous: Snapshot = (None, {}, None)

    def loading_config(self) -> FilesRead:
        """Called before the file is loaded, so that an edit made during the load is not missed."""
        content, _, rules = self._snapshot()
        self._tried = content, {}, rules
        return self._tried[1]

    def loading_policy(self, settings: Policy) -> None:
        self._policy = settings
        self._tried = (*self._tried[:2], self._policy_files())

    def has_changed(self) -> bool:
        """Only once two looks agree: half of a file may be valid, and lack its `deny_tools`."""
        current = self._snapshot()
        is_steady, self._previous = current == self._previous, current
        return is_steady and current != self._tried

    def _snapshot(self) -> Snapshot:
        try:
            content = self._file.read_bytes() if self._file else None
        except OSError:
            content = None
        return content, {path: content_or_none(path) for path in self._tried[1]}, self._policy_files()

    def _policy_files(self) -> compiler.Files | None:
        try:
            return compiler.user_files(self._policy)
        except PolicyError:
            return None
