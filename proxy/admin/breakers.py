"""The breakers of this sidecar: their state, and closing one by hand."""

import time
from collections.abc import Iterator

from aiohttp import web

from adapters.json_text import JsonObject
from proxy.admin import api
from proxy.admin.access import Access
from proxy.admin.api import Process
from proxy.errors import ProxyError
from proxy.features.breakers.breaker import Breaker
from proxy.features.breakers.feature import BreakerFeature
from proxy.generation import Generation


def _all(generation: Generation) -> Iterator[tuple[str, str, Breaker]]:
    for upstream, each in generation.feature(BreakerFeature).groups.items():
        yield upstream, "upstream", each.own
        for name, member in each.members.items():
            yield f"{upstream}/{name}", each.kind, member


def _described(breaker_id: str, kind: str, breaker: Breaker) -> JsonObject:
    now = time.monotonic()
    calls, failures = breaker.counts(now)
    facts = {
        "id": breaker_id,
        "kind": kind,
        "state": breaker.state,
        "retry_after": round(breaker.wait(now), 3),
    }
    return facts | {"calls": calls, "failures": failures}


async def list_all(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    return api.answer({"breakers": [_described(*each) for each in _all(process.generation)]})


async def reset(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    """An upstream's takes those of its models or tools with it."""
    generation = process.generation
    named = [each for each in _all(generation) if name in (each[0], each[0].partition("/")[0])]
    if not named:
        raise ProxyError("NOT_FOUND", "No breaker has this id. GET /api/breakers lists them.")
    api.require_audit(generation)
    generation.audit.write_event(
        {"event": "breaker", "step": "reset"}, {"name": name, "by": access.operator.name}
    )
    for _, _, breaker in named:
        breaker.reset()
    return api.answer({"breakers": [_described(*each) for each in named]})
