"""The error of a tool call that an MCP client must act on itself, and not show to its model."""

from proxy.errors import ProxyError


class ForTheClient(ProxyError):
    """A server's refusal after which a client signs in or starts a new session. It keeps its HTTP status."""

    def __init__(self, code: str, message: str, challenge: str = "") -> None:
        super().__init__(code, message)
        self._challenge = challenge

    def headers(self) -> dict[str, str]:
        return super().headers() | ({"WWW-Authenticate": self._challenge} if self._challenge else {})
