"""A shared store of who owns each id that an upstream holds, such as a stored response or an MCP session.

The upstream sees one key for all callers, so it cannot tell them apart itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.storage.spec import StateFile, Store, StoreSpec

RETENTION = 60 * 86400.0
"""The seconds for which an id is kept after its last use. OpenAI keeps a response for half as long."""
MAX_IDS = 1_000_000
"""The number of ids that are kept for each agent."""
UNCLAIMED = ""
"""The owner of an id that the next caller to use it may take over."""


class Ownership(NamedTuple):
    """The owner of a stored id, and the upstream and model that hold it."""

    owner: str
    reader: str
    """The owner as identified in a request that has no body to name its user in."""
    upstream: str
    model: str
    pending_items: Sequence[JsonObject] = ()
    """The items that the provider's stored conversation lacks, which the next request must add."""
    agent: str = ""
    """The agent whose bound on ids this one counts against."""


class OwnershipStore(Store, ABC):
    """The ownership of each stored id, and the usage that was estimated for a stored response."""

    @abstractmethod
    async def look_up(self, ids: list[str], agent: str = "") -> dict[str, Ownership]:
        """Returns the ownership of each id that has one, and counts that as a use by `agent`."""

    @abstractmethod
    async def keep(
        self, stored_id: str, ownership: Ownership, pending_items: list[JsonObject] | None = None
    ) -> None:
        """Stores an id's ownership.

        The first owner stays, and so do the pending items unless they are given.
        """

    @abstractmethod
    async def forget(self, stored_id: str) -> None: ...

    @abstractmethod
    async def note_estimate(self, stored_id: str, input_tokens: int, output_tokens: int) -> None:
        """Stores the tokens that were counted for a response whose provider reported no usage."""

    @abstractmethod
    async def take_estimate(self, stored_id: str) -> tuple[int, int] | None:
        """Removes and returns the estimated input and output tokens, so that they are corrected only once."""


def plain(stored_id: str) -> str:
    """Returns the id in ASCII, as it is stored, since a caller's id may hold any character."""
    return stored_id.encode("unicode_escape").decode()


STORE = StoreSpec(
    OwnershipStore,
    sqlite="proxy.storage.ownership_store.sqlite:SqliteOwnershipStore",
    redis="proxy.storage.ownership_store.redis:RedisOwnershipStore",
    files=[
        StateFile(
            "state.db",
            "owners",
            mover="proxy.storage.ownership_store.moving:OwnershipMover",
            is_moved_last=True,
        )
    ],
)
