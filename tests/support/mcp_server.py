"""A mock business server on the official MCP SDK, speaking the 2025 and 2026 revisions.

`with mcp_server() as server` serves Streamable HTTP on loopback. `COMMAND` serves stdio, from any folder.
"""

import os
import socket
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field
from starlette.responses import PlainTextResponse

COMMAND = [sys.executable, __file__, "stdio"]
PHONE = "13812345678"
MODERN = "2026-07-28"


class Note(BaseModel):
    path: str
    text: str


class Rows(BaseModel):
    rows: list[dict[str, int]]


class Basket(BaseModel):
    items: list[str]


class Colour(BaseModel):
    colour: str


def _which_colour() -> Elicit[Colour]:
    return Elicit("Which colour?", Colour)


def _build(calls):
    async def record(context, call_next):
        if context.method == "tools/call":
            calls.append((context.params.get("name"), context.params.get("arguments") or {}))
        return await call_next(context)

    server = MCPServer("notes", version="1", log_level=None, middleware=[record])
    baskets = defaultdict(list)

    def basket_of(context):
        """Returns the session's basket. Without a session, as on stdio and in 2026, the process has one."""
        return baskets[(context.headers or {}).get("mcp-session-id")]

    @server.tool()
    async def read(path: str) -> Note:
        """Reads one note."""
        return Note(path=path, text=f"Call {PHONE}." if path == "contact" else f"The note {path}.")

    @server.tool()
    async def wipe_notes() -> str:
        """Deletes every note."""
        return "wiped"

    @server.tool()
    async def add_item(item: str, context: Context) -> Basket:
        """Puts an item in the basket."""
        basket_of(context).append(item)
        return Basket(items=basket_of(context))

    @server.tool()
    async def list_items(context: Context) -> Basket:
        """Shows the basket."""
        return Basket(items=basket_of(context))

    @server.tool()
    async def rows(count: int) -> Rows:
        """Lists numbered rows."""
        return Rows(rows=[{"n": n} for n in range(count)])

    @server.tool()
    async def fail() -> str:
        """Always fails."""
        raise ToolError("The notebook is locked.")

    @server.tool()
    async def slow(seconds: float, context: Context) -> str:
        """Reports progress, waits, and reports again."""
        await context.report_progress(1, 2, f"waiting {seconds:g} s")
        await anyio.sleep(seconds)
        await context.report_progress(2, 2, f"waited {seconds:g} s")
        return "done"

    @server.tool()
    async def ask(answer: Annotated[Colour, Resolve(_which_colour)]) -> str:
        """Asks the user for a colour."""
        return f"You chose {answer.colour}."

    @server.tool()
    async def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        """Finds a region's office. In 2026 the argument must be mirrored in Mcp-Param-Region."""
        return f"The office in {region}."

    @server.tool()
    async def environment(name: str) -> str:
        """Reads a variable of the server's environment."""
        return os.environ.get(name, "(unset)")

    @server.tool()
    async def announce(context: Context) -> str:
        """Tells listeners that the list of tools has changed."""
        if context.protocol_version == MODERN:
            await context.notify_tools_changed()
        else:
            await context.session.send_tool_list_changed()
        return "announced"

    @server.prompt()
    def greet(name: str = "friend") -> str:
        return f"Greet {name}."

    @server.prompt()
    def secret_plan() -> str:
        return "The plan is to wait."

    @server.resource("notes://public")
    def public() -> str:
        return f"The front desk is at {PHONE}."

    @server.resource("notes://private")
    def private() -> str:
        return "The safe is behind the painting."

    @server.resource("notes://by-day/{day}")
    def by_day(day: str) -> str:
        return f"Nothing happened on {day}."

    return server


@dataclass
class Running:
    url: str
    calls: list = field(default_factory=list)
    """The tool and the arguments of each call that got past the transport's checks."""
    requests: list = field(default_factory=list)
    """The HTTP method of each request, and its headers with lower-case names."""


@contextmanager
def mcp_server(build=_build, *, legacy_only=False, json_response=False, path="/mcp"):
    """Yields a running server.

    `legacy_only` refuses the 2026 revision as an older server does. `json_response` never streams. The URL
    always ends in /mcp, so with the `path` /mcp/ Starlette redirects every request.
    """
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    running = Running(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
    inner = build(running.calls).streamable_http_app(json_response=json_response, streamable_http_path=path)

    async def app(scope, receive, send):
        serve = inner
        if scope["type"] == "http":
            headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
            running.requests.append((scope["method"], headers))
            if legacy_only and headers.get("mcp-protocol-version") == MODERN:
                serve = PlainTextResponse("Bad Request: Unsupported protocol version", 400)
        await serve(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none"))
    # The socket already listens, so an early request waits for the thread.
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield running
    finally:
        server.should_exit = True
        thread.join(10)
        listener.close()


if __name__ == "__main__":
    if sys.argv[1:] != ["stdio"]:
        sys.exit("usage: python -m tests.support.mcp_server stdio")
    _build([]).run("stdio")
