"""Which headers cross the sidecar, in each direction."""

import re
from urllib.parse import urljoin

from multidict import CIMultiDict, CIMultiDictProxy

from adapters.errors import Malformed

# RFC 9110, section 7.6.1, and those that describe one message's framing.
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authorization"}
    | {"te", "trailer", "transfer-encoding", "upgrade", "expect", "host", "content-length", "alt-svc"}
)
_OVERRIDES = (
    "X-HTTP-Method-Override",
    "X-HTTP-Method",
    "X-Method-Override",
    "X-Original-URL",
    "X-Rewrite-URL",
)
_ABOUT_THE_BYTES = ("Content-Encoding", "Content-MD5", "Content-Digest", "Repr-Digest", "Digest", "ETag")
_LINK_TARGET = re.compile(r"<([^<>]*)>")


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """A copy without hop-by-hop headers, and without `X-Sidegate-*`."""
    dropped = _HOP_BY_HOP
    if (connection := ",".join(headers.getall("Connection", ())).lower()) not in ("", "keep-alive", "close"):
        dropped = dropped | {name.strip() for name in connection.split(",")}
    return CIMultiDict(
        [
            (name, value)
            for name, value in headers.items()
            if (lower := name.lower()) not in dropped and not lower.startswith("x-sidegate-")
        ]
    )


def check_request(headers: CIMultiDictProxy[str]) -> None:
    """Refuses headers with which the upstream could read another request than the authorized one."""
    for name in _OVERRIDES:
        if name in headers:
            raise Malformed(f"{name} would make the upstream run another request than the one authorized")
    connection = ",".join(headers.getall("Connection", ())).lower()
    for name in ("Content-Type", "Content-Encoding"):
        if len(headers.getall(name, ())) > 1 or name.lower() in connection:
            raise Malformed(f"{name} must be sent once, and not be named in Connection")


def forget_old_body(headers: CIMultiDict[str]) -> None:
    for name in _ABOUT_THE_BYTES:
        headers.popall(name, None)


def rewrite_links(headers: CIMultiDict[str], *, asked: str, base: str, mount: str) -> None:
    """Points redirects and page links back through the sidecar, if they lead into the upstream."""

    def rewrite(reference: str) -> str:
        try:
            absolute = urljoin(asked, reference)
        except ValueError:
            return reference
        rest = absolute[len(base) :]
        return mount + rest if absolute.startswith(base) and rest[:1] in ("", "/", "?", "#") else absolute

    if "Location" in headers:
        headers["Location"] = rewrite(headers["Location"])
    for link in headers.popall("Link", ()):
        headers.add("Link", _LINK_TARGET.sub(lambda match: f"<{rewrite(match[1])}>", link))
