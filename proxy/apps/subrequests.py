"""Makes requests for a caller from inside the sidecar. Each passes the whole pipeline, like the caller's."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.contract import Usage
from adapters.formats.provider_errors import read_error
from adapters.json_text import JsonObject
from adapters.providers import PROVIDERS, SUBREQUEST_KIND
from proxy import pipeline
from proxy.core.attempt import ModelAttempt, ToolAttempt
from proxy.core.decisions import Evaluation
from proxy.core.downstream import Downstream
from proxy.core.flow import Flow
from proxy.core.host import Host
from proxy.core.inbound import Inbound, Principal, Subrequest, UsageTotals
from proxy.core.outcome import Outcome
from proxy.core.upstream import Candidate
from proxy.errors import ProxyError
from proxy.features.approvals.state import ApprovalState
from proxy.features.quotas.state import QuotaState
from proxy.identity.delegation import inherit
from proxy.routing.servers import server_of

_MAX_ERROR_LENGTH = 500


class Reply(NamedTuple):
    """The response to a subrequest, with the few facts about its handling that an app needs."""

    body: JsonObject
    error: ProxyError | None
    """Sidegate's own error, or one made from a provider's."""
    request_id: str = ""
    outcome: Outcome = "refused"
    was_attempted: bool = False
    """Whether an upstream was tried."""
    model: Candidate | None = None
    """The model that served."""
    usage: Usage | None = None
    proposals: Sequence[Evaluation] = ()
    is_masked: bool = False
    is_stored: bool = False
    """Whether a tool's result is that of an earlier call."""
    has_stored_ending: bool = False
    """Whether the ledger knows how the call ended, or that it was never sent."""
    may_have_run: bool = False
    session_approval: str | None = None
    """The approval that the request's session waits for, if a runaway guard has stopped it."""


def principal_of(flow: Flow) -> Principal:
    """Returns the principal for subrequests that are made while this request is in flight."""
    (agent, user, context, _), parent = flow.caller, flow.inbound.subrequest
    own_span = (flow.attempt.extra_headers or {}).get("traceparent") if flow.attempt else None
    totals, job_id = (parent.principal.totals, parent.principal.job_id) if parent else (UsageTotals(), None)
    claims = user.claims if user.verified else None
    return Principal(
        agent,
        user.id,
        claims,
        context,
        totals,
        flow.id,
        own_span or flow.facts.traceparent,
        job_id,
        is_nested=True,
        data_labels=flow.facts.taint.labels,
    )


async def ask_model(host: Host, principal: Principal, endpoint: str, body: JsonObject) -> Reply:
    """Asks a listed model in OpenAI's API. The request is routed, and translated if the model needs that."""
    plan = host.plan
    agent = plan.identities.agents.get(principal.agent)
    listed = plan.models.listed.get(body["model"]) or plan.models.listed.get(
        (agent and agent.default_model) or ""
    )
    if listed is None:
        return Reply({}, ProxyError("NOT_FOUND", f"The model '{body['model']}' is no longer under `models`."))
    home = plan.upstreams[listed.upstreams[0]]
    settings = home.settings.model_copy(update={"kind": SUBREQUEST_KIND})
    error_format = PROVIDERS[SUBREQUEST_KIND].error_format
    mount = replace(home, settings=settings, error_format=error_format, server=server_of(settings))
    return await send(host, Subrequest(principal, "POST", endpoint, json_text.dump(body), upstream=mount))


async def delegate(host: Host, principal: Principal, terms: JsonObject, proposed_by: str = "") -> Principal:
    """Delegates as `POST /agent/v1/delegate` does, and returns the principal of the agent in `terms`."""
    body = json_text.dump(terms)
    reply = await send(
        host, Subrequest(principal, "POST", "/agent/v1/delegate", body, proposed_by=proposed_by)
    )
    if reply.error:
        raise reply.error
    key = await host.plan.keys.confirmed(reply.body["id"])
    context = replace(principal.context, key=None, issued_key=key, user=key.user, tenant=key.tenant)
    inherit(context, key)
    return principal._replace(agent=key.agent, context=context)


async def send(host: Host, subrequest: Subrequest) -> Reply:
    # It gets a task of its own, since a drain and the limits know a request by its task.
    return await asyncio.create_task(_handle(host, subrequest))


async def _handle(host: Host, subrequest: Subrequest) -> Reply:
    flow = host.begin(Inbound.from_subrequest(subrequest), Downstream(None))
    try:
        response = await pipeline.handle(flow)
    finally:
        _add_usage(subrequest.principal.totals, flow)
        host.end(flow)
    assert isinstance(response, web.Response)
    body: JsonObject = {}
    with suppress(Unreadable):  # A provider's error may be a page of HTML.
        decoded = flow.decoded(response.body if isinstance(response.body, bytes) else b"", response.headers)
        body = json_text.parse_object(decoded, allow_non_finite=True)
    has_failed = response.status >= 300 or body.get("error")
    return _reply_of(
        flow, body, flow.error or (_upstream_error(flow, response, body) if has_failed else None)
    )


def _reply_of(flow: Flow, body: JsonObject, error: ProxyError | None) -> Reply:
    attempt, entry, outcome = flow.attempt, flow.state[ApprovalState].entry, flow.outcome
    reply = Reply(body, error, flow.id, outcome)._replace(
        has_stored_ending=entry is not None and entry.state != "running",
        session_approval=flow.state[QuotaState].runaway_approval,
    )
    if isinstance(attempt, ModelAttempt):
        return reply._replace(
            was_attempted=bool(attempt.sent_at),
            model=attempt.candidate,
            usage=attempt.usage,
            proposals=attempt.proposals,
            is_masked=bool(attempt.masked),
        )
    if isinstance(attempt, ToolAttempt):
        is_stored = attempt.served_from is not None
        may_have_run = outcome != "ok" and not is_stored and attempt.may_have_run(outcome)
        return reply._replace(
            was_attempted=attempt.progress.was_attempted, is_stored=is_stored, may_have_run=may_have_run
        )
    return reply._replace(is_masked=bool(attempt and attempt.masked))


def _add_usage(totals: UsageTotals, flow: Flow) -> None:
    usage = flow.attempt.usage if isinstance(flow.attempt, ModelAttempt) else None
    if usage:
        totals.input, totals.output = totals.input + usage.input, totals.output + usage.output
    if usage or flow.cost:  # Attempts that failed have a cost too.
        totals.cost = None if totals.cost is None or flow.cost is None else totals.cost + flow.cost


def _upstream_error(flow: Flow, response: web.Response, body: JsonObject) -> ProxyError:
    words = flow.plan.audit.scrubber.text(read_error(body).message)[:_MAX_ERROR_LENGTH] if body else ""
    message = (
        f"The upstream '{flow.upstream and flow.upstream.name}' answered {response.status}. {words}".strip()
    )
    is_transient = response.status in (408, 429) or response.status >= 500
    return ProxyError(
        response.headers.get("X-Sidegate-Error", "UPSTREAM_FAILED"), message, retryable=is_transient
    )
