"""The routes by which tools are registered, changed and retired while the sidecar runs."""

from aiohttp import web

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import Process
from proxy.admin_support.tool_changes import apply_change, changing, checked_tool
from proxy.config import overlay
from proxy.errors import ProxyError
from proxy.features.approvals.admin.tool_changes import request_approval
from proxy.tools import widening

_FROM_A_TENANT = "every tenant uses this tool, so an admin without a tenant must approve"


def _described(process: Process, name: str) -> JsonObject:
    tool = process.generation.config.tools[name]
    source = "file" if process.file_config.tools.get(name) == tool else "api"
    return {"name": name, "source": source, "descriptor": overlay.as_written(tool)}


async def list_all(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    return api.json_response(
        {"tools": [_described(process, name) for name in process.generation.config.tools]}
    )


async def show(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    if name not in process.generation.config.tools:
        raise _no_such_tool()
    return api.json_response(_described(process, name))


def _no_such_tool() -> ProxyError:
    return ProxyError("NOT_FOUND", "No tool has this name.")


async def retire(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    """Disables a tool. It is not removed, since a wildcard grant would then cover it as undeclared."""
    async with changing(process):
        tool = process.generation.catalog.named(name)
        if not tool.is_declared and tool.server is None:
            raise _no_such_tool()
        settings = process.generation.config.tools.get(tool.key, tool.settings)
        descriptor = overlay.as_written(settings) | {"enabled": False}
        config, retired = process.generation.config, await checked_tool(process, tool.key, descriptor)
        if not access.tenant:
            await apply_change(process, tool.key, retired, by=access.operator.name)
    if access.tenant:
        await request_approval(process, access, config, tool.key, retired, [_FROM_A_TENANT])
    return api.json_response(_described(process, tool.key))


async def register(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    """Adds or changes a tool. A change that widens access, or that a tenant asks for, needs approval."""
    descriptor = json_text.parse_object(json_text.dump_plain(await api.body_of(request)))
    async with changing(process):
        config = process.generation.config
        tool = await checked_tool(process, name, descriptor)
        reasons = widening.reasons(config, name, tool)
        is_changed = tool != config.tools.get(name)
        if is_changed and access.tenant:
            reasons = [*reasons, _FROM_A_TENANT]
        if is_changed and not reasons:
            await apply_change(process, name, tool, by=access.operator.name)
    if reasons:
        await request_approval(process, access, config, name, tool, reasons)
    return api.json_response(_described(process, name))
