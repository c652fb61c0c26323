"""Everything that is stored, but the audit log."""

import time
from abc import ABC, abstractmethod
from contextlib import suppress

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.memory.store.base import Memories
from proxy.apps.runner.store.base import Runs
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Ledger
from proxy.features.quotas.store.base import QuotaStore
from proxy.storage.background import Background
from proxy.storage.hash_store import HashStore
from proxy.storage.losses import Losses
from proxy.storage.ownership_store import RETENTION, OwnershipStore
from proxy.storage.registry import Registry
from proxy.storage.sqlite.files import Files
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.catalog import Listings
from proxy.tools.secret_members import kept_of_listing

MAX_LISTED = 10_000
"""Tools that are remembered of one MCP server."""


class Stores(ABC):
    meter: QuotaStore
    ledger: Ledger
    shelf: TtlStore
    owners: OwnershipStore
    registry: Registry
    trails: HashStore
    memories: Memories
    runs: Runs

    def __init__(self, config: Config) -> None:
        self._place = _place_of(config)
        self.config = config
        """The one in force."""
        self.listings: Listings = {}
        self.background = Background()
        self.files = Files()
        self.losses = Losses()

    @property
    def name(self) -> str:
        return "redis" if self.config.state.redis else "embedded"

    def serves(self, config: Config) -> bool:
        return self._place == _place_of(config)

    @property
    @abstractmethod
    def is_available(self) -> bool: ...

    @property
    def fault(self) -> str | None:
        """Says which store cannot be used, if one cannot."""
        if self.files.fault or self.is_available:
            return self.files.fault
        return "Redis cannot be used." if self.config.state.redis else "Spend cannot be written."

    @abstractmethod
    def expire(self) -> None:
        """About once an hour."""

    async def move_in(self) -> None:  # noqa: B027
        """Takes over what the folder holds from a time without this store. Calls wait for it from now on."""

    async def plan_move(self) -> None:  # noqa: B027
        """Settles what `move_in` will take, before a command's own calls make the store look used."""

    async def count_shares(self) -> None:  # noqa: B027
        """Finds out which agents hold too much, in a store that cannot tell at each write. Once a second."""

    async def wipe_erased(self, *, is_command: bool) -> None:  # noqa: B027
        """Leaves nothing of erased memories, runs and results in the store's files, if it has any."""

    async def recall_listing(self, server: str) -> None:
        """A product that outlives the sidecar does not list its tools again."""
        with suppress(ProxyError):
            if thing := await self.shelf.get("listing", server, ""):
                self._learn(server, json_text.parse_object(thing.value) | self.listings.get(server, {}))

    async def note_listing(self, server: str, tools: list[JsonObject]) -> bool:
        """True if it holds anything new. A list may be one page, or one caller's view, so it only adds."""
        listed = {tool["name"]: kept_of_listing(tool) for tool in tools}
        if all(self.listings.get(server, {}).get(name) == schema for name, schema in listed.items()):
            return False
        await self.recall_listing(server)  # Another sidecar may have seen more.
        self._learn(server, self.listings.get(server, {}) | listed)
        with suppress(ProxyError):
            thing = Item(json_text.dump(self.listings[server]), time.time() + RETENTION)
            await self.shelf.put("listing", server, "", thing)
        return True

    def _learn(self, server: str, tools: JsonObject) -> None:
        self.listings[server] = dict(list(tools.items())[-MAX_LISTED:])

    async def close(self) -> None:
        await self.background.finish()


def _place_of(config: Config) -> object:
    state = config.state
    return (state.redis, state.namespace, state.tls, state.sentinel_password) if state.redis else state.dir
