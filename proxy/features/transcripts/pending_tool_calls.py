"""Remembers the tool calls whose results have not come back yet, to link the next model call to its trace."""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.shares import FairCache

MAX_AWAITED = 10_000


class EarlierRequest(NamedTuple):
    """The model call that proposed a tool call."""

    request_id: str
    origin: str
    """The request id of the first call of its trace."""


class PendingToolCalls:
    """A bounded table from a hash of each pending tool call to the model call that proposed it."""

    def __init__(self) -> None:
        self._awaited: FairCache[int, EarlierRequest] = FairCache(MAX_AWAITED)

    def expect(self, agent: str, key: int, earlier: EarlierRequest) -> None:
        self._awaited.put(agent, key, earlier)

    def find(self, agent: str, keys: Iterable[int]) -> EarlierRequest | None:
        return next(filter(None, (self._awaited.get(agent, key) for key in keys)), None)

    def forget(self, agent: str, keys: Iterable[int], earlier: EarlierRequest) -> None:
        for key in keys:
            if self._awaited.get(agent, key) == earlier:
                self._awaited.remove(agent, key)
