"""The cookie by which each step of a consent knows the browser that took the step before."""

import re
from collections.abc import Callable

from aiohttp import web
from yarl import URL

from proxy.features.connections.links import digest_of

_VALUE = re.compile(r"[\w-]{43}", re.ASCII)


class Cookie:
    """The cookie of the pages below one URL, which is known only once the sidecar listens."""

    def __init__(self, pages_url: Callable[[], str]) -> None:
        self._pages_url = pages_url

    @property
    def _is_secure(self) -> bool:
        return self._pages_url().startswith("https:")

    @property
    def _name(self) -> str:
        # With this prefix, a browser lets no other host of the domain set the cookie.
        return "__Host-sidegate" if self._is_secure else "sidegate"

    def value_in(self, request: web.BaseRequest) -> str | None:
        value = request.cookies.get(self._name, "")
        return value if _VALUE.fullmatch(value) else None

    def set_on(self, response: web.Response, value: str) -> None:
        path = (
            "/" if self._is_secure else URL(self._pages_url()).path
        )  # On loopback, all ports share cookies.
        response.set_cookie(
            self._name, value, path=path, httponly=True, samesite="Lax", secure=self._is_secure
        )


def form_token(browser: str) -> str:
    """Returns what the link's form sends back. Another site can neither read nor compute it."""
    return digest_of(f"form {browser}")
