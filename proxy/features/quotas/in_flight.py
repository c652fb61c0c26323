"""Journals each attempt at a model before it is sent, so that a crash hides neither the call nor its cost."""

import time
from collections.abc import Hashable
from typing import NamedTuple

import orjson

from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.record import trace_id_of
from proxy.features.quotas import usage_estimates
from proxy.features.quotas.billing import Billing
from proxy.features.quotas.state import Charge
from proxy.features.quotas.store.base import QuotaStore
from proxy.reporting.records import fields_of_key, who_and_where


class _Identity(NamedTuple):
    """The scrubbed fields that say who asked which model, kept for the caller's next request."""

    key: Hashable
    members: bytes


def journal_attempt(
    store: QuotaStore, billing: Billing, flow: Flow, attempt: ModelAttempt, charge: Charge
) -> None:
    """Writes the entry from which `recovery` bills and records the attempt if this process is killed."""
    cost, tokens, reserved = flow.cost, None, None
    wire = attempt.request.format
    if charge.reservation and (wire.purpose in ("generate", "embed", "cache") or wire.is_metered):
        usage = usage_estimates.usage_if_lost(attempt, charge, billing.prices)
        estimate = billing.bill_for(flow, attempt, charge, usage)
        tokens, reserved = (usage.input, usage.output, *(usage.units or ())), (charge.reservation, estimate)
        cost = (cost or 0) + estimate.totals.cost if charge.price else cost
    own = orjson.dumps(
        (time.time(), trace_id_of(flow.facts.traceparent), tokens, cost if cost is None else str(cost))
    )
    store.note_call(flow.id, b"[%b,{%b}]" % (own, _identity(flow, attempt)), reserved)


def _identity(flow: Flow, attempt: ModelAttempt) -> bytes:
    assert flow.memo is not None
    caller, action, plan = flow.caller, attempt.evaluation.action, flow.plan
    key = caller.context.session, action.name, attempt.upstream, caller.context.issued_key
    if (known := flow.memo.get(_Identity)) is None or known.key != key:
        trusted = {
            "agent": caller.agent,
            "verified": caller.user.verified,
            "kind": action.kind,
            "upstream": attempt.upstream.name,
            "format": attempt.request.format.name,
            "stream": attempt.request.summary.stream,
            "config_revision": plan.audit.revision,
            "policy_revision": plan.engine.revision,
        }
        if issued := caller.context.issued_key:
            trusted |= fields_of_key(issued)
        members = orjson.dumps(trusted)[1:-1], flow.scrubber.json(who_and_where(flow))[1:-1]
        known = flow.memo[_Identity] = _Identity(key, b",".join(members))
    return known.members
