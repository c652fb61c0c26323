"""Takes the caller's credentials off a request, and puts the upstream's on."""

import base64
import hmac
import time

from multidict import CIMultiDict
from pydantic import SecretStr

from proxy.config import schema
from proxy.identity.agents import KEY_HEADERS, sidegate_key_in


def swap(headers: CIMultiDict[str], upstream: schema.Upstream, agent_key: SecretStr | None) -> None:
    used_key_header = "x-api-key" in headers
    keeps_own = upstream.kind == "http" and upstream.auth is None
    for name in KEY_HEADERS:
        if name in headers and (not keeps_own or any(map(sidegate_key_in, headers.getall(name)))):
            headers.popall(name)
    if agent_key:  # A product may repeat its "API key" in a header of its own, and that key is ours.
        ours = agent_key.get_secret_value()
        for name in [name for name, value in headers.items() if ours in value]:
            headers.popall(name, None)

    if upstream.api_key:
        key = upstream.api_key.get_secret_value()
        # Anthropic's SDKs have used both headers. The one that this product uses is known to work.
        if upstream.kind == "anthropic" and used_key_header:
            headers["x-api-key"] = key
        else:
            headers["Authorization"] = f"Bearer {key}"

    match auth := upstream.auth:
        case schema.BearerAuth():
            headers["Authorization"] = f"Bearer {auth.token.get_secret_value()}"
        case schema.BasicAuth():
            pair = f"{auth.username}:{auth.password.get_secret_value()}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        case schema.HeaderAuth():
            headers[auth.name] = auth.value.get_secret_value()


def sign(headers: CIMultiDict[str], upstream: schema.Upstream, method: str, target: str, body: bytes) -> None:
    """`target` is the path and query as the upstream receives them."""
    if isinstance(auth := upstream.auth, schema.HmacAuth):
        timestamp = str(int(time.time()))
        signed = f"{timestamp}\n{method}\n{target}\n".encode() + body
        signature = hmac.digest(auth.secret.get_secret_value().encode(), signed, "sha256")
        headers[auth.timestamp_header] = timestamp
        headers[auth.header] = f"sha256={signature.hex()}"
