"""What a connector to a database, a queue or a SOAP service offers, and how it fails.

The sidecar owns timeouts, retries and breakers. A connector tries once, and may be cancelled anywhere.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from adapters.json_text import JsonObject

POOL_SIZES = {"sqlite": 4, "postgres": 8, "amqp": 8, "redis": 8}
"""How many calls a connector to each system makes at once."""

MAY_HAVE_RUN = "X-Sidegate-May-Have-Run"
"""The header that keeps `Rejected.may_have_run` in the result that is made of it, and stored."""


class Operation(NamedTuple):
    """The part of a tool's descriptor that says what to do. Each connector reads its own members."""

    statement: str = ""
    writes: bool = False
    exchange: str = ""
    routing_key: str = ""
    stream: str = ""
    soap_operation: str = ""
    parameters: JsonObject | None = None
    """The JSON Schema of the arguments."""


class Result(NamedTuple):
    """What a tool answered, before a door has written it for a caller."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


class Send(Protocol):
    def __call__(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Awaitable[Result]:
        """One request to the upstream's own origin, with its credentials. A POST counts as `sending`."""


@dataclass(frozen=True, slots=True)
class Invocation:
    request_id: str
    idempotency_key: str | None
    max_bytes: int
    """Of the result. Past it a connector raises `TooLarge`, and commits nothing."""
    sending: Callable[[], None]
    """To be called just before the first step after which the action may have happened."""
    send: Send


class Broken(Exception):
    """No answer came. The message completes "The upstream ...", and holds no URL and no value."""


class Rejected(Exception):
    """The system answered, and said no. The message is for the caller, and may be the system's own."""

    def __init__(
        self,
        message: str,
        *,
        is_callers: bool = False,
        is_transient: bool = False,
        may_have_run: bool = False,
    ) -> None:
        super().__init__(message)
        self.is_callers = is_callers
        """Other arguments could succeed."""
        self.is_transient = is_transient
        """The same call could succeed later."""
        self.may_have_run = may_have_run
        """The error may have come after the action, or part of it. Otherwise nothing happened."""


class Connector(Protocol):
    async def run(self, operation: Operation, arguments: JsonObject, attempt: Invocation) -> Any:
        """Returns what `json_text.dump` can write. Arguments are as `json_text.parse` gives them."""

    async def close(self) -> None: ...
