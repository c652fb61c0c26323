"""The registry API: tools are registered, changed and retired while the sidecar runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from pydantic import ValidationError

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin import api
from proxy.admin.access import Access
from proxy.admin.api import Process
from proxy.config import overlay
from proxy.config.advice import problems_in
from proxy.config.schema import Config, Tool
from proxy.errors import ProxyError
from proxy.features.approvals.errors import with_details
from proxy.features.approvals.feature import ApprovalFeature
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.registry.base import Registry
from proxy.tools import widening
from proxy.tools.snapshot import Snapshot, fingerprint

MAX_REGISTERED = 1000
_FROM_A_TENANT = "every tenant uses this tool, so an admin without a tenant must approve"


@asynccontextmanager
async def _changing(process: Process) -> AsyncIterator[None]:
    """A change is judged against the latest one, which another sidecar may have made."""
    async with process.changing:
        await process.follow_registry()
        yield


def _described(process: Process, name: str) -> JsonObject:
    tool = process.generation.config.tools[name]
    source = "file" if process.file_config.tools.get(name) == tool else "api"
    return {"name": name, "source": source, "descriptor": overlay.as_written(tool)}


async def list_all(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    return api.answer({"tools": [_described(process, name) for name in process.generation.config.tools]})


async def show(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    if name not in process.generation.config.tools:
        raise _no_such_tool()
    return api.answer(_described(process, name))


def _no_such_tool() -> ProxyError:
    return ProxyError("NOT_FOUND", "No tool has this name.")


async def retire(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    """It stays, disabled. Were it forgotten, a wildcard grant would cover it as an undeclared tool."""
    async with _changing(process):
        tool = process.generation.catalog.named(name)
        if not tool.is_declared and tool.server is None:
            raise _no_such_tool()
        settings = process.generation.config.tools.get(tool.key, tool.settings)
        descriptor = overlay.as_written(settings) | {"enabled": False}
        config, retired = process.generation.config, await _checked(process, tool.key, descriptor)
        if not access.tenant:
            await _apply(process, tool.key, retired, by=access.operator.name)
    if access.tenant:
        await _hold(process, access, config, tool.key, retired, [_FROM_A_TENANT])
    return api.answer(_described(process, tool.key))


async def register(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    descriptor = json_text.parse_object(json_text.dump_plain(await api.body_of(request)))
    async with _changing(process):
        config = process.generation.config
        tool = await _checked(process, name, descriptor)
        reasons = widening.reasons(config, name, tool)
        is_changed = tool != config.tools.get(name)
        if is_changed and access.tenant:
            reasons = [*reasons, _FROM_A_TENANT]
        if is_changed and not reasons:
            await _apply(process, name, tool, by=access.operator.name)
    if reasons:
        await _hold(process, access, config, name, tool, reasons)
    return api.answer(_described(process, name))


async def _checked(process: Process, name: str, descriptor: JsonObject) -> Tool:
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


async def _hold(
    process: Process, access: Access, config: Config, name: str, tool: Tool, reasons: list[str]
) -> None:
    """Returns only if an identical request was approved, and never applied."""
    generation, expires = process.generation, config.approvals.expires
    api.require_audit(generation)
    before, descriptor = overlay.digest_of(config.tools.get(name)), overlay.as_written(tool)
    held = Snapshot(
        name, descriptor, tool_digest=before, user=access.operator.name, flags=reasons, door="admin"
    )
    held.tenant = access.tenant
    draft = Entry(
        "change",
        fingerprint(access.tenant, access.operator.name) if access.tenant else access.operator.name,
        None,
        fingerprint(name, descriptor, before),
        held.packed(),
        summary=held.summary(),
        tenant=access.tenant or "",
    )
    entry, is_new = await generation.storage.get(Ledger).open(
        draft, expires=expires, keep_for=expires, rejoin=0
    )
    if is_new:
        who = {"by": access.operator.name, "tenant": generation.audit.recorded_name(access.tenant)}
        generation.feature(ApprovalFeature).approvals.record_step(
            entry.id, "requested", **who, name=name, descriptor=descriptor
        )
    if entry.state == "ready":
        return await apply_approved(process, entry)
    if entry.state != "pending":
        await generation.storage.get(Ledger).note_delivered(entry.id)
        raise ProxyError("ALREADY_DECIDED", f"This change is {entry.shown_state}. Send it again to ask anew.")
    why = "This change" if access.tenant else "This widens access, so it"
    refusal = ProxyError("APPROVAL_PENDING", f"{why} waits for approval: {'; '.join(reasons)}.")
    raise with_details(refusal, entry)


async def apply_approved(process: Process, entry: Entry) -> None:
    ledger, held = process.generation.storage.get(Ledger), Snapshot.unpack(entry.snapshot)
    async with _changing(process):
        if not await ledger.claim(entry.id):
            return
        outcome = "refused"
        try:
            if overlay.digest_of(process.generation.config.tools.get(held.tool)) != held.tool_digest:
                raise ProxyError.denied(
                    "action", "TOOL_CHANGED", "The tool has changed since this was asked for."
                )
            tool = await _checked(process, held.tool, held.arguments)
            await _apply(
                process, held.tool, tool, by=held.user, approved_by=entry.decided_by, approval_id=entry.id
            )
            outcome = "ok"
        finally:
            await ledger.finish(entry.id, b"", outcome, is_delivered=True)


async def _apply(process: Process, name: str, tool: Tool, **who: str | None) -> None:
    generation = process.generation
    api.require_audit(generation)
    before, after = generation.config.tools.get(name), overlay.as_written(tool)
    change = overlay.Change(name, after, overlay.digest_of(process.file_config.tools.get(name)))
    told = {"name": name, "before": before and overlay.as_written(before), "after": after, **who}
    await generation.storage.get(Registry).put(change)
    generation.audit.write_event(
        {"event": "registry", "step": "registered" if tool.enabled else "retired"}, told
    )
    await process.follow_registry(is_changed=True)
