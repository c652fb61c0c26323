"""The part of a call's record that says why: what policy was asked and answered, and the route."""

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.call import Call, Judged, ModelExchange, Spared
from proxy.detection import sensitive
from proxy.detection.scrubber import REDACTED
from proxy.policy.inputs import Action
from proxy.stages.secret_arguments import marks_of, recorded_message

MAX_ARGUMENT_BYTES = 32 * 1024


def policy(call: Call, judged: Judged) -> JsonObject:
    user, name = call.subject["user"], call.runtime.recorded_name
    shown = {"id": name(user["id"]), "tenant": name(user["tenant"])}
    if claims := call.user.claims:
        listed = {key: claims[key] for key in call.runtime.config.audit.claims if key in claims}
        shown["claims"] = {key: name(each) if isinstance(each, str) else each for key, each in listed.items()}
    subject = call.subject | {"user": user | shown}
    action = _action(call, judged)
    if "path" in action and call.upstream_name:
        action["path"] = call.upstream.routes.without_sensitive(action["path"], REDACTED)
    return {"input": subject | {"action": action}, **_verdict(call, judged)}


def route(model: ModelExchange) -> JsonObject:
    return {
        "requested": model.request.models[0] if model.request.models else None,
        "rule": model.plan and model.plan.rule,
        "findings": model.findings,
        "translated_to": model.choice.format.name if model.translator else None,
        "dropped": sorted(model.dropped),
        "attempts": model.attempts,
    } | ({"downgraded_to": model.choice.name} if model.is_downgraded else {})


def tools(call: Call, model: ModelExchange) -> JsonObject:
    told: JsonObject = {}
    if offers := model.offers.values():
        told["tools_offered"] = [each.action.name for each in offers if each.said.allow]
        told["tools_hidden"] = [
            {"name": each.action.name, "reasons": each.said.reasons} for each in offers if not each.said.allow
        ]
    if model.proposals:
        told["proposals"] = [
            {"action": _action(call, each), **_verdict(call, each)} for each in model.proposals
        ]
    return told


def _verdict(call: Call, judged: Judged) -> JsonObject:
    said = judged.said
    reasons = _reasons(call, said.reasons, judged.action)
    verdict = {"allow": said.allow, "reasons": reasons} | ({"confirm": True} if said.confirm else {})
    return verdict | {"unconfirmed": True} if said.unconfirmed else verdict


def _action(call: Call, judged: Judged) -> JsonObject:
    action, tool = judged.action.as_input(), judged.action.tool
    if tool and "arguments" in action:
        if (
            tool.settings.audit == "minimal"
            or len(json_text.dump_plain(action["arguments"])) > MAX_ARGUMENT_BYTES
        ):
            return action | {"arguments": None, "arguments_omitted": True}
        action["arguments"] = sensitive.for_record(action["arguments"], *marks_of(call, tool))
    elif "=" in action["name"]:
        action["name"] = name_of(judged.action)
        if resembles := action.get("descriptor", {}).get("resembles"):
            names = list(map(sensitive.without_query_secrets, resembles))
            action["descriptor"] = action["descriptor"] | {"resembles": names}
    return action


def name_of(action: Action) -> str:
    """Returns the action's name. That of an MCP resource ends in a URI, whose query may hold a secret."""
    return sensitive.without_query_secrets(action.name)


def _reasons(call: Call, reasons: list[JsonObject], action: Action | None) -> list[JsonObject]:
    return [
        each | {"message": recorded_message(call, each["message"], each["code"], action)} for each in reasons
    ]


def spared(call: Call, noted: Spared) -> JsonObject:
    action = noted.action or (call.action if call.is_parsed else None)
    reasons = _reasons(call, noted.reasons, action)
    return {"would": noted.would, "name": action and name_of(action), "reasons": reasons}
