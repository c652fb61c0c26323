"""Decides which redirects of an MCP server or an HTTP tool are followed.

A redirect supplies only a path and a query. The request goes to the configured origin again, with the
same method and body, so credentials cannot reach another host.
"""

from typing import Literal
from urllib.parse import unquote

from cachetools import LRUCache
from yarl import URL

from adapters.tools.tool_results import AFTER_AN_ACTION
from proxy.upstream.client import UpstreamError

STATUSES = (301, 302, 303, 307, 308)
MAX_REDIRECTS = 5
_MAX_REMEMBERED = 64

Effect = Literal["none", "idempotent", "write"]
"""A request's effect. It runs no tool, a tool that may run again, or something that must run only once."""


class Redirects:
    """The redirect rules for one server, and the redirects that it is known to give to any request."""

    def __init__(self, url: URL) -> None:
        self._url = url
        self._seen_on_reads = LRUCache[tuple[str, str, str], None](_MAX_REMEMBERED)

    def target_after(self, target: str, location: str | None) -> str | None:
        """Returns the path and query that `location` names, or None if it is not on the server's origin."""
        own = self._url
        try:
            asked = URL(f"{own.origin()}{target}", encoded=True)
            url = asked.join(URL(location)) if location else None
            if url is None or url.host != own.host:
                return None
            # Behind a proxy that ends TLS, a server writes http:// for its own https:// address.
            is_downgrade = (own.scheme, url.scheme) == ("https", "http")
            is_same_port = url.port == own.port or (
                is_downgrade and url.is_default_port() and own.is_default_port()
            )
        except ValueError:
            return None
        return url.raw_path_qs if is_same_port and (url.scheme == own.scheme or is_downgrade) else None

    def with_other_slash(self, status: int, method: str, target: str, location: str | None) -> str | None:
        """Returns the target with its final slash added or removed, if that is all that a redirect asks.

        Any other path of an HTTP service could be another tool's, which policy has not authorized.
        """
        if status not in STATUSES or (status in AFTER_AN_ACTION and method not in ("GET", "HEAD")):
            return None
        path, mark, query = target.partition("?")
        other = path.removesuffix("/") if path.endswith("/") else f"{path}/"
        asked = (self.target_after(target, location) or "").partition("?")[0]
        return other + mark + query if asked and unquote(asked) == unquote(other) else None

    def require_not_run(
        self, status: int, method: str, target: str, after: str | None, *, effect: Effect
    ) -> None:
        """Raises `UpstreamError` if the server may have run a write before it redirected it.

        An ambiguous status is trusted only if a request that runs no tool got the same redirect. The
        query must be the same too, since it may name the job that the request started.
        """
        if status not in AFTER_AN_ACTION:
            return
        move = (method, target, after or "")
        if effect == "write" and move not in self._seen_on_reads:
            raise UpstreamError(f"answered {status}, a redirect that can come after a call has run")
        if after and effect == "none":
            self._seen_on_reads[move] = None
