"""Takes the caller's credentials off a request, and puts the upstream's on."""

import base64
import hmac
import time
from typing import Any

from multidict import CIMultiDict
from pydantic import SecretStr

from proxy.config import schema
from proxy.identity.agents import sidegate_key_in


def swap(
    headers: CIMultiDict[str],
    callers_keys: list[tuple[str, str]],
    upstream: schema.Upstream,
    agent_key: SecretStr | None,
    *,
    is_azure: bool,
) -> None:
    """`headers` comes without the caller's API keys."""
    if upstream.takes_callers_credentials:
        headers.extend((name, value) for name, value in callers_keys if not sidegate_key_in(value))
    # A product may repeat its "API key" in a header of its own, and that key is ours.
    if agent_key and (ours := agent_key.get_secret_value()) in "\n".join(headers.values()):
        for name in [name for name, value in headers.items() if ours in value]:
            headers.popall(name, None)

    if upstream.api_key:
        key = upstream.api_key.get_secret_value()
        name = _key_header(upstream.kind, {name.lower() for name, _ in callers_keys}, is_azure=is_azure)
        headers[name] = f"Bearer {key}" if name == "Authorization" else key
    if upstream.auth:
        _authenticate(headers, upstream.auth)


def _key_header(kind: str, callers: set[str], *, is_azure: bool) -> str:
    """Where a provider takes two headers, the one that this product uses is known to work."""
    if kind == "gemini":
        return "x-goog-api-key"
    if kind == "anthropic":
        return "Authorization" if callers == {"authorization"} else "x-api-key"
    return "api-key" if is_azure or callers == {"api-key"} else "Authorization"


def _authenticate(headers: CIMultiDict[str], auth: Any) -> None:
    match auth.type:
        case "bearer":
            headers["Authorization"] = f"Bearer {auth.token.get_secret_value()}"
        case "basic":
            login = f"{auth.username}:{auth.password.get_secret_value()}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        case "header":
            headers[auth.name] = auth.value.get_secret_value()


def sign(headers: CIMultiDict[str], auth: Any, method: str, target: str, body: bytes) -> None:
    """`target` is the path and query as the upstream receives them."""
    if auth and auth.type == "hmac":
        timestamp = str(int(time.time()))
        signed = f"{timestamp}\n{method}\n{target}\n".encode() + body
        signature = hmac.digest(auth.secret.get_secret_value().encode(), signed, "sha256")
        headers[auth.timestamp_header] = timestamp
        headers[auth.header] = f"sha256={signature.hex()}"
