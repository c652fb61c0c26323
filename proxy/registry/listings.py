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
from proxy.tools.secret_members import LISTED_AS, kept_of_listing

MAX_LISTED = 10_000
"""The number of tools that are remembered of one MCP server."""
OWN_KEPT_FOR = 7 * 86400.0
"""The seconds for which a listing to one user's credential is remembered."""
_MAX_SECRET_NAMES = 1000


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

    async def own(self, server: str, scope: str) -> JsonObject | None:
        """Returns the schemas that name headers, of what the server has listed to one user's credential.

        It returns None if the server has listed nothing to it of late.
        """
        item = await self._ttl_store.get("own_listing", f"{server} {scope}", "")
        return json_text.parse_object(item.value) if item else None

    async def add_own(self, server: str, scope: str, agent: str, tools: list[JsonObject]) -> bool:
        """Adds what a server has listed to one user's credential, and returns whether the catalog must learn.

        The catalog gets only the names, by which policy knows a tool whoever calls it, and those of secret
        arguments, which no user's listing can take away. A schema serves that credential alone.
        """
        kept = {tool["name"]: kept_of_listing(tool) for tool in tools}
        known_before, pooled = self.by_server.get(server), {}
        await self.load(server)
        for name, schema in kept.items():
            known = self.by_server.get(server, {}).get(name, {}).get(LISTED_AS, [])
            secret = sorted({*known, *schema.pop(LISTED_AS, [])})[:_MAX_SECRET_NAMES]
            pooled[name] = {LISTED_AS: secret} if secret else {}
        with suppress(ProxyError):
            before = await self.own(server, scope)
            schemas = {name: each for name, each in ((before or {}) | kept).items() if each}
            if schemas != before:
                item = Item(json_text.dump(schemas), time.time() + OWN_KEPT_FOR, agent)
                await self._ttl_store.put("own_listing", f"{server} {scope}", "", item)
        await self._add(server, pooled)
        return self.by_server.get(server) != known_before

    async def add(self, server: str, tools: list[JsonObject]) -> bool:
        """Adds the tools of a listing, and returns whether any is new or changed.

        No tool is removed, because a listing may be one page, or one caller's view.
        """
        return await self._add(server, {tool["name"]: kept_of_listing(tool) for tool in tools})

    async def _add(self, server: str, listed: JsonObject) -> bool:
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
