"""Observe mode: what would be done to a call is noted, and the call goes on."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal
from urllib.parse import parse_qsl

from adapters import http_arguments, json_schema
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.call import Call, Judged, Spared
from proxy.errors import ProxyError
from proxy.policy.decision import ByDirection, Decision
from proxy.policy.inputs import Action
from proxy.runtime import Runtime
from proxy.simulation.questions import OTHER_ARGUMENTS
from proxy.stages import approvers
from proxy.tools.arguments import Spare

MAX_SPARED = 128
_MAX_ARGUMENTS = 128
_WORD = re.compile(r"[^\W\d][\w-]{0,47}")

Refusing = Literal["refuse", "hide", "remove"]


def eased(runtime: Runtime, judged: Judged, agent: str = "") -> Judged:
    """Leaves in force only what keeps a value from an upstream, since that cannot be made good later."""
    action, said = judged.action, judged.decision
    is_to_a_provider = action.kind != "tool" and (action.details or {}).get("upstream_kind") != "mcp"
    binding = ("BARRED_CONTENT", "BLOCKED_CONTENT") if is_to_a_provider else ("BARRED_CONTENT",)
    reasons = [each for each in said.reasons if each["code"] in binding]
    treatments: ByDirection = {
        direction: {
            kind: each
            if direction == "to_upstream" or (direction == "tool_arguments" and kind in action.barred)
            else "record"
            for kind, each in kinds.items()
        }
        for direction, kinds in said.treatments_beside(runtime.protection_of(agent).treatments).items()
    }
    return replace(
        judged, decision=Decision(not reasons, reasons, treatments, said.fields or ()), waived=said
    )


def guards_what_reaches(call: Call) -> bool:
    """An uninspected request would be a way around what holds in observe mode too."""
    settings = call.upstream.settings
    outgoing = call.protection.treatments.get("to_upstream", {}).values()
    return bool(settings.barred) or (settings.is_provider and any(each != "record" for each in outgoing))


def note(call: Call, spared: Spared) -> None:
    if len(call.spared) < MAX_SPARED and spared not in call.spared:
        call.spared = [*call.spared, spared]


def note_verdict(call: Call, judged: Judged, would: Refusing) -> None:
    if not judged.decision.allow:
        return
    if not judged.said.allow:
        note(call, Spared(would, judged.said.reasons, judged.action))
    elif judged.said.confirm and (judged.action.details or {}).get("stage") != "offer":
        _note_approval(call, judged.action, would)


def _note_approval(call: Call, action: Action, would: Refusing) -> None:
    """Notes a hold, or the refusal that takes its place when nobody could approve."""
    named = action.tool.settings.approvers if action.tool else None
    if approvers.is_known(call, named):
        note(call, Spared("hold", [], action))
    elif not (call.model and action.tool and action.tool.server):  # Otherwise the tool's door refuses it.
        refusal = approvers.no_approver(f"This call to '{action.name}' needs a person's approval.", named)
        note_refusal(call, would, action, refusal)


def note_refusal(call: Call, would: Refusing, action: Action | None, refusal: ProxyError) -> None:
    reasons = refusal.reasons or [{"part": "limit", "code": refusal.code, "message": refusal.message}]
    note(call, Spared(would, reasons, action))


def sparing(call: Call, would: Refusing, action: Action | None = None) -> Spare | None:
    return partial(note_refusal, call, would, action) if call.is_observed else None


def spared_values(call: Call) -> Iterator[JsonObject]:
    """What would have been done to the values and the fields that were only counted."""
    for rule in sorted(call.withheld_fields):
        yield {"would": rule.action, "field": rule.path}
    if not (call.tally and call.judged):
        return
    said = call.judged.said.treatments_beside(call.protection.treatments)
    for (direction, kind, done), count in call.tally.items():
        if done == "record" and (would := said.get(direction, {}).get(kind, done)) != done:
            yield {"would": would, "direction": direction, "kind": kind, "count": count}


def argument_types(call: Call) -> JsonObject | None:
    """Never values: no descriptor says yet which of them are sensitive."""
    headers = call.request.headers
    try:
        body = call.decoded(call.body, headers)
        lists = {name: {"type": "array"} for name in _repeated(call.target.query)}
        given = http_arguments.gather({}, call.target.query, body, headers.get("Content-Type", ""), lists)
    except Unreadable:
        return None
    # A field without a value may be a bare token, and a key that is no word may be somebody's address.
    return {
        name
        if position < _MAX_ARGUMENTS and value != "" and _WORD.fullmatch(name)
        else OTHER_ARGUMENTS: json_schema.type_of(value)
        for position, (name, value) in enumerate(given.items())
    }


def _repeated(query: str) -> list[str]:
    counts = Counter(name for name, _ in parse_qsl(query, keep_blank_values=True))
    return [name for name, count in counts.items() if count > 1 and "[" not in name]
