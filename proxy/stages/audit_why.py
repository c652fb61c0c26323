"""The part of a call's record that says why: what policy was asked and answered, and the route."""

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.call import Call, Judged, ModelExchange, Spared
from proxy.policy.inputs import Action
from proxy.redaction import sensitive
from proxy.redaction.scrubber import REDACTED

MAX_ARGUMENT_BYTES = 32 * 1024


def policy(call: Call, judged: Judged) -> JsonObject:
    user, name = call.subject["user"], call.runtime.recorded_name
    shown = {"id": name(user["id"]), "tenant": name(user["tenant"])}
    if claims := call.user.claims:
        listed = {key: claims[key] for key in call.runtime.config.audit.claims if key in claims}
        shown["claims"] = {key: name(each) if isinstance(each, str) else each for key, each in listed.items()}
    subject = call.subject | {"user": user | shown}
    action = _action(judged)
    if "path" in action and call.upstream_name:
        action["path"] = call.upstream.routes.without_sensitive(action["path"], REDACTED)
    return {"input": subject | {"action": action}, **_verdict(judged)}


def route(model: ModelExchange) -> JsonObject:
    return {
        "requested": model.request.models[0] if model.request.models else None,
        "rule": model.plan and model.plan.rule,
        "findings": model.findings,
        "translated_to": model.choice.format.name if model.translator else None,
        "dropped": sorted(model.dropped),
        "attempts": model.attempts,
    } | ({"downgraded_to": model.choice.name} if model.is_downgraded else {})


def tools(model: ModelExchange) -> JsonObject:
    told: JsonObject = {}
    if offers := model.offers.values():
        told["tools_offered"] = [each.action.name for each in offers if each.said.allow]
        told["tools_hidden"] = [
            {"name": each.action.name, "reasons": each.said.reasons} for each in offers if not each.said.allow
        ]
    if model.proposals:
        told["proposals"] = [{"action": _action(each), **_verdict(each)} for each in model.proposals]
    return told


def _verdict(judged: Judged) -> JsonObject:
    said = judged.said
    reasons = [each | {"message": unquoted(each["message"], judged.action)} for each in said.reasons]
    verdict = {"allow": said.allow, "reasons": reasons} | ({"confirm": True} if said.confirm else {})
    return verdict | {"unconfirmed": True} if said.unconfirmed else verdict


def _action(judged: Judged) -> JsonObject:
    action, tool = judged.action.as_input(), judged.action.tool
    if tool and "arguments" in action:
        if (
            tool.settings.audit == "minimal"
            or len(json_text.dump_plain(action["arguments"])) > MAX_ARGUMENT_BYTES
        ):
            return action | {"arguments": None, "arguments_omitted": True}
        action["arguments"] = sensitive.hide(action["arguments"], tool.settings.sensitive)
    return action


def unquoted(message: str, action: Action | None) -> str:
    """A rule's message may quote a sensitive argument."""
    if action is None or action.tool is None:
        return message
    return sensitive.unquote(message, action.as_input().get("arguments"), action.tool.settings.sensitive)


def spared(call: Call, noted: Spared) -> JsonObject:
    action = noted.action or (call.action if call.is_parsed else None)
    reasons = [each | {"message": unquoted(each["message"], action)} for each in noted.reasons]
    return {"would": noted.would, "name": action and action.name, "reasons": reasons}
