"""The admin routes that list and reset this sidecar's breakers, and the gauges of their states."""

import time
from collections.abc import Iterator

from aiohttp import web
from prometheus_client.core import Metric

from adapters.json_text import JsonObject
from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import GenerationView, Process
from proxy.admin_support.gauges import gauge
from proxy.admin_support.routes import Role, Route, TenantScope, WorkerMerge
from proxy.errors import ProxyError
from proxy.features.breakers.feature import BreakerFeature
from proxy.features.breakers.group import STATES
from proxy.metrics import OTHER
from proxy.upstream.breaker import Breaker
from proxy.upstream.classifier_gate import ClassifierGate


def _all(generation: GenerationView) -> Iterator[tuple[str, str, Breaker]]:
    """Yields each breaker with its id and its kind."""
    for upstream, each in generation.feature(BreakerFeature).groups.items():
        yield upstream, "upstream", each.own
        for name, member in each.members.items():
            yield f"{upstream}/{name}", each.kind, member
    for gate in _gates(generation):
        yield f"classifier:{gate.name}", "classifier", gate.breaker


def _gates(generation: GenerationView) -> list[ClassifierGate]:
    plan = generation.plan
    return [*plan.redactor.gates, *(plan.guardrails.gates if plan.guardrails else ())]


def _described(breaker_id: str, kind: str, breaker: Breaker) -> JsonObject:
    now = time.monotonic()
    calls, failures = breaker.counts(now)
    fields = {
        "id": breaker_id,
        "kind": kind,
        "state": breaker.state,
        "retry_after": round(breaker.wait(now), 3),
    }
    return fields | {"calls": calls, "failures": failures}


async def list_all(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    return api.json_response({"breakers": [_described(*each) for each in _all(process.generation)]})


async def reset(process: Process, access: Access, request: web.BaseRequest, name: str) -> web.Response:
    """Closes a breaker. Resetting an upstream's breaker also resets those of its models or tools."""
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
    return api.json_response({"breakers": [_described(*each) for each in named]})


def _combine(found: dict[int, JsonObject]) -> JsonObject:
    """Returns each breaker in its worst state, with the calls of all workers."""
    merged: dict[str, JsonObject] = {}
    for body in found.values():
        for breaker in body["breakers"]:
            if (known := merged.setdefault(breaker["id"], breaker)) is not breaker:
                known["state"] = max(known["state"], breaker["state"], key=STATES.index)
                known["retry_after"] = max(known["retry_after"], breaker["retry_after"])
                known["calls"] += breaker["calls"]
                known["failures"] += breaker["failures"]
    return {"breakers": list(merged.values())}


_ACROSS_WORKERS = WorkerMerge(_combine, "reset its breaker")
# A breaker counts every tenant's calls, and may be named after a model that only one of them uses.
_WHO = Role.ADMIN, TenantScope.ALL_TENANTS
ROUTES = (
    Route("GET", "/api/breakers", "breakers", *_WHO, list_all, across_workers=_ACROSS_WORKERS),
    Route("POST", "/api/breakers/(.+)/reset", "reset", *_WHO, reset, across_workers=_ACROSS_WORKERS),
)


def gauges(generation: GenerationView) -> Iterator[Metric]:
    help_text, groups = "0 closed, 1 half-open, 2 open.", generation.feature(BreakerFeature).groups
    states = {(name,): STATES.index(each.state) for name, each in groups.items()}
    yield gauge("breaker_state", help_text, ["upstream"], states)
    for kind in ("model", "tool"):
        yield gauge(f"{kind}_breaker_state", help_text, ["upstream", kind], _states_of(generation, kind))
    of_classifiers = {(each.name,): STATES.index(each.breaker.state) for each in _gates(generation)}
    yield gauge("classifier_breaker_state", help_text, ["classifier"], of_classifiers)


def _states_of(generation: GenerationView, kind: str) -> dict[tuple[str, str], int]:
    """Returns the state of each model's or tool's breaker, by upstream and name.

    The names that the configuration lacks share one label, which shows the worst of their states.
    """
    states: dict[tuple[str, str], int] = {}
    for upstream, group in generation.feature(BreakerFeature).groups.items():
        for name, member in group.members.items() if group.kind == kind else ():
            labels = upstream, name if name in group.configured else OTHER
            states[labels] = max(states.get(labels, 0), STATES.index(member.state))
    return states
