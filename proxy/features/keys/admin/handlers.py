"""Issues, lists and revokes keys for an operator. A tenant's admin lists and revokes that tenant's."""

import time
from contextlib import suppress

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.admin_support import api, parameters
from proxy.admin_support.access import Access
from proxy.admin_support.api import GenerationView, Process
from proxy.admin_support.hidden import HiddenRecord
from proxy.errors import ProxyError
from proxy.features.keys.admin.views import STATES, Found, described, state_of, terms_of
from proxy.features.keys.feature import KeysFeature
from proxy.features.keys.store.base import PAGE
from proxy.identity import body_members, key_terms
from proxy.identity.issued_key import IssuedKey
from proxy.storage.encryption.cipher import KeyUnavailable

_MEMBERS = ("agent", "name", "user", "tenant", *body_members.EXPIRY, "budget", *key_terms.GRANTS)
_FILTERS = ("agent", "user", "tenant")
_NO_SUCH_KEY = "No issued key has this id."


async def create(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    given, generation = await api.body_of(request), process.generation
    parameters.given(request, ())
    terms = _terms(generation, access, given)
    api.require_audit(generation)
    key, secret = await generation.plan.keys.issue(terms)
    _record(generation, "create", key, access)
    api.require_audit(generation)  # A key that is not on record is never shown, and so cannot be used.
    (shown,) = await described(generation, [Found(key, None)])
    return api.json_response({"id": key.id, "key": secret} | shown, 201)


def _terms(generation: GenerationView, access: Access, given: JsonObject) -> IssuedKey:
    config = generation.config
    body_members.require_known(given, _MEMBERS)
    agent, user = body_members.text_in(given, "agent"), body_members.text_in(given, "user")
    if agent is None or agent not in config.agents:
        raise Malformed(f"`agent` is one of {', '.join(config.agents)}")
    listed = config.users.get(user or "")
    tenant = body_members.text_in(given, "tenant") or (listed.tenant if listed else None)
    if listed and listed.tenant and listed.tenant != tenant:
        raise Malformed(f"`users` puts this user in the tenant {json_text.quote(listed.tenant)}")
    budget = given.get("budget")
    return IssuedKey(
        "",
        agent,
        grants=key_terms.grants_in(given, config, agent, generation.plan.listings.by_server),
        budget=None if budget is None else generation.plan.accounts.checked_budget(budget),
        expires_at=body_members.expiry_in(given, time.time()),
        user=user,
        tenant=tenant,
        name=body_members.text_in(given, "name"),
        created_by=access.operator.name,
    )


async def list_keys(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    """Lists about a page of keys. `next` is the `after` of the following page, if there is one."""
    asked, generation = parameters.given(request, (*_FILTERS, "state", "after")), process.generation
    if asked.get("state", STATES[0]) not in STATES:
        raise Malformed(f"`state` is one of {', '.join(STATES)}")
    keys = generation.feature(KeysFeature)
    await keys.ring.write_uses(is_urgent=True)
    await keys.ring.index.catch_up()
    ids = sorted(each for each in keys.ring.index.kept_until if each > asked.get("after", ""))
    found: list[Found] = []
    after = None
    for start in range(0, len(ids), PAGE):
        if len(found) >= PAGE:
            after = found[-1].key.id
            break
        found += [
            each
            for each in await _found(keys, ids[start : start + PAGE])
            if access.covers(each.key.tenant)
            and all(asked.get(name) in (None, getattr(each.key, name)) for name in _FILTERS)
            and asked.get("state") in (None, state_of(keys, each.key))
        ]
    found.sort(key=lambda each: each.key.created_at)
    return api.json_response({"keys": await described(generation, found), "next": after})


async def _found(keys: KeysFeature, ids: list[str]) -> list[Found]:
    """Returns the keys with these ids, in that order. One whose parent has gone is left out."""
    rows, found = await keys.ring.store.get(ids), []
    for row in filter(None, map(rows.get, ids)):
        with suppress(KeyUnavailable):
            if key := await keys.ring.restored(row):
                found.append(Found(key, row))
    return found


async def show(process: Process, access: Access, request: web.BaseRequest, key_id: str) -> web.Response:
    generation = process.generation
    keys = generation.feature(KeysFeature)
    await keys.ring.write_uses(is_urgent=True)
    await keys.ring.index.catch_up()
    (shown,) = await described(generation, [await _within_reach(keys, access, key_id)])
    return api.json_response(shown)


async def revoke(process: Process, access: Access, request: web.BaseRequest, key_id: str) -> web.Response:
    """Revokes a key. Doing so again changes nothing, and succeeds."""
    generation = process.generation
    keys = generation.feature(KeysFeature)
    key, row = await _within_reach(keys, access, key_id)
    if row and row.revoked_at is None:
        api.require_audit(generation)
        _record(generation, "revoke", key, access)  # First, since the operator may hang up meanwhile.
        await keys.revoke(key.id, access.operator.name)
    (shown,) = await described(generation, [await _within_reach(keys, access, key_id)])
    return api.json_response(shown)


async def _within_reach(keys: KeysFeature, access: Access, key_id: str) -> Found:
    for found in await _found(keys, [key_id]):
        if not access.covers(found.key.tenant):
            raise HiddenRecord("NOT_FOUND", _NO_SUCH_KEY)
        return found
    raise ProxyError("NOT_FOUND", _NO_SUCH_KEY)


def _record(generation: GenerationView, step: str, key: IssuedKey, access: Access) -> None:
    audit, terms = generation.audit, terms_of(key)
    trusted = {"event": "key", "step": step, "key_id": key.id, "agent": terms.pop("agent")}
    trusted["expires_at"] = terms.pop("expires_at")
    names = {"user": audit.recorded_name(key.user), "tenant": audit.recorded_name(key.tenant)}
    audit.write_event(trusted, terms | names | {"by": access.operator.name})
