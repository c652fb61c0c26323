"""The service that watches what MCP servers say of their tools. The pins feature implements it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from proxy.core.upstream import Upstream
from proxy.policy.inputs import Action

if TYPE_CHECKING:
    from proxy.core.flow import Flow


class Page(NamedTuple):
    """The place of some entries in a server's list. The default is that of the whole list."""

    cursor: object = None
    """The cursor that asked for the entries, or None for the first page."""
    next_cursor: object = None
    is_relayed: bool = False
    """Whether a client asked for them through the proxied server."""
    is_stale: bool = False
    """Whether they are from an earlier list, because the server could not be asked."""


class ToolDefinitions(ABC):
    """Sees every list before a caller does, and tells policy how each tool stands to the pins."""

    @abstractmethod
    async def note_list(self, flow: Flow, server: Upstream, entries: list[Any], page: Page) -> None:
        """Takes in a server's tools, by which policy then decides for this request."""

    @abstractmethod
    def note_list_changed(self, server: Upstream) -> None:
        """Forgets the lists that vouch for calls, since the server says that its tools have changed."""

    @abstractmethod
    async def allows_instructions(self, flow: Flow, server: Upstream, instructions: Any) -> bool:
        """Takes in a server's instructions, which may be None, and returns whether the caller gets them."""

    def is_pinned(self, server: Upstream) -> bool:
        """Returns whether the server's tools need pins."""
        return False

    def with_pin(self, flow: Flow, action: Action) -> Action:
        """Returns the action with `pin`, if it is about a tool that needs one."""
        return action
