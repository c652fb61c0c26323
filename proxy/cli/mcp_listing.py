"""Asks a running MCP server for its tools, for `sidegate tools import`."""

import asyncio
import os
from functools import partial

from multidict import CIMultiDict

from adapters.connectors.contract import Broken, Rejected, Result
from adapters.connectors.mcp_client import MAX_LIST_BYTES
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.audit.query.wording import printable
from proxy.cli_support.errors import CommandError
from proxy.config.schema import Config, Upstream
from proxy.core.caller import Caller
from proxy.errors import ProxyError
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


def tools_of(name: str, settings: Upstream, advice: str = "") -> list[JsonObject]:
    """Returns the server's whole list. No tool is called. `advice` ends the message of a failure."""
    try:
        return asyncio.run(_list(name, settings))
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
    from proxy.upstream.auth.oauth.token import claims_in

    jwt = os.environ.get(USER_TOKEN_VARIABLE, "").strip().removeprefix("Bearer ")
    if not (claims := claims_in(jwt)):
        raise CommandError(f"'{name}' takes each user's own token; set {USER_TOKEN_VARIABLE} to a user's JWT")
    # The authorization server verifies the JWT, and a command has no stored tokens that it could reach.
    return Caller("", User(verified=True, claims=claims), ClientContext(user_token=jwt))


async def _list(name: str, settings: Upstream) -> list[JsonObject]:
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
            return await handle.mcp.list_tools(_SCOPE, post)
    finally:
        await handle.close()
        await client.close()
