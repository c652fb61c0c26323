"""The addresses that a configuration listens on, each under the key that holds it."""

import os
import socket

from proxy.config.schema import Config
from proxy.config.values import Address
from proxy.errors import OperatorError

ADMIN = "admin.listen"
BACKLOG = 1024


class ListenError(OperatorError):
    """An address cannot be bound. The message names the configuration key to change."""

    def __init__(self, key: str, address: Address, error: OSError) -> None:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        super().__init__(f"cannot listen on {address}: {why if error.errno else error}; change `{key}`")


def data_ports(config: Config) -> list[tuple[str, Address, str | None]]:
    """Returns the key and the address of each data port, and the upstream that it is dedicated to, if any."""
    own = [
        (f"upstreams.{name}.listen", each.listen, name)
        for name, each in config.upstreams.items()
        if each.listen
    ]
    return [("listen", config.listen, None), *own]


def addresses(config: Config) -> dict[str, Address]:
    return {ADMIN: config.admin.listen} | {key: address for key, address, _ in data_ports(config)}


def bind(key: str, address: Address) -> list[socket.socket]:
    """Returns a listening socket for each address of the host, as the event loop would create them."""
    try:
        found = dict.fromkeys(socket.getaddrinfo(*address, type=socket.SOCK_STREAM))
        return [socket.create_server(at, family=family, backlog=BACKLOG) for family, *_, at in found]
    except OSError as error:
        raise ListenError(key, address, error) from None
