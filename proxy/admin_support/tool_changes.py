"""Checks and applies a change to the tool registry, whether it is direct or was approved first."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import ValidationError

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin_support import api
from proxy.admin_support.api import Process
from proxy.config import overlay
from proxy.config.schema import Config, Tool
from proxy.config.validation.advice import problems_in
from proxy.registry.base import Registry

MAX_REGISTERED = 1000


@asynccontextmanager
async def changing(process: Process) -> AsyncIterator[None]:
    """Locks the registry and reads its latest state, which another sidecar may have changed."""
    async with process.changing:
        await process.follow_registry()
        yield


async def checked_tool(process: Process, name: str, descriptor: JsonObject) -> Tool:
    """Returns the descriptor as a tool, if the configuration could hold it. Raises Malformed."""
    config = process.generation.config
    if name not in config.tools:
        if "." not in name.partition("@")[0].strip("."):
            raise Malformed("name a tool domain.action, such as crm.get_order")
        if len(config.tools) - len(process.file_config.tools) >= MAX_REGISTERED:
            raise Malformed(f"at most {MAX_REGISTERED} tools can be registered; put them in the file")
    try:
        tool = Config.model_validate({"tools": {name: descriptor}}).tools[name]
    except ValidationError as error:
        found = [overlay.describe(each) for each in problems_in(error)]
    else:
        found = await asyncio.to_thread(overlay.problems, overlay.with_tool(config, name, tool))
    if found:
        raise Malformed("; ".join(found))
    return tool


async def apply_change(process: Process, name: str, tool: Tool, **who: str | None) -> None:
    """Stores and records the tool's new descriptor, and puts it in force."""
    generation = process.generation
    api.require_audit(generation)
    before, after = generation.config.tools.get(name), overlay.as_written(tool)
    change = overlay.Change(name, after, overlay.digest_of(process.file_config.tools.get(name)))
    untrusted = {"name": name, "before": before and overlay.as_written(before), "after": after, **who}
    await generation.storage.get(Registry).put(change)
    generation.audit.write_event(
        {"event": "registry", "step": "registered" if tool.enabled else "retired"}, untrusted
    )
    await process.follow_registry(is_changed=True)
