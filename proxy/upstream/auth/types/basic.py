"""`type: basic` sends a user name and a password (RFC 7617)."""

import base64
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from proxy.config.values import Secret
from proxy.upstream.auth.base import Auth


class BasicAuth(Auth):
    type: Literal["basic"] = Field(description="Sends `Authorization: Basic`, in UTF-8.")
    username: str = Field(description="The user name, for `basic`.")
    password: Secret = Field(description="The password, for `basic`.")

    def static_headers(self) -> dict[str, str]:
        return {"Authorization": f"Basic {self._encoded()}"}

    def secrets(self) -> Iterator[str]:
        yield self._encoded()
        yield from super().secrets()

    def _encoded(self) -> str:
        return base64.b64encode(f"{self.username}:{self.password.get_secret_value()}".encode()).decode()
