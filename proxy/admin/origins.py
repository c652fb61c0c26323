"""Keeps other sites from changing anything, even where a reverse proxy adds the token for a browser."""

from aiohttp import web

from proxy.errors import ProxyError

CONSOLE_HEADER = "X-Sidegate-Console"


def require_own(request: web.BaseRequest) -> None:
    """Refuses a request that could change something, if a page of another origin sent it."""
    if request.method not in ("GET", "HEAD") and _is_from_another_origin(request):
        raise ProxyError.denied(
            "user", "ANOTHER_ORIGIN", "A page from another origin cannot use the admin API."
        )


def _is_from_another_origin(request: web.BaseRequest) -> bool:
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Over plain HTTP a browser sends only `Origin`, and a proxy may have rewritten `Host`. Another origin
    # cannot add the console's header, since no preflight is ever granted.
    origin = headers.get("Origin")
    is_own = origin is None or origin.partition("://")[2] == headers.get("Host")
    return not is_own and CONSOLE_HEADER not in headers
