"""Opens the store that the configuration names."""

from proxy.config.schema import Config
from proxy.state.embedded.meter import Memory
from proxy.state.embedded.stores import EmbeddedStores
from proxy.state.stores import Stores


async def open_stores(config: Config, memory: Memory) -> Stores:
    """A Redis that is down is no error here: it is used once it answers."""
    if config.state.redis is None:
        return EmbeddedStores(config, memory)
    from proxy.state.fleet.stores import FleetStores  # The driver is an extra.

    stores = FleetStores(config, memory)
    await stores.link.start()
    return stores
