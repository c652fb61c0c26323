"""Asks a running MCP server for its tools, for `sidegate tools`."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from multidict import CIMultiDict

from adapters.connectors.contract import Broken, Rejected, Result
from adapters.connectors.mcp_client import MAX_LIST_BYTES, McpClient, Post
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from adapters.mcp import definitions
from adapters.mcp.definitions import Definitions
from proxy.audit.query.wording import printable
from proxy.cli_support.errors import CommandError
from proxy.config.schema import Config, Upstream
from proxy.core.caller import Caller
from proxy.errors import ProxyError
from proxy.identity.bearer import unverified_claims
from proxy.identity.caller import ClientContext, User
from proxy.upstream.auth.credentials import Credentials
from proxy.upstream.auth.source import Services
from proxy.upstream.auth.types.oauth_exchange import OAuthExchangeAuth
from proxy.upstream.client import Client, UpstreamError
from proxy.upstream.handle import UpstreamHandle

TIMEOUT = 60.0
"""The seconds to wait for the list. A launcher such as npx may have to download the server first."""
USER_TOKEN_VARIABLE = "SIDEGATE_USER_TOKEN"
_SCOPE = "import"

T = TypeVar("T")


def tools_of(name: str, settings: Upstream, advice: str = "") -> list[JsonObject]:
    """Returns the server's whole list. No tool is called. `advice` ends the message of a failure."""
    return _asked(name, settings, lambda client, post: client.list_tools(_SCOPE, post), advice)


def definitions_of(name: str, settings: Upstream) -> Definitions:
    """Returns the server's tools and instructions, in each revision that it speaks, since they may differ."""

    async def in_one_revision(post: Post, *, needs_handshake: bool) -> Definitions:
        client = McpClient(needs_handshake=needs_handshake, keeps_instructions=True)
        try:
            found = definitions.of_tools(await client.list_tools(_SCOPE, post))
            found |= definitions.of_instructions(client.instructions_in(_SCOPE))
            is_sessionless = client.is_sessionless(_SCOPE)
        finally:
            await client.close()
        if is_sessionless:
            with suppress(Rejected, Broken, UpstreamError):  # It may speak only the newest.
                return definitions.joined(found, await in_one_revision(post, needs_handshake=True))
        return found

    return _asked(name, settings, lambda _, post: in_one_revision(post, needs_handshake=False), "")


def _asked(name: str, settings: Upstream, ask: Callable[[McpClient, Post], Awaitable[T]], advice: str) -> T:
    try:
        return asyncio.run(_connected(name, settings, ask))
    except TimeoutError:
        cause = f"the MCP server listed no tools within {TIMEOUT:.0f} s"
    except (UpstreamError, Broken) as error:
        cause = f"the MCP server {error}"
    except (Rejected, Unreadable, ProxyError) as error:
        cause = f"the tools could not be listed: {str(error).rstrip('.')}"
    for secret in Config(upstreams={name: settings}).secrets():  # A refusal may quote the credential.
        cause = cause.replace(secret, "[redacted]")
    raise CommandError(printable(cause) + advice)


def _caller_for(name: str, settings: Upstream) -> Caller | None:
    """Returns the user as whom a server is listed, if it takes only users' tokens."""
    if not (settings.auth and settings.auth.is_per_user):
        return None
    if not isinstance(settings.auth, OAuthExchangeAuth):
        raise CommandError(f"'{name}' takes each user's own token, so only a running sidecar can list it")
    jwt = os.environ.get(USER_TOKEN_VARIABLE, "").strip().removeprefix("Bearer ")
    if not (claims := unverified_claims(jwt)):
        raise CommandError(f"'{name}' takes each user's own token; set {USER_TOKEN_VARIABLE} to a user's JWT")
    # The authorization server verifies the JWT, and a command has no stored tokens that it could reach.
    return Caller("", User(verified=True, claims=claims), ClientContext(user_token=jwt))


async def _connected(name: str, settings: Upstream, ask: Callable[[McpClient, Post], Awaitable[T]]) -> T:
    caller, client = _caller_for(name, settings), Client()
    credentials = Credentials(settings, {}, Services(name, settings, Config(), client, None))
    handle = UpstreamHandle(name, settings, client, MAX_LIST_BYTES)
    fetch = partial(handle.fetch, partial(credentials.apply, caller=caller), settings.timeouts)

    async def post(method: str, given: dict[str, str], body: bytes) -> Result:
        headers = CIMultiDict(given | ({"X-Sidegate-Scope": _SCOPE} if handle.bridge else {}))
        return await fetch(method, handle.endpoint, headers, body, MAX_LIST_BYTES)

    assert handle.mcp is not None
    try:
        async with asyncio.timeout(TIMEOUT):
            return await ask(handle.mcp, post)
    finally:
        await handle.close()
        await client.close()
