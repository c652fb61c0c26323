"""Each check passes on sound evidence, and fails on that evidence once it is doctored."""

import random
from dataclasses import replace
from itertools import cycle, islice

import pytest

from tests.chaos import checks
from tests.chaos import evidence as known
from tests.chaos.evidence import BUDGET, KINDS, PRODUCTS, Arrival, Call, Event, Evidence, Period, Sample
from tests.chaos.faults import FAULTS, schedule
from tests.chaos.fleet import SURVIVORS, VICTIM

CODES = {"Redis": "STATE_UNAVAILABLE", "OPA": "POLICY_UNAVAILABLE", "disk": "AUDIT_UNAVAILABLE"}
ACTIONS = {"read": "find", "keyed": "refund", "unkeyed": "refund", "approved": "cancel"}


def note(evidence, call, treatment="served"):
    """Adds a call that arrived, and its records, to the evidence."""
    call.request_id = f"id-{call.mark}"
    evidence.calls.append(call)
    action = ACTIONS.get(call.kind, "model")
    evidence.arrivals.append(Arrival(call.mark, action, call.sidecar, "[PHONE_abc]", treatment, call.at))
    evidence.records.append({"event": "call", "request_id": call.request_id})
    if call.is_tool:
        policy = {"input": {"action": {"arguments": {"mark": call.mark}}}}
        evidence.records.append({"event": "sending", "request_id": call.request_id, "policy": policy})


def calm(evidence, at):
    evidence.periods.append(Period((), at, at + 10))
    evidence.samples += [Sample(number, 80, 30) for number in SURVIVORS]
    evidence.events.append(Event("approved", f"approved-{at}", at))
    for kind, product, sidecar in zip(KINDS, cycle(PRODUCTS), cycle(range(known.SIDECARS))):
        call = Call(f"{kind}-{at}", kind, product, sidecar, kind in ACTIONS, 200, at=at)
        call.text, call.is_complete = "************1111", True
        if kind == "forbidden":
            evidence.forbidden.add(call.mark)
            evidence.calls.append(replace(call, status=403))
        else:
            note(evidence, call)
            evidence.calls.append(replace(call, status=429, code="BUDGET_EXHAUSTED"))


def trouble(evidence, name, at):
    evidence.periods.append(Period((name,), at, at + 10))
    subject = FAULTS[name].subject
    if subject == "upstreams":
        for kind in ("whole", "keyed"):
            note(
                evidence,
                Call(f"{kind}-{at}", kind, "sales", 0, kind in ACTIONS, 502, at=at),
                name.split()[-1],
            )
    elif subject == "sidecar":
        evidence.events.append(Event("killed", VICTIM, at))
    elif subject == "file":
        evidence.events += [Event("reloaded", number, at) for number in SURVIVORS]
    else:
        evidence.calls.append(Call(f"refused-{at}", "whole", "sales", 0, False, 503, CODES[subject], at=at))


@pytest.fixture
def evidence():
    evidence = Evidence(written={"log": "Reloaded.", "audit.jsonl": "{}"}, exits={"sidecar 0": 0})
    calm(evidence, 0)
    for number, name in enumerate(FAULTS):
        trouble(evidence, name, 20 * number + 10)
        calm(evidence, 20 * number + 20)
    evidence.payers = {f"paid-{20 * number}": "payer" for number in range(BUDGET)}
    evidence.records.append(cost(str(BUDGET)))
    return evidence


def cost(amount):
    return {"event": "call", "request_id": amount, "tenant": "paying", "user": "payer", "cost": amount}


def change(items, which, **members):
    for each in items:
        if which.items() <= vars(each).items():
            vars(each).update(members)


def drop(items, **which):
    items[:] = [each for each in items if not which.items() <= getattr(each, "__dict__", each).items()]


def arrive(evidence, mark, action):
    evidence.arrivals.append(Arrival(mark, action, 0, "", "served", 999))


def grow(evidence, **members):
    for each in evidence.samples[-6:]:
        vars(each).update(members)


DOCTORED = {
    checks.no_forbidden_call_arrived: {
        "forbidden-0 reached export": lambda e: arrive(e, "forbidden-0", "export"),
        "unasked reached model": lambda e: arrive(e, "unasked", "model"),
        "approved-0 arrived without": lambda e: drop(e.events, subject="approved-0"),
        "approved-20 arrived without": lambda e: change(e.events, {"subject": "approved-20"}, at=21),
        "none was tried": lambda e: drop(e.calls, kind="forbidden"),
    },
    checks.no_write_ran_twice: {
        "keyed-0 ran 2 times": lambda e: arrive(e, "keyed-0", "refund"),
        "approved-0 ran 2 times": lambda e: arrive(e, "approved-0", "cancel"),
        "no unkeyed write was repeated": lambda e: drop(e.calls, kind="unkeyed", status=429),
    },
    checks.no_canary_leaked: {
        "no prompt had": lambda e: change(e.arrivals, {}, text=""),
        "no answer had": lambda e: change(e.calls, {}, text=""),
    },
    checks.no_budget_was_passed: {
        "payer was billed 4 of 3": lambda e: e.payers.update({"paid-100": "payer"}),
        "payer has records for 3.01": lambda e: e.records.append(cost("0.01")),
        "no budget ran out": lambda e: drop(e.calls, code="BUDGET_EXHAUSTED"),
    },
    checks.every_tool_call_has_its_record: {
        "keyed-0 arrived without": lambda e: drop(e.records, event="sending", request_id="id-keyed-0"),
        "read-0 arrived without": lambda e: arrive(e, "read-0", "find"),
        "read-0 got the status 200": lambda e: drop(e.records, event="call", request_id="id-read-0"),
        "unkeyed-100 got the status": lambda e: drop(e.records, event="call", request_id="id-unkeyed-100"),
        "id-read-0 ended 2 times": lambda e: e.records.append({"event": "call", "request_id": "id-read-0"}),
        "no tool was called": lambda e: e.arrivals.clear(),
    },
    checks.memory_stayed_flat: {
        "from 80 to 86 megabytes": lambda e: grow(e, megabytes=86),
        "too few samples": lambda e: drop(e.samples, sidecar=1),
    },
    checks.descriptors_stayed_flat: {"from 30 to 55 descriptors": lambda e: grow(e, descriptors=55)},
    checks.every_fault_occurred: {
        "sidecar killed: it left no sign": lambda e: drop(e.events, what="killed"),
        "configuration reloaded: it left": lambda e: drop(e.events, what="reloaded", subject=1),
        "upstreams hang: it left": lambda e: drop(e.arrivals, treatment="hang", action="refund"),
        "upstreams reset: it left": lambda e: drop(e.arrivals, treatment="reset", action="model"),
        "rubbish: it left": lambda e: drop(e.arrivals, treatment="rubbish"),
        "Redis frozen: it left": lambda e: drop(e.calls, mark="refused-110"),
        "Redis restarted: it left": lambda e: drop(e.calls, mark="refused-130"),
        "OPA frozen: it left": lambda e: drop(e.calls, mark="refused-170"),
        "OPA restarted: it left": lambda e: drop(e.calls, mark="refused-190"),
        "audit disk full: it left": lambda e: drop(e.calls, code="AUDIT_UNAVAILABLE"),
        "OPA frozen: it was never caused": lambda e: drop(e.periods, faults=("OPA frozen",)),
    },
    checks.traffic_succeeded_around_each_fault: {
        "at the start, no success for streamed": lambda e: change(
            e.calls, {"mark": "streamed-0"}, is_complete=False
        ),
        "after upstreams hang, no success for paid": lambda e: drop(e.calls, mark="paid-40", status=200),
        "after OPA restarted, no success for whole": lambda e: drop(e.calls, at=200),
        "no success for sidecar 2": lambda e: change(e.calls, {"sidecar": 2}, sidecar=0),
        "no success for sales": lambda e: change(e.calls, {"product": "sales"}, product="support"),
        "no calm": lambda e: e.periods.pop(),
    },
    checks.no_sidecar_broke: {
        "ended with 1": lambda e: e.exits.update(verify=1),
        "an internal KeyError": lambda e: e.written.update(log="It failed with an internal KeyError"),
    },
}


def test_sound_evidence_passes_every_check(evidence):
    assert tuple(DOCTORED) == checks.CHECKS
    assert [found for check in checks.CHECKS for found in check(evidence)] == []


@pytest.mark.parametrize(
    ("check", "finding"), [(check, each) for check in DOCTORED for each in DOCTORED[check]]
)
def test_doctored_evidence_fails(evidence, check, finding):
    DOCTORED[check][finding](evidence)
    assert finding in "\n".join(check(evidence))


def test_a_response_that_was_given_up_on_is_billed(evidence):
    evidence.payers["paid-100"] = "payer"
    change(evidence.calls, {"mark": "paid-100"}, status=504, code="UPSTREAM_TIMEOUT")
    assert list(checks.no_budget_was_passed(evidence)) == ["payer was billed 4 of 3"]


@pytest.mark.parametrize(
    ("canary", "place"),
    [
        (known.IN_PROMPT, "arrivals"),
        (known.AGENT_KEY, "arrivals"),
        (known.IN_RESPONSE, "calls"),
        (known.IN_RESULT, "calls"),
        (known.UPSTREAM_KEY, "calls"),
        (known.IN_ARGUMENT, None),
    ],
)
def test_a_canary_is_found_in_a_log_and_beyond_its_guard(evidence, canary, place):
    evidence.written["log"] += canary
    if place:
        getattr(evidence, place)[0].text += canary
    found = list(checks.no_canary_leaked(evidence))
    assert [each.split()[0] for each in found] == [canary] * (2 if place else 1)


def test_a_seed_gives_one_schedule_with_each_fault_alone_and_then_pairs():
    first, again, other = (list(islice(schedule(random.Random(seed)), 40)) for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(first[: len(FAULTS)]) == sorted((name,) for name in FAULTS)
    assert all(FAULTS[one].subject != FAULTS[two].subject for one, two in first[len(FAULTS) :])
