"""The inputs from which features are built. Each keeps what it needs, and requests never see the rest."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from proxy.audit.writer import AuditWriter
from proxy.config.schema import Config
from proxy.core.host import Host
from proxy.policy.compiler import Files
from proxy.policy.decision import Engine
from proxy.storage.base import Storage
from proxy.tools.catalog import Catalog

F = TypeVar("F")


class BuildContext(NamedTuple):
    """One revision of the configuration, with the services that features share."""

    config: Config
    policy_files: Files
    engine: Engine
    catalog: Catalog
    storage: Storage
    audit: AuditWriter
    host: Host


class Live(Generic[F]):
    """The instances of one feature that are in use. An old one stays until its last request has ended."""

    def __init__(self, instances: Callable[[], list[F | None]]) -> None:
        self._instances = instances

    @property
    def current(self) -> F | None:
        """The instance of the revision in force, or None if that revision does not use the feature."""
        return self._instances()[-1]

    @property
    def all(self) -> list[F]:
        return [each for each in self._instances() if each is not None]
