"""The one place where an error gets its blame, and becomes a response."""

import contextlib
import logging
import traceback

from aiohttp import web

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.provider_errors import ProviderError
from proxy.call import Call
from proxy.limits.breaker import Verdict
from proxy.refusals import Refusal
from proxy.runtime import TOOL_DIALECT
from proxy.stages.audit import unavailable
from proxy.transport import caller_side
from proxy.transport.upstream_side import UpstreamError

log = logging.getLogger(__name__)

_MAX_ERROR_LENGTH = 2000


class ProviderFailure(UpstreamError):
    """An error of the provider's own, that came with 200 and cannot be passed on as it is."""

    def __init__(self, error: ProviderError) -> None:
        super().__init__(error.message)
        self.error = error


async def respond(call: Call, error: Exception) -> web.StreamResponse:
    if isinstance(error, ConnectionError):  # The upstream's are wrapped, so this is the caller leaving.
        return web.Response(status=499) if call.stream is None else call.stream
    call.refusal = refusal = error if isinstance(error, Refusal) and error.is_blamed else blame(call, error)
    if call.stream is None:
        call.status = refusal.status
        return _response(call, refusal)
    call.status = call.stream.status
    if call.model:
        event = call.model.format.error_event(refusal, call.id)
        with contextlib.suppress(ConnectionError):
            await caller_side.write(call.request, call.stream, event, call.upstream.settings.timeouts.idle)
    elif transport := call.request.transport:
        transport.close()  # A clean ending would make the cut body look whole.
    return call.stream


def unrecorded(call: Call, response: web.StreamResponse) -> web.StreamResponse:
    """An answer without a record is withheld. A tool's is not: its record was written before."""
    if call.model and call.stream is None and call.refusal is None:
        return _response(call, unavailable())
    return response


def _response(call: Call, refusal: Refusal) -> web.Response:
    dialect = call.door.dialect if call.upstream_name else TOOL_DIALECT
    return web.Response(
        status=refusal.status,
        headers={**refusal.headers(), "X-Sidegate-Request-Id": call.id},
        body=json_text.dump_plain(dialect.error_body(refusal, call.id)),
        content_type="application/json",
    )


def blame(call: Call, error: Exception) -> Refusal:
    """Also sets the call's outcome, and its verdict for the breaker."""
    if call.is_committed:
        call.outcome = "truncated"
    else:
        call.outcome = "failed" if call.was_attempted else "refused"
    refusal = _blamed_refusal(call, error)
    refusal.is_blamed = True
    return refusal


def as_problem(call: Call, error: ProviderError) -> Refusal:
    """A provider's error, ready to be written in the caller's dialect."""
    message = call.runtime.scrubber.without_secrets(error.message.encode(errors="replace")).decode()
    problem = Refusal(
        "UPSTREAM_FAILED", message[:_MAX_ERROR_LENGTH] or "The provider gave no reason.", status=error.status
    )
    problem.code = error.code or problem.code
    return problem


def _blamed_refusal(call: Call, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ProviderFailure):
        return _provider_failure(call, error.error)
    if isinstance(error, UpstreamError):
        return _upstream_failure(call, error)
    if isinstance(error, Unreadable):
        if call.exchange is None:
            return Refusal.of_request(error)
        call.verdict = Verdict.FAILURE
        message = f"The answer of the upstream '{call.upstream.name}' cannot be relayed: {error}."
        return Refusal("UPSTREAM_FAILED", message, retryable=False)
    # The exception's own text may quote the request, so only where it happened is logged.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with an internal %s:\n%s", call.id, type(error).__name__, frames)
    return Refusal("INTERNAL_ERROR", "Sidegate failed while handling this call.")


def _provider_failure(call: Call, error: ProviderError) -> Refusal:
    call.verdict = Verdict.of_status(error.status)
    is_callers = error.status < 500 and error.status not in (408, 429)
    code = "BAD_REQUEST" if is_callers else "UPSTREAM_FAILED"
    refusal = Refusal(code, f"The upstream '{call.upstream.name}' reported an error", status=error.status)
    refusal.told_only_to_caller = f": {as_problem(call, error).message}"
    refusal.message += refusal.told_only_to_caller
    return refusal


def _upstream_failure(call: Call, error: UpstreamError) -> Refusal:
    call.verdict = Verdict.FAILURE
    message = f"The upstream '{call.upstream.name}' {error}."
    if call.exchange and not call.may_be_repeated and not call.is_committed:
        call.outcome = "unknown"
        status = 504 if error.timed_out else None
        return Refusal(
            "OUTCOME_UNKNOWN", f"{message} The action may or may not have happened.", status=status
        )
    return Refusal("UPSTREAM_TIMEOUT" if error.timed_out else "UPSTREAM_FAILED", message)
