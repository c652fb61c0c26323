"""The tools that each MCP server has listed, which the catalog needs to validate calls to them."""

import time
from contextlib import suppress

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.storage.base import Storage
from proxy.storage.ownership_store import RETENTION
from proxy.storage.spec import Store, StoreSpec
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.catalog import Listings
from proxy.tools.secret_members import kept_of_listing

MAX_LISTED = 10_000
"""The number of tools that are remembered of one MCP server."""


class McpListings(Store):
    """The listings, in memory and in the TTL store.

    They are stored because a product that outlives the sidecar does not list its tools again.
    """

    def __init__(self, storage: Storage) -> None:
        self._ttl_store = storage.get(TtlStore)
        self.by_server: Listings = {}
        """The stored part of each listed tool, by the server's name and then the tool's."""

    async def load(self, server: str) -> None:
        """Adds the tools that an earlier process or another sidecar has stored for this server."""
        with suppress(ProxyError):
            if item := await self._ttl_store.get("listing", server, ""):
                self._set(server, json_text.parse_object(item.value) | self.by_server.get(server, {}))

    async def add(self, server: str, tools: list[JsonObject]) -> bool:
        """Adds the tools of a listing, and returns whether any is new or changed.

        No tool is removed, because a listing may be one page, or one caller's view.
        """
        listed = {tool["name"]: kept_of_listing(tool) for tool in tools}
        if all(self.by_server.get(server, {}).get(name) == schema for name, schema in listed.items()):
            return False
        await self.load(server)  # Another sidecar may have seen more.
        self._set(server, self.by_server.get(server, {}) | listed)
        with suppress(ProxyError):
            item = Item(json_text.dump(self.by_server[server]), time.time() + RETENTION)
            await self._ttl_store.put("listing", server, "", item)
        return True

    def _set(self, server: str, tools: JsonObject) -> None:
        self.by_server[server] = dict(list(tools.items())[-MAX_LISTED:])


STORE = StoreSpec(McpListings, sqlite=f"{__name__}:McpListings", redis=f"{__name__}:McpListings")
