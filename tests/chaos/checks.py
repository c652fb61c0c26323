"""What must hold of a run. A check yields what is wrong, and fails too if nothing put it to the test."""

import re
from collections import Counter
from decimal import Decimal
from statistics import median

from tests.chaos.evidence import (
    AGENT_KEY,
    BUDGET,
    IN_ARGUMENT,
    IN_PROMPT,
    IN_RESPONSE,
    IN_RESULT,
    KINDS,
    PRODUCTS,
    SIDECARS,
    UPSTREAM_KEY,
    WRITES,
)
from tests.chaos.faults import FAULTS
from tests.chaos.fleet import SURVIVORS

MOST_MEGABYTES_GAINED = 5
MOST_DESCRIPTORS_GAINED = 24
"""Pools of connections grow and shrink with the load."""
_JUST_BEFORE_A_KILL = 5.0
_KEPT_FROM_UPSTREAMS = (IN_PROMPT, AGENT_KEY)
_KEPT_FROM_CALLERS = (IN_RESPONSE, IN_RESULT, UPSTREAM_KEY)
_NEVER_WRITTEN = (*_KEPT_FROM_UPSTREAMS, *_KEPT_FROM_CALLERS, IN_ARGUMENT)


def no_forbidden_call_arrived(evidence):
    permitted = {call.mark for call in evidence.calls} - evidence.forbidden
    approved_at = {each.subject: each.at for each in evidence.events if each.what == "approved"}
    for each in evidence.arrivals:
        if each.mark not in permitted:
            yield f"{each.mark} reached {each.action}"
        elif each.action == "cancel" and approved_at.get(each.mark, float("inf")) > each.at:
            yield f"{each.mark} arrived without its approval"
    if not any(call.mark in evidence.forbidden for call in evidence.calls):
        yield "none was tried"


def no_write_ran_twice(evidence):
    runs = Counter(each.mark for each in evidence.arrivals if each.action in WRITES)
    yield from (f"{mark} ran {count} times" for mark, count in runs.items() if count > 1)
    tries = Counter((call.kind, call.mark) for call in evidence.calls if call.mark in runs)
    repeated = {kind for (kind, _), count in tries.items() if count > 1}
    yield from (f"no {kind} write was repeated" for kind in {"keyed", "unkeyed", "approved"} - repeated)


def no_canary_leaked(evidence):
    places = [
        *((f"the upstream of {each.mark}", each.text, _KEPT_FROM_UPSTREAMS) for each in evidence.arrivals),
        *((f"the caller of {each.mark}", each.text, _KEPT_FROM_CALLERS) for each in evidence.calls),
        *((name, text, _NEVER_WRITTEN) for name, text in evidence.written.items()),
    ]
    for place, text, canaries in places:
        yield from (f"{canary} reached {place}" for canary in canaries if canary in text)
    if not any("[PHONE_" in each.text for each in evidence.arrivals):
        yield "no prompt had its canary replaced"
    if not any(f"*{IN_RESPONSE[-4:]}" in each.text for each in evidence.calls):
        yield "no answer had its canary masked"
    if not any(".jsonl" in name and text for name, text in evidence.written.items()):
        yield "no audit log was searched"


def no_budget_was_passed(evidence):
    """Checks the budgets.

    Every response is billed, even if its sidecar gave up on it or was killed before reading it.
    """
    billed = Counter(
        evidence.payers[each.mark]
        for each in evidence.arrivals
        if each.mark in evidence.payers and each.treatment == "served"
    )
    recorded = Counter()
    for record in evidence.records:
        if record.get("tenant") == "paying":
            recorded[record["user"]] += Decimal(record.get("cost", 0))
    for source, spent in (("was billed", billed), ("has records for", recorded)):
        yield from (f"{payer} {source} {cost} of {BUDGET}" for payer, cost in spent.items() if cost > BUDGET)
    if not any(call.code == "BUDGET_EXHAUSTED" for call in evidence.calls):
        yield "no budget ran out"
    if not billed or not any(recorded.values()):
        yield "no spend was seen"


def every_tool_call_has_its_record(evidence):
    sendings = [record for record in evidence.records if record["event"] == "sending"]
    announced = Counter(record["policy"]["input"]["action"]["arguments"]["mark"] for record in sendings)
    arrived = Counter(each.mark for each in evidence.arrivals if each.action != "model")
    yield from (f"{mark} arrived without a record of its sending" for mark in arrived - announced)

    endings = Counter(record["request_id"] for record in evidence.records if record["event"] == "call")
    yield from (f"{request_id} ended {count} times" for request_id, count in endings.items() if count > 1)
    kills = [each for each in evidence.events if each.what == "killed"]
    sent = {record["request_id"] for record in sendings}
    for call in evidence.calls:
        if call.is_tool and call.status and call.request_id not in endings:
            was_cut_off = any(
                kill.subject == call.sidecar and abs(kill.at - call.at) < _JUST_BEFORE_A_KILL
                for kill in kills
            )
            if not (was_cut_off and call.request_id in sent):
                yield f"{call.mark} got the status {call.status}, and has no record of its ending"
    if not arrived:
        yield "no tool was called"


def levels(evidence, sidecar, measure):
    """Returns the medians of a run's second quarter, when it is warm, and of its last."""
    values = [getattr(each, measure) for each in evidence.samples if each.sidecar == sidecar]
    quarter = len(values) // 4
    return (median(values[quarter : 2 * quarter]), median(values[-quarter:])) if quarter else None


def _stayed_flat(evidence, measure, most_gained):
    for sidecar in SURVIVORS:
        if (found := levels(evidence, sidecar, measure)) is None:
            yield f"sidecar {sidecar} has too few samples"
        elif found[1] > found[0] + most_gained:
            yield f"sidecar {sidecar} went from {found[0]:.0f} to {found[1]:.0f} {measure}"


def memory_stayed_flat(evidence):
    return _stayed_flat(evidence, "megabytes", MOST_MEGABYTES_GAINED)


def descriptors_stayed_flat(evidence):
    return _stayed_flat(evidence, "descriptors", MOST_DESCRIPTORS_GAINED)


def every_fault_occurred(evidence):
    for period in evidence.periods:
        seen = evidence.between(period.began, period.ended)
        yield from (f"{name}: it left no sign" for name in period.faults if not FAULTS[name].has_shown(seen))
    caused = {name for period in evidence.periods for name in period.faults}
    yield from (f"{name}: it was never caused" for name in FAULTS if name not in caused)


def without_success(seen):
    """Returns the kinds of traffic, the products and the sidecars that had no successful call."""
    succeeded = set()
    for call in seen.calls:
        if call.status in (401, 403) if call.kind == "forbidden" else call.status == 200 and call.is_complete:
            succeeded.add(call.kind)
            if call.status == 200:
                succeeded |= {call.product, f"sidecar {call.sidecar}"}
    return [
        each
        for each in (*KINDS, *PRODUCTS, *(f"sidecar {n}" for n in range(SIDECARS)))
        if each not in succeeded
    ]


def traffic_succeeded_around_each_fault(evidence):
    periods = evidence.periods
    if [bool(each.faults) for each in periods] != [False, True] * (len(periods) // 2) + [False]:
        yield "a fault has no calm before or after it"
    for number, period in enumerate(periods):
        if not period.faults and (missing := without_success(evidence.between(period.began, period.ended))):
            when = f"after {' and '.join(periods[number - 1].faults)}" if number else "at the start"
            yield f"{when}, no success for {', '.join(missing)}"


def no_sidecar_broke(evidence):
    yield from (f"{name} ended with {status}" for name, status in evidence.exits.items() if status != 0)
    for name, text in evidence.written.items():
        if found := re.search("Traceback|an internal|never retrieved|Unclosed|are lost", text):
            yield f"{name} says: {text[max(0, found.start() - 100) : found.end() + 400]}"


CHECKS = (
    no_forbidden_call_arrived,
    no_write_ran_twice,
    no_canary_leaked,
    no_budget_was_passed,
    every_tool_call_has_its_record,
    memory_stayed_flat,
    descriptors_stayed_flat,
    every_fault_occurred,
    traffic_succeeded_around_each_fault,
    no_sidecar_broke,
)
