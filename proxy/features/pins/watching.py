"""Takes in what MCP servers say of their tools, and has each change recorded. It refuses nothing."""

import time
from collections.abc import Sequence
from typing import Any, Self

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import definitions
from adapters.mcp.definitions import Digests
from proxy.config import pin_file
from proxy.core.context import BuildContext
from proxy.core.definitions import Page, ToolDefinitions
from proxy.core.flow import Flow
from proxy.core.upstream import Upstream
from proxy.features.pins import marker
from proxy.features.pins.change_log import ChangeLog, Sighting
from proxy.features.pins.feature import PinsFeature
from proxy.features.pins.history import View
from proxy.features.pins.recent import RecentLists, Seen
from proxy.features.pins.viewers import Viewer, viewer_of


class ShownTools(dict[str, Digests]):
    """The tools that each server has listed for one request. It is in `flow.state`."""


class Watching(PinsFeature, ToolDefinitions):
    """The feature without a pin file. It has no hook, so only lists and handshakes reach it."""

    def __init__(self, context: BuildContext, previous: "Watching | None") -> None:
        marker.require_kept(
            context.config, context.host.source.folder, previous.context.config if previous else None
        )
        self.context: BuildContext = context
        self.changes: ChangeLog = previous.changes if previous else ChangeLog(context)
        self.recent: RecentLists = previous.recent if previous else RecentLists()

    def activate(self) -> None:
        self.changes.activate(self.context)
        self.recent.checked.clear()  # An upstream may be another server now.
        marker.update(self.context.config, self.context.host.source.folder)

    async def close(self, still_used: Sequence[Self]) -> None:
        if not still_used:
            self.changes.close()

    async def note_list(self, flow: Flow, server: Upstream, entries: list[Any], page: Page) -> None:
        viewer, source = viewer_of(flow, server, is_relayed=page.is_relayed), json_text.dump(entries)
        tools = await self.recent.digests_of(entries, source)
        if page.is_stale:  # What is shown must be accepted, and so must what the server has said since.
            since = (self.recent.last_seen(server.name, viewer.caller, name) for name in tools)
            tools = {name: tools[name].union(later or ()) for name, later in zip(tools, since, strict=True)}
        else:
            view, source = self.recent.with_earlier_pages(viewer.session, tools, source, page)
            await self.take_in(flow, server, viewer, Seen(view, flow.inbound.started), source)
            tools = view.tools
        flow.state[ShownTools][server.name] = tools

    async def take_in(self, flow: Flow, server: Upstream, viewer: Viewer, seen: Seen, source: bytes) -> None:
        """Makes a list the latest one, and has its changes recorded. `source` is the JSON of its entries."""
        self.recent.note(server.name, viewer.caller, seen)
        await self._compare(flow, server, viewer, seen, source, is_of_instructions=False)

    def note_list_changed(self, server: Upstream) -> None:
        self.recent.changed_at[server.name] = time.monotonic()

    async def allows_instructions(self, flow: Flow, server: Upstream, instructions: Any) -> bool:
        view = View(definitions.digests_of(definitions.of_instructions(instructions)), is_whole=True)
        viewer, seen = viewer_of(flow, server, is_relayed=True), Seen(view, flow.inbound.started)
        await self._compare(flow, server, viewer, seen, json_text.dump(instructions), is_of_instructions=True)
        return True

    async def served(self) -> JsonObject:
        found: JsonObject = {}
        for name in [name for name, each in self.context.config.upstreams.items() if each.kind == "mcp"]:
            if (tools := await self.changes.served(name, is_of_instructions=False)) is not None:
                instructions = await self.changes.served(name, is_of_instructions=True)
                seen: JsonObject = {} if instructions is None else {"instructions": []}
                found[name] = seen | pin_file.section_of(tools | (instructions or {}))
        return found

    async def _compare(
        self,
        flow: Flow,
        server: Upstream,
        viewer: Viewer,
        seen: Seen,
        source: bytes,
        *,
        is_of_instructions: bool,
    ) -> None:
        if is_replaying(flow):  # A recorded list is masked, and says nothing of the server today.
            return
        sighting = Sighting(
            server.name,
            is_of_instructions,
            viewer.owner,
            viewer.has_handshake,
            seen.view,
            source,
            time.time() - (time.monotonic() - seen.at),
            flow.caller.agent,
            flow.id,
            flow.scrubber.with_secrets(viewer.secrets) if viewer.secrets else flow.scrubber,
        )
        await self.changes.note(sighting)


def is_replaying(flow: Flow) -> bool:
    return bool(flow.plan.interceptor and flow.plan.interceptor.is_replaying)
