"""The client of an authorization server. Authlib writes its messages, and Sidegate's client sends them."""

import asyncio
import codecs
import re
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_token_request
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from adapters import json_text
from adapters.errors import Unreadable
from adapters.framing import content_coding
from adapters.json_text import JsonObject
from proxy.config.sections.routing import Timeouts
from proxy.detection.scrubber import Scrubber
from proxy.upstream.auth.oauth.private_key import PrivateKey
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.client import Client, Destination, UpstreamError

TIMEOUT = 30.0
"""The seconds that one request may take. It is long, since a lost response may hold a new refresh token."""
_MAX_RESPONSE = 1024**2
_MAX_DESCRIPTION = 500
_MAX_CLAIMS = 4096
_ASSERTION_LIFETIME = 60
_ERROR_CODE = re.compile(r"[a-z][a-z_]{2,39}")
_SECRET_PARAMETERS = ("assertion", "subject_token", "refresh_token", "code", "code_verifier", "token")
_ABOUT_THE_GRANT = (
    "invalid_grant",
    "invalid_scope",
    "invalid_target",
    "unsupported_grant_type",
    "interaction_required",
    "access_denied",
)
"""The errors which show that the server has accepted the client's credentials."""


class Response(NamedTuple):
    """The whole response of an authorization server."""

    status: int
    headers: CIMultiDictProxy[str]
    body: bytes

    @property
    def document(self) -> JsonObject:
        """The members of the body, which is JSON or a form. There are none if it is neither."""
        try:
            return json_text.parse_object(self.body.removeprefix(codecs.BOM_UTF8))
        except Unreadable:
            is_form = "form-urlencoded" in self.headers.get("Content-Type", "")
            return dict(parse_qsl(self.body.decode(errors="replace"))) if is_form else {}

    @property
    def is_error(self) -> bool:
        """Whether the request failed. GitHub and Slack report an error under the status 200."""
        document = self.document
        return self.status >= 300 or ("error" in document and "access_token" not in document)


class OAuthError(Exception):
    """An authorization server gave no token. The message completes "The authorization server ...".

    The message is safe to show a caller. `description` has the server's own words, for the log alone.
    """

    def __init__(self, message: str, *, status: int = 0, error: str = "", description: str = "") -> None:
        super().__init__(message)
        self.status = status
        """The status of the response, or 0 if none came."""
        self.error = error
        """The OAuth error code, such as `invalid_grant`, or empty if the response had none."""
        self.description = description
        self.claims: str | None = None
        """The claims that Entra ID wants the user's next sign-in to ask for, such as a second factor."""

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        return (
            self.status in (0, 408, 429)
            or self.status >= 500
            or self.error in ("temporarily_unavailable", "server_error", "slow_down")
        )


async def fetch(
    client: Client, method: str, url: str, headers: Mapping[str, str] | None = None, body: bytes = b""
) -> Response:
    """Sends one request, follows no redirect, and returns the response. Without one it raises OAuthError."""
    sent = CIMultiDict({"Accept": "application/json", "User-Agent": "sidegate", "Connection": "close"})
    sent.update(headers or {})
    try:
        async with asyncio.timeout(TIMEOUT):
            with closing(await client.connect(Destination(url), Timeouts())) as exchange:
                await exchange.send(method, URL(url).raw_path_qs, sent, body)
                encoded = await exchange.read_all(_MAX_RESPONSE)
        coding = exchange.headers.get("Content-Encoding", "")
        decoded = content_coding.decode(encoded, coding, _MAX_RESPONSE)
    except UpstreamError as error:
        raise OAuthError(str(error).partition(" (")[0]) from None
    except TimeoutError:
        raise OAuthError("did not answer in time") from None
    except Unreadable:
        raise OAuthError("gave an answer that cannot be read") from None
    return Response(exchange.status, exchange.headers, decoded)


class TokenEndpoint:
    """One client at one token endpoint."""

    def __init__(
        self,
        client: Client,
        url: str,
        client_id: str,
        secret: str | PrivateKey | None,
        method: str | None = None,
    ) -> None:
        """`method` says how a secret is sent: `client_secret_basic` or `client_secret_post`.

        Without one, both are tried, since a server takes only the one that was registered for the client.
        """
        self._client, self.url, self._client_id, self._secret = client, url, client_id, secret
        if not isinstance(secret, str):
            self._methods = ["private_key_jwt" if secret else "none"]
        else:
            self._methods = [method] if method else ["client_secret_basic", "client_secret_post"]

    async def request(self, grant_type: str, /, **parameters: str | list[str] | None) -> Token:
        """Returns the token for a grant, or raises OAuthError. A parameter without a value is left out."""
        body, now = prepare_token_request(grant_type, **parameters), time.time()  # type: ignore[arg-type]
        response = await self.post(self.url, body)
        if response.is_error:
            secrets = [str(parameters[name]) for name in _SECRET_PARAMETERS if parameters.get(name)]
            raise self._error_in(response, secrets)
        try:
            return Token.from_response(response.document, now)
        except Unreadable as error:
            raise OAuthError(f"gave an answer that cannot be used: {error}", status=response.status) from None

    async def refresh(self, old: Token, **parameters: str | list[str] | None) -> Token:
        """Returns the token after `old`. It keeps the notes, and whatever the response does not replace."""
        new = await self.request("refresh_token", refresh_token=old.refresh, **parameters)
        kept = {"refresh": new.refresh or old.refresh, "scope": new.scope or old.scope}
        return replace(new, keep_until=old.keep_until, notes=old.notes, **kept)  # type: ignore[arg-type]

    async def post(self, url: str, form: str) -> Response:
        """Sends a form with the client's credentials, to this endpoint or to that of revocation."""
        refusals = []
        for method in self._methods:
            response = await fetch(self._client, "POST", url, *self._authenticated(method, url, form))
            if not _may_refuse_the_client(response):
                if not response.is_error:
                    self._methods = [method]
                return response
            refusals.append(response)
        # A server that knew the client by one method has said the more useful thing.
        return min(refusals, key=lambda each: each.status == 401 or _code_in(each) == "invalid_client")

    def _authenticated(self, method: str, url: str, form: str) -> tuple[Mapping[str, str], bytes]:
        if isinstance(key := self._secret, PrivateKey):
            from authlib.oauth2.rfc7523 import PrivateKeyJWT

            # Auth0 takes only its issuer as the audience. The others take the token endpoint.
            url_parts = URL(self.url)
            audience = f"{url_parts.origin()}/" if (url_parts.host or "").endswith(".auth0.com") else self.url
            signer = PrivateKeyJWT(audience, None, key.header, key.algorithm, _ASSERTION_LIFETIME)
            auth = ClientAuth(self._client_id, key.pem, signer)
            form += f"&client_id={quote_plus(self._client_id)}"  # Entra wants it beside the assertion.
        else:
            auth = ClientAuth(self._client_id, key, method)
        _, headers, body = auth.prepare(
            "POST", url, {"Content-Type": "application/x-www-form-urlencoded"}, form
        )
        return headers, body.encode()

    def _error_in(self, response: Response, secrets: list[str]) -> OAuthError:
        if isinstance(self._secret, str):
            basic = self._authenticated("client_secret_basic", self.url, "")[0]["Authorization"]
            secrets = [*secrets, self._secret, basic.removeprefix("Basic ")]
        scrubber = Scrubber([*secrets, *map(quote_plus, secrets)])
        words = " ".join(str(response.document.get("error_description") or "").split())
        code = _code_in(response)
        code = code if code not in secrets else ""
        error = OAuthError(
            f"answered {code or response.status}",
            status=response.status,
            error=code,
            description=scrubber.text(words)[:_MAX_DESCRIPTION],
        )
        if isinstance(claims := response.document.get("claims"), str) and len(claims) <= _MAX_CLAIMS:
            error.claims = scrubber.without_secrets(claims.encode(errors="replace")).decode()
        return error


def _may_refuse_the_client(response: Response) -> bool:
    """Returns whether another way to send the secret may work. Few servers say so in the RFC's words."""
    is_refusal = response.status in (200, 400, 403) and response.is_error
    return response.status == 401 or (is_refusal and _code_in(response) not in _ABOUT_THE_GRANT)


def _code_in(response: Response) -> str:
    code = response.document.get("error")
    return code if isinstance(code, str) and _ERROR_CODE.fullmatch(code) else ""
