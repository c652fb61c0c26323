"""The providers' batch APIs, at an upstream's mount."""

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed, Unreadable
from adapters.formats.batches import ANY_MODEL, BatchFormat
from adapters.framing.json_items import lists_in
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.key_masking import masked_chunks
from proxy.core.permit import Permit
from proxy.core.request import ModelRequest
from proxy.core.state import State
from proxy.core.upstream import Candidate, Routing
from proxy.errors import ProxyError
from proxy.forwarding.batches import operations
from proxy.forwarding.batches.lines import at_line
from proxy.forwarding.batches.spooled import SpooledItems, decoded
from proxy.http import downstream
from proxy.ingress.bodies import read_body
from proxy.ingress.passthrough import request_action

MAX_AROUND_LINES = 1024**2
"""The most bytes of a request to create a batch that are not its lines."""


class BatchIngress(Ingress):
    """Reads a request that creates or shows batches. It is authorized by itself, and then line by line."""

    name = "batches"

    async def read(self, flow: Flow) -> ModelRequest:
        route, mount, (wire, path) = flow.route, flow.route.upstream, flow.route.api
        assert mount is not None
        assert isinstance(wire, BatchFormat)
        if wire.has_body:
            source = await _read_creation(flow, wire)
        elif (await read_body(flow))[1].strip() in (b"", b"{}", b"null"):
            source = b""
        else:
            raise Malformed("this endpoint takes no body")
        document = json_text.parse_object(source) if wire.has_body else {}
        summary = wire.read_request(document, path)
        if wire.has_body:
            file = wire.api.read_creation(document, path).input_file
            if not file and [*lists_in(document, wire.api.inline_requests)] != [[0]]:
                raise Malformed("a batch needs one list of requests")
            summary.resources = [file] if file else []
        # A batch is the caller's own, like a prompt, so making or ending one takes no level.
        action = request_action(flow, mount, "batches", route.target.decoded_path, is_read=True)
        headers = route.headers.end_to_end.copy()
        for name in wire.api.partial_headers:
            headers.popall(name, None)
        routing = Routing((Candidate(ANY_MODEL, ANY_MODEL, mount, wire),))
        # The model in the path is that of the lines, which are routed when they are checked.
        path = path._replace(model="")
        return ModelRequest(
            action, mount, source, headers, mount, wire, path, source, document, summary, routing
        )

    async def resolve(self, flow: Flow, request: ModelRequest) -> ModelRequest:
        flow.memo = State()
        return request

    async def execute(self, flow: Flow, permit: Permit[ModelRequest]) -> web.StreamResponse:
        return await operations.perform(flow, permit)


INGRESS = BatchIngress()


async def _read_creation(flow: Flow, wire: BatchFormat) -> bytes:
    """Returns the body without its lines, which wait on disk until the request itself is allowed."""
    flow.state[SpooledItems] = items = SpooledItems(flow)
    coding = flow.inbound.headers.get("Content-Encoding", "")
    chunks = decoded(downstream.body_chunks(flow.downstream.http), coding, flow.plan.bounds.body)
    try:
        return await items.fill(masked_chunks(flow, chunks), wire.api.inline_requests, MAX_AROUND_LINES)
    except Unreadable as error:
        if not items.is_in_list:
            raise
        raise at_line(ProxyError.of_request(error), items.count + 1) from None
