"""Makes the changes that a request needs. Without any, the original bytes go out."""

from functools import partial
from urllib.parse import parse_qsl, urlencode

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.contract import UrlLayout
from adapters.json_text import JsonObject
from adapters.translation.neutral import TranslationTarget, Untranslatable
from adapters.translation.translator import Translator
from proxy.call import Call, Choice, ModelExchange
from proxy.http.target import Target
from proxy.routing import prompt, sites
from proxy.stages.caller import reasoning_scope
from proxy.stages.data import arguments, prompts, seals
from proxy.threads.offload import call_on_the_loop


async def rewrite(call: Call) -> None:
    model = call.model
    if model is None:
        await arguments.protect(call)
        return
    call.sent_to = _target(call, model)
    if not model.format.has_body:
        return
    if model.is_body_spent:  # An earlier attempt edited it for another model.
        model.body = json_text.parse_object(model.source)
    model.is_body_spent, model.asked_for_usage = True, False

    is_edited = _trim(model, model.choice, model.body, model.dropped)
    if model.choice.format is not model.format:
        await prompts.protect(call, model)
        model.translator = _translator(call, model, model.choice, model.body)
        conversation = model.translator.read_request(model.choice.cap, model.dropped)
        await seals.recall_reasoning(call, conversation)
        translated = model.translator.write_request(conversation)
        call.body, call.body_changed = json_text.dump(translated), True
        model.asked_for_usage = "stream_options" in translated
        return

    is_edited |= await seals.restore(call, model)
    is_edited |= _adapt(call, model)
    is_edited |= await prompts.protect(call, model)  # Last, for what was just added to the history.
    wants_usage = model.request.stream and model.choice.takes_usage_option
    options = model.format.usage_options(model.body) if wants_usage else {}
    model.asked_for_usage = bool(options)
    if is_edited or (options and options.keys() & model.body.keys()):
        call.body, call.body_changed = json_text.dump(model.body | options), True
    elif options:  # New members go in before the last brace, and every other byte stays.
        start, _, end = model.source.rpartition(b"}")
        call.body, call.body_changed = b"%b,%b%b" % (start, json_text.dump(options)[1:], end), True
    elif call.body_changed or call.upstream is not call.door:  # Another server may not know the coding.
        call.body, call.body_changed = model.source, True


def can_carry(call: Call, model: ModelExchange, choice: Choice) -> bool:
    """A rehearsal, which leaves the call as it is."""
    if choice.format is model.format:
        return True
    body = json_text.parse_object(model.source)
    _trim(model, choice, body, set())
    try:
        _translator(call, model, choice, body).request(choice.cap, set())
    except (Untranslatable, Unreadable):
        return False
    return True


def _trim(model: ModelExchange, choice: Choice, body: JsonObject, dropped: set[str]) -> bool:
    hidden = {name for name, judged in model.offers.items() if not judged.decision.allow}
    if hidden:
        model.format.hide_tools(body, hidden)
    if choice.settings:
        dropped |= {key for key in choice.settings.drop if body.pop(key, None) is not None}
    return bool(hidden or dropped)


def _adapt(call: Call, model: ModelExchange) -> bool:
    """For a model that takes the caller's own format."""
    wire, choice, body = model.format, model.choice, model.body
    changed = (
        call.action.kind == "model"
        and choice.id != model.request.models[0]
        and wire.set_model(body, choice.id)
    )
    if choice.cap and wire.purpose == "generate":
        changed |= wire.cap_output(body, choice.cap, call.upstream.chat_cap_key, model.dropped)
    elif call.upstream is not call.door or call.upstream.settings.max_tokens_key:
        changed |= wire.respell_cap(body, call.upstream.chat_cap_key)
    if model.owed:
        changed |= wire.add_pending_items(body, list(model.owed))
    if call.runtime.config.models or model.request.has_our_ids:
        # A signature that we never saw go by is taken to be from the upstream that was called.
        signer_of, door, here = call.runtime.reasoning.signer_of, call.door.name, call.upstream.name
        changed |= wire.adopt(body, lambda signature: (signer_of(signature) or door) != here, model.dropped)
    return changed


def _translator(call: Call, model: ModelExchange, choice: Choice, body: JsonObject) -> Translator:
    upstream, memory = choice.upstream, call.runtime.reasoning
    scope = reasoning_scope(call, upstream.name)
    aim = TranslationTarget(
        model=choice.id,
        upstream=upstream.name,
        stream=model.request.stream,
        chat_cap_key=upstream.chat_cap_key,
        asks_for_usage=choice.takes_usage_option,
        recall=partial(memory.recall, scope),
    )
    return Translator(
        model.format.name,
        choice.format.name,
        body,
        aim,
        remember=partial(call_on_the_loop, seals.remember_reasoning, call),
        estimate=partial(prompt.completed_usage, body),
    )


def _target(call: Call, model: ModelExchange) -> Target:
    choice, stream, place = model.choice, model.request.stream, model.place
    is_native, is_door = choice.format is model.format, call.upstream is call.door
    if is_door:
        site = sites.with_one_version(place.site, call.upstream.site, call.upstream.destination.base_path)
        if is_native and (not place.model or place.model == choice.id):
            path = call.target.path
            if site is not place.site:
                path = site.prefix + path.removeprefix(place.site.prefix)
            return Target(path, choice.format.query(site, stream=stream))
        if not is_native:
            is_azure = "api-version=" in site.query and not place.site.prefix.endswith("/v1")
            site = site._replace(by_deployment=is_azure)
    else:
        site = _site_with_query(call.upstream.site, place.site.query if is_native else "")
    endpoint = place.endpoint if is_native else choice.format.endpoint(stream=stream)
    return Target(choice.format.path(site, choice.id, endpoint), choice.format.query(site, stream=stream))


def _site_with_query(site: UrlLayout, callers: str) -> UrlLayout:
    kept = urlencode(
        [pair for pair in parse_qsl(callers, keep_blank_values=True) if pair[0] != "api-version"]
    )
    return site._replace(query="&".join(filter(None, (site.query, kept))))
