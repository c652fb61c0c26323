"""A call's records: what happened, and why. All that came from outside is scrubbed first."""

import re
import time
from collections.abc import Hashable
from functools import partial

import orjson

from adapters import json_text, tool_results
from adapters.formats.contract import Usage
from adapters.json_text import JsonObject
from proxy import money
from proxy.call import Call, Judged, ModelExchange, ToolUse
from proxy.detection.fields import FieldRule, Fields
from proxy.detection.scrubber import REDACTED
from proxy.errors import ProxyError
from proxy.features.transcripts import transcript
from proxy.features.transcripts.transcript import Transcript
from proxy.policy.decision import Decision
from proxy.stages import audit_why as why
from proxy.stages import in_flight, observing, shadowing
from proxy.stages.data import editors
from proxy.stages.data.record_scrubbing import scrubber_of
from proxy.stages.secret_arguments import recorded_refusal, recorded_result

_MAX_PATH_LENGTH = 512
_MAX_REMEMBERED = 2048
_LARGEST_REMEMBERED = 2048
_RARER_USAGE = ("cache_write_1h", "image_input", "image_output", "audio_input", "audio_output")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")


def unavailable() -> ProxyError:
    return ProxyError("AUDIT_UNAVAILABLE", "The audit log cannot be written, so the call is refused.")


def audit_sending(call: Call) -> None:
    """A model's call has one record, at its end. Until then the meter's journal stands in for it."""
    log = call.runtime.audit
    if not (log.healthy if call.model else log.append(_record(call, {"event": "sending"}, {}), keep=False)):
        raise unavailable()
    if model := call.model:
        model.is_journaled = True
        in_flight.note_sending(call, model, _who_and_what(call, model), _trace_id(call))


def _who_and_what(call: Call, model: ModelExchange) -> bytes:
    """Returns the members of a short record, which repeat for one caller's calls to one model."""
    runtime, user, stated, stream = call.runtime, call.user, call.stated, model.request.stream
    who = call.agent, user.id or stated.user, user.tenant or stated.tenant, user.verified, stated.session
    key = who, call.action.name, call.upstream_name, call.method, call.target.path, stream
    if (found := runtime.scrubbed.get(key)) is None:
        facts = {
            "agent": call.agent,
            "verified": user.verified,
            "kind": call.action.kind,
            "upstream": call.upstream_name,
            "format": model.format.name,
            "stream": stream,
            "config_revision": runtime.revision,
            "policy_revision": runtime.engine.revision,
        }
        assert call.judged is not None
        members = orjson.dumps(facts)[1:-1], runtime.scrubber.json(_who_and_where(call))[1:-1]
        found = call.judged.said, b",".join(members)
        _remember(call, key, found)
    return found[1]


def _trace_id(call: Call) -> str | None:
    trace = _TRACEPARENT.match(call.traceparent)
    return trace[1] if trace else None


def audit_ending(call: Call) -> None:
    facts: JsonObject = {
        "event": "call",
        "outcome": call.outcome,
        "status": call.status,
        "duration_ms": round((time.monotonic() - call.started) * 1000, 1),
    }
    told: JsonObject = {}
    if refusal := call.refusal:
        facts["code"] = refusal.code
        told["message"] = recorded_refusal(call, refusal)
        if refusal.reasons and (call.judged is None or call.judged.decision.allow):
            told["reasons"] = [{"code": each["code"]} for each in refusal.reasons]
        if _may_hold_a_sensitive_path(call):
            told["message"] = told["message"].replace(json_text.quote(call.target.decoded_path), REDACTED)
    if call.runaway_approval:
        facts["runaway_approval_id"] = call.runaway_approval
    if call.tally:
        facts["values"] = [
            {"direction": direction, "kind": kind, "action": action, "count": count}
            for (direction, kind, action), count in call.tally.items()
        ]
    if call.is_observed:
        facts["mode"] = "observe"
        if observed := [*map(partial(why.spared, call), call.spared), *observing.spared_values(call)]:
            told["observed"] = observed
        if call.argument_types is not None:
            told["argument_types"] = call.argument_types
    elif call.withheld_fields:
        told["fields"] = [each._asdict() for each in sorted(call.withheld_fields)]
    if call.aliases:
        told["aliases"] = call.aliases
    if call.listed:
        told["tools_offered"] = call.listed
    if call.hidden and not call.model:
        told["tools_hidden"] = [
            {"name": name, "reasons": each.decision.reasons} for name, each in call.hidden.items()
        ]
    if call.result_taint.flags:
        facts["result_flags"] = sorted(call.result_taint.flags)
    if call.taint.sources or call.result_taint.sources:  # Each was scrubbed when it was found.
        in_full = {each.withheld(): each for each in call.withheld_sources}
        sources = (*call.taint.sources, *call.result_taint.sources)
        facts["flag_sources"] = [in_full.get(each, each)._asdict() for each in sources]
    if model := call.model:
        facts |= {"format": model.format.name, "stream": model.request.stream}
        facts |= {"usage": model.usage and usage_record(model.usage), "masked": call.masked}
        if model.offers or model.proposals:
            told |= why.tools(call, model)
        if model.plan or model.attempts:
            told["route"] = why.route(model)
        if model.cost is not None:
            facts["cost"] = money.text(model.cost)
        if model.approvals:
            facts["approvals"] = model.approvals
        if call.upstream is not call.door:
            facts["mount"] = call.door.name
        if earlier := model.follows:
            facts |= {"follows": earlier.request_id, "origin": earlier.origin}
        if model.answer:
            facts |= _texts(call, model, model.answer)
    elif use := call.use:
        _add_ending_of_tool(call, use, facts, told)
    call.runtime.audit.append_soon(_record(call, facts, told))
    if model and model.is_journaled:
        call.runtime.meter.note_recorded(call.id)
    if call.runtime.config.policy.shadow:
        shadowing.offer(call)


def _texts(call: Call, model: ModelExchange, answer: Transcript) -> JsonObject:
    scrub = editors.text_scrubber(call)
    # Unless the analyzer has read the answer, the names in it are not known.
    is_known = not call.protection.analyzer or editors.needs_analyzer(call, "to_caller")
    texts = {"prompt": model.prompt, "answer": answer.text if is_known else ""}
    return {name: transcript.shortened(text, scrub) for name, text in texts.items() if text}


def usage_record(usage: Usage) -> JsonObject:
    counts = {
        "input": usage.input,
        "output": usage.output,
        "cached": usage.cached,
        "cache_write": usage.cache_write,
        "reasoning": usage.reasoning,
        "estimated": usage.estimated,
    }
    return counts | {name: count for name in _RARER_USAGE if (count := getattr(usage, name))}


def _add_ending_of_tool(call: Call, use: ToolUse, facts: JsonObject, told: JsonObject) -> None:
    rarer = {
        "masked": call.masked,
        "served_from": use.served_from,
        "attempts": use.attempts,
        "may_have_run": use.may_have_run,
        "empty": call.outcome == "ok" and not use.tool.is_write and _found_nothing(use),
        "resume_id": call.refusal and call.refusal.details.get("resume_id"),
    }
    facts |= {name: value for name, value in rarer.items() if value}
    if use.tool.settings.audit == "full" and use.data is not None:
        # Whoever may see these fields, those who read the log may not.
        rules = [FieldRule(path, "mask") for path in use.tool.settings.result_fields]
        data = Fields([*rules, *call.fields], set()).without(use.data) if rules or call.fields else use.data
        is_small = len(json_text.dump_plain(data)) <= why.MAX_ARGUMENT_BYTES
        told |= {"result": recorded_result(call, use, data)} if is_small else {"result_omitted": True}


def _found_nothing(use: ToolUse) -> bool:
    return use.is_empty if use.data is None else tool_results.is_empty(use.data)


def _record(call: Call, facts: JsonObject, told: JsonObject) -> bytes:
    """`facts` are Sidegate's own. `told` may hold what a caller, a model or a rule wrote."""
    runtime, user = call.runtime, call.user
    action = call.action if call.is_parsed else None
    facts |= {
        "request_id": call.id,
        "trace_id": _trace_id(call),
        "agent": call.agent or None,
        "verified": user.verified,
        "kind": action and action.kind,
        "upstream": call.upstream_name,
        "config_revision": runtime.revision,
        "policy_revision": runtime.engine.revision,
    }
    if call.inner:
        facts["made_for"] = call.inner.principal.request_id
    if call.turn_id:
        facts["turn_id"] = call.turn_id
    if call.run:
        facts |= {"turn_id": call.run.turn_id if call.run.status or call.run.verb == "start" else None}
        facts["run_status"] = call.run.status
    if use := call.use:
        facts["door"] = call.door_name
        if use.entry and use.entry.kind != "keyed":
            facts["approval_id"], told["decided_by"] = (
                use.entry.id,
                runtime.recorded_name(use.entry.decided_by),
            )
        if use.resumed:
            facts["resumes"] = use.resumed.id
        if use.flags:
            facts["alerts"] = use.flags
        if call.proposed_by:
            facts["proposed_by"] = call.proposed_by
        # A tool's call has two records or more, and scrubbing is most of the cost of one.
        if use.recorded is None or use.recorded[0] is not call.judged:
            use.recorded = call.judged, _scrubbed_apart(call, _who_what_and_why(call))
        parts = [use.recorded[1], scrubber_of(call).json(told)[1:-1]] if told else [use.recorded[1]]
    elif call.model and not told and not user.claims and (judged := call.judged) and judged.document:
        parts = [_scrubbed_once(call, judged)]
    else:
        parts = [scrubber_of(call).json(_who_what_and_why(call) | told)[1:-1]]
    return b",".join([orjson.dumps(facts)[1:-1], *parts])


def _scrubbed_once(call: Call, judged: Judged) -> bytes:
    """As its decision does, this part repeats for one caller's calls to one model within a minute."""
    user, stated, known = call.user, call.stated, call.runtime.scrubbed
    key = judged.document, user.id or stated.user, user.tenant or stated.tenant, call.method, call.target.path
    if (found := known.get(key)) is None or found[0] is not judged.said:
        found = judged.said, call.runtime.scrubber.json(_who_what_and_why(call))[1:-1]
        _remember(call, key, found)
    return found[1]


def _remember(call: Call, key: Hashable, part: tuple[Decision, bytes]) -> None:
    known = call.runtime.scrubbed
    if len(known) >= _MAX_REMEMBERED:
        known.clear()
    if len(part[1]) <= _LARGEST_REMEMBERED:
        known[key] = part


def _scrubbed_apart(call: Call, told: JsonObject) -> bytes:
    """Arguments often hold a long number, and then only they need be walked through."""
    scrub, action = scrubber_of(call).json, told["policy"]["input"]["action"] if "policy" in told else {}
    if not (arguments := action.get("arguments")):
        return scrub(told)[1:-1]
    action["arguments"] = None
    before, _, after = scrub(told)[1:-1].rpartition(b'"arguments":null')
    return b'%b"arguments":%b%b' % (before, scrub(arguments), after)


def _who_and_where(call: Call) -> JsonObject:
    return {
        "user": call.runtime.recorded_name(call.user.id or call.stated.user),
        "tenant": call.runtime.recorded_name(call.user.tenant or _tenant_if_refused_early(call)),
        "session": call.stated.session,
        "name": why.name_of(call.action) if call.is_parsed else None,
        "method": call.method,
        "path": _path(call),
    }


def _who_what_and_why(call: Call) -> JsonObject:
    told = _who_and_where(call)
    if call.user.verified:
        told["token_roles"] = call.user.token_roles
    if call.judged:
        told["policy"] = why.policy(call, call.judged)
    return told


def _tenant_if_refused_early(call: Call) -> str | None:
    config, stated = call.runtime.config, call.stated
    listed = config.users.get(stated.user) if stated.user and call.agent and not call.user.id else None
    return (listed and config.agents[call.agent].trust_user and listed.tenant) or stated.tenant


def _path(call: Call) -> str | None:
    """A tool's path holds arguments, which may be sensitive. Those are recorded by name instead."""
    if call.own_door:
        return f"/{call.own_door}{call.target.decoded_path[:_MAX_PATH_LENGTH] if call.target.path else ''}"
    if call.use and call.use.tool.settings.request:
        return call.use.tool.settings.request.path
    if _may_hold_a_sensitive_path(call):
        return REDACTED
    path = call.target.decoded_path[:_MAX_PATH_LENGTH] if call.target.path else None
    return call.upstream.routes.without_sensitive(path, REDACTED) if path and call.upstream_name else path


def _may_hold_a_sensitive_path(call: Call) -> bool:
    """It ended before it was matched to a tool, or it narrowly missed one."""
    return bool(call.upstream_name) and not call.is_parsed and call.upstream.routes.has_sensitive_paths
