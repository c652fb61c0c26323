"""Edits an upstream's own error for the caller: masked, in its dialect, and without Sidegate's secrets."""

import re
from contextlib import suppress
from copy import deepcopy
from typing import Any

from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.other_text import mask_error
from adapters.formats.provider_errors import read_error
from proxy.call import Call, ModelExchange
from proxy.http import headers
from proxy.stages import refuse
from proxy.stages.answer_guard import Guard

_NAMING_THE_USAGE_OPTION = re.compile(rb"(?i)stream_?options|include_?usage")


def edited(call: Call, status: int, body: bytes, outgoing: CIMultiDict[str]) -> bytes:
    """Returns the body to send, which is the upstream's own bytes if nothing had to change."""
    decoded = body
    with suppress(Unreadable):
        decoded = call.decoded(body, outgoing)
    if call.model and (changed := _of_a_model(call, call.model, status, decoded)) is not decoded:
        body = decoded = changed
        headers.forget_old_body(outgoing)
    return without_secrets(call, body, decoded, outgoing)


def without_secrets(call: Call, body: bytes, decoded: bytes, outgoing: CIMultiDict[str]) -> bytes:
    """Returns the body without the key that Sidegate added, which an error may quote."""
    scrubbed = call.runtime.scrubber.without_secrets(decoded)
    if scrubbed == decoded:
        return body
    headers.forget_old_body(outgoing)
    return scrubbed


def masked(call: Call, model: ModelExchange, error: Any) -> Any:
    """Returns a masked copy of a provider's error, which may quote what the model wrote."""
    holder = {"error": deepcopy(error)}
    mask_error(holder, Guard(call, model))
    return holder["error"]


def _of_a_model(call: Call, model: ModelExchange, status: int, body: bytes) -> bytes:
    if model.asked_for_usage and status in (400, 422) and _NAMING_THE_USAGE_OPTION.search(body):
        model.is_usage_option_rejected = True
    given: object = body.decode(errors="replace")
    with suppress(Unreadable):
        given = json_text.parse(body)
        if isinstance(given, dict):  # A server that fails late may say what it used.
            model.usage = model.choice.format.read_usage(given)
    shown = masked(call, model, given)
    if model.translator:
        error = read_error(shown)._replace(status=status)
        return json_text.dump_plain(model.format.error_body(refuse.as_problem(call, error), call.id))
    if shown == given:
        return body
    return shown.encode(errors="replace") if isinstance(shown, str) else json_text.dump(shown)
