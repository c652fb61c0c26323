"""Serves a call of a `memory.*` tool from session or long-term memory."""

import asyncio
from functools import partial

from adapters.json_text import JsonObject
from proxy.apps.memory import operations, spaces
from proxy.apps.memory.erasure import Eraser
from proxy.apps.memory.labels import ValueLabels
from proxy.apps.memory.store.base import Memories
from proxy.core.attempt import ToolAttempt
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.taint import DataLabel
from proxy.identity.delegation import delegators_of


class MemoryTool:
    """The built-in tools that put, get, list and delete remembered values."""

    def __init__(self, context: BuildContext) -> None:
        self._settings, self._store = context.config.memory, context.storage.get(Memories)
        self._background, self._eraser = context.storage.background, Eraser(context)
        self._labels = ValueLabels(context)

    def depends_on_session(self, arguments: JsonObject) -> bool:
        return arguments.get("kind") == "session"

    def labels_in(self, flow: Flow, result: str) -> list[DataLabel]:
        return []

    def check(self, arguments: JsonObject) -> None:
        operations.check(arguments)

    async def run(self, flow: Flow, attempt: ToolAttempt) -> object:
        request, (agent, user, context, _) = attempt.request, flow.caller
        session = context.session and spaces.scoped_session(
            context.session, delegators_of(flow.caller.agents)
        )
        space, name = spaces.space_of(agent, user, session, request.arguments), request.tool.name
        given = attempt.arguments | {"key": request.arguments.get("key")}  # A mask would make two keys one.
        key, is_deleting = str(given["key"]), name == "memory.delete"
        deleted = await self._store.get(space, key) if is_deleting else None
        run = partial(operations.run, self._store, self._settings, name, space, given)
        result = await (self._labels.around_put(flow, space, key, run) if name == "memory.put" else run())
        if name == "memory.get" and isinstance(result, dict) and result["value"] is not None:
            await self._labels.add_to_result(flow, space, key)
        if is_deleting:
            await asyncio.shield(
                self._background.spawn(self._eraser.after_delete(flow.caller, space, key, deleted))
            )
        return result
