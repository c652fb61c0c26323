"""The declaration of a store: its interface, its class on each backend, and its files."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Store:
    """The base of every store's interface. It has the hooks that `Storage` calls, which do nothing here."""

    @property
    def fault(self) -> str | None:
        """A sentence that says why the store cannot be used, or None. A fault fails the readiness probe."""
        return None

    def expire(self) -> None:
        """Starts to delete what has expired, without waiting. It is called about once an hour."""

    def context_of_plain(self, row: Mapping[str, Any], column: str) -> str | None:
        """Returns the context for encrypting a value that was stored without a key, or None to leave it.

        In SQLite, `row` has the row's other columns. In Redis it has only `key`, and `column` is the field.
        """
        return None

    async def close(self) -> None:
        """Finishes pending writes and releases the store's files."""


class StateFile(NamedTuple):
    """A SQLite file in `state.dir`. It is checked at start and while the sidecar runs."""

    name: str
    table: str
    """One of the file's tables, by which it is told from another database."""
    mover: str | None = None
    """The `FileMover` that copies the file to Redis, as `module:Class`. Without one, the file stays."""
    is_moved_last: bool = False
    """Whether the file is moved after the others, because it depends on them or matters less."""
    is_used_with_redis: bool = False
    """Whether a sidecar that has Redis still reads the file."""
    encrypted: Sequence[str] = ()
    """Each `table.column` whose values may come from `storage.cipher`, so that a rotation reaches them."""


class StoreSpec(NamedTuple):
    """The declaration of one store, which its package has under the name `STORE`.

    Classes are named as `module:Class`, so that only the configured backend is imported.
    """

    interface: type[Store]
    """The type by which `Storage.get` finds the store."""
    sqlite: str
    """The class that is used without Redis. It is called with the `SqliteStorage`."""
    redis: str
    """The class that is used with Redis. It is called with the `RedisStorage`."""
    files: Sequence[StateFile] = ()
    startup_keys: Sequence[str] = ()
    """The prefixes of the Redis keys that a sidecar writes for this store before it has served a call."""
    encrypted_keys: Sequence[str] = ()
    """The patterns, such as `token:*`, of the Redis hashes with fields named like the `encrypted` columns."""
