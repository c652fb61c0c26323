"""Serves a proxied server's metadata and the relay's endpoints, to clients and browsers that have no key."""

import asyncio
from collections.abc import Mapping
from urllib.parse import urlencode, urlsplit

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed, Unreadable
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.sign_in import redirects
from proxy.features.sign_in.addresses import Endpoint
from proxy.features.sign_in.discovery import Discovered, Unavailable
from proxy.features.sign_in.documents import document, oauth_error
from proxy.features.sign_in.relay import Relay, parameters_in
from proxy.features.sign_in.servers import ServerSignIn
from proxy.http import downstream, pages
from proxy.upstream.auth.oauth.endpoint import OAuthError, Response, fetch

MAX_BODY = 64 * 1024
_BODY_TIMEOUT = 10.0
_KEPT_OF_A_RESOURCE = (
    *("scopes_supported", "bearer_methods_supported", "resource_name"),
    *("resource_documentation", "resource_policy_uri", "resource_tos_uri"),
)
"""The members that stay true at another URL. A signature over the original does not."""
METADATA_STEP = "/.well-known/openid-configuration"


async def resource_metadata(flow: Flow, server: ServerSignIn) -> web.Response:
    """Returns the server's protected-resource metadata, as that of the URL which the client called."""
    endpoint = Endpoint.of(flow, server.name)
    try:
        found = await server.discovery.current(server.named_url)
    except Unavailable:
        return _unavailable(server)
    if found is None:
        return oauth_error(404, "not_found", f"The MCP server '{server.name}' publishes no sign-in.")
    relay, obstacle = _relay_for(endpoint, server, found)
    server.note_obstacle(obstacle)
    # The real issuers stay, for a client that was registered at one of them in advance.
    issuers = [relay.issuer, *found.issuers] if relay else found.issuers
    kept = {name: found.document[name] for name in _KEPT_OF_A_RESOURCE if name in found.document}
    return document({"resource": endpoint.url, "authorization_servers": issuers} | kept)


async def relay_step(flow: Flow, server: ServerSignIn, revision: str, step: str) -> web.Response:
    """Returns the response at one of the relay's URLs. `step` is the path below its issuer."""
    try:
        found = await server.discovery.current(server.named_url)
    except Unavailable:
        return _unavailable(server)
    relay = found and _relay_for(Endpoint.of(flow, server.name), server, found)[0]
    if not relay or relay.revision != revision:
        return oauth_error(404, "invalid_client", "This authorization server is gone. Connect anew.")
    query = flow.inbound.raw_path.partition("?")[2]
    try:
        match flow.inbound.method, step.split("/")[1:]:
            case "GET", _ if step == METADATA_STEP:
                return document(relay.metadata())
            case "GET", ["authorize"]:
                return pages.redirect(relay.authorization_url(parameters_in(query)))
            case "GET", ["callback", segment] if relay.has_callback:
                return _hand_over(server, relay.response_url(segment, parameters_in(query)))
            case "POST", ["register"] if relay.has_callback:
                return await _register(flow, server, relay)
            case "POST", ["token"]:
                return await _token(flow, server, relay)
    except Unreadable as error:
        return oauth_error(400, "invalid_request", f"Sidegate cannot relay this request: {error}.")
    except (ProxyError, TimeoutError):
        return oauth_error(400, "invalid_request", "The request's body did not arrive.")
    except OAuthError as error:
        message = f"The authorization server of '{server.name}' {error}."
        return oauth_error(503, "temporarily_unavailable", message)
    return oauth_error(404, "not_found", "The authorization server has no such endpoint.")


def _relay_for(
    endpoint: Endpoint, server: ServerSignIn, found: Discovered
) -> tuple[Relay | None, str | None]:
    """Returns the relay, or else why there is none."""
    if server.settings.sign_in == "direct" or found.server is None:
        return None, found.obstacle or "it has `sign_in: direct`"
    relay = Relay(endpoint, found.server, found.resource)
    return (None, relay.obstacle) if relay.obstacle else (relay, None)


def _hand_over(server: ServerSignIn, url: str) -> web.Response:
    """Returns the way back to the client.

    The consent page named Sidegate as the code's destination. So the user is shown the real one, unless that
    is their own machine. Sidegate is then no open redirector either.
    """
    if redirects.is_loopback_uri(url):
        return pages.redirect(url)
    parts = urlsplit(url)
    client = parts.netloc if parts.scheme == "https" else f"{parts.scheme}://{parts.netloc}"
    warning = (
        f"{client} will be able to use your account at {server.name}. "
        "Continue only if you know this application, and began this sign-in there yourself."
    )
    return pages.page(
        f"Hand your sign-in to {client}?", pages.paragraphs(warning) + pages.link("Continue", url)
    )


async def _register(flow: Flow, server: ServerSignIn, relay: Relay) -> web.Response:
    asked = json_text.parse_object(await _body(flow))
    assert relay.server.registration_url is not None
    body = json_text.dump(relay.registration(asked))
    response = await _post(flow, server, relay.server.registration_url, "application/json", body)
    if response.status < 300 and "client_id" in (answer := response.document):
        return document(relay.registered(answer, asked), response.status)
    return _failure(response, relay.with_advice(_error_in(response), always=_is_final(response)))


async def _token(flow: Flow, server: ServerSignIn, relay: Relay) -> web.Response:
    form = relay.token_request(parameters_in((await _body(flow)).decode("latin-1")))
    content_type, body = "application/x-www-form-urlencoded", urlencode(form).encode()
    response = await _post(flow, server, relay.server.token_url, content_type, body)
    if response.status < 300 and "access_token" in (answer := response.document):
        return document(answer)
    return _failure(response, relay.with_advice(_error_in(response)))


async def _body(flow: Flow) -> bytes:
    if "Origin" in flow.inbound.headers:  # A page could otherwise reach a private server through a sidecar.
        raise Malformed("it comes from a web page")
    async with asyncio.timeout(_BODY_TIMEOUT):
        return await downstream.read_body(flow.downstream.http, MAX_BODY)


async def _post(flow: Flow, server: ServerSignIn, url: str, content_type: str, body: bytes) -> Response:
    """Sends the body with the client's own secret, and with no other header of the caller's."""
    headers, credentials = {"Content-Type": content_type}, flow.inbound.headers.get("Authorization", "")
    if credentials.lower().startswith("basic "):
        headers["Authorization"] = credentials
    if server.relaying.locked():
        raise OAuthError("has too many sign-ins in flight")
    async with server.relaying:
        return await fetch(flow.plan.host.client, "POST", url, headers, body)


def _error_in(response: Response) -> JsonObject:
    """Returns the OAuth error in a response. No other part of what a server says is passed on."""
    answer: Mapping[str, object] = response.document
    error = {
        name: each for name in ("error", "error_description") if isinstance(each := answer.get(name), str)
    }
    return {"error": "invalid_request" if _is_final(response) else "temporarily_unavailable"} | error


def _is_final(response: Response) -> bool:
    return response.status < 500 and response.status not in (408, 429)


def _failure(response: Response, error: JsonObject) -> web.Response:
    failure = document(error, response.status if response.status >= 400 else 400)
    if (wait := response.headers.get("Retry-After", "")).isascii() and wait.isdecimal():
        failure.headers["Retry-After"] = wait
    return failure


def _unavailable(server: ServerSignIn) -> web.Response:
    return oauth_error(503, "temporarily_unavailable", f"The MCP server '{server.name}' cannot be asked now.")
