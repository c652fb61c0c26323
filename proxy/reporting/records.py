"""Puts a request's audit records together, and writes them."""

import time
from typing import NamedTuple

import orjson

from adapters.json_text import JsonObject
from proxy.core.decisions import Evaluation
from proxy.core.flow import Flow
from proxy.core.outcome import Outcome
from proxy.core.record import Record, trace_id_of
from proxy.core.state import State
from proxy.detection.scrubber import REDACTED
from proxy.errors import ProxyError
from proxy.identity import key_users
from proxy.identity.delegation import Inheritance
from proxy.identity.issued_key import IssuedKey
from proxy.reporting.endings import add_ending, may_hold_a_sensitive_path
from proxy.reporting.reasons import policy_field, recorded_name_of
from proxy.reporting.scrubbing import record_scrubber

_MAX_PATH_LENGTH = 512
_LARGEST_CACHED = 2048


def audit_unavailable() -> ProxyError:
    return ProxyError("AUDIT_UNAVAILABLE", "The audit log cannot be written, so the call is refused.")


def require_audit_log(flow: Flow) -> None:
    if not flow.plan.audit.log.healthy:
        raise audit_unavailable()


def record_sending(flow: Flow) -> None:
    """Records that a request is about to leave, so that a crash cannot hide that it did."""
    if not flow.plan.audit.log.append(_encoded(flow, Record({"event": "sending"}, {})), keep=False):
        raise audit_unavailable()


def record_ending(flow: Flow, outcome: Outcome) -> None:
    duration = round((time.monotonic() - flow.inbound.started) * 1000, 1)
    record = Record({"event": "call", "outcome": outcome, "status": flow.status, "duration_ms": duration}, {})
    add_ending(flow, outcome, record)
    for on_record in flow.hooks.on_record:
        on_record(flow, record)
    flow.plan.audit.log.append_soon(_encoded(flow, record))


def _encoded(flow: Flow, record: Record) -> bytes:
    """Returns the members of a record as JSON, with those that every record of a request has."""
    plan, caller, action, upstream, facts = flow.plan, flow.caller, flow.action, flow.upstream, flow.facts
    trusted = record.trusted
    trusted |= {
        "request_id": flow.id,
        "trace_id": trace_id_of(facts.traceparent),
        "agent": caller.agent or None,
        "verified": caller.user.verified,
        "kind": action and action.kind,
        "upstream": upstream.name if upstream else action and action.upstream,  # Sidegate may answer for it.
        "config_revision": plan.audit.revision,
        "policy_revision": plan.engine.revision,
    }
    if subrequest := flow.inbound.subrequest:
        trusted["made_for"] = subrequest.principal.request_id
    elif child := flow.inbound.child:
        trusted["made_for"] = child.parent_id
    if key := caller.context.issued_key:
        trusted |= fields_of_key(key)
    if facts.job_id:
        trusted.setdefault("turn_id", facts.job_id)
    if flow.memo is not None:
        scrubbed = _scrubbed_for_a_model(flow, flow.memo, record.untrusted)
    elif flow.tool:
        scrubbed = _scrubbed_for_a_tool(flow, record)
    else:
        scrubbed = record_scrubber(flow).json(_common_fields(flow) | record.untrusted)[1:-1]
    return b"%b,%b" % (orjson.dumps(trusted)[1:-1], scrubbed)


def fields_of_key(key: IssuedKey) -> JsonObject:
    """Returns the fields that name a call's issued key and what it fixes and where it came from."""
    fields = {"key_id": key.id} | key_users.recorded_terms(key)
    if key.delegator is None:
        return fields
    return fields | {"agent_chain": key.chain, "delegated_by": Inheritance.of(key).request_id}


class _Scrubbed(NamedTuple):
    """The scrubbed part of a record, kept for the next record that says the same."""

    evaluation: Evaluation | None
    untrusted: JsonObject
    members: bytes


def _scrubbed_for_a_model(flow: Flow, memo: State, untrusted: JsonObject) -> bytes:
    """Returns the scrubbed members, cached for one caller and model while the decision stays the same."""
    evaluation, known = flow.decisions.evaluation, memo.get(_Scrubbed)
    # A tool's evaluation has no document, so nothing would show that the session or the labels differ.
    is_plain = evaluation and evaluation.document and not flow.facts.names and "proposals" not in untrusted
    if is_plain and known and _is_same(known.evaluation, evaluation) and known.untrusted == untrusted:
        return known.members
    members = record_scrubber(flow).json(_common_fields(flow) | untrusted)[1:-1]
    if is_plain and len(members) <= _LARGEST_CACHED:
        memo[_Scrubbed] = _Scrubbed(evaluation, untrusted, members)
    return members


def _is_same(one: Evaluation | None, other: Evaluation | None) -> bool:
    if one is None or other is None:
        return False
    return one is other or (
        one.document == other.document and one.original_decision is other.original_decision
    )


def _scrubbed_for_a_tool(flow: Flow, record: Record) -> bytes:
    """Returns the scrubbed members. A tool call has two records or more, which share most of them."""
    assert flow.ingress is not None
    record.trusted["door"] = flow.ingress.name
    if flow.facts.alerts:
        record.trusted["alerts"] = flow.facts.alerts
    if flow.facts.proposed_by:
        record.trusted["proposed_by"] = flow.facts.proposed_by
    for on_tool_record in flow.hooks.on_tool_record:
        on_tool_record(flow, record)
    evaluation, known = flow.decisions.evaluation, flow.state.get(_Scrubbed)
    if known is None or known.evaluation is not evaluation:
        known = flow.state[_Scrubbed] = _Scrubbed(
            evaluation, {}, _scrubbed_in_two_parts(flow, _common_fields(flow))
        )
    if not record.untrusted:
        return known.members
    return b"%b,%b" % (known.members, record_scrubber(flow).json(record.untrusted)[1:-1])


def _scrubbed_in_two_parts(flow: Flow, untrusted: JsonObject) -> bytes:
    """Returns the scrubbed members, of which a tool's arguments are scrubbed separately.

    Arguments often hold a long number, which would force a full scan of the whole record.
    """
    scrub = record_scrubber(flow).json
    action = untrusted["policy"]["input"]["action"] if "policy" in untrusted else {}
    if not (arguments := action.get("arguments")):
        return scrub(untrusted)[1:-1]
    action["arguments"] = None
    before, _, after = scrub(untrusted)[1:-1].rpartition(b'"arguments":null')
    return b'%b"arguments":%b%b' % (before, scrub(arguments), after)


def who_and_where(flow: Flow) -> JsonObject:
    """Returns the fields that name the caller and the address. They have yet to be scrubbed."""
    (_, user, context, _), name, action = flow.caller, flow.recorded_name, flow.action
    return {
        "user": name(user.id or context.user),
        "tenant": name(user.tenant or _tenant_if_refused_early(flow)),
        "session": context.session,
        "name": action and recorded_name_of(action),
        "method": flow.inbound.method,
        "path": _recorded_path(flow),
    }


def _common_fields(flow: Flow) -> JsonObject:
    fields = who_and_where(flow)
    if flow.caller.user.verified:
        fields["token_roles"] = flow.caller.user.token_roles
    if evaluation := flow.decisions.evaluation:
        fields["policy"] = policy_field(flow, evaluation)
    return fields


def _tenant_if_refused_early(flow: Flow) -> str | None:
    agent, user, context, _ = flow.caller
    if agent and context.user and not user.id:
        return flow.plan.identities.listed_tenant(agent, context.user) or context.tenant
    return context.tenant


def _recorded_path(flow: Flow) -> str | None:
    """Returns the path to record. A tool's path may hold sensitive arguments, so its template is used."""
    route, tool, upstream = flow.route, flow.tool, flow.upstream
    path = route.target.decoded_path[:_MAX_PATH_LENGTH] if route.target.path else ""
    if route.endpoint:
        return f"/{route.endpoint}{path}"
    if tool and tool.settings.request:
        return tool.settings.request.path
    if may_hold_a_sensitive_path(flow):
        return REDACTED
    return upstream.routes.without_sensitive(path, REDACTED) if path and upstream else path or None
