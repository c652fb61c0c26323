"""Turns the records of a trace into the steps that a person reads, from the prompt to the final response.

A step has the keys `step`, `time`, `request_id`, `title`, `verdict`, `text` and `facts`, which is a table
of labelled details. A step of a delegated call also has its `agent`, and its `depth` in the tree.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from adapters.json_text import JsonObject
from proxy.audit import times
from proxy.audit.log import terms
from proxy.audit.query import wording

NO_TEXT = "not recorded; `audit.text: true` records it"


def of(records: list[JsonObject]) -> list[JsonObject]:
    """Returns the steps for a trace's records, which must be oldest first."""
    last_of_call = {each.get("request_id"): each for each in records if each["event"] in terms.CALL_EVENTS}
    shadows = {each.get("request_id"): each for each in records if each["event"] == "shadow"}
    pending_models = {name: each for name, each in last_of_call.items() if each.get("kind") == "model"}
    steps: list[JsonObject] = []
    for record in records:
        name = record.get("request_id")
        # A model call is recorded when it ends, which may be after the calls that it led to.
        for cause in (record.get("proposed_by"), record.get("call"), record.get("follows"), name):
            if model := pending_models.pop(cause, None):
                steps += _model_steps(model, shadows.get(cause, {}))
        if record["event"] == "approval":
            steps.append(_approval(record))
        elif last_of_call.get(name) is not record:
            continue
        elif type(record.get("delegated")) is dict:
            steps.append(_delegation(record))
        elif record.get("kind") != "model":
            steps.append(_execution(record, shadows.get(name, {})))
        elif _is_final(record):
            steps.append(_text(record, "answer", "Answer"))
    return list(_without_repeated_offers(_as_a_tree(steps, last_of_call)))


def _as_a_tree(steps: list[JsonObject], calls: dict[str | None, JsonObject]) -> list[JsonObject]:
    """Returns the steps with those of each delegated key straight after the delegation that made it."""
    below: dict[str | None, list[JsonObject]] = {}
    delegations = {each["request_id"] for each in steps if each["step"] == "delegation"}
    for step in steps:
        call = calls.get(step["request_id"], {})
        if type(chain := call.get("agent_chain")) is list and len(chain) > 1:
            step |= {"agent": call.get("agent"), "depth": len(chain) - 1}
        parent = call.get("delegated_by")
        below.setdefault(parent if parent in delegations else None, []).append(step)
    ordered, pending = [], below.pop(None, [])[::-1]
    while pending:
        ordered.append(step := pending.pop())
        pending += below.pop(step["request_id"], [])[::-1]
    return [*ordered, *(step for rest in below.values() for step in rest)]  # Only a changed log has a cycle.


def _without_repeated_offers(steps: list[JsonObject]) -> Iterator[JsonObject]:
    """Drops each list of offered tools that repeats the last, as it does on most turns."""
    last = None
    for step in steps:
        if step["step"] == "offered":
            before, last = last, (step["text"], step["facts"])
            if before == last:
                continue
        yield step


def _step(record: JsonObject, step: str, title: str, verdict: str = "", text: str = "") -> JsonObject:
    request_id = record.get("request_id") or record.get("call")
    shown = {"title": title, "verdict": verdict, "text": text, "facts": {}}
    return {"step": step, "time": record["time"], "request_id": request_id, **shown}


def _facts(facts: JsonObject) -> JsonObject:
    return {"facts": {label: str(text) for label, text in facts.items() if text}}


def _text(record: JsonObject, step: str, title: str) -> JsonObject:
    """Returns the step that shows the record's `prompt` or `answer` field."""
    if step in record:
        return _step(record, step, title, text=record[step])
    has_texts = "prompt" in record or "answer" in record
    return _step(record, step, title) | _facts({"text": "none" if has_texts else NO_TEXT})


def _model_steps(record: JsonObject, shadow: JsonObject) -> Iterator[JsonObject]:
    """Yields the steps of a model call: its prompt, the tools offered, the call, and its proposals."""
    began = {"time": _start_time(record)}
    if not record.get("follows"):
        yield _text(record, "prompt", f"From {record.get('user') or 'an anonymous user'}") | began
    if record.get("tools_offered") or record.get("tools_hidden"):
        yield _offered(record) | began
    requested = record.get("route", {}).get("requested")
    facts = {
        "upstream": record.get("upstream"),
        "requested": requested if requested != record.get("name") else None,
        "tokens": wording.tokens(record),
        "cost": record.get("cost"),
    }
    response = "" if _is_final(record) else record.get("answer", "")
    model = _step(record, "model", str(record.get("name")), _verdict(record), response)
    yield model | began | _facts(_outcome_facts(record, shadow) | facts)
    for each in record.get("proposals", []):
        action = each["action"]
        step = _step(
            record,
            "proposal",
            action["name"],
            wording.proposal_status(record, each),
            wording.arguments(action),
        )
        yield step | _facts({"why": wording.why(each)})


def _start_time(record: JsonObject) -> str:
    with suppress(ValueError, OverflowError):
        taken = timedelta(milliseconds=record.get("duration_ms", 0))
        return times.of_datetime(datetime.fromisoformat(record["time"]) - taken)
    return str(record["time"])


def _offered(record: JsonObject) -> JsonObject:
    offered, hidden = record.get("tools_offered", []), record.get("tools_hidden", [])
    if record.get("mode") == "observe":  # Nothing was really hidden from the model.
        offered = [*offered, *(each["name"] for each in hidden)]
        verb, how_many = "would hide", f"would hide {len(hidden)}"
    else:
        verb, how_many = "hidden", f"{len(hidden)} hidden"
    title = f"{len(offered)} {wording.plural('tool', len(offered))}" + (f", {how_many}" if hidden else "")
    step = _step(record, "offered", title, verb if hidden else "", ", ".join(offered))
    return step | _facts({f"{verb} {each['name']}": wording.why(each) or "-" for each in hidden})


def _is_final(record: JsonObject) -> bool:
    """Returns whether the product got a model response that gives it no tool to run."""
    fates = {wording.proposal_status(record, each) for each in record.get("proposals", [])}
    return record.get("outcome") in ("ok", "truncated") and fates <= {"removed", "held"}


def _verdict(record: JsonObject) -> str:
    if record.get("code") == terms.PENDING:
        return "held"
    if any(each["would"] == "refuse" for each in record.get("observed", [])):
        return "would refuse"
    return str(record.get("outcome", "unknown"))


def _outcome_facts(record: JsonObject, shadow: JsonObject) -> JsonObject:
    has_own_step = ("hide", "remove") if record.get("kind") == "model" else ()
    observed = [each for each in record.get("observed", []) if each["would"] not in has_own_step]
    return {
        "outcome": wording.timed_outcome(record),
        "why": record.get("message"),
        "would": "; ".join(map(wording.observed_action, observed)),
        "in the shadow": "; ".join(map(wording.shadow_change, shadow.get("changes", []))),
    }


def _execution(record: JsonObject, shadow: JsonObject) -> JsonObject:
    action = record.get("policy", {}).get("input", {}).get("action", {})
    title = str(record.get("name")) if record.get("kind") == "tool" else wording.call_name(record)
    result = json.dumps(record["result"], ensure_ascii=False) if "result" in record else None
    facts = {
        "not sent": record.get("served_from"),
        "result": result or ("empty" if record.get("empty") else None),
        "result flags": ", ".join(record.get("result_flags", [])),
        "result labels": ", ".join(record.get("result_labels", [])),
        "alerts": ", ".join(record.get("alerts", [])),
    }
    step = _step(record, "execution", title, _verdict(record), wording.arguments(action))
    return step | _facts(_outcome_facts(record, shadow) | facts)


def _delegation(record: JsonObject) -> JsonObject:
    key, grants = record["delegated"], record.get("delegated_grants", {})
    step = _step(record, "delegation", f"{record.get('agent')} to {key.get('agent')}", _verdict(record))
    facts = {name: each if type(each) is str else ", ".join(each) or "none" for name, each in grants.items()}
    budget = ", ".join(f"{each} {name}" for name, each in key.get("budget", {}).items() if type(each) is str)
    return step | _facts(
        {"key": key.get("key_id"), "expires": key.get("expires_at"), **facts, "budget": budget}
    )


def _approval(record: JsonObject) -> JsonObject:
    step = _step(record, "approval", wording.approval(record), record["step"], record.get("reason") or "")
    return step | _facts({"approval": record["approval_id"]})
