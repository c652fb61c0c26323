"""Checks a tool's operation, as far as that is possible with no driver and no connection."""

import re
from collections.abc import Iterator
from typing import Literal

from adapters.connectors.contract import Operation
from adapters.connectors.statement import Dialect, scan

System = Literal["sqlite", "postgres", "amqp", "redis", "soap"]

_EXCHANGE_NAME = re.compile(r"[-\w.:@#,/+ ]{0,127}", re.ASCII)  # What the driver will send.
_MAX_ROUTING_KEY_BYTES = 255
# Each member of an operation: its key in the configuration, who reads it, and what to call them.
_MEMBERS = {
    "statement": ("statement", ("sqlite", "postgres"), "an SQL upstream"),
    "writes": ("writes", ("sqlite", "postgres"), "an SQL upstream"),
    "exchange": ("publish.exchange", ("amqp",), "an amqp:// upstream"),
    "routing_key": ("publish.routing_key", ("amqp",), "an amqp:// upstream"),
    "stream": ("publish.stream", ("redis",), "a redis:// upstream"),
    "soap_operation": ("operation", ("soap",), "a SOAP upstream"),
}


def system_of(kind: str, url: str) -> System:
    if kind == "sql":
        return "sqlite" if url.startswith("sqlite:") else "postgres"
    if kind == "queue":
        return "amqp" if url.startswith("amqp") else "redis"
    return "soap"


def problems(kind: str, url: str, operation: Operation) -> list[str]:
    """Returns a message for each mistake in the operation, which names the key at fault and its fix."""
    system = system_of(kind, url)
    found = [
        f"`{key}` is only for {owner}; remove it"
        for member, (key, systems, owner) in _MEMBERS.items()
        if getattr(operation, member) and system not in systems
    ]
    match system:
        case "sqlite" | "postgres":
            found += _statement_problems(operation, system)
        case "amqp":
            found += _amqp_problems(operation)
        case "redis" if not operation.stream:
            found.append("a tool on a redis:// upstream needs `publish: {stream: NAME}`")
        case "soap" if not operation.soap_operation:
            found.append("a tool on a SOAP upstream needs `operation`, as the WSDL names it")
    return found


def _statement_problems(operation: Operation, dialect: Dialect) -> Iterator[str]:
    statement = scan(operation.statement, dialect)
    yield from statement.mistakes
    properties = (operation.parameters or {}).get("properties")
    for name in dict.fromkeys(parameter.name for parameter in statement.parameters):
        if not isinstance(properties, dict) or name not in properties:
            yield f"`statement` uses :{name}; add `{name}` to the `properties` of `parameters`"


def _amqp_problems(operation: Operation) -> Iterator[str]:
    if not operation.exchange and not operation.routing_key:
        yield "a tool on an amqp:// upstream needs `publish: {routing_key: QUEUE}`, or an `exchange` there"
    if not _EXCHANGE_NAME.fullmatch(operation.exchange):
        yield "`publish.exchange` must be at most 127 ASCII letters, digits, spaces and - _ . : @ # , / +"
    if len(operation.routing_key.encode()) > _MAX_ROUTING_KEY_BYTES:
        yield f"`publish.routing_key` is too long for AMQP; keep it to {_MAX_ROUTING_KEY_BYTES} bytes"
