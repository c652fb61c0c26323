"""The code that the two MCP ingresses share, which reads a message and writes an error as JSON-RPC."""

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.mcp import messages, mirrors
from adapters.mcp.messages import Message
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.ingress import TOOL_ERRORS
from proxy.core.route import McpMessage
from proxy.errors import ProxyError
from proxy.forwarding.mcp.errors import ForTheClient


def read_message(flow: Flow, body: bytes) -> McpMessage:
    """Reads the message into the route, where an error finds its id, and returns it."""
    given, method, host = flow.route.headers.end_to_end, flow.inbound.method, flow.inbound.headers.get("Host")
    if set(given.popall("Origin", ())) - {f"http://{host}", f"https://{host}"}:
        raise ProxyError.denied("context", "FOREIGN_ORIGIN", "MCP is not served to a page of another origin.")
    if len(given.getall("Mcp-Session-Id", ())) > 1:
        raise Malformed("Mcp-Session-Id must be sent once")
    if method != "POST" and (body or method not in ("GET", "DELETE")):
        raise ProxyError("BAD_REQUEST", "MCP takes POST, or GET or DELETE without a body.", status=405)
    message = Message.read(body) if method == "POST" else Message({})
    flow.facts.traceparent = message.traceparent or flow.facts.traceparent
    is_sessionless = bool(message.version) or given.get("MCP-Protocol-Version", "") in messages.SESSIONLESS
    flow.route.mcp = McpMessage(message, given.get("Mcp-Session-Id"), is_sessionless)
    return flow.route.mcp


def message_of(flow: Flow) -> McpMessage:
    assert flow.route.mcp is not None
    return flow.route.mcp


def require_matching_headers(flow: Flow, input_schema: JsonObject | None, *, must_be_present: bool) -> None:
    """Refuses a message whose headers say something other than its body, which a gateway might act on."""
    message, _, is_sessionless = message_of(flow)
    required = must_be_present and is_sessionless and message.is_request
    if why := mirrors.mismatch(
        flow.route.headers.end_to_end, message.method, message.params, input_schema, required=required
    ):
        raise protocol_error(messages.HEADER_MISMATCH, why)


def protocol_error(code: int, why: str) -> ProxyError:
    return ProxyError("BAD_REQUEST", f"Sidegate cannot accept this request: {why}.", rpc_code=code)


def rpc_error_body(flow: Flow, error: ProxyError) -> tuple[int, JsonObject]:
    """Returns the status and the body of an error.

    An error that the model should read becomes a tool result. One that the client must handle becomes a JSON-
    RPC error.
    """
    envelope, (message, _, is_sessionless) = TOOL_ERRORS.error_body(error, flow.id), message_of(flow)
    is_undecided = flow.decisions.evaluation is None and error.code != "SUSPENDED"
    is_for_the_client = error.rpc_code or (is_undecided and error.status < 500)
    if flow.tool and message.is_request and not (is_for_the_client or isinstance(error, ForTheClient)):
        result = messages.tool_result(
            envelope, flow.attempt.blocks if isinstance(flow.attempt, ToolAttempt) else ()
        )
        return 200, messages.result(message.id, result, is_sessionless=is_sessionless)
    code = error.rpc_code or (messages.INVALID_REQUEST if error.code == "BAD_REQUEST" else messages.REFUSED)
    status = error.status
    if code == messages.NO_SUCH_METHOD and is_sessionless:
        status = 404
    elif error.rpc_code and status != 400:  # To a client with a session, 404 would mean that it is over.
        status = 400 if is_sessionless else 200
    return status, messages.error(message.id, code, error.message, envelope["error"])
