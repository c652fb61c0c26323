"""The interface of a connector to a database, a queue or a SOAP service, and its errors.

The sidecar owns timeouts, retries and breakers. A connector tries once, and may be cancelled anywhere.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from adapters.json_text import JsonObject

POOL_SIZES = {"sqlite": 4, "postgres": 8, "amqp": 8, "redis": 8}
"""The number of calls that a connector to each system makes at once."""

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
    """A tool's response, before an endpoint has rendered it for a caller."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


class Send(Protocol):
    """The function through which a connector makes its HTTP requests."""

    def __call__(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Awaitable[Result]:
        """Sends a request to the upstream's own origin, with its credentials. A POST counts as `sending`."""


@dataclass(frozen=True, slots=True)
class Invocation:
    """The inputs of a connector for one attempt at a call, besides the operation and its arguments."""

    request_id: str
    idempotency_key: str | None
    max_bytes: int
    """The bound on the result's size. Past it a connector raises `TooLarge`, and commits nothing."""
    sending: Callable[[], None]
    """The function to call just before the first step after which the action may have happened."""
    send: Send


class Broken(Exception):
    """No usable response came. The message completes "The upstream ...", and holds no URL and no value."""


class Rejected(Exception):
    """The system responded with an error. The message is for the caller, and may be the system's own."""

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
        """Whether the caller is at fault, so that other arguments could succeed."""
        self.is_transient = is_transient
        """Whether the same call could succeed later."""
        self.may_have_run = may_have_run
        """Whether the error may have come after the action, or part of it. If not, nothing happened."""


class Connector(Protocol):
    """Runs the operations of one upstream's tools."""

    async def run(self, operation: Operation, arguments: JsonObject, attempt: Invocation) -> Any:
        """Runs the operation once, and returns its result as a value that `json_text.dump` can write.

        The arguments are as `json_text.parse` gives them.
        """

    async def close(self) -> None: ...
