"""The model's calls whose tools' results have not come back yet, so that a trace can go on to the answer."""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.shares import FairCache

MAX_AWAITED = 10_000


class EarlierRequest(NamedTuple):
    request_id: str
    origin: str
    """The first call of its trace."""


class PendingToolCalls:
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
