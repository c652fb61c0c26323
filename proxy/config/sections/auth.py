"""The keys under an upstream's `auth`, with one section for each `type`."""

import base64
from typing import Annotated, Literal

from pydantic import Field

from proxy.config.section import Section
from proxy.config.values import (
    HeaderName,
    Secret,
)


class BearerAuth(Section):
    type: Literal["bearer"]
    token: Secret


class BasicAuth(Section):
    type: Literal["basic"]
    username: str
    password: Secret

    @property
    def encoded(self) -> str:
        return base64.b64encode(f"{self.username}:{self.password.get_secret_value()}".encode()).decode()

    def secrets(self) -> list[str]:
        return [self.encoded, *super().secrets()]


class HeaderAuth(Section):
    type: Literal["header"]
    name: HeaderName
    value: Secret


class HmacAuth(Section):
    type: Literal["hmac"]
    secret: Secret
    header: HeaderName = "X-Signature"
    timestamp_header: HeaderName = "X-Timestamp"


Auth = Annotated[BearerAuth | BasicAuth | HeaderAuth | HmacAuth, Field(discriminator="type")]
