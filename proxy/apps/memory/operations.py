"""Carries out a call to a memory tool, once it is authorized."""

from adapters.connectors.contract import Rejected
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.apps.memory.config import Memory
from proxy.apps.memory.store.base import MAX_ENTRIES, Memories, Space
from proxy.clock import timestamp

MAX_VALUE_BYTES = 8 * 1024


def check(arguments: JsonObject) -> None:
    """Checks what the tools' schemas cannot express. Raises Malformed."""
    try:
        _, value = (arguments.get(each, "").encode() for each in ("key", "value"))
    except UnicodeEncodeError:
        raise Malformed("the key or the value holds half of a character") from None
    if len(value) > MAX_VALUE_BYTES:
        raise Malformed(f"the value is over {MAX_VALUE_BYTES} bytes; shorten it, or use several keys")


async def run(store: Memories, settings: Memory, tool: str, space: Space, arguments: JsonObject) -> object:
    """Runs one tool on a space, and returns its result. Raises Rejected if the space is full."""
    if tool == "memory.list":
        latest_first = sorted((await store.keys(space)).items(), key=lambda each: -each[1])
        return [{"key": key, "updated_at": timestamp(at)} for key, at in latest_first]
    key = arguments["key"]
    if tool == "memory.get":
        found = await store.get(space, key)
        return {"value": found and found.value, "updated_at": found and timestamp(found.updated_at)}
    if tool == "memory.delete":
        return {"deleted": await store.delete(space, key)}
    if not await store.put(space, key, arguments["value"], settings.session_ttl if space.session else None):
        whose = "All the sessions of this user have" if space.session else "This user's long-term memory has"
        raise Rejected(
            f"{whose} {MAX_ENTRIES} keys, so one must go before another is added.", is_callers=True
        )
    return {"stored": True}
