"""What the sidecar holds open towards one upstream, besides its share of the HTTP pool."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import TYPE_CHECKING

from multidict import CIMultiDict

from adapters import connectors, content_coding, json_text
from adapters.connectors.contract import Connector, Result
from proxy.config import schema
from proxy.errors import ProxyError
from proxy.upstream import credentials, redirects
from proxy.upstream.client import Client, Destination, Exchange, UpstreamError
from proxy.upstream.fair_semaphore import FairSemaphore

if TYPE_CHECKING:
    from adapters.connectors.mcp_client import McpClient
    from proxy.upstream.stdio.bridge import StdioBridge

_IDENTITY = {"kind", "url", "command", "environment", "processes", "wsdl", "timeouts"}
_MAX_REFUSAL = 64 * 1024**2
"""It repeats the request's id, which is as long as the caller likes."""


class UpstreamHandle:
    """It outlives a reload that leaves the server as it is, and so do its sessions and processes."""

    def __init__(self, name: str, settings: schema.Upstream, client: Client, max_message: int) -> None:
        self._identity = settings.model_dump(include=_IDENTITY)
        self._name = name
        self._client = client
        is_http = settings.url.startswith(("http://", "https://"))
        self.destination = Destination(settings.url if is_http else "http://unused.invalid")
        self.endpoint = self.destination.route.url.raw_path
        """The path of an MCP server, exactly as it was written."""
        self.redirects = redirects.Redirects(self.destination.route.url)
        self.connector: Connector | None = None
        self.connections: FairSemaphore | None = None
        """Divides the connector's connections among agents."""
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
        return self._identity == settings.model_dump(include=_IDENTITY)

    async def connect(self, timeouts: schema.Timeouts) -> Exchange:
        """When this fails, nothing was sent."""
        if self.bridge:
            return await self.bridge.connect(timeouts)
        return await self._client.connect(self.destination, timeouts)

    async def deliver(
        self,
        method: str,
        target: str,
        send: Callable[[str], Awaitable[Exchange]],
        turned_back: Callable[[], None],
        *,
        effect: redirects.Effect,
    ) -> Exchange:
        """Returns the answer to `send(target)`, after following an MCP server's redirects.

        `turned_back` is called for each answer which shows that the request was not acted on.
        """
        for _ in range(redirects.MAX_REDIRECTS + 1):
            answer = await send(target)
            if self.bridge and answer.status == 503:  # The bridge passed it to no process.
                turned_back()
                if "Retry-After" in answer.headers:
                    raise await self._busy(answer)
            if not self.mcp or answer.status not in redirects.STATUSES:
                return answer
            answer.close()
            after = self.redirects.target_after(target, answer.headers.get("Location"))
            self.redirects.require_not_run(answer.status, method, target, after, effect=effect)
            turned_back()
            if after is None:
                raise UpstreamError("redirected outside its own origin; set its `url` to the final address")
            target = after
        raise UpstreamError(f"redirected more than {redirects.MAX_REDIRECTS} times; check its `url`")

    async def _busy(self, answer: Exchange) -> ProxyError:
        """Returns the refusal for a bound of the stdio bridge. A plain 503 would open the breaker."""
        with closing(answer):
            why = json_text.parse_object(await answer.read_all(_MAX_REFUSAL))["error"]["message"]
        message = f"The upstream '{self._name}' is busy. {why}"
        return ProxyError("BUSY", message, retry_after=float(answer.headers["Retry-After"]))

    async def fetch(
        self,
        settings: schema.Upstream,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes,
        limit: int,
        note_sent: Callable[[bool], None] | None = None,
        effect: redirects.Effect = "none",
    ) -> Result:
        """Sends a request of Sidegate's own, and returns the whole answer, decoded.

        Give `note_sent` and `effect` for a request that runs an action. `note_sent` is told whether the
        action may have happened.
        """
        note = note_sent or (lambda _: None)

        async def send(target: str) -> Exchange:
            exchange = await self.connect(settings.timeouts)
            try:
                credentials.sign(headers, settings.auth, method, target, body)
                note(True)
                await exchange.send(method, target, headers, body)
            except BaseException:
                exchange.close()
                raise
            return exchange

        answer = await self.deliver(method, target, send, lambda: note(False), effect=effect)
        with closing(answer):
            encoded = await answer.read_all(limit)
        decoded = content_coding.decode(encoded, answer.headers.get("Content-Encoding", ""), limit)
        return Result(answer.status, list(answer.headers.items()), decoded)

    async def close(self) -> None:
        for part in (self.mcp, self.bridge, self.connector):
            if part:
                await part.close()
