"""Opens the store that the configuration names."""

import asyncio

from proxy.config.schema import Config
from proxy.storage.redis import unmoved_files
from proxy.storage.sqlite import files
from proxy.storage.sqlite.meter import LocalCounters
from proxy.storage.sqlite.stores import EmbeddedStores
from proxy.storage.stores import Stores


async def open_stores(config: Config, memory: LocalCounters) -> Stores:
    """A Redis that is down is no error here: it is used once it answers. A damaged file is one."""
    await asyncio.to_thread(files.require_whole, config)
    if config.state.redis is None:
        return EmbeddedStores(config, memory)
    from proxy.storage.redis import stale_files
    from proxy.storage.redis.stores import FleetStores  # The driver is an extra.

    await asyncio.to_thread(unmoved_files.require_whole, config.state.dir)
    await asyncio.to_thread(stale_files.note_if_new_to_redis, config.state.dir, config.audit_dir)
    stores = FleetStores(config, memory)
    await stores.link.start()
    return stores
