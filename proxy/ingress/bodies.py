"""Reads the body of a request that Sidegate inspects."""

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.key_masking import masked
from proxy.detection.issued_keys import PREFIX_IN_BYTES
from proxy.http import downstream, headers


async def read_body(flow: Flow) -> tuple[bytes, bytes]:
    """Returns the body as it came, and the same without its Content-Encoding. Issued keys are masked."""
    inbound = flow.inbound
    if inbound.child:  # It is a part of what its parent has read.
        return inbound.child.body, inbound.child.body
    if inbound.subrequest:
        body = source = inbound.subrequest.body
    else:
        body = await downstream.read_body(flow.downstream.http, flow.plan.bounds.body)
        source = flow.decoded(body, inbound.headers) if "Content-Encoding" in inbound.headers else body
    if PREFIX_IN_BYTES in source and (changed := masked(flow, source)) != source:
        headers.forget_old_body(flow.route.headers.end_to_end)
        return changed, changed
    return body, source


def json_object_in(body: bytes) -> JsonObject:
    """Returns the JSON object in a body. An empty body counts as an empty object."""
    return json_text.parse_object(body) if body.strip() else {}
