"""Rego's `uri` built-ins. They read a URI as Go does, which refuses much that `urlsplit` would repair."""

import re
from ipaddress import IPv6Address
from typing import Any
from urllib.parse import quote

from proxy.policy.builtins import Builtins
from proxy.policy.builtins.encodings import percent_decoded
from proxy.policy.builtins.values import as_bytes, is_accepted_by, string

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*):")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_USER = re.compile(r"[\w.:~!$&'()*+,;=%@-]*", re.ASCII)
_HOST = re.compile(r"""(?:[\w.~!$&'()*+,;=:\]<>"-]|[^\x00-\x7f]|%25|%[89a-fA-F][0-9a-fA-F])*""", re.ASCII)
_BRACKETED = re.compile(r"\[([^\]]*)\](?::([0-9]*))?")


def _parse(uri: Any) -> dict[str, str]:
    rest, _, fragment = string(uri).partition("#")
    if _CONTROL.search(rest) or rest.startswith(":"):
        raise ValueError("a URI has no control character, and its scheme is not empty")
    found = _SCHEME.match(rest)
    scheme = found[1].lower() if found else ""
    rest, _, query = rest[found.end() if found else 0 :].partition("?")
    hostname = port = ""
    if scheme and not rest.startswith("/"):
        rest = ""  # It is opaque, as in mailto:ann@example.org.
    elif ":" in rest.partition("/")[0]:
        raise ValueError("the first segment of a relative path has a colon")
    elif rest.startswith("//") and (scheme or not rest.startswith("///")):
        authority, slash, rest = rest[2:].partition("/")
        rest, (hostname, port) = slash + rest, _host_and_port(authority)
    path = percent_decoded(rest)
    is_encoded_as_usual = rest == quote(as_bytes(path), safe="/$&+,:;=@")
    parts = {"scheme": scheme, "hostname": hostname, "port": port, "path": path, "raw_query": query}
    parts |= {"raw_path": path if is_encoded_as_usual else rest, "fragment": percent_decoded(fragment)}
    return {name: each for name, each in parts.items() if each}


def _host_and_port(authority: str) -> tuple[str, str]:
    user, _, host = authority.rpartition("@")
    percent_decoded(user)
    if not _USER.fullmatch(user) or not _HOST.fullmatch(host.removeprefix("[")):
        raise ValueError("the user or the host has a character that it may not have")
    if bracketed := _BRACKETED.fullmatch(host):
        IPv6Address(address := percent_decoded(bracketed[1]))
        return address, bracketed[2] or ""
    name, _, port = host.rpartition(":") if ":" in host else (host, "", "")
    if name.startswith("[") or port.strip("0123456789"):
        raise ValueError("the port is no number")
    return percent_decoded(name), port


def _parse_unless_empty(uri: Any) -> dict[str, str]:
    if uri == "":
        raise ValueError("the URI is empty")
    return _parse(uri)


BUILTINS: Builtins = {"uri.is_valid": is_accepted_by(_parse_unless_empty), "uri.parse": _parse}
