"""Parses the URL of a fleet's Redis, which names one server, Sentinels, or the nodes of a Cluster."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

_URL = re.compile(
    r"redis(?P<tls>s?)(?:\+(?P<topology>sentinel|cluster))?://"
    r"(?:(?P<user>[^:/@]*)(?::(?P<password>[^/]*))?@)?(?P<hosts>[^/@?#]+)(?P<path>(?:/[^/@?#]*)*)"
)
_HOST = re.compile(r"(?:([\w.-]+)|\[([0-9a-fA-F:.]+)\])(?::([0-9]{1,5}))?")
_PATHS = {
    "server": r"(?P<service>)(?:/(?P<db>[0-9]{1,4}))?/?",
    "sentinel": r"/(?P<service>[^/]+)(?:/(?P<db>[0-9]{1,4}))?/?",
    "cluster": r"(?P<service>)(?:/(?P<db>0))?/?",
}
_ADVICE = (
    "write redis://[user:password@]host[:port][/db], redis+sentinel://host,host/master-name or "
    "redis+cluster://host,host, with rediss for TLS; percent-encode / in a password, "
    "and put certificates in `state.tls`"
)


class RedisUrl(NamedTuple):
    topology: Literal["server", "sentinel", "cluster"]
    is_tls: bool
    hosts: list[tuple[str, int]]
    user: str | None
    password: str | None
    service: str
    """The name that the Sentinels know the master by."""
    db: int
    written_password: str | None
    """The password as it stands in the URL, before percent-decoding."""


def parse(text: str) -> RedisUrl:
    """Returns the parts of the URL.

    Raises ValueError, which never quotes the URL, since it may hold a password.
    """
    url = _URL.fullmatch(text)
    if url is None:
        raise ValueError(_ADVICE)
    topology: Literal["server", "sentinel", "cluster"] = url["topology"] or "server"  # type: ignore[assignment]
    written, path = url["hosts"].split(","), re.fullmatch(_PATHS[topology], url["path"])
    default_port = 26379 if topology == "sentinel" else 6379
    found = filter(None, map(_HOST.fullmatch, written))
    hosts = [(each[1] or each[2], int(each[3] or default_port)) for each in found]
    is_usable = len(hosts) == len(written) and all(0 < port < 65536 for _, port in hosts)
    if not path or not is_usable or (topology == "server" and len(hosts) > 1):
        raise ValueError(_ADVICE)
    user, password = (unquote(url[key] or "") or None for key in ("user", "password"))
    if user and not password:
        raise ValueError("write a password as :password@ or user:password@")
    db = int(path["db"] or 0)
    return RedisUrl(topology, bool(url["tls"]), hosts, user, password, path["service"], db, url["password"])
