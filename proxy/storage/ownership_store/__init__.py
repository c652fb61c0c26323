"""Who owns each id that a provider holds. The provider has one key for all callers, and cannot tell."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.storage.spec import StateFile, Store, StoreSpec

RETENTION = 60 * 86400.0
"""Since an id was last used. OpenAI keeps a response for half as long."""
MAX_IDS = 1_000_000
"""Of each agent."""
UNCLAIMED = ""


class Ownership(NamedTuple):
    owner: str
    reader: str
    """Who the owner is in a request that has no body to name its user in."""
    upstream: str
    model: str
    owed: Sequence[JsonObject] = ()
    agent: str = ""
    """Whose bound on ids it counts against."""


class OwnershipStore(Store, ABC):
    @abstractmethod
    async def look_up(self, ids: list[str], agent: str = "") -> dict[str, Ownership]:
        """Returns the holdings that exist, and counts that as a use of them by `agent`."""

    @abstractmethod
    async def keep(self, stored_id: str, ownership: Ownership, owed: list[JsonObject] | None = None) -> None:
        """The first owner stays. So does what is owed, unless it is given."""

    @abstractmethod
    async def forget(self, stored_id: str) -> None: ...

    @abstractmethod
    async def note_estimate(self, stored_id: str, input_tokens: int, output_tokens: int) -> None: ...

    @abstractmethod
    async def take_estimate(self, stored_id: str) -> tuple[int, int] | None:
        """The input and output tokens that were counted for a response without its provider's word. Once."""


def plain(stored_id: str) -> str:
    return stored_id.encode("unicode_escape").decode()


STORE = StoreSpec(
    OwnershipStore,
    sqlite="proxy.storage.ownership_store.sqlite:SqliteOwnershipStore",
    redis="proxy.storage.ownership_store.redis:RedisOwnershipStore",
    files=[StateFile("state.db", "owners", mover="proxy.storage.ownership_store.moving:OwnershipMover")],
)
