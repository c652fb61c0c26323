"""The resources that the sidecar holds open for one upstream, besides its share of the HTTP pool."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from multidict import CIMultiDict

from adapters import connectors, json_text
from adapters.connectors.contract import Connector, Result
from adapters.framing import content_coding
from proxy.config import schema
from proxy.config.sections.routing import Timeouts
from proxy.errors import ProxyError
from proxy.upstream import redirects
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.client import Client, Destination, Exchange, UpstreamError
from proxy.upstream.fair_semaphore import FairSemaphore

if TYPE_CHECKING:
    from adapters.connectors.mcp_client import McpClient
    from proxy.upstream.stdio.bridge import StdioBridge

_IDENTITY = {"kind", "url", "command", "environment", "processes", "wsdl", "timeouts"}
_MAX_BUSY_RESPONSE = 64 * 1024**2
"""The bound on the bridge's 503. It repeats the request's id, which is as long as the caller likes."""


class UpstreamHandle:
    """The connection to one upstream, with its sessions and processes. It outlives a reload that keeps it."""

    def __init__(self, name: str, settings: schema.Upstream, client: Client, max_message: int) -> None:
        self._identity = _identity_of(settings)
        self._name = name
        self._client = client
        is_http = settings.url.startswith(("http://", "https://"))
        self.destination = Destination(settings.url if is_http else "http://unused.invalid")
        self.endpoint = self.destination.url.raw_path
        """The path of an MCP server, exactly as it was written."""
        self.redirects = redirects.Redirects(self.destination.url)
        self._new_exchange: Callable[..., Exchange] = Exchange
        if secrets := _secrets_in_url(settings):
            from proxy.upstream.withholding import WithholdingExchange

            self._new_exchange = partial(WithholdingExchange, secrets)
        elif _uses_tokens(settings):
            from proxy.upstream.withholding import BearerExchange

            self._new_exchange = partial(BearerExchange, max_message)
        self.connector: Connector | None = None
        self.connections: FairSemaphore | None = None
        """The semaphore that divides the connector's connections among agents."""
        self.mcp: McpClient | None = None
        self.bridge: StdioBridge | None = None
        self.first_listing: list[json_text.JsonObject] = []
        """The tools that a stdio server listed first, for a caller who gets no process to ask."""
        if settings.url and not settings.is_mounted:
            self.connector = connectors.connect(
                settings.kind, settings.url, wsdl=settings.wsdl, connect_timeout=settings.timeouts.connect
            )
            if size := connectors.pool_size(settings.kind, settings.url):
                self.connections = FairSemaphore(size)
        elif settings.kind == "mcp":
            from adapters.connectors import mcp_client
            from proxy.upstream.stdio import bridge

            self.mcp = mcp_client.McpClient()
            if settings.command:
                self.bridge = bridge.StdioBridge(name, settings, settings.folder, max_message)

    def serves(self, settings: schema.Upstream) -> bool:
        """Returns whether these settings name the same server, so that a reload can keep this handle."""
        return self._identity == _identity_of(settings)

    async def connect(self, timeouts: Timeouts) -> Exchange:
        """Returns a new exchange with the upstream. If this raises, nothing was sent."""
        if self.bridge:
            return await self.bridge.connect(timeouts)
        return await self._client.connect(self.destination, timeouts, self._new_exchange)

    async def deliver(
        self,
        method: str,
        target: str,
        send: Callable[[str], Awaitable[Exchange]],
        note_not_sent: Callable[[], None],
        *,
        effect: redirects.Effect,
    ) -> Exchange:
        """Returns the response to `send(target)`, after following an MCP server's redirects.

        `note_not_sent` is called for each response which shows that the request was not acted on.
        """
        for _ in range(redirects.MAX_REDIRECTS + 1):
            response = await send(target)
            if self.bridge and response.status == 503:  # The bridge passed it to no process.
                note_not_sent()
                if "Retry-After" in response.headers:
                    raise await self._busy(response)
            if not self.mcp or response.status not in redirects.STATUSES:
                return response
            response.close()
            after = self.redirects.target_after(target, response.headers.get("Location"))
            self.redirects.require_not_run(response.status, method, target, after, effect=effect)
            note_not_sent()
            if after is None:
                raise UpstreamError("redirected outside its own origin; set its `url` to the final address")
            target = after
        raise UpstreamError(f"redirected more than {redirects.MAX_REDIRECTS} times; check its `url`")

    async def _busy(self, response: Exchange) -> ProxyError:
        """Returns the refusal for a bound of the stdio bridge. A plain 503 would open the breaker."""
        with closing(response):
            why = json_text.parse_object(await response.read_all(_MAX_BUSY_RESPONSE))["error"]["message"]
        message = f"The upstream '{self._name}' is busy. {why}"
        return ProxyError("BUSY", message, retry_after=float(response.headers["Retry-After"]))

    async def fetch(
        self,
        authenticate: Callable[[OutgoingRequest], Awaitable[None]],
        timeouts: Timeouts,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes,
        limit: int,
        note_sent: Callable[[bool], None] | None = None,
        effect: redirects.Effect = "none",
    ) -> Result:
        """Sends a request of Sidegate's own, and returns the whole response, decoded.

        `authenticate` applies the upstream's `Credentials`, and is called again after each redirect.
        Give `note_sent` and `effect` for a request that runs an action. `note_sent` receives whether the
        action may have happened.
        """
        note = note_sent or (lambda _: None)

        async def send(target: str) -> Exchange:
            request = OutgoingRequest(method, self.destination.host, target, headers.copy(), body)
            await authenticate(request)
            exchange = await self.connect(timeouts)
            try:
                if request.token and request.token.replaced:
                    exchange.withhold(request.token.replaced)
                note(True)
                await exchange.send(method, request.target, request.headers, body)
            except BaseException:
                exchange.close()
                raise
            return exchange

        response = await self.deliver(method, target, send, lambda: note(False), effect=effect)
        with closing(response):
            encoded = await response.read_all(limit)
        decoded = content_coding.decode(encoded, response.headers.get("Content-Encoding", ""), limit)
        return Result(response.status, list(response.headers.items()), decoded)

    async def close(self) -> None:
        for part in (self.mcp, self.bridge, self.connector):
            if part:
                await part.close()


def _identity_of(settings: schema.Upstream) -> object:
    return settings.model_dump(include=_IDENTITY), _secrets_in_url(settings), _uses_tokens(settings)


def _uses_tokens(settings: schema.Upstream) -> bool:
    return bool(settings.auth and settings.auth.uses_tokens)


def _secrets_in_url(settings: schema.Upstream) -> list[str]:
    return list(settings.auth.secrets()) if settings.auth and settings.auth.is_in_the_url else []
