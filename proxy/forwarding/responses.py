"""Hands a response, or an error in its place, to the caller."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from aiohttp import web

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.authorization import hidden_tools
from proxy.config.sections.routing import Timeouts
from proxy.core.flow import STOP_WITHIN, Flow
from proxy.core.request import ModelRequest
from proxy.errors import ProxyError
from proxy.forwarding.failures import classify_error, stop_error
from proxy.reporting.records import audit_unavailable


def json_response(flow: Flow, body: JsonObject) -> web.Response:
    headers = {"X-Sidegate-Request-Id": flow.id, "Cache-Control": "no-store"}
    return web.Response(headers=headers, body=json_text.dump(body), content_type="application/json")


async def respond_with_error(flow: Flow, raised: Exception) -> web.StreamResponse:
    """Reports an error to the caller: in a response of its own, or at the end of a stream that has begun."""
    stream = flow.downstream.stream
    if isinstance(raised, ConnectionError):  # The caller has left. An upstream's errors are wrapped.
        return web.Response(status=499) if stream is None else stream
    flow.error = error = classify_error(flow, raised)
    for on_error in flow.hooks.on_error:
        flow.error = error = await on_error(flow, error)
    if stream is None:
        flow.response = _error_response(flow, error)
        return flow.response
    assert flow.ingress is not None
    flow.response = stream
    if (event := flow.ingress.error_event(flow, error)) is not None:
        with suppress(ConnectionError):
            await flow.downstream.write(event, STOP_WITHIN if flow.stopped_by else idle_timeout(flow))
    if (event is None or flow.ingress.aborts_after_error(flow)) and (
        transport := flow.downstream.http.transport
    ):
        transport.close()  # A clean ending would make the cut body look whole.
    return stream


async def respond_to_stop(flow: Flow) -> web.StreamResponse:
    """Closes the upstream of a request that `Flow.stop` has cancelled, and then tells its caller why."""
    task, attempt, stream = flow.task, flow.attempt, flow.downstream.stream
    assert task is not None
    if attempt and attempt.exchange:
        attempt.exchange.close()
    for _ in range(flow.stop_cancellations):
        task.uncancel()
    has_had_its_ending = attempt and attempt.progress.is_complete and attempt.progress.content == "success"
    if stream is not None and has_had_its_ending:
        flow.response = stream
    else:
        flow.error = stop_error(flow)
    if task.cancelling():  # Its caller has left too, or the request that it is a part of is ending.
        raise asyncio.CancelledError
    return flow.response if flow.response is not None else await respond_with_error(flow, stop_error(flow))


def idle_timeout(flow: Flow) -> float:
    """Returns how long a caller may leave a response unread."""
    return (upstream.settings.timeouts if (upstream := flow.upstream) else Timeouts()).idle


def _error_response(flow: Flow, error: ProxyError) -> web.Response:
    assert flow.ingress is not None
    status, body = flow.ingress.error_body(flow, error)
    headers = {**error.headers(), **flow.ingress.error_headers(flow, error), "X-Sidegate-Request-Id": flow.id}
    headers |= flow.ingress.error_format(flow).error_head(error, flow.id)[1]
    for challenge in flow.hooks.challenge if status == HTTPStatus.UNAUTHORIZED else ():
        if value := challenge(flow):
            headers["WWW-Authenticate"] = value
    return web.Response(
        status=status, headers=headers, body=json_text.dump_plain(body), content_type="application/json"
    )


async def release_response(flow: Flow, response: web.StreamResponse) -> web.StreamResponse:
    """Returns the response once the request's record and its writes to the stores are done."""
    if flow.decisions.hidden and not response.prepared:
        hidden_tools.add_header(flow, response.headers)
    await asyncio.sleep(0)  # The requests that end together are recorded, and then released, back to back.
    is_recorded = flow.plan.audit.log.healthy
    if flow.writes:
        await asyncio.wait(flow.writes)
    # A model's response is withheld if it has no record. A tool call has had one since before it was sent.
    if not is_recorded and isinstance(flow.request, ModelRequest) and not (response.prepared or flow.error):
        return _error_response(flow, audit_unavailable())
    return response
