"""Finds an upstream's authorization server, by RFC 9728, RFC 8414 and OpenID Connect Discovery.

A server writes its own metadata, so every URL in it is checked before anything is sent there.
"""

import ipaddress
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from yarl import URL

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp.messages import PING, POST_HEADERS
from proxy.config.schema import Upstream
from proxy.upstream.auth.oauth.challenges import bearer_parameters, scopes_in
from proxy.upstream.auth.oauth.endpoint import Response, fetch
from proxy.upstream.auth.types.oauth_user import UserAuth
from proxy.upstream.client import Client

_MAX_REDIRECTS = 3
_MAX_URL = 2048
_OF_RESOURCES = "/.well-known/oauth-protected-resource"
_OF_OAUTH, _OF_OPENID = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
_NAME_THE_URLS = "Set `auth.authorization_url` and `auth.token_url`."


class DiscoveryError(Exception):
    """An authorization server cannot be used. The message tells the operator why, and has no secret."""


class AuthorizationServer(NamedTuple):
    """An authorization server, with what a request for one upstream's token names."""

    authorization_url: str
    token_url: str
    issuer: str | None = None
    revocation_url: str | None = None
    registration_url: str | None = None
    metadata: Mapping[str, object] = {}
    resource: str | None = None
    scopes: tuple[str, ...] = ()
    """The scopes that the upstream asks its clients for."""

    def supported(self, what: str) -> list[str]:
        """Returns the list that the metadata has under `<what>_supported`."""
        return _texts(self.metadata.get(f"{what}_supported"))


class ProtectedResource(NamedTuple):
    """What an MCP server says of its sign-in. None of it has been checked."""

    resource: str
    issuers: list[str]
    challenged_scopes: list[str]
    metadata: JsonObject
    """The server's protected-resource metadata, which is empty if it has none."""


async def server_of(client: Client, upstream: Upstream, auth: UserAuth) -> AuthorizationServer:
    """Returns the upstream's authorization server. It raises DiscoveryError or OAuthError."""
    is_mcp = upstream.kind == "mcp"
    resource, scopes = upstream.url if is_mcp else None, list[str]()
    if auth.authorization_url and auth.token_url:
        server = AuthorizationServer(auth.authorization_url, auth.token_url, auth.issuer)
    else:
        issuer = auth.issuer
        if is_mcp:
            named, resource, scopes = await _checked_resource(client, URL(upstream.url), auth)
            issuer = issuer or named
        assert issuer is not None
        server = await server_at(client, issuer, [upstream.url, auth.issuer or upstream.url])
        if "S256" not in server.supported("code_challenge_methods") and not auth.issuer:
            raise DiscoveryError(
                f"Its authorization server does not state that it has PKCE. {_NAME_THE_URLS}"
            )
    return server._replace(
        revocation_url=auth.revocation_url or server.revocation_url,
        resource=resource if auth.resource is None else auth.resource or None,
        scopes=tuple(scopes),
    )


async def server_at(client: Client, issuer: str, configured: Iterable[str]) -> AuthorizationServer:
    """Returns the server with this issuer. Its URLs may be private only on the hosts of `configured`."""
    known = list(map(URL, configured))
    url = _checked(issuer, known, "authorization server")
    path = url.raw_path.rstrip("/")
    places = dict.fromkeys([_OF_OAUTH + path, _OF_OPENID + path, path + _OF_OPENID])
    metadata = await _first_document(client, [url.with_path(each, encoded=True) for each in places], "issuer")
    if metadata is None:
        raise DiscoveryError(f"The authorization server {issuer} publishes no metadata. {_NAME_THE_URLS}")
    # Libraries add a final slash to a bare origin. With or without one, the metadata is at the same URL.
    if metadata["issuer"].removesuffix("/") != issuer.removesuffix("/"):
        raise DiscoveryError(f"The metadata of {issuer} is that of {json_text.quote(metadata['issuer'])}.")
    needed = ("authorization_endpoint", "token_endpoint")
    for key in (*needed, "revocation_endpoint", "registration_endpoint", "jwks_uri", "userinfo_endpoint"):
        if key in needed or metadata.get(key):
            _checked(metadata.get(key), known, key)
    return AuthorizationServer(
        metadata["authorization_endpoint"],
        metadata["token_endpoint"],
        metadata["issuer"],
        metadata.get("revocation_endpoint") or None,
        metadata.get("registration_endpoint") or None,
        metadata,
    )


async def protected_resource(client: Client, url: URL, named_before: str | None = None) -> ProtectedResource:
    """Returns what an MCP server's challenge and metadata say.

    `named_before` is the metadata's URL from an earlier challenge, for a server that lets a ping pass.
    """
    refusal = await _request(client, "POST", url, POST_HEADERS, PING)
    challenge = bearer_parameters(", ".join(refusal.headers.getall("WWW-Authenticate", ())))
    paths = dict.fromkeys([_OF_RESOURCES + url.raw_path.rstrip("/"), _OF_RESOURCES])
    places = [url.with_path(each, encoded=True) for each in paths]
    with suppress(ValueError):  # A server behind a proxy may name its inner address, which is passed over.
        if _same_origin(named := URL(challenge.get("resource_metadata") or named_before or ""), url):
            places.insert(0, named.with_user(None))
    metadata, scopes = await _first_document(client, places, "resource"), scopes_in(challenge.get("scope"))
    if metadata is None:  # MCP's revision of March 2025 has the authorization server at the server's origin.
        return ProtectedResource(str(url), [str(url.origin())], scopes, {})
    return ProtectedResource(
        metadata["resource"], _texts(metadata.get("authorization_servers")), scopes, metadata
    )


async def _checked_resource(client: Client, url: URL, auth: UserAuth) -> tuple[str, str, list[str]]:
    """Returns an MCP server's issuer, its resource indicator and its scopes."""
    resource, issuers, scopes, metadata = await protected_resource(client, url)
    # Else a server could have its users consent to a token for another server, and be sent that token.
    if auth.resource is None and not covers(resource, url):
        raise DiscoveryError(
            f"Its metadata describes the resource {json_text.quote(resource)}, and not its own `url`. "
            "If that is the same server, set `auth.resource` to it."
        )
    if not (issuers or auth.issuer):
        raise DiscoveryError("Its metadata names no authorization server. Set `auth.issuer`.")
    scopes = scopes or scopes_in(*_texts(metadata.get("scopes_supported")))
    return auth.issuer or issuers[0], resource, scopes


def covers(resource: str, url: URL) -> bool:
    """Returns whether the resource is this URL, or one above it on the same origin."""
    try:
        named = URL(resource)
        is_above = f"{url.path.rstrip('/')}/".startswith(f"{named.path.rstrip('/')}/")
        return is_above and _same_origin(named, url) and not named.fragment
    except ValueError:
        return False


async def _first_document(client: Client, places: list[URL], member: str) -> JsonObject | None:
    """Returns the first document that has this member. A server that is failing is not taken to have none."""
    for place in places:
        response = await _request(client, "GET", place)
        if response.status == 200 and isinstance((document := response.document).get(member), str):
            return document
        if response.status in (429, 502, 503, 504):
            raise DiscoveryError(f"The request for {place} was answered with {response.status}.")
    return None


async def _request(
    client: Client, method: str, url: URL, headers: Mapping[str, str] | None = None, body: bytes = b""
) -> Response:
    """Returns the response, after following redirects within the origin."""
    for _ in range(_MAX_REDIRECTS):
        response = await fetch(client, method, str(url), headers, body)
        try:
            moved = url.join(URL(response.headers.get("Location", "")))
        except ValueError:
            break
        if not 300 <= response.status < 400 or not _same_origin(moved, url):
            break
        url = moved.with_user(None)
    return response


def _checked(text: object, configured: list[URL], what: str) -> URL:
    """Returns a URL that a server named, if it is public and on TLS, or on a host in the configuration."""
    with suppress(ValueError):
        if isinstance(text, str) and len(text) <= _MAX_URL and text.isprintable() and "\\" not in text:
            url = URL(text)
            if url.host and not (url.user or url.password or url.fragment):
                is_configured = any(_same_host(url, each) for each in configured)
                if is_configured or (url.scheme == "https" and _is_public(url.host)):
                    return url
    raise DiscoveryError(
        f"Its {what} is {json_text.quote(str(text))}, which is not a public https URL. "
        "To use an authorization server on a private network, set `auth.issuer`."
    )


def _same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def _same_host(named: URL, configured: URL) -> bool:
    is_local = {named.host, configured.host} <= {"localhost", "127.0.0.1", "::1"}
    return (is_local or named.host == configured.host) and named.scheme in ("https", configured.scheme)


def _is_public(host: str) -> bool:
    name = host.rstrip(".")
    with suppress(OSError, ValueError):  # A resolver also takes `2130706433` and `0x7f.1` for addresses.
        name = socket.inet_ntoa(socket.inet_aton(name))
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return "." in name and not name.endswith((".localhost", ".local", ".internal", ".svc"))
    return (getattr(address, "ipv4_mapped", None) or address).is_global


def _texts(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
