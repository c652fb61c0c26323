"""The URL by which a caller reached the sidecar, for the links and the metadata in its response."""

from urllib.parse import urlsplit

from proxy.core.flow import Flow

_OF_A_PROXY = ("X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-For", "Forwarded")


def public_url(flow: Flow) -> str | None:
    """Returns the `public_url` of the port that the caller called, if that has one."""
    if (name := flow.inbound.listener.upstream) is None:
        return flow.plan.public_url
    upstream = flow.plan.upstreams.get(name)
    return upstream.settings.public_url if upstream else None


def own_url(flow: Flow) -> str:
    """Returns the URL of the port that the caller called, without a final slash.

    That is `public_url` for a request that came through it. Any other URL comes from the headers, so
    it is fit only for an answer to that same caller.
    """
    headers, host, public = flow.inbound.headers, flow.downstream.http.host, public_url(flow)
    if public:
        is_proxied = any(name in headers for name in _OF_A_PROXY)
        if is_proxied or host.lower() == urlsplit(public).netloc.lower():
            return public
    scheme = "https" if headers.get("X-Forwarded-Proto", "").startswith("https") else "http"
    return f"{scheme}://{host}"


def mount_url(flow: Flow, upstream: str) -> str:
    """Returns the URL that stands for the upstream's own, on the port that the caller called."""
    return own_url(flow) if flow.inbound.listener.upstream == upstream else f"{own_url(flow)}/{upstream}"
