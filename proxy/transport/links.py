"""What the sidecar holds open towards one upstream, besides its share of the HTTP pool."""

from typing import TYPE_CHECKING

from adapters import connectors
from adapters.connectors.contract import Connector
from proxy.config import schema
from proxy.transport.upstream_side import Client, Destination, Exchange

if TYPE_CHECKING:
    from adapters.connectors.mcp_client import McpClient
    from proxy.transport.stdio import StdioBridge

_IDENTITY = {"kind", "url", "command", "environment", "processes", "wsdl", "timeouts"}


class Link:
    """It outlives a reload that leaves the server as it is, and so do its sessions and processes."""

    def __init__(self, name: str, settings: schema.Upstream, client: Client, max_message: int) -> None:
        self._identity = settings.model_dump(include=_IDENTITY)
        self._client = client
        is_http = settings.url.startswith(("http://", "https://"))
        self.destination = Destination(settings.url if is_http else "http://unused.invalid")
        self.endpoint = self.destination.route.url.raw_path
        """The path of an MCP server, exactly as it was written."""
        self.connector: Connector | None = None
        self.mcp: McpClient | None = None
        self.bridge: StdioBridge | None = None
        if settings.url and not settings.is_mounted:
            self.connector = connectors.connect(
                settings.kind, settings.url, wsdl=settings.wsdl, connect_timeout=settings.timeouts.connect
            )
        elif settings.kind == "mcp":
            from adapters.connectors import mcp_client
            from proxy.transport import stdio

            self.mcp = mcp_client.McpClient()
            if settings.command:
                self.bridge = stdio.StdioBridge(name, settings, settings.folder, max_message)

    def serves(self, settings: schema.Upstream) -> bool:
        return self._identity == settings.model_dump(include=_IDENTITY)

    async def connect(self, timeouts: schema.Timeouts) -> Exchange:
        """When this fails, nothing was sent."""
        if self.bridge:
            return await self.bridge.connect(timeouts)
        return await self._client.connect(self.destination, timeouts)

    async def close(self) -> None:
        for part in (self.mcp, self.bridge, self.connector):
            if part:
                await part.close()
