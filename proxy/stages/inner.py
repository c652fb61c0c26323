"""Calls that Sidegate makes for a caller. Each passes the whole pipeline, as the caller's own would."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats import FORMATS
from adapters.formats.provider_errors import read_error
from adapters.json_text import JsonObject
from proxy.call import Call, Inner, Principal, Tab
from proxy.errors import ProxyError
from proxy.runtime import Runtime

_MAX_ERROR_LENGTH = 500


class Reply(NamedTuple):
    call: Call
    body: JsonObject
    refusal: ProxyError | None
    """Sidegate's own, or one for a provider's error."""


def principal_of(call: Call, *, has_seat: bool) -> Principal:
    claims = call.user.claims if call.user.verified else None
    traceparent = (call.trace_headers or {}).get("traceparent", call.traceparent)
    own = Principal(
        call.agent, call.user.id, claims, call.stated, Tab(), call.id, traceparent, None, has_seat
    )
    if call.inner:
        return own._replace(tab=call.inner.principal.tab, turn_id=call.inner.principal.turn_id)
    return own


async def ask_model(runtime: Runtime, principal: Principal, endpoint: str, body: JsonObject) -> Reply:
    """In OpenAI's API, at a door that is no upstream's, so that it is routed and translated."""
    runtime = runtime.latest
    agent = runtime.config.agents.get(principal.agent)
    listed = runtime.config.models.get(body["model"]) or runtime.config.models.get(
        (agent and agent.default_model) or ""
    )
    if listed is None:
        gone = ProxyError("NOT_FOUND", f"The model '{body['model']}' is no longer under `models`.")
        return Reply(Call(runtime), {}, gone)
    home = runtime.upstreams[listed.upstream]
    settings = home.settings.model_copy(update={"kind": "openai"})
    door = replace(home, settings=settings, dialect=FORMATS["openai"][0])
    return await send(runtime, Inner(principal, "POST", endpoint, json_text.dump(body), door=door))


async def send(runtime: Runtime, inner: Inner) -> Reply:
    call = Call.of_inner(inner, runtime.latest)
    try:
        # A task of its own, since a drain and the limits know a call by its task.
        response = await asyncio.create_task(runtime.govern(call))
    finally:
        _add_to(inner.principal.tab, call)
    assert isinstance(response, web.Response)
    body: JsonObject = {}
    with suppress(Unreadable):  # A provider's error may be a page of HTML.
        raw = response.body if isinstance(response.body, bytes) else b""
        decoded = call.decoded(raw, response.headers)
        body = json_text.parse_object(decoded, allow_non_finite=True)
    if call.refusal or (response.status < 300 and not body.get("error")):
        return Reply(call, body, call.refusal)
    return Reply(call, body, _failure(call, response, body))


def _add_to(tab: Tab, call: Call) -> None:
    if (model := call.model) and model.usage:
        tab.input, tab.output = tab.input + model.usage.input, tab.output + model.usage.output
    if model and (model.usage or model.cost):  # Attempts that failed have a cost too.
        tab.cost = None if tab.cost is None or model.cost is None else tab.cost + model.cost


def _failure(call: Call, response: web.Response, body: JsonObject) -> ProxyError:
    words = call.runtime.scrubber.text(read_error(body).message)[:_MAX_ERROR_LENGTH] if body else ""
    message = f"The upstream '{call.upstream_name}' answered {response.status}. {words}".strip()
    may_pass = response.status in (408, 429) or response.status >= 500
    return ProxyError(
        response.headers.get("X-Sidegate-Error", "UPSTREAM_FAILED"), message, retryable=may_pass
    )
