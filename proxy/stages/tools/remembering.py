"""The way from a call of a `memory.*` tool to session or long-term memory."""

import asyncio

from adapters.json_text import JsonObject
from proxy.apps.memory import operations, spaces
from proxy.apps.memory.config import NOT_SHARED
from proxy.apps.memory.store.base import Space
from proxy.call import Call, ToolUse
from proxy.errors import ProxyError
from proxy.stages.tools import erasure


def space_of(call: Call, use: ToolUse) -> Space:
    """Before a person may be asked, and again when it runs, since a grant may be gone by then."""
    operations.check(use.arguments)
    try:
        return spaces.space_of(
            call.runtime.config.memory, call.agent, call.user, call.stated.session, use.arguments
        )
    except ProxyError as refusal:
        if refusal.reasons[0]["code"] == NOT_SHARED:
            use.flags = [*use.flags, "memory_not_shared"]
        raise


async def run(call: Call, use: ToolUse, sent: JsonObject) -> object:
    space, runtime = space_of(call, use), call.runtime
    # A mask in the key would make two keys one.
    given = sent | {"key": use.arguments.get("key")}
    key = str(given["key"])
    store, is_deleting = runtime.stores.memories, use.tool.name == "memory.delete"
    deleted = await store.get(space, key) if is_deleting else None
    result = await operations.run(store, runtime.config.memory, use.tool.name, space, given)
    if is_deleting:
        await asyncio.shield(runtime.stores.background.spawn(erasure.after_delete(call, space, key, deleted)))
    return result
