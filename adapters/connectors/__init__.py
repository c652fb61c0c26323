"""Connectors to the systems behind tools. Each imports its driver only when it is configured."""

from importlib.util import find_spec

from adapters.connectors.contract import POOL_SIZES, Connector
from adapters.connectors.operations import system_of

# An extra has the name of its system.
_DRIVERS = {"postgres": "asyncpg", "amqp": "aiormq", "soap": "zeep"}


class Unavailable(Exception):
    """The driver is not installed. The message says how to get it."""


def require_driver(kind: str, url: str) -> None:
    system = system_of(kind, url)
    if system in _DRIVERS and find_spec(_DRIVERS[system]) is None:
        raise Unavailable(f"this upstream needs {_DRIVERS[system]}: pip install 'sidegate[{system}]'")


def pool_size(kind: str, url: str) -> int | None:
    """Returns how many calls the connector makes at once, or None if it has no such bound."""
    return POOL_SIZES.get(system_of(kind, url))


def connect(kind: str, url: str, *, wsdl: str | None, connect_timeout: float) -> Connector:
    """Returns the connector for this URL. It needs no event loop yet, since its first call connects."""
    require_driver(kind, url)
    match system_of(kind, url):
        case "sqlite":
            from adapters.connectors.sqlite import Sqlite

            return Sqlite(url, connect_timeout)
        case "postgres":
            from adapters.connectors.postgres import Postgres

            return Postgres(url, connect_timeout)
        case "amqp":
            from adapters.connectors.amqp import Amqp

            return Amqp(url, connect_timeout)
        case "redis":
            from adapters.connectors.redis_streams import RedisStreams

            return RedisStreams(url, connect_timeout)
        case "soap":
            from adapters.connectors.soap import Soap

            return Soap(url, wsdl)
