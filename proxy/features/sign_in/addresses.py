"""The URLs that a client which signs in is told about, and the paths at which they come back."""

from typing import NamedTuple
from urllib.parse import quote, urlsplit

from proxy.config.values import is_loopback
from proxy.core.flow import Flow
from proxy.core.own_url import own_url, public_url

WELL_KNOWN = "/.well-known/"
RESOURCE_METADATA = f"{WELL_KNOWN}oauth-protected-resource"
RELAY = f"{WELL_KNOWN}oauth-relay/"
"""The start of the relay's paths. No upstream's name can clash with it, on any port."""
OWN_ENDPOINT = "mcp"


class Endpoint(NamedTuple):
    """An MCP endpoint, as one client addresses it."""

    name: str
    """The upstream's name, or `mcp`."""
    base: str
    """The URL of the port."""
    path: str
    """The path below that, which is empty on an upstream's own port."""

    @classmethod
    def of(cls, flow: Flow, name: str) -> "Endpoint":
        base = quote(own_url(flow), safe=":/[]%@!$&'()*+;=", errors="surrogateescape")
        return cls(name, base, "" if flow.inbound.listener.upstream else f"/{name}")

    @property
    def url(self) -> str:
        """The endpoint's URL, which is its `resource`."""
        return self.base + self.path

    @property
    def metadata_url(self) -> str:
        """The URL of its metadata. It is below the path of `public_url`, which an ingress routes here."""
        return self.base + RESOURCE_METADATA + self.path


def name_at(flow: Flow, resource_path: str) -> str | None:
    """Returns the name of the endpoint at the path that follows the well-known one, or None.

    RFC 9728 puts the resource's whole path there, so that of `public_url` may come first.
    """
    path, prefix = resource_path.rstrip("/"), urlsplit(public_url(flow) or "").path
    if own := flow.inbound.listener.upstream:
        return own if path in ("", prefix) else None
    before, _, name = path.rpartition("/")
    return name if before in ("", prefix) else None


def audiences_of(flow: Flow, endpoint: Endpoint) -> tuple[str, ...]:
    """Returns the URLs that are this endpoint's for certain, so that a token for one of them is for it.

    The Host header proves nothing: it could name any other service of the same issuer.
    """
    bases = [public] if (public := public_url(flow)) else []
    transport = flow.downstream.http.transport
    local = transport.get_extra_info("sockname") if transport else None
    if isinstance(local, tuple) and is_loopback(local[0]):
        names = ("localhost", f"[{local[0]}]" if ":" in local[0] else local[0])
        bases += [endpoint.base] if endpoint.base in [f"http://{each}:{local[1]}" for each in names] else []
    return tuple(each + endpoint.path for each in bases)
