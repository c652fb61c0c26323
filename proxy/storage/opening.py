"""The old names, until the request path has been rewritten."""

from types import SimpleNamespace
from typing import Any, cast

from proxy.config.schema import Config
from proxy.features.quotas.store.local_counters import LocalCounters
from proxy.registry.listings import McpListings
from proxy.storage.stores import Stores
from proxy.stores import open_storage


async def open_stores(config: Config, memory: LocalCounters) -> Stores:
    stores: Any = await open_storage(
        config, cast(Any, SimpleNamespace(_process_state={LocalCounters: memory}))
    )
    for name, interface in list(Stores.__annotations__.items())[:8]:
        setattr(stores, name, stores.get(interface))
    listings = stores.get(McpListings)
    stores.listings, stores.recall_listing, stores.note_listing = (
        listings.by_server,
        listings.load,
        listings.add,
    )
    return cast(Stores, stores)
