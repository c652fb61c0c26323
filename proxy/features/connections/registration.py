"""Gets Sidegate a client at an authorization server for which the configuration names none."""

import hashlib
import time

from yarl import URL

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.storage.token_store import Slot
from proxy.upstream.auth.oauth.discovery import AuthorizationServer, DiscoveryError
from proxy.upstream.auth.oauth.endpoint import OAuthError, TokenEndpoint, fetch
from proxy.upstream.auth.oauth.keeper import Grant, TokenKeeper
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.auth.oauth.user import OAuthClient
from proxy.upstream.client import Client

_METHODS = ("client_secret_basic", "client_secret_post", "none")
_MAX_LENGTH = 8192


def client_metadata(redirect_uri: str) -> JsonObject:
    """Returns the description of Sidegate as a client (RFC 7591).

    Servers take plain HTTP on loopback only from a native client, and https there only from a web client.
    """
    return {
        "client_name": "Sidegate",
        "application_type": "web" if URL(redirect_uri).scheme == "https" else "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


class Registration(Grant):
    """One client at one authorization server. It is stored like a token, so a fleet registers it once."""

    needs_store = True

    def __init__(
        self, http: Client, server: AuthorizationServer, redirect_uri: str, scopes: list[str]
    ) -> None:
        self._http, self._server, self._redirect_uri = http, server, redirect_uri
        # Some servers give a client only the scopes that it registered, and others refuse to register one
        # that their metadata does not list.
        self._scope = " ".join(sorted(scopes)) if set(scopes) <= set(server.supported("scopes")) else ""
        named = json_text.dump_plain([server.issuer, server.token_url, redirect_uri, self._scope])
        self.slot = Slot("client", "", hashlib.sha256(named).hexdigest())

    async def client(self, keeper: TokenKeeper, document_url: str, *, is_in_doubt: bool) -> OAuthClient:
        """Returns the client. With `is_in_doubt`, a client that the server has forgotten is replaced.

        Registration comes before a metadata document, which the server could not fetch from an intranet.
        """
        if not self._server.registration_url:
            takes_documents = self._server.metadata.get("client_id_metadata_document_supported") is True
            if takes_documents and document_url.startswith("https:"):
                return OAuthClient(document_url)
            raise DiscoveryError(
                "Its authorization server does not register clients. Register one there with the redirect "
                f"URI {self._redirect_uri}, and set `auth.client_id`."
            )
        known = await keeper.get(self.slot) if is_in_doubt else None
        rejected = known.access if known and await self._is_forgotten(_client_in(known)) else None
        registered = await keeper.current(self, rejected)
        assert registered is not None
        return _client_in(registered)

    async def _is_forgotten(self, client: OAuthClient) -> bool:
        """Asks the token endpoint, since a server sends no browser back for an unknown client."""
        endpoint = TokenEndpoint(self._http, self._server.token_url, *client)
        try:
            await endpoint.request("refresh_token", refresh_token="none")
        except OAuthError as error:
            return error.error == "invalid_client" or (error.status == 401 and error.error != "invalid_grant")
        return False

    async def renew(self, old: Token | None) -> Token:
        server = self._server
        offered = server.supported("token_endpoint_auth_methods") or _METHODS[:1]
        method = next((each for each in _METHODS if each in offered), "none")
        wanted = client_metadata(self._redirect_uri) | {"token_endpoint_auth_method": method}
        if (grants := server.supported("grant_types")) and "refresh_token" not in grants:
            wanted["grant_types"] = ["authorization_code"]
        body = json_text.dump(wanted | ({"scope": self._scope} if self._scope else {}))
        assert server.registration_url is not None
        response = await fetch(
            self._http, "POST", server.registration_url, {"Content-Type": "application/json"}, body
        )
        given = response.document
        client_id, secret, expiry = map(given.get, ("client_id", "client_secret", "client_secret_expires_at"))
        if response.status >= 300 or not _is_text(client_id):
            raise OAuthError(
                f"registered no client, and answered {response.status}",
                status=response.status,
                description=json_text.quote(str(given.get("error_description") or given.get("error") or "")),
            )
        method, now = given.get("token_endpoint_auth_method", method), time.time()
        has_secret = _is_text(secret) and method != "none"
        notes = {
            "secret": secret if has_secret else None,
            "method": method if method in _METHODS[:2] else None,
        }
        expires_at = expiry if isinstance(expiry, int | float) and expiry > now else None
        return Token(str(client_id), now, expires_at, notes=notes)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _MAX_LENGTH and value.isascii()


def _client_in(stored: Token) -> OAuthClient:
    return OAuthClient(stored.access, stored.notes["secret"], stored.notes["method"])
