"""`type: hmac` signs each request with a shared key. Webhooks are signed in the same way."""

import hmac
import time
from typing import ClassVar, Literal

from pydantic import Field

from proxy.config.values import HeaderName, Secret
from proxy.upstream.auth.base import Auth, Caller, OutgoingRequest


class HmacAuth(Auth):
    type: Literal["hmac"] = Field(
        description="Signs each request. The signature is HMAC-SHA256 of the timestamp, the method, the path "
        "with its query as the service receives it, and the body, joined by newlines."
    )
    secret: Secret = Field(description="The signing key, for `hmac`.")
    header: HeaderName = Field(
        default="X-Signature", description="The header that carries `sha256=<hex>`, for `hmac`."
    )
    timestamp_header: HeaderName = Field(
        default="X-Timestamp", description="The header that carries the Unix time, for `hmac`."
    )

    needs_body: ClassVar[bool] = True

    async def authenticate(self, request: OutgoingRequest, caller: Caller | None) -> None:
        timestamp = str(int(time.time()))
        signed = f"{timestamp}\n{request.method}\n{request.target}\n".encode() + request.body
        signature = hmac.digest(self.secret.get_secret_value().encode(), signed, "sha256")
        request.headers[self.timestamp_header] = timestamp
        request.headers[self.header] = f"sha256={signature.hex()}"
