"""Sets, lists and lifts suspensions. A tenant's token reaches only those of its own tenant."""

import asyncio

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin_support import api, parameters
from proxy.admin_support.access import Access
from proxy.admin_support.api import Process
from proxy.errors import ProxyError
from proxy.features.suspensions.admin.names import NameCheck
from proxy.features.suspensions.feature import SuspensionFeature
from proxy.features.suspensions.store.base import Contents, Replica
from proxy.features.suspensions.suspension import Suspension, Target
from proxy.identity import body_members
from proxy.storage.ids import new_id

MAX_REASON_LENGTH = 500
MAX_PER_TENANT = 1000
"""The most suspensions in force of one tenant, and of those that name none."""
MAX_IN_ALL = 10_000
"""The number in force past which a tenant's token adds none. Other operators still can."""
_NOT_SHARED = (
    "The store cannot be written, so only this sidecar is sure to have the suspension. It is stored and "
    "shared as soon as the store is back. Until then, send it to each of the other sidecars too."
)


async def suspend(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    """Puts a suspension in force here at once, and then stores it, so that no outage can delay it."""
    body = await api.body_of(request)
    body_members.require_known(body, (*Target._fields, "reason", *body_members.EXPIRY, "force"))
    generation = process.generation
    feature = generation.feature(SuspensionFeature)
    suspensions, now = feature.suspensions, feature.suspensions.clock()
    names = NameCheck(generation, is_forced=_is_forced(body))
    target = names.checked(_target_in(body, access))
    expires_at = body_members.expiry_in(body, now)
    reason = generation.audit.scrubber.without_secrets(_reason_in(body).encode()).decode()
    new = Suspension(new_id("sus"), target, reason, access.operator.name, now, expires_at)
    _require_room(suspensions.in_force(), target, access)
    api.require_audit(generation)
    flows = generation.context.host.tasks.values()
    going = [each for each in flows if not each.stopped_by]
    suspensions.merge(Contents({new.id: new}))
    feature.record(new, "set", access.operator.name)
    stopped = sum(each.stopped_by is not None for each in going)
    warnings = names.warnings + ([] if stopped else names.doubts)
    is_shared = await _sync(feature)
    shown = new.shown() | {"shared": is_shared, "warnings": warnings + [_NOT_SHARED] * (not is_shared)}
    return api.json_response(shown, 201 if is_shared else 202)


async def list_all(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    wanted = parameters.given(request, Target._fields).items()
    feature = process.generation.feature(SuspensionFeature)
    is_shared = await _sync(feature)
    shown = [
        each.shown()
        for each in feature.suspensions.in_force()
        if access.covers(each.target.tenant) and wanted <= each.target.given.items()
    ]
    return api.json_response({"suspensions": shown, "shared": is_shared})


async def lift(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    """Ends a suspension. That needs the store, since the other sidecars would otherwise go on refusing."""
    generation = process.generation
    feature = generation.feature(SuspensionFeature)
    suspensions, shared = feature.suspensions, feature.store.shared
    await suspensions.sync(shared)
    found = next((each for each in suspensions.in_force() if each.id == name), None)
    if found:
        access.require(found.target.tenant)
        api.require_audit(generation)
    if found is None or not await suspensions.end(found, shared):
        raise ProxyError("NOT_FOUND", "No suspension in force has this id. It may have expired.")
    feature.record(found, "lifted", access.operator.name)
    await _sync(feature)
    warnings = [
        f"{each.id} still suspends {each.target.described()}."
        for each in suspensions.in_force()
        if each.target.given.items() <= found.target.given.items() and access.covers(each.target.tenant)
    ]
    return api.json_response(found.shown() | {"lifted_by": access.operator.name, "warnings": warnings})


async def _sync(feature: SuspensionFeature) -> bool:
    """Syncs each replica, and returns whether that worked for the one that other sidecars read."""

    async def has_synced(replica: Replica) -> bool:
        try:
            await feature.suspensions.sync(replica)
        except ProxyError:  # The store has logged why.
            return False
        return True

    replicas = filter(None, (feature.store.shared, feature.store.backup))
    return (await asyncio.gather(*map(has_synced, replicas)))[0]


def _target_in(body: JsonObject, access: Access) -> Target:
    target = Target(*(body_members.text_in(body, each) for each in Target._fields))
    if not target.given:
        raise Malformed("name an `agent`, a `user`, a `session`, a `tool`, a `model` or a `tenant`")
    if target.tenant is None:
        return target._replace(tenant=access.tenant)
    access.require(target.tenant)
    return target


def _reason_in(body: JsonObject) -> str:
    reason = " ".join(json_text.text_at(body, "reason").encode(errors="replace").decode().split())
    if not 0 < len(reason) <= MAX_REASON_LENGTH:
        raise Malformed(f"give a `reason`, of at most {MAX_REASON_LENGTH} characters")
    return reason


def _is_forced(body: JsonObject) -> bool:
    if not isinstance(force := body.get("force", False), bool):
        raise Malformed("`force` must be true or false")
    return force


def _require_room(in_force: list[Suspension], target: Target, access: Access) -> None:
    is_full = access.tenant is not None and len(in_force) >= MAX_IN_ALL
    if is_full or sum(each.target.tenant == target.tenant for each in in_force) >= MAX_PER_TENANT:
        message = "Too many suspensions are in force. Lift some, or replace them with a wider one."
        raise ProxyError("TOO_LARGE", message)
