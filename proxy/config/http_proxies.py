"""Finds the HTTP proxy that the environment names for a URL.

The product reached its providers through that proxy, so Sidegate must too.
"""

import ipaddress
import re
import urllib.request
from collections.abc import Mapping

from yarl import URL

from proxy.config.values import is_loopback
from proxy.errors import OperatorError

_SCHEMES = ("http", "https")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z\d+]{0,15}(?=://)")
_HOST_AND_PORT = re.compile(r"\[(.*)\](?::(\d+))?|([^:]*):(\d+)")


def check() -> None:
    """Raises OperatorError if a variable that is in effect names a proxy that cannot be used."""
    given = urllib.request.getproxies()
    for scheme in _SCHEMES:
        _proxy_of(given, scheme)


def proxy_for(url: URL) -> URL | None:
    """Returns the proxy for this URL, or None if it is reached directly."""
    host = url.raw_host or ""
    if is_loopback(host):
        return None
    given = urllib.request.getproxies()
    proxy = _proxy_of(given, url.scheme)
    if proxy is None or any(_exempts(entry, url) for entry in _exemptions(given)):
        return None
    # Without variables, macOS and Windows have settings of their own, with their own exceptions.
    is_of_the_system = not urllib.request.getproxies_environment()
    return None if is_of_the_system and urllib.request.proxy_bypass(host) else proxy


def _proxy_of(given: Mapping[str, str], scheme: str) -> URL | None:
    """Returns the proxy of a scheme. An error does not quote the variable, which may hold a password."""
    name = scheme if given.get(scheme, "").strip() else "all"
    value = given.get(name, "").strip()
    if not value or "*" in _exemptions(given):
        return None
    variable = f"{name.upper()}_PROXY (or {name}_proxy)"
    named = _SCHEME.match(value)
    if named and named[0].lower() not in _SCHEMES:
        advice = "set both HTTP_PROXY and HTTPS_PROXY" if name == "all" else "set it"
        raise OperatorError(
            f"{variable} names a {named[0]}:// proxy, which Sidegate cannot use; "
            f"{advice} to an http:// or https:// proxy, or unset it"
        )
    try:
        proxy = URL(value if named else f"http://{value}")
        if proxy.host and proxy.port and "@" not in proxy.path_qs + proxy.fragment:
            return proxy
    except ValueError:
        pass
    raise OperatorError(
        f"{variable} is not a proxy's URL; write http://host:port, and percent-encode any password in it"
    )


def _exemptions(given: Mapping[str, str]) -> list[str]:
    return given.get("no", "").lower().replace(",", " ").split()


def _exempts(entry: str, url: URL) -> bool:
    """Returns whether an entry of NO_PROXY covers a URL. A name is not resolved to be matched to a range."""
    if parts := _HOST_AND_PORT.fullmatch(entry):
        entry, port = parts[1] or parts[3] or "", parts[2] or parts[4]
        if port and int(port) != url.port:
            return False
    try:
        address = ipaddress.ip_address(url.raw_host or "")
    except ValueError:
        domain = entry.removeprefix("*").strip(".")
        return any(f".{host}".rstrip(".").endswith(f".{domain}") for host in (url.raw_host, url.host))
    try:
        return address in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False
