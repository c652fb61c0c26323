"""The destination of a request, as read from its path and headers."""

from typing import NamedTuple

from multidict import CIMultiDict

from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams
from adapters.mcp.messages import Message
from proxy.core.upstream import Upstream
from proxy.http.headers import RequestHeaders
from proxy.http.target import Target
from proxy.identity.bearer import Bearer
from proxy.tools.catalog import Tool

TICKET_MARK = "=sgup_"
"""What stands in the query of an upload URL that Sidegate handed out, at the start of its ticket."""
_NO_MESSAGE = Message({})


class McpMessage(NamedTuple):
    """A JSON-RPC message of MCP, with what its HTTP headers say about it."""

    message: Message = _NO_MESSAGE
    session: str | None = None
    is_sessionless: bool = False
    """Whether the message follows a revision of MCP that has no handshake."""


class Route:
    """The address of a request, as far as it has been read.

    The ingress fills it in step by step. A request that is refused half-way then still gets its error in
    the caller's format, and a record that hides what its tool marks as sensitive.
    """

    upstream: Upstream | None = None
    """The upstream that was called, if the request is not for a built-in endpoint."""
    endpoint: str | None = None
    """The built-in endpoint that was called, by the first segment of its path."""
    target: Target = Target()
    """The path and the query, below the upstream or the endpoint."""
    headers = RequestHeaders(CIMultiDict(), [], {})
    bearer: Bearer | None = None
    """The token in the Authorization header. It is read only where MCP's sign-in is in use."""
    token_audiences: tuple[str, ...] = ()
    """The endpoint's own URLs, for which a user's JWT from a client's sign-in may have been issued."""
    client_agent: str | None = None
    """The agent that the client of such a JWT counts as, if the request has no key."""
    mcp: McpMessage | None = None
    client_session: str | None = None
    """The caller's MCP session with Sidegate itself."""
    api: tuple[WireFormat, PathParams]
    """The wire format and the parameters that the path matched. Only a model request has them."""
    tool_match: tuple[Tool, dict[str, str]]
    """The tool whose request line matches, and the values in the path. Only a call at a mount has one."""
    tool: Tool | None = None
    """The tool that the request names, which is known before its arguments have been read."""
