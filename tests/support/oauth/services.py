"""An MCP server and an HTTP tool that take only the authorization server's tokens, and say whose they got.

Both check the signature, the issuer, the expiry and the audience. The MCP server uses the official SDK's own
support, which also writes its challenges and its protected-resource metadata.
"""

import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import jwt
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.support.oauth.provider import READ, WRITE


class Bearer(BaseModel):
    """Whose token a call carried. With client credentials, the user is the client."""

    user: str
    client: str
    scopes: list[str]


@dataclass
class Service:
    url: str
    audiences: list | None
    """The audiences that it accepts, at first only its URL. With None it checks no audience."""
    calls: list = field(default_factory=list)
    """The user and the tool, or the user and "METHOD /path", of each call that ran."""
    requests: list = field(default_factory=list)
    """The HTTP method of each request, its path, and its headers with lower-case names."""
    rejected: set = field(default_factory=set)
    """Tokens that get a 401 although they are valid, as after a revocation."""

    @property
    def tokens(self):
        """The token of each request that had one, whether or not it was accepted."""
        sent = (headers.get("authorization") for _, _, headers in self.requests)
        return [each.partition(" ")[2] for each in sent if each]

    def reject_tokens_so_far(self):
        self.rejected.update(self.tokens)

    def reset(self):
        self.audiences = [self.url]
        for each in (self.calls, self.requests, self.rejected):
            each.clear()


class _Verifier:
    def __init__(self, provider, service):
        self._issuer, self._service = provider.issuer, service
        (self._key,) = jwt.PyJWKClient(provider.jwks_url).get_signing_keys()

    async def verify_token(self, token):
        audiences = self._service.audiences
        options = {"require": ["exp", "sub"], "verify_aud": audiences is not None}
        try:
            claims = jwt.decode(token, self._key, issuer=self._issuer, audience=audiences, options=options)
        except jwt.PyJWTError:
            return None
        if token in self._service.rejected:
            return None
        return AccessToken(
            token=token,
            client_id=claims.get("client_id", ""),
            scopes=claims.get("scope", "").split(),
            expires_at=claims["exp"],
            subject=claims["sub"],
            claims=claims,
        )


def _bearer(token):
    return Bearer(user=token.subject, client=token.client_id, scopes=token.scopes)


@contextmanager
def _serving(path, build):
    """Serves the ASGI application that `build` returns for a new Service."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
    service = Service(url, [url])
    inner = build(service)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
            service.requests.append((scope["method"], scope["path"], headers))
        await inner(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, ws="none"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield service
    finally:
        server.should_exit = True
        thread.join(10)
        listener.close()


def protected_mcp_server(provider, *, required_scopes=(), extend=None, **transport):
    """Returns a context that yields an MCP server with the tools `whoami` and `add_note`.

    `extend` gets the MCPServer, to add to it. `transport` goes to `streamable_http_app`.
    """

    def build(service):
        settings = AuthSettings(
            issuer_url=provider.issuer,
            resource_server_url=service.url,
            required_scopes=list(required_scopes),
            scopes_supported=[READ, WRITE],
            validate_token_resource=False,  # The verifier does, so that a test can change the audiences.
        )
        verifier = _Verifier(provider, service)
        server = MCPServer("notes", version="1", log_level=None, auth=settings, token_verifier=verifier)

        def ran(tool):
            bearer = _bearer(get_access_token())
            service.calls.append((bearer.user, tool))
            return bearer

        @server.tool()
        async def whoami() -> Bearer:
            """Says whose token the call carried."""
            return ran("whoami")

        @server.tool()
        async def add_note(text: str) -> Bearer:
            """Adds a note, and says for whom."""
            return ran("add_note")

        if extend:
            extend(server)
        return server.streamable_http_app(**transport)

    return _serving("/mcp", build)


def protected_http_tool(provider):
    """Returns a context that yields a service which answers every method and path with a Bearer."""

    def build(service):
        verifier = _Verifier(provider, service)

        async def app(scope, receive, send):
            if scope["type"] != "http":
                return
            request = Request(scope, receive)
            await request.body()
            scheme, _, sent = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() == "bearer" and (token := await verifier.verify_token(sent)):
                service.calls.append((token.subject, f"{request.method} {request.url.path}"))
                response = JSONResponse(_bearer(token).model_dump())
            else:
                challenge = 'Bearer error="invalid_token"' if sent else 'Bearer realm="api"'
                response = JSONResponse({"error": "invalid_token"}, 401, {"WWW-Authenticate": challenge})
            await response(scope, receive, send)

        return app

    return _serving("/api", build)
