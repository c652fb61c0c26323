"""Finds every store, and opens them all on the backend that the configuration names.

A feature or an app adds a store by having a package `store` whose `STORE` is a `StoreSpec`. Each is opened
whether or not its feature is configured, because what it stored earlier must still be checked, moved, erased
and expired. Opening a store makes no file.
"""

import asyncio
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from proxy import discovery, registry
from proxy.config.schema import Config
from proxy.registry import listings
from proxy.storage import hash_store, ownership_store, resource_store, token_store, ttl_store
from proxy.storage.base import Storage
from proxy.storage.spec import StoreSpec
from proxy.storage.sqlite.backend import SqliteStorage
from proxy.storage.sqlite.files import FileMonitor


@cache
def all_specs() -> Sequence[StoreSpec]:
    """Returns the stores in the order in which they open, so that any other can build on a shared one."""
    common = hash_store, ownership_store, resource_store, token_store, ttl_store, registry, listings
    return [*(each.STORE for each in common), *discovery.members("store", "STORE")]


def required_files(config: Config) -> dict[Path, str]:
    """Returns the SQLite files whose loss matters under this configuration, each with one of its tables."""
    files = {
        config.state.dir / file.name: file.table
        for spec in all_specs()
        for file in spec.files
        if config.state.redis is None or file.is_used_with_redis
    }
    if config.knowledge.enabled and not config.knowledge.url:  # Documents have a backend of their own.
        files[config.knowledge_file] = "documents"
    return files


async def open_storage(config: Config, previous: Storage | None = None) -> Storage:
    """Opens every store. `previous` is the storage that a reload replaces.

    It raises DamagedFile for a file that has lost data. A Redis that is down is used once it is back.
    """
    files = FileMonitor(required_files)
    await asyncio.to_thread(files.require_whole, config)
    if config.state.redis is None:
        return SqliteStorage(config, all_specs(), files, previous)
    from proxy.storage.redis.backend import RedisStorage  # The driver is imported only when configured.

    return await RedisStorage.open(config, all_specs(), files, previous)
