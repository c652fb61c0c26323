"""What only a call to a tool, or a message of MCP, has."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from adapters.connectors.contract import Result
from adapters.http_requests import HttpRequest
from adapters.json_text import JsonObject
from adapters.mcp.messages import Message
from proxy.call.judged import Judged
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.policy.inputs import Action
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot


class ToolUse:
    """As in `Call`, members are grouped by stage."""

    # parse
    key: str | None = None
    """The caller's Idempotency-Key."""
    request: HttpRequest | None = None
    """For a tool on an HTTP upstream, once it is not the caller's own request as it came."""
    page_token: object = None
    called_as: str | None = None
    """The name that the caller gave, if it could be that of an MCP tool which is not known yet."""
    # route
    fault: ProxyError | None = None
    """What is wrong with the arguments. Only a caller who may use the tool is told."""
    flags: Sequence[str] = ()
    findings: Sequence[str] = ()
    asked_about: Entry | None = None
    page: "StoredPage | None" = None
    resumed: "Resumed | None" = None
    # at most once
    entry: Entry | None = None
    is_claimed = False
    is_read_whole = False
    served_from: Literal["stored", "cache", "page"] | None = None
    # each attempt
    sent_arguments: JsonObject | None = None
    """Set if they are not those that were authorized, because values in them are hidden from the tool."""
    status = 0
    """The tool's own."""
    result: Result | None = None
    is_unfinished = False
    """It was turned back before it did anything, and is expected to come again."""
    has_said_no = False
    """The tool itself reported a failure, under a status that does not show it."""
    is_declined: bool | None = None
    """Whether its answer shows that the tool did nothing. None if only the status was read."""
    may_have_run = False
    """The call did not succeed, and yet sending it again could make something happen twice."""
    is_repeatable = False
    """It left no trace, so an identical call is this one again, and not a second."""
    had_unknown_attempt = False
    """An earlier attempt of this idempotent write may have taken effect."""
    attempts: Sequence[JsonObject] = ()
    data: Any = None
    """What the result holds, if it was read."""
    is_empty = False
    """It found nothing, in a result that was not read."""
    recorded: tuple[Judged | None, bytes] | None = None
    """What its audit records say of this decision."""

    def __init__(self, tool: Tool, arguments: JsonObject) -> None:
        self.tool = tool
        self.arguments = arguments

    def forget_attempt(self) -> None:
        """Drops what the last attempt learnt, so that none of it is taken for the next one's."""
        self.status, self.result, self.data, self.is_declined = 0, None, None, None
        self.is_unfinished = self.has_said_no = self.is_empty = False

    @property
    def upstream_key(self) -> str | None:
        """An unchanged call keeps its key when it is resumed, so the tool can tell that it is the same."""
        return self.key or (
            self.resumed.snapshot.key if self.resumed and not self.resumed.is_edited else None
        )


class StoredPage(NamedTuple):
    id: str
    start: int
    result: Result


class Resumed(NamedTuple):
    id: str
    snapshot: Snapshot
    is_edited: bool

    @property
    def is_a_repeat(self) -> bool:
        """Of a call that left no trace. It shares that call's key, approval and duplicate window."""
        return self.snapshot.is_repeatable and not self.is_edited


class McpExchange:
    """What only a message of MCP has, at either door."""

    message = Message({})
    is_sessionless = False
    session: str | None = None
    items: Sequence[Action] = ()
    """The resources that a subscription names."""
    is_answered = False
    blocks: Sequence[JsonObject] = ()
    """At `/mcp`, the guarded content blocks of the tool's answer that its envelope does not stand for."""
    is_content_only = False
    """The blocks are the whole result, and the envelope's `data` would only repeat them as text."""
