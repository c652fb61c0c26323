"""Every endpoint for tools behind one interface, and a mock that is a REST service and an MCP server."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jwt

from tests.support.programs import eventually
from tests.support.sidecar import base_configuration, merged

ADMIN = {"Authorization": "Bearer made-up-admin-token"}
JWT_SECRET = "a-made-up-secret-of-some-thirty-two-characters"
MODERN = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
ACCEPT = {"Accept": "application/json, text/event-stream"}


def tools_configuration(url, tools, **sections):
    """Returns a configuration with each tool twice: crm.<name> over HTTP, and files.<name> over MCP."""
    declared = {}
    for name, settings in tools.items():
        path = name.replace("@", "/v")
        declared[f"crm.{name}"] = {"upstream": "crm", "request": f"POST /{path}"} | settings
        declared[f"files.{name}"] = {"upstream": "files"} | settings
    config = base_configuration(
        url,
        admin={"token": "made-up-admin-token", "audience": "sidegate-admin"},
        jwt={"issuer": "https://login.example", "audience": "sidegate", "secret": JWT_SECRET},
        upstreams={"files": {"kind": "mcp", "url": f"{url}/mcp", "breaker": {"failures": 100_000}}},
        agents={"support": {"tools": ["crm.*", "files.*", "stock", "clock"]}},
        approvals={"wait": "0s"},
        idempotency={"duplicate_window": "1m"},
    )
    return merged(config | {"tools": declared}, sections)


def bearer(user, audience="sidegate-admin", **claims):
    claims = {
        "iss": "https://login.example",
        "aud": audience,
        "exp": time.time() + 3600,
        "sub": user,
    } | claims
    return {"Authorization": f"Bearer {jwt.encode(claims, JWT_SECRET, 'HS256')}"}


def someone():
    """Returns a new user's id, in letters only, since digits might be masked in a record."""
    return "user-" + "".join(chr(ord("a") + byte % 26) for byte in os.urandom(12))


def admin(sidecar, method, target, body=None, headers=ADMIN):
    return sidecar.call(method, target, body, headers, address=sidecar.admin_address)


def decide(sidecar, approval, verb="approve", headers=ADMIN, **body):
    return admin(sidecar, "POST", f"/api/approvals/{approval}/{verb}", body or None, headers)


def pending(sidecar, user):
    """Waits for the user's one pending approval."""

    def found():
        return [
            each for each in admin(sidecar, "GET", "/api/approvals").json["approvals"] if each["user"] == user
        ]

    (approval,) = eventually(found)
    return approval


def at_once(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: work(), range(count)))


def in_background(work):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work)
    finally:
        pool.shutdown(wait=False)


def is_execution(exchange):
    return exchange.target != "/mcp" or (exchange.body and exchange.json.get("method") == "tools/call")


def executions(upstream):
    """Returns the arguments of each call that reached a tool."""
    calls = filter(is_execution, upstream.received)
    return [each.json["params"]["arguments"] if each.target == "/mcp" else each.json for each in calls]


def serve(upstream, behave, *, as_events=False, listed=()):
    """Makes the upstream serve tools.

    `behave` gets the exchange, and a function that responds with data over HTTP or MCP, as it was called.
    """

    def rpc(exchange, result):
        message = json.dumps({"jsonrpc": "2.0", "id": exchange.json["id"], "result": result}).encode()
        if as_events:
            exchange.stream([b"event: message\ndata: %b\n\n" % message])
        else:
            exchange.send(message)

    def script(exchange):
        if exchange.target != "/mcp":
            return behave(exchange, lambda data: exchange.send(json.dumps(data).encode()))
        if not is_execution(exchange):
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in listed]
            is_list = exchange.json["method"] == "tools/list"
            return rpc(exchange, {"tools": tools} if is_list else {"supportedVersions": [MODERN]})

        def respond(data):
            rpc(
                exchange, {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}
            )

        return behave(exchange, respond)

    upstream.responds(script)


def rpc_request(method, params=None, *, modern=True):
    """Returns the body and the headers of an MCP request."""
    params, headers = dict(params or {}), dict(ACCEPT)
    if modern:
        params["_meta"] = META
        headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": method}
        if name := params.get("name") or params.get("uri"):
            headers["Mcp-Name"] = name
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers


def rpc(sidecar, path, method, params=None, headers=None, *, modern=True):
    body, own = rpc_request(method, params, modern=modern)
    return sidecar.post(path, body, own | (headers or {}))


def reply_in(response):
    lines = [line[5:] for line in response.body.splitlines() if line.startswith(b"data:")]
    return json.loads(lines[-1]) if lines else response.json


class Ending(NamedTuple):
    response: object
    data: object
    error: dict
    page: dict | None = None

    @property
    def code(self):
        return self.error.get("code")

    @property
    def reasons(self):
        return sorted(reason["code"] for reason in self.error["reasons"])


class Endpoint(NamedTuple):
    path: str
    domain: str
    modern: bool = True
    as_events: bool = False

    @property
    def is_own(self):
        return self.path in ("/tools", "/mcp")

    def request(self, action, arguments, headers):
        name = f"{self.domain}.{action}"
        if self.path == "/crm":
            return f"/crm/{action.replace('@', '/v')}", arguments, headers
        if self.path == "/tools":
            return f"/tools/{name}", arguments, headers
        params = {"name": name if self.is_own else action, "arguments": arguments}
        body, own = rpc_request("tools/call", params, modern=self.modern)
        return self.path, body, own | headers

    def call(self, sidecar, action, arguments, headers):
        response = sidecar.post(*self.request(action, arguments, headers))
        body = reply_in(response)
        if "jsonrpc" in body:
            if "error" in body:
                return Ending(response, None, body["error"]["data"])
            result = body["result"]
            body = result["structuredContent"]
            assert json.loads(result["content"][0]["text"]) == body
            assert bool(result.get("isError")) == bool(isinstance(body, dict) and body.get("error"))
        if isinstance(body, dict) and {"status", "data", "error"} <= body.keys():
            return Ending(response, body["data"], body["error"] or {}, body.get("page"))
        assert not self.is_own
        return Ending(response, body, {})


ENDPOINTS = {
    "mount": Endpoint("/crm", "crm"),
    "tool API to HTTP": Endpoint("/tools", "crm"),
    "tool API to MCP": Endpoint("/tools", "files"),
    "own MCP 2025 to HTTP": Endpoint("/mcp", "crm", modern=False),
    "own MCP 2026 to MCP": Endpoint("/mcp", "files", as_events=True),
    "proxied MCP 2025, events": Endpoint("/files", "files", modern=False, as_events=True),
    "proxied MCP 2026, whole": Endpoint("/files", "files"),
}
