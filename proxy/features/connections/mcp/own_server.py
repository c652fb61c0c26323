"""Sidegate's own `/mcp`, where some tools are on upstreams that each user must connect."""

from typing import ClassVar

from adapters.json_text import JsonObject
from adapters.mcp.messages import Message
from proxy.core.flow import Flow
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.features.connections.mcp import elicitation
from proxy.ingress.json_rpc import message_of
from proxy.ingress.mcp_server import McpServerIngress

_TAKES_URLS = "-url"
"""The end of the id of a session whose client takes URL elicitations. So every sidecar knows it."""


class OwnServerIngress(McpServerIngress):
    tool_capability: ClassVar[JsonObject] = {"listChanged": True}

    def __init__(self, waiting: elicitation.Waiting) -> None:
        self._waiting = waiting

    def new_session_id(self, handshake: Message) -> str:
        mark = _TAKES_URLS if elicitation.takes_urls(handshake.params.get("capabilities")) else ""
        return super().new_session_id(handshake) + mark

    async def resolve(self, flow: Flow, request: Request) -> Request:
        message, session, _ = message_of(flow)
        if session and session.endswith(_TAKES_URLS):
            flow.state[elicitation.UrlCapability] = elicitation.UrlCapability()
        elicitation.take_answer(flow, message)
        request = await super().resolve(flow, request)
        await self._waiting.for_the_user(flow, request)
        return request

    def error_body(self, flow: Flow, error: ProxyError) -> tuple[int, JsonObject]:
        return elicitation.as_elicitation(flow, error, super().error_body(flow, error))
