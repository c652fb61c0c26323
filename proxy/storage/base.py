"""The open stores of one backend, and what the sidecar does to all of them together."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from proxy.config.schema import Config
from proxy.storage.background import Background
from proxy.storage.encryption.cipher import Cipher
from proxy.storage.losses import Losses
from proxy.storage.spec import Store, StoreSpec
from proxy.storage.sqlite.files import FileMonitor

if TYPE_CHECKING:
    from proxy.storage.encryption.survey import Survey

T = TypeVar("T")


class Storage(ABC):
    """Every store, open on SQLite or on Redis. It outlives each reload that leaves the backend as it is."""

    def __init__(
        self, config: Config, specs: Sequence[StoreSpec], files: FileMonitor, previous: "Storage | None"
    ) -> None:
        self._location = _location_of(config)
        self.config = config
        """The configuration in force, which the sidecar replaces at each reload."""
        self.specs = specs
        self.files = files
        self.cipher = Cipher(lambda: self.config.state, [file for spec in specs for file in spec.files])
        self.background = Background()
        """The writes that go on after their call has ended. Closing waits for them."""
        self.losses = Losses()
        self._stores: dict[object, Store] = {}
        self.kept_in_process: dict[object, Any] = previous.kept_in_process if previous else {}

    def get(self, interface: Callable[..., T]) -> T:
        """Returns the store that has this interface, as in `storage.get(TtlStore)`.

        The parameter is typed as a callable because mypy refuses an abstract class for `type[T]`.
        """
        return cast(T, self._stores[interface])

    def process_state(self, kind: type[T]) -> T:
        """Returns the process's one object of this class, which outlives even a change of backend."""
        if kind not in self.kept_in_process:
            self.kept_in_process[kind] = kind()
        return cast(T, self.kept_in_process[kind])

    def _add(self, spec: StoreSpec, class_name: str) -> None:
        self._stores[spec.interface] = pkgutil.resolve_name(class_name)(self)

    @property
    def name(self) -> str:
        """The backend's name in metrics, the audit log and the admin API."""
        return "redis" if self.config.state.redis else "embedded"

    def serves(self, config: Config) -> bool:
        """Whether the configuration names this same folder or Redis, so that a reload can keep the stores."""
        return self._location == _location_of(config)

    @property
    def is_available(self) -> bool:
        """Whether the backend and every store can be used. Unlike `fault`, it ignores the check of files."""
        return self._backend_fault() is None

    @property
    def fault(self) -> str | None:
        """A sentence that says which file, store or server cannot be used, or None if all can."""
        return self.files.fault or self._backend_fault()

    def _backend_fault(self) -> str | None:
        return next(filter(None, (store.fault for store in self._stores.values())), None)

    def expire(self) -> None:
        """Starts to delete what has expired, without waiting. It is called about once an hour."""
        for store in self._stores.values():
            store.expire()

    async def move_in(self) -> None:  # noqa: B027
        """Moves what `state.dir` holds from a time without Redis. From now on, calls wait for the move."""

    async def plan_move(self) -> None:  # noqa: B027
        """Decides which files `move_in` will take, before a command's own calls make Redis look used."""

    async def count_shares(self) -> None:  # noqa: B027
        """Finds out which agents hold too much, where a write cannot tell. It is called once a second."""

    @abstractmethod
    async def maintain_keys(self) -> None:
        """Looks after the keys in force, as by telling the fleet of them. It is called twice a second."""

    async def keys_of_others(self) -> list[list[str]]:
        """Returns the ids of the keys of each other sidecar in the fleet. The one that encrypts is first."""
        return []

    @abstractmethod
    async def survey(self, survey: "Survey") -> None:
        """Takes the survey through every value that a store declares as encrypted. It is for commands."""

    @abstractmethod
    async def wipe_erased(self, *, is_command: bool) -> None:
        """Removes the copies of erased memories, runs and results that linger in the backend's files.

        An admin's command may take seconds over it, and an agent's call may not.
        """

    async def close(self) -> None:
        await self.background.finish()
        await self._before_stores_close()
        for store in self._stores.values():
            await store.close()

    @abstractmethod
    async def _before_stores_close(self) -> None: ...


def _location_of(config: Config) -> object:
    state = config.state
    return (state.redis, state.namespace, state.tls, state.sentinel_password) if state.redis else state.dir
