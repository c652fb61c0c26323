"""`type: header` sends a fixed value in a header of the operator's choice."""

from typing import Literal

from pydantic import Field

from proxy.config.values import HeaderName, Secret
from proxy.upstream.auth.base import Auth


class HeaderAuth(Auth):
    type: Literal["header"] = Field(description="Sends one header.")
    name: HeaderName = Field(description="The header's name, for `header`.")
    value: Secret = Field(description="The header's value, for `header`.")

    def static_headers(self) -> dict[str, str]:
        return {self.name: self.value.get_secret_value()}
