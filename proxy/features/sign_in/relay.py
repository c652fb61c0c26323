"""Relays a client's sign-in to a proxied server's authorization server, and has it ask for the server's URL.

A standard client asks only for the URL that it called, and a server that checks its audience rejects such a
token. So Sidegate poses as the authorization server, and replaces `resource` on the way. It is no client
itself: each client registers and gets consent under its own id, keeps its own PKCE verifier, and holds its
own tokens. Nothing is stored, so any sidecar of a fleet can serve any step.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.features.sign_in import redirects
from proxy.features.sign_in.addresses import RELAY, Endpoint
from proxy.upstream.auth.oauth.discovery import AuthorizationServer

GRANTS = ("authorization_code", "refresh_token", "client_credentials")
_CLIENT_METHODS = ("none", "client_secret_basic", "client_secret_post")
"""The others bind a proof to the URL of the token endpoint, which is not the one that the client calls."""
_SENDS_ISSUER = "authorization_response_iss_parameter_supported"
_COPIED = (
    *("scopes_supported", "code_challenge_methods_supported", "revocation_endpoint"),
    # A client that finds the document under OpenID Connect's name demands these.
    *("jwks_uri", "subject_types_supported", "id_token_signing_alg_values_supported"),
)
_MAX_PARAMETERS = 64
_MAX_REDIRECT_URIS = 16
_RESPONSE_PARAMETERS = ("code", "error", "error_description")


class Relay(NamedTuple):
    """The authorization server that Sidegate poses as, for one MCP server and one URL of the sidecar."""

    endpoint: Endpoint
    server: AuthorizationServer
    resource: str
    """The MCP server's own name for itself."""

    @property
    def revision(self) -> str:
        """A digest of where tokens come from and what they are for.

        It is part of the issuer, so a client never sends its secrets on to a server that was named later.
        """
        return hashlib.sha256(f"{self.server.issuer} {self.resource}".encode(errors="replace")).hexdigest()[
            :16
        ]

    @property
    def issuer(self) -> str:
        return f"{self.endpoint.base}{RELAY}{self.endpoint.name}/{self.revision}"

    @property
    def has_callback(self) -> bool:
        """Whether the response passes Sidegate, because its `iss` (RFC 9207) must become Sidegate's."""
        return self.server.metadata.get(_SENDS_ISSUER) is True

    @property
    def obstacle(self) -> str | None:
        """Why no client could sign in through this relay, or None."""
        base = self.endpoint.base
        if not (base.startswith("https://") or redirects.is_loopback_uri(base)):
            return "clients sign in only on https or loopback"
        if self.has_callback and not self.server.registration_url:
            return "its authorization server lets no client register Sidegate's callback"
        return None

    def metadata(self) -> JsonObject:
        """Returns the authorization server's metadata (RFC 8414), with only what works through the relay."""
        own = self.server.metadata
        document = {name: own[name] for name in _COPIED if name in own} | {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/authorize",
            "token_endpoint": f"{self.issuer}/token",
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            _SENDS_ISSUER: self.has_callback,
        }
        for name, relayed in (
            ("grant_types_supported", GRANTS),
            ("token_endpoint_auth_methods_supported", _CLIENT_METHODS),
        ):
            if isinstance(offered := own.get(name), list):
                document[name] = [each for each in offered if each in relayed]
        if self.has_callback:
            return document | {"registration_endpoint": f"{self.issuer}/register"}
        untouched = ("registration_endpoint", "client_id_metadata_document_supported")
        return document | {name: own[name] for name in untouched if name in own}

    def registration(self, asked: JsonObject) -> JsonObject:
        """Returns a client's registration, with a callback for each of its redirect URIs.

        Its own URIs stay, so that the server judges them as it would without Sidegate.
        """
        uris = asked.get("redirect_uris")
        if not isinstance(uris, list) or not 0 < len(uris) <= _MAX_REDIRECT_URIS:
            raise Malformed(f"`redirect_uris` must list 1 to {_MAX_REDIRECT_URIS} URIs")
        return asked | {"redirect_uris": list(dict.fromkeys([*map(self._callback, uris), *uris]))}

    def registered(self, answer: JsonObject, asked: JsonObject) -> JsonObject:
        """Returns the server's answer to a registration, with the URIs that the client knows."""
        return answer | {"redirect_uris": asked["redirect_uris"]}

    def authorization_url(self, asked: Mapping[str, str]) -> str:
        """Returns the URL at the real server to which a user's browser goes on."""
        if asked.get("response_type") != "code" or asked.get("response_mode", "query") != "query":
            raise Malformed("only `response_type=code` is relayed, with its response in the query")
        if asked.get("code_challenge_method") != "S256" or not asked.get("code_challenge"):
            raise Malformed("PKCE with S256 is required")
        if "request" in asked or "request_uri" in asked:
            raise Malformed("a request object is not relayed")
        sent = {**asked, "resource": self.resource}
        if self.has_callback:
            _, port = redirects.pack(uri := asked.get("redirect_uri"))
            sent["redirect_uri"] = self._callback(uri)
            sent["state"] = redirects.pack_state(port, asked.get("state"))
        return _with_query(self.server.authorization_url, sent)

    def response_url(self, segment: str, answer: Mapping[str, str]) -> str:
        """Returns the client's own URL for the response that came to a callback."""
        if answer.get("iss") != self.server.issuer:
            raise Malformed("the response is not from this server's authorization server")
        port, state = redirects.unpack_state(answer.get("state", ""))
        sent = self.with_advice({name: answer[name] for name in _RESPONSE_PARAMETERS if name in answer})
        sent |= {"iss": self.issuer} | ({} if state is None else {"state": state})
        return _with_query(redirects.unpack(segment, port), sent)

    def token_request(self, asked: Mapping[str, str]) -> dict[str, str]:
        if asked.get("grant_type") not in GRANTS:
            raise Malformed(f"`grant_type` must be one of {', '.join(GRANTS)}")
        sent = {**asked, "resource": self.resource}
        if self.has_callback and "redirect_uri" in asked:
            sent["redirect_uri"] = self._callback(asked["redirect_uri"])
        return sent

    def with_advice(self, answer: JsonObject, *, always: bool = False) -> JsonObject:
        """Returns an answer that names `oauth_user`, if it is an error which another try would meet again."""
        if not always and answer.get("error") not in ("invalid_target", "unauthorized_client"):
            return answer
        advice = (
            f"The authorization server of '{self.endpoint.name}' refuses a sign-in through Sidegate. "
            "An operator can give that upstream `auth: {type: oauth_user}`."
        )
        return answer | {"error_description": f"{advice} {answer.get('error_description') or ''}".strip()}

    def _callback(self, uri: object) -> str:
        return f"{self.issuer}/callback/{redirects.pack(uri)[0]}"


def parameters_in(form: str) -> dict[str, str]:
    """Returns the parameters of a query or a form. Only `resource` may come twice, and it is left out."""
    try:
        pairs = parse_qsl(form.encode("ascii").decode(), errors="strict", max_num_fields=_MAX_PARAMETERS)
    except ValueError:
        raise Malformed("its parameters cannot be read") from None
    pairs = [each for each in pairs if each[0] != "resource"]
    if len(parameters := dict(pairs)) < len(pairs):
        raise Malformed("a parameter is sent twice")
    return parameters


def _with_query(url: str, parameters: Mapping[str, str]) -> str:
    return url + ("&" if "?" in url else "?") + urlencode(parameters)
