"""Carries a client's redirect URI through an authorization server, and back, without storing anything.

The server redirects to a callback of Sidegate's whose path holds the client's URI, so its exact match of
that callback still holds the client to the URI that it registered. Only the port of a loopback URI travels in
`state`, since a native client may choose another each time (RFC 8252, section 7.3).
"""

import base64
import re
from urllib.parse import urlsplit

from adapters.errors import Malformed

_LOOPBACK = re.compile(r"(http://(?:localhost|127\.0\.0\.1|\[::1\]))(?::([0-9]{1,5}))?([/?].*)?")
_URI = re.compile(r"[a-z][a-z0-9+.-]*:[!\"$-\[\]-~]{1,1000}")
"""Visible ASCII, without a fragment or the backslash that browsers read as a slash."""
_NO_CLIENTS = ("javascript", "vbscript", "data", "blob", "file", "filesystem", "about", "view-source")


def is_loopback_uri(uri: str) -> bool:
    """Returns whether the URI leads to the user's own machine, where no stranger can pick up a code."""
    return _LOOPBACK.fullmatch(uri) is not None


def pack(uri: object) -> tuple[str, str]:
    """Returns the last segment of the callback that stands for a client's URI, and the port that it lacks."""
    uri, port = _checked(uri), ""
    if match := _LOOPBACK.fullmatch(uri):
        uri, port = match[1] + (match[3] or ""), match[2] or ""
    return base64.urlsafe_b64encode(uri.encode()).decode().rstrip("="), port


def unpack(segment: str, port: str) -> str:
    """Returns the URI that `pack` was given. Anybody can have made up the arguments."""
    try:
        uri = _checked(base64.urlsafe_b64decode(segment + "==").decode())
    except ValueError:
        raise Malformed("the callback names no redirect URI") from None
    if not port:
        return uri
    match = _LOOPBACK.fullmatch(uri)
    if not match or not re.fullmatch("[0-9]{1,5}", port):
        raise Malformed("the state is not that of a sign-in")
    return f"{match[1]}:{port}{match[3] or ''}"


def pack_state(port: str, state: str | None) -> str:
    return f"p{port}" if state is None else f"p{port}.{state}"


def unpack_state(packed: str) -> tuple[str, str | None]:
    """Returns the port, and the client's own state if it had one."""
    if not packed.startswith("p"):
        raise Malformed("the state is not that of a sign-in")
    port, dot, state = packed[1:].partition(".")
    return port, state if dot else None


def _checked(uri: object) -> str:
    if isinstance(uri, str) and _URI.fullmatch(uri):
        try:
            parts = urlsplit(uri)
        except ValueError:
            raise Malformed("a redirect URI cannot be read") from None
        is_plain = (
            parts.hostname if parts.scheme == "https" else parts.scheme != "http" or is_loopback_uri(uri)
        )
        if is_plain and parts.scheme not in _NO_CLIENTS and "@" not in parts.netloc:
            return uri
    raise Malformed("a redirect URI must be on https, on loopback or of an application's own scheme")
