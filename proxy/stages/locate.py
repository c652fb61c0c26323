"""Finds the upstream. Destinations come from configuration alone."""

from proxy.call import Call
from proxy.refusals import Refusal
from proxy.transport import headers, target


def locate(call: Call) -> None:
    runtime, raw = call.runtime, call.request.raw_path
    name, rest = (call.entrance.upstream, raw) if call.entrance.upstream else target.split_mount(raw)
    upstream = runtime.upstreams.get(name) if raw.startswith("/") else None
    if upstream is None:
        target.parse(raw)
        raise Refusal(
            "NOT_FOUND", "No upstream has this name. A base URL is the sidecar's, then /<upstream>."
        )
    call.door, call.upstream, call.upstream_name = upstream, upstream, name
    call.target = target.parse(rest)
    call.headers = headers.sort_request(call.request.headers)
    if upstream.settings.kind == "gemini" and call.target.query:  # Its key may come in the query.
        call.target, keys = call.target.without("key")
        call.headers.api_keys.extend(("x-goog-api-key", key) for key in keys)
    if runtime.calls_in_flight > runtime.config.bounds.calls:
        raise Refusal("BUSY", "Too many calls are in flight (bounds.calls).", retry_after=1)
