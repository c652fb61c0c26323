"""Rules about earlier calls, seeded sequences that meet them, and a product that makes those calls."""

import json
import random

from tests.support import endpoints
from tests.support.endpoints import ENDPOINTS
from tests.support.model_responses import Reply
from tests.support.sidecar import CHAT, merged, prompt

RULES = """package sidegate

deny contains {"code": "OVER_CAP"} if input.context.totals.refunded > 500

deny contains {"code": "ASKED_TOO_OFTEN"} if input.context.totals.asked > 2

confirm_reasons contains reason if {
	input.context.totals.credited > 500
	reason := {"code": "MUCH_CREDIT", "message": "Over 500 a day."}
}

deny contains {"code": "NOT_LOOKED_UP"} if {
	input.action.name == "crm.pay"
	input.action.stage != "offer"
	not _looked_up
}

_looked_up if {
	some call in input.context.history
	call.result.account == input.action.arguments.account
}

deny contains {"code": "AFTER_A_REFUND"} if {
	input.action.name == "crm.close"
	"crm.refund" in input.context.tools_used
}
"""
_AMOUNT = {"properties": {"amount": {"type": "number", "minimum": -1}, "note": {"type": "string"}}}
_STATUSES = {"declined": 422, "failed": 500}
_ENDPOINTS = [ENDPOINTS[each] for each in ("mount", "tool API to HTTP", "own MCP 2025 to HTTP")]


def plain_configuration(url):
    """Returns a configuration with the tools, and with nothing about earlier calls."""
    read = {"permission": "read_only"}
    tools = {"refund": {"parameters": _AMOUNT}, "credit": {}, "pay": {}, "close": {}, "mail": {}}
    config = endpoints.tools_configuration(
        url,
        tools | {"look": read | {"audit": "full"}, "salary": read},
        idempotency={"duplicate_window": "0s"},
        models={name: {"upstream": "openai"} for name in ("small", "small-dear")},
    )
    config["tools"]["stock"] = read
    return config


def configuration(url, **policy):
    def summing(tool):
        return {"only": {"tool": tool}, "sum": "amount", "per": ["user"]}

    return merged(
        plain_configuration(url),
        {
            "policy": {"timeout": "20s", **policy},
            "totals": {
                "refunded": summing("crm.refund"),
                "credited": summing("crm.credit"),
                "asked": {"only": {"model": "small-dear"}, "per": ["user"]},
            },
            "tools": {
                "crm.look": {"remember": {"arguments": ["order"], "result": ["account"]}},
                "crm.salary": {"data_labels": ["hr"]},
                "stock": {"data_labels": ["hr"]},
                "crm.mail": {"refuse_labels": ["hr"]},
            },
        },
    )


def seeded(seed, length, *, is_replayable=False):
    """Returns steps of one user, in and out of sessions.

    If they are `is_replayable`, nothing in them depends on an approval or on what a product was given.
    """
    draw, steps = random.Random(seed), []

    def account():
        return {"account": draw.choice("AB")}

    def refund():
        return {
            "tool": "crm.refund",
            "arguments": {"amount": draw.choice([0.1, 0.2, 120, 120, 260, 499, -1])},
        }

    def outcome():
        return {"outcome": draw.choice(["ok", "ok", "ok", "declined", "failed"])}

    def credit():  # An identical call would get the earlier one's approval.
        arguments = {"amount": 300, "line": len(steps)}
        return [{"tool": "crm.credit", "arguments": arguments, "approved": draw.random() < 0.5}]

    kinds = [
        lambda: [refund() | outcome()],
        lambda: [(call := refund()) | {"stage": "propose"}, call],
        lambda: [{"tool": "crm.look", "arguments": {"order": "7"}, "result": account()} | outcome()],
        lambda: [{"tool": "crm.pay", "arguments": account()}],
        lambda: [
            {"tool": draw.choice(["crm.mail", "crm.close"]), "stage": draw.choice(["propose", "execute"])}
        ],
        lambda: [{"tool": draw.choice(["crm.salary", "stock", "crm.mail", "crm.mail"])}],
        lambda: [{"model": "small-dear"}],
    ]
    if not is_replayable:
        kinds.append(credit)
    while len(steps) < length:
        caller = {"user": "user-" + "".join(chr(ord("a") + int(each)) for each in str(seed))}
        caller |= draw.choice([{}, {"session": "one"}, {"session": "one"}, {"session": "two"}])
        steps += [each | caller for each in draw.choice(kinds)()]
    return [each | {"conversation": []} for each in steps] if is_replayable else steps


def make(sidecars, upstream, steps):
    """Makes each step's call, at the sidecars and endpoints in turn. Returns the record of each."""
    records, conversations = [], {}
    for position, step in enumerate(steps):
        sidecar = sidecars[position % len(sidecars)]
        named = {"X-Sidegate-User": step.get("user"), "X-Sidegate-Session": step.get("session")}
        headers = {name: each for name, each in named.items() if each}
        if "model" in step or step.get("stage") == "propose" or step["tool"] == "stock":
            shown = step.get("conversation", conversations.setdefault(tuple(named.values()), []))
            records.append(_ask(sidecar, upstream, step, headers, [*shown]))
            if "conversation" not in step and any(each["allow"] for each in records[-1].get("proposals", ())):
                shown.append(step["tool"])
        else:
            records.append(_call(sidecar, upstream, step, headers, _ENDPOINTS[position % len(_ENDPOINTS)]))
    return records


def _ask(sidecar, upstream, step, headers, shown):
    calls = [(step["tool"].replace(".", "_"), step.get("arguments", {}))] if "tool" in step else []
    upstream.responds(lambda each: each.reply(Reply([] if calls else ["Hi"], calls)))
    body = prompt(model=step.get("model", "small"))
    for number, name in enumerate(shown):
        function = {"name": name.replace(".", "_"), "arguments": "{}"}
        body["messages"] += [
            {
                "role": "assistant",
                "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": f"c{number}", "content": "Done."},
        ]
    return sidecar.record(sidecar.post(CHAT, body, headers))


def _call(sidecar, upstream, step, headers, endpoint):
    upstream.sends(json.dumps(step.get("result", {})).encode(), _STATUSES.get(step.get("outcome"), 200))
    request = endpoint.request(step["tool"].removeprefix("crm."), step.get("arguments", {}), headers)
    record = sidecar.record(sidecar.post(*request))
    if approval := record.get("approval_id"):
        endpoints.decide(sidecar, approval, "approve" if step["approved"] else "reject")
        if step["approved"]:
            sidecar.record(sidecar.post(*request))
    return record


def decision_in(record):
    """Returns what the record has of a step, in the shape that `testing.play` gives it."""
    decided = (record.get("proposals") or [record["policy"]])[0]
    context = record["policy"]["input"]["context"]
    verdict = "refused" if not decided["allow"] else "held" if decided.get("confirm") else "allowed"
    return {
        "verdict": verdict,
        "codes": sorted(
            {each["code"] for each in decided["confirm_reasons" if verdict == "held" else "reasons"]}
        ),
        "totals": (decided if record.get("proposals") else context).get("totals", {}),
        **{name: context[name] for name in ("data_labels", "tools_used", "steps", "failures")},
    }
