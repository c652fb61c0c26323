"""Asks a running MCP server for its tools, for `sidegate tools import`."""

import asyncio
from functools import partial

from multidict import CIMultiDict

from adapters.connectors.contract import Broken, Rejected, Result
from adapters.connectors.mcp_client import MAX_LIST_BYTES
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.audit.query.wording import printable
from proxy.cli_support.errors import CommandError
from proxy.config.schema import Config, Upstream
from proxy.upstream.auth.credentials import Credentials
from proxy.upstream.client import Client, UpstreamError
from proxy.upstream.handle import UpstreamHandle

TIMEOUT = 60.0
"""The seconds to wait for the list. A launcher such as npx may have to download the server first."""
_SCOPE = "import"


def tools_of(name: str, settings: Upstream, advice: str = "") -> list[JsonObject]:
    """Returns the server's whole list. No tool is called. `advice` ends the message of a failure."""
    try:
        return asyncio.run(_list(name, settings))
    except TimeoutError:
        cause = f"the MCP server listed no tools within {TIMEOUT:.0f} s"
    except (UpstreamError, Broken) as error:
        cause = f"the MCP server {error}"
    except (Rejected, Unreadable) as error:
        cause = f"the tools could not be listed: {str(error).rstrip('.')}"
    for secret in Config(upstreams={name: settings}).secrets():  # A refusal may quote the credential.
        cause = cause.replace(secret, "[redacted]")
    raise CommandError(printable(cause) + advice)


async def _list(name: str, settings: Upstream) -> list[JsonObject]:
    client = Client()
    handle = UpstreamHandle(name, settings, client, MAX_LIST_BYTES)
    fetch = partial(handle.fetch, partial(Credentials(settings, {}).apply, caller=None), settings.timeouts)

    async def post(method: str, given: dict[str, str], body: bytes) -> Result:
        headers = CIMultiDict(given | ({"X-Sidegate-Scope": _SCOPE} if handle.bridge else {}))
        return await fetch(method, handle.endpoint, headers, body, MAX_LIST_BYTES)

    assert handle.mcp is not None
    try:
        async with asyncio.timeout(TIMEOUT):
            return await handle.mcp.list_tools(_SCOPE, post)
    finally:
        await handle.close()
        await client.close()
