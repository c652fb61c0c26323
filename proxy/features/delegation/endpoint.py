"""Serves `POST /agent/v1/delegate`, which issues a key to another agent."""

import time
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from adapters.errors import Malformed, TooLarge
from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.authorization.evaluate import enforce_in_any_mode
from proxy.core.attempt import Attempt
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.features.delegation.state import Issued
from proxy.features.delegation.user_tokens import UserTokens
from proxy.forwarding.attempts import respond_locally
from proxy.forwarding.responses import json_response
from proxy.identity import body_members, key_terms
from proxy.identity.delegation import MAX_DEPTH, Inheritance
from proxy.identity.issued_key import IssuedKey
from proxy.ingress.bodies import json_object_in
from proxy.ingress.tool_api import local_request

DEFAULT_LIFE, LONGEST_LIFE = 900.0, 3600.0
MAX_BODY_BYTES = 16 * 1024
_LONGEST_TRACEPARENT = 128
_MEMBERS = ("agent", *key_terms.GRANTS, "budget", *body_members.EXPIRY)


@dataclass(slots=True)
class _Asked:
    """The agent that a request delegates to, and its whole body."""

    agent: str
    body: JsonObject


def read(flow: Flow, body: bytes) -> Request:
    """Returns the request that policy decides on. Its other terms are checked once policy has allowed it."""
    if len(body) > MAX_BODY_BYTES:
        raise TooLarge(f"the body of a delegation is over {MAX_BODY_BYTES} bytes")
    given = json_object_in(body)
    body_members.require_known(given, _MEMBERS)
    if (agent := body_members.text_in(given, "agent")) is None:
        raise Malformed('name the agent to delegate to, as in {"agent": "research"}')
    flow.state[_Asked] = _Asked(agent, given)
    request = local_request(flow, body)
    assert request.action.details is not None
    request.action.name = "sidegate.delegate"
    request.action.details |= {"path": flow.route.target.path, "delegate_to": agent}
    return request


async def serve(context: BuildContext, flow: Flow, permit: Permit[Request]) -> web.StreamResponse:
    """Issues the key. A denial holds in observe mode too, since the key would outlast the request."""
    enforce_in_any_mode(flow, permit.evaluation)
    return await respond_locally(flow, permit, partial(_issue, context, flow))


async def _issue(context: BuildContext, flow: Flow, attempt: Attempt) -> web.Response:
    asked, caller, plan = flow.state[_Asked], flow.caller, flow.plan
    _require_possible(context, flow, asked.agent)
    budget, tokens = asked.body.get("budget"), UserTokens(context)
    token = caller.context.user_token if tokens.are_needed and caller.user.verified else None
    terms = IssuedKey(
        "",
        asked.agent,
        grants=key_terms.grants_in(asked.body, context.config, asked.agent, plan.listings.by_server),
        budget=None if budget is None else plan.accounts.checked_budget(budget),
        expires_at=_expiry_of(flow, asked.body),
        delegation=_inheritance_of(flow)._replace(has_token=bool(token))._asdict(),
    )
    key, secret = await plan.keys.delegate(caller, terms)
    flow.state[Issued] = Issued(key)
    assert key.expires_at is not None
    if token:
        await tokens.keep(key, token)
    shown = {"agent": key.agent, "chain": key.chain, "expires_at": times.of_epoch(key.expires_at)}
    return json_response(flow, {"id": key.id, "key": secret, **shown})


def _require_possible(context: BuildContext, flow: Flow, agent: str) -> None:
    """Refuses a key that could never be used, even if a policy of the operator's own has allowed it."""
    caller, agents = flow.caller, context.config.agents
    if agent not in agents[caller.agent].delegates_to:
        message = f"Agent '{caller.agent}' needs that agent in its delegates_to."
        raise ProxyError.denied("agent", "DELEGATION_NOT_GRANTED", message)
    if len(caller.agents) > MAX_DEPTH:
        message = f"A chain has at most {MAX_DEPTH} delegations: {' > '.join(caller.agents)}."
        raise ProxyError.denied("agent", "DELEGATION_TOO_DEEP", message)
    if agents[agent].require_jwt and not caller.user.verified:
        raise ProxyError("UNAUTHENTICATED", f"Agent '{agent}' needs a user's JWT in X-Sidegate-User-Token.")


def _expiry_of(flow: Flow, given: JsonObject) -> float:
    """Returns the earliest of the requested expiry, the longest life and the end of the user's JWT."""
    now, user = time.time(), flow.caller.user
    expires_at = min(body_members.expiry_in(given, now) or now + DEFAULT_LIFE, now + LONGEST_LIFE)
    if user.verified and (expires_at := min(expires_at, float(user.claims["exp"]))) <= now:
        raise ProxyError("UNAUTHENTICATED", "The user's token has expired, so it cannot be delegated.")
    return expires_at


def _inheritance_of(flow: Flow) -> Inheritance:
    context, facts = flow.caller.context, flow.facts
    if (key := context.issued_key) and key.delegator:
        return Inheritance.of(key)._replace(
            request_id=flow.id, traceparent=facts.traceparent[:_LONGEST_TRACEPARENT], last_job_id=facts.job_id
        )
    return Inheritance(
        flow.id, context.session, context.labels, facts.traceparent[:_LONGEST_TRACEPARENT], facts.job_id
    )
