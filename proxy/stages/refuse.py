"""The one place where an error gets its blame, and becomes a response."""

import contextlib
import logging
import traceback

from aiohttp import web

from adapters import json_text
from adapters.errors import TooLarge, Unreadable
from adapters.formats.provider_errors import ProviderError
from adapters.framing import sse
from adapters.json_text import JsonObject
from adapters.mcp import messages
from proxy.call import Call, McpExchange, Outcome
from proxy.errors import ProxyError
from proxy.features.breakers.breaker import CallResult
from proxy.http import downstream
from proxy.runtime import TOOL_DIALECT
from proxy.stages.audit import unavailable
from proxy.upstream.client import UpstreamError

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
    call.refusal = refusal = blame(call, error)
    if call.stream is None:
        response = _response(call, refusal)
        call.status = response.status
        return response
    call.status = call.stream.status
    if call.model and call.model.request.stream:
        event = call.model.format.error_event(refusal, call.id, call.model.next_event_number)
    elif call.mcp and call.mcp.message.is_request:
        event = (
            b"" if call.mcp.is_answered else sse.encode(json_text.dump(_in_rpc(call, call.mcp, refusal)[1]))
        )
    else:
        event = None
    if event is not None:
        with contextlib.suppress(ConnectionError):
            await downstream.write(call.request, call.stream, event, call.upstream.settings.timeouts.idle)
    elif transport := call.request.transport:
        transport.close()  # A clean ending would make the cut body look whole.
    return call.stream


def unrecorded(call: Call, response: web.StreamResponse) -> web.StreamResponse:
    """An answer without a record is withheld. A tool's is not: its record was written before."""
    if call.model and call.stream is None and call.refusal is None:
        return _response(call, unavailable())
    return response


def _response(call: Call, refusal: ProxyError) -> web.Response:
    if call.mcp:
        status, body = _in_rpc(call, call.mcp, refusal)
    else:
        dialect = call.door.dialect if call.upstream_name and not call.own_door else TOOL_DIALECT
        status, body = refusal.status, dialect.error_body(refusal, call.id)
    return web.Response(
        status=status,
        headers={**refusal.headers(), "X-Sidegate-Request-Id": call.id},
        body=json_text.dump_plain(body),
        content_type="application/json",
    )


def _in_rpc(call: Call, mcp: McpExchange, refusal: ProxyError) -> tuple[int, JsonObject]:
    """What a model should read goes in a result. What its client must handle goes in an error."""
    envelope, message = TOOL_DIALECT.error_body(refusal, call.id), mcp.message
    is_for_the_client = refusal.rpc_code or (call.judged is None and refusal.status < 500)
    if call.use and message.is_request and not is_for_the_client:
        result = messages.tool_result(envelope, mcp.blocks)
        return 200, messages.result(message.id, result, is_sessionless=mcp.is_sessionless)
    code = refusal.rpc_code or (
        messages.INVALID_REQUEST if refusal.code == "BAD_REQUEST" else messages.REFUSED
    )
    status = refusal.status
    if code == messages.NO_SUCH_METHOD and mcp.is_sessionless:
        status = 404
    elif refusal.rpc_code and status != 400:  # To a client with a session, 404 would mean that it is over.
        status = 400 if mcp.is_sessionless else 200
    return status, messages.error(message.id, code, refusal.message, envelope["error"])


def ended(call: Call, refusal: ProxyError, outcome: Outcome) -> ProxyError:
    call.outcome, refusal.is_blamed = outcome, True
    return refusal


def blame(call: Call, error: Exception) -> ProxyError:
    """Also sets the call's outcome, and its verdict for the breaker."""
    if isinstance(error, ProxyError) and error.is_blamed:
        return error
    if call.is_committed and not call.mcp:
        call.outcome = "truncated"
    else:
        call.outcome = "failed" if call.was_attempted else "refused"
    refusal = _blamed_refusal(call, error)
    refusal.is_blamed = True
    return refusal


def as_problem(call: Call, error: ProviderError) -> ProxyError:
    """A provider's error, ready to be written in the caller's dialect."""
    message = call.runtime.scrubber.without_secrets(error.message.encode(errors="replace")).decode()
    problem = ProxyError(
        "UPSTREAM_FAILED", message[:_MAX_ERROR_LENGTH] or "The provider gave no reason.", status=error.status
    )
    problem.code = error.code or problem.code
    return problem


def _blamed_refusal(call: Call, error: Exception) -> ProxyError:
    if isinstance(error, ProxyError):
        # Without an entry in the ledger, a repeat would not get this result: it would run again.
        has_acted = call.use and not call.use.entry and call.is_sent and not call.may_be_repeated
        if has_acted and error.retryable:
            return ProxyError(
                error.code, f"The tool ran, but its result is withheld. {error.message}", retryable=False
            )
        return error
    if isinstance(error, ProviderFailure):
        return _provider_failure(call, error.error)
    if isinstance(error, UpstreamError):
        return _upstream_failure(call, error)
    if isinstance(error, Unreadable):
        use = call.use
        if call.exchange is None and not (use and (call.was_attempted or use.served_from)):
            return ProxyError.of_request(error)
        if not (use and use.result):  # Else the service is well, and it is our guards that cannot read it.
            # A bound is Sidegate's own, and says nothing about the upstream's health.
            call.verdict = CallResult.NEUTRAL if isinstance(error, TooLarge) else CallResult.FAILURE
            if use and call.is_sent and not call.may_be_repeated and (call.mcp or call.stream is None):
                return _unanswered(call, UpstreamError(f"gave an answer that cannot be read: {error}"))
        message = f"The answer of the upstream '{call.upstream.name}' cannot be relayed: {error}."
        return ProxyError("UPSTREAM_FAILED", message, retryable=False)
    # The exception's own text may quote the request, so only where it happened is logged.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with an internal %s:\n%s", call.id, type(error).__name__, frames)
    return ProxyError("INTERNAL_ERROR", "Sidegate failed while handling this call.")


def _provider_failure(call: Call, error: ProviderError) -> ProxyError:
    call.verdict = CallResult.of_status(error.status)
    is_callers = error.status < 500 and error.status not in (408, 429)
    code = "BAD_REQUEST" if is_callers else "UPSTREAM_FAILED"
    refusal = ProxyError(code, f"The upstream '{call.upstream.name}' reported an error", status=error.status)
    refusal.tell_only_the_caller(f": {as_problem(call, error).message}")
    return refusal


def _upstream_failure(call: Call, error: UpstreamError) -> ProxyError:
    call.verdict = CallResult.FAILURE
    return _unanswered(call, error)


def _unanswered(call: Call, error: UpstreamError) -> ProxyError:
    message = f"The upstream '{call.upstream.name}' {error}."
    if call.is_sent and not call.may_be_repeated and (call.mcp or not call.is_committed):
        call.outcome = "unknown"
        status = 504 if error.timed_out else None
        return ProxyError(
            "OUTCOME_UNKNOWN", f"{message} The action may or may not have happened.", status=status
        )
    return ProxyError("UPSTREAM_TIMEOUT" if error.timed_out else "UPSTREAM_FAILED", message)
