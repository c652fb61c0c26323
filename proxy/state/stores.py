"""Everything that is kept under `state.dir`, but the audit log."""

import time
from contextlib import suppress
from pathlib import Path

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import mirrors
from proxy.refusals import Refusal
from proxy.state.ledger import Ledger
from proxy.state.owners import RETENTION, Owners
from proxy.state.shelf import Shelf, Thing
from proxy.tools.catalog import Listings

MAX_LISTED = 4096
"""Tools that are remembered of one MCP server."""


class Stores:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.owners = Owners(folder)
        self.ledger = Ledger(folder)
        self.shelf = Shelf(folder)
        self.listings: Listings = {}

    def recall_listing(self, server: str) -> None:
        """A product that outlives the sidecar does not list its tools again."""
        with suppress(Refusal):
            if server not in self.listings and (thing := self.shelf.get("listing", server, "")):
                self.listings[server] = json_text.parse_object(thing.value)

    def note_listing(self, server: str, tools: list[JsonObject]) -> bool:
        """True if it holds anything new. A list may be one page, or one caller's view, so it only adds."""
        known = self.listings.get(server, {})
        listed = {tool["name"]: mirrors.marked_schema(tool) for tool in tools}
        if all(known.get(name) == schema for name, schema in listed.items()):
            return False
        self.listings[server] = dict(list((known | listed).items())[-MAX_LISTED:])
        with suppress(Refusal):
            thing = Thing(json_text.dump(self.listings[server]), time.time() + RETENTION)
            self.shelf.put("listing", server, "", thing)
        return True

    async def close(self) -> None:
        self.owners.close()
        self.shelf.close()
        await self.ledger.close()
