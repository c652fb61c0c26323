"""`type: bearer` sends a fixed token."""

from typing import Literal

from pydantic import Field

from proxy.config.values import Secret
from proxy.upstream.auth.base import Auth


class BearerAuth(Auth):
    type: Literal["bearer"] = Field(description="Sends `Authorization: Bearer`.")
    token: Secret = Field(description="The token, for `bearer`.")

    def static_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token.get_secret_value()}"}
