"""Edits a provider's own error for the caller: masked, in its format, and without Sidegate's secrets."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.other_text import mask_error
from adapters.formats.provider_errors import read_error
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.forwarding.failures import as_caller_error
from proxy.forwarding.models.response_filter import GuardedResponse
from proxy.forwarding.relay import decoded_if_possible, without_secrets
from proxy.http.headers import forget_old_body


def edited_error(
    flow: Flow, attempt: ModelAttempt, status: int, body: bytes, outgoing: CIMultiDict[str]
) -> bytes:
    """Returns the body to send, which is the provider's own bytes if nothing had to change."""
    decoded = decoded_if_possible(flow, body, outgoing)
    if (changed := _for_the_caller(flow, attempt, status, decoded)) is not decoded:
        body = decoded = changed
        forget_old_body(outgoing)
    return without_secrets(flow, body, decoded, outgoing)


def masked_error(flow: Flow, attempt: ModelAttempt, error: Any) -> Any:
    """Returns a masked copy of a provider's error, which may quote what the model wrote."""
    holder = {"error": deepcopy(error)}
    mask_error(holder, GuardedResponse(flow, attempt))
    return holder["error"]


def _for_the_caller(flow: Flow, attempt: ModelAttempt, status: int, body: bytes) -> bytes:
    if attempt.asks_for_usage and attempt.candidate.format.rejects_usage_option(status, body):
        attempt.is_usage_option_rejected = True
    given: object = body.decode(errors="replace")
    with suppress(Unreadable):
        given = json_text.parse(body)
        if isinstance(given, dict):  # A server that fails late may say what it used.
            attempt.usage = attempt.candidate.format.read_usage(given)
    shown = masked_error(flow, attempt, given)
    if attempt.translator:
        error = as_caller_error(flow, read_error(shown)._replace(status=status))
        return json_text.dump_plain(attempt.request.format.error_body(error, flow.id))
    if shown == given:
        return body
    return shown.encode(errors="replace") if isinstance(shown, str) else json_text.dump(shown)
