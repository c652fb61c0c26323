"""Sends the requests of one attempt at a resource's upstream, and masks what comes back."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Malformed, Unreadable
from adapters.formats.contract import ResponseFilter
from adapters.formats.other_text import mask_rest, members_of
from adapters.formats.resources import resumable
from adapters.json_text import JsonObject
from adapters.providers import PORTABLE_HEADERS
from proxy.core.attempt import Attempt
from proxy.core.flow import Flow
from proxy.core.own_url import own_url
from proxy.core.ports import TextMasker
from proxy.core.request import ResourceRequest
from proxy.errors import ProxyError
from proxy.forwarding.callers_keys import account_headers
from proxy.forwarding.files.streams import Chunks
from proxy.forwarding.relay import decoded_if_possible, relay_unread, response_headers, without_secrets
from proxy.forwarding.sending import Outgoing, as_inspected, send_once
from proxy.http.headers import forget_old_body
from proxy.http.target import Target
from proxy.threads.offload import REWRITING_SPEEDUP, run_in_thread
from proxy.upstream.client import Exchange, Upload

_VERSION_AT_THE_END = re.compile(r"(?:/v1\w*)?\Z")
_FOR_ANY_UPSTREAM = (
    "User-Agent",
    "traceparent",
    "tracestate",
    "Accept",
    "Accept-Encoding",
    *PORTABLE_HEADERS,
)


class Unsuccessful(Exception):
    """The upstream has answered with an error or a redirect, which the caller is to get."""


class Reply(NamedTuple):
    """A successful response that has been read whole."""

    status: int
    headers: CIMultiDict[str]
    body: bytes
    document: JsonObject


class Sender:
    """The way to the upstream for one attempt, which may take several requests."""

    def __init__(self, flow: Flow, attempt: Attempt, request: ResourceRequest) -> None:
        self.flow, self.attempt, self._request = flow, attempt, request

    def target(self, endpoint: str = "", query: str | None = None) -> str:
        """Returns the request's own target at the upstream, or that of another endpoint of the same API."""
        request, server = self._request, self._request.upstream.server
        assert server is not None
        called, wire = request.path, request.format
        layout = called.layout if query is None else called.layout._replace(query=query)
        called = called._replace(layout=layout, endpoint=endpoint or called.endpoint)
        if request.upstream is self.flow.route.upstream:
            path, query = server.direct_url(layout.prefix + called.endpoint, called, wire, "", stream=False)
        else:
            path, query = (
                server.own_url(called.endpoint)[0],
                server.rerouted_url(called, wire, "", stream=False)[1],
            )
        base = request.upstream.handle.destination.base_path
        return _VERSION_AT_THE_END.sub(lambda version: wire.root + version[0], base, 1) + str(
            Target(path, query)
        )

    def headers(self) -> CIMultiDict[str]:
        """Returns those of the caller's headers that this upstream gets, without any about the body."""
        flow, upstream, given = self.flow, self._request.upstream, self.attempt.headers
        if upstream is flow.route.upstream:
            sent = given.copy()
        else:  # The others were meant for the upstream that was called: its account, its cookies.
            sent = CIMultiDict(
                (name, value) for name in _FOR_ANY_UPSTREAM for value in given.getall(name, ())
            )
            sent.extend(account_headers(flow, upstream))
        forget_old_body(sent)
        as_inspected(sent, b"")
        return sent

    async def send(
        self, method: str, target: str, headers: CIMultiDict[str], body: bytes | Upload
    ) -> Exchange:
        """Returns the exchange once its headers have come. Raises Unsuccessful for any status but 2xx."""
        flow, attempt, upstream = self.flow, self.attempt, self._request.upstream
        if isinstance(body, Upload):
            needs_body = upstream.credentials.needs_body
            body = (
                await self._whole(body)
                if needs_body
                else Upload(body.length, _with_callers_errors(body.chunks))
            )
        if attempt.exchange:
            attempt.exchange.close()
        keys = flow.route.headers.api_keys if upstream is flow.route.upstream else []
        outgoing = Outgoing(method, target, headers, body, keys, upstream.settings.timeouts)
        exchange = await send_once(flow, attempt, outgoing)
        attempt.progress.status = exchange.status
        if not 200 <= exchange.status < 300:
            raise Unsuccessful
        return exchange

    async def _whole(self, upload: Upload) -> bytes:
        """Returns an upload in memory, for an upstream whose signature covers the body."""
        whole, most = bytearray(), self.flow.plan.bounds.body
        async for chunk in upload.chunks:
            whole += chunk
            if len(whole) > most:
                message = f"Requests to this upstream are signed, so {most} bytes is the most (bounds.body)."
                raise ProxyError("TOO_LARGE", message)
        return bytes(whole)

    async def ask(
        self, method: str, target: str, body: bytes | Upload = b"", more: Mapping[str, str] | None = None
    ) -> Reply:
        """Sends a request, whose body is JSON unless `more` has another type, and reads its JSON response."""
        headers = self.headers()
        as_inspected(headers, body if isinstance(body, bytes) else b"")
        headers.update(more or {})
        return await self.reply_of(await self.send(method, target, headers, body))

    async def reply_of(self, exchange: Exchange) -> Reply:
        returned, body = self.returned_headers(exchange), await exchange.read_all(self.flow.plan.bounds.body)
        decoded = self.flow.decoded(body, returned) if body else b""
        parse = partial(json_text.parse_object, decoded, allow_non_finite=True)
        document = await run_in_thread(len(decoded) // REWRITING_SPEEDUP, parse) if decoded.strip() else {}
        return Reply(exchange.status, returned, body, document)

    def returned_headers(self, exchange: Exchange) -> CIMultiDict[str]:
        returned = response_headers(
            self.flow, self._request.upstream, exchange.headers, self.flow.route.target
        )
        for name in resumable.SESSION_HEADERS if self._request.format.transfer == "resumable" else ():
            returned.popall(name, None)
        return returned

    async def respond(self, reply: Reply, instead: JsonObject | None = None) -> web.Response:
        """Returns the reply masked, or else the masked document that takes its place."""
        flow, attempt, document = self.flow, self.attempt, reply.document if instead is None else instead
        if flow.plan.redactor.needs_preview(flow, attempt):
            texts = [json_text.as_text(each.value) for each in members_of(document)]
            await flow.plan.redactor.preview(flow, texts)
        masker, body = flow.plan.redactor.text_masker(flow, attempt), reply.body
        size = len(body) * (REWRITING_SPEEDUP if "Content-Encoding" in reply.headers else 1)
        size += 0 if instead is None else len(json_text.dump(document))
        if await run_in_thread(size, partial(_mask, document, masker)) or instead is not None:
            body = json_text.dump(document)
            forget_old_body(reply.headers)
        attempt.progress.is_complete = True
        return web.Response(status=reply.status, headers=self.with_masked(reply.headers), body=body)

    def with_masked(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        if masked := self.attempt.masked:
            headers["X-Sidegate-Masked"] = ", ".join(f"{kind}={masked[kind]}" for kind in sorted(masked))
        return headers

    async def relay_failure(self) -> web.StreamResponse:
        """Returns the upstream's error masked, or its redirect if that leads back through the sidecar."""
        flow, attempt, exchange = self.flow, self.attempt, self.attempt.exchange
        assert exchange is not None
        returned = self.returned_headers(exchange)
        if exchange.status >= 400:
            return await relay_unread(flow, attempt, exchange, returned, self._masked_error)
        own = f"{own_url(flow)}/"
        if not returned.get("Location", own).startswith(own):
            message = (
                f"The upstream '{attempt.server.name}' redirects to an address that Sidegate does not guard."
            )
            raise ProxyError("UPSTREAM_FAILED", message, retryable=False)
        forget_old_body(returned)
        attempt.progress.is_complete = True
        return web.Response(status=exchange.status, headers=returned)

    def _masked_error(self, status: int, body: bytes, returned: CIMultiDict[str]) -> bytes:
        decoded = decoded_if_possible(self.flow, body, returned)
        holder: dict[str, Any] = {"error": decoded.decode(errors="replace")}
        with suppress(Unreadable):
            holder["error"] = json_text.parse_object(decoded)
        if _mask(holder, self.flow.plan.redactor.text_masker(self.flow, self.attempt).for_errors()):
            shown = holder["error"]
            body = decoded = (
                shown.encode(errors="replace") if isinstance(shown, str) else json_text.dump(shown)
            )
            forget_old_body(returned)
        return without_secrets(self.flow, body, decoded, returned)


def required_id(found: object) -> str:
    """Returns the id of what the upstream has made. Without one it could not be kept from other callers."""
    if not (isinstance(found, str) and found):
        raise Malformed("it does not name what was made")
    return found


def _mask(document: JsonObject, masker: TextMasker) -> bool:
    return mask_rest(document, cast(ResponseFilter, masker))  # Only `mask_data` is called.


async def _with_callers_errors(chunks: Chunks) -> Chunks:
    """Yields the chunks of a body that is checked as it is sent. A fault in it is not the upstream's."""
    try:
        async for chunk in chunks:
            yield chunk
    except Unreadable as error:
        raise ProxyError.of_request(error) from None
