"""Finds the upstream. Destinations come from configuration alone."""

from typing import cast, get_args

from proxy.call import Call, McpExchange, OwnDoor
from proxy.errors import ProxyError
from proxy.http import headers, target

_OWN_DOORS = get_args(OwnDoor)


def locate(call: Call) -> None:
    runtime, asked = call.runtime, call.asked
    raw, door = asked.raw_path, call.inner and call.inner.door
    port = door.name if door else None if call.inner else call.entrance.upstream
    name, rest = (port, raw) if port else target.split_mount(raw)
    upstream = door or (runtime.upstreams.get(name) if raw.startswith("/") else None)
    if upstream and upstream.settings.is_mounted:
        call.door, call.upstream, call.upstream_name = upstream, upstream, name
    elif name in _OWN_DOORS and raw.startswith("/"):
        call.own_door = cast(OwnDoor, name)
    else:
        target.parse(raw)
        raise ProxyError(
            "NOT_FOUND", "No upstream has this name. A base URL is the sidecar's, then /<upstream>."
        )
    call.target = target.parse(rest)
    kind = upstream.settings.kind if upstream else name
    if kind == "mcp" and call.target.path in ("", "/"):
        call.mcp = McpExchange()
    call.headers = headers.sort_request(asked.headers)
    if kind == "gemini" and call.target.query:  # Its key may come in the query.
        call.target, keys = call.target.without("key")
        call.headers.api_keys.extend(("x-goog-api-key", key) for key in keys)
    if runtime.calls_in_flight > runtime.config.bounds.calls:
        raise ProxyError("BUSY", "Too many calls are in flight (bounds.calls).", retry_after=1)
