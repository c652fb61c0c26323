"""The model's calls whose tools' results have not come back yet, so that a trace can go on to the answer."""

from collections.abc import Iterable
from typing import NamedTuple

from proxy.limits.shares import FairCache

MAX_AWAITED = 10_000


class Earlier(NamedTuple):
    request_id: str
    origin: str
    """The first call of its trace."""


class Turns:
    def __init__(self) -> None:
        self._awaited: FairCache[int, Earlier] = FairCache(MAX_AWAITED)

    def expect(self, agent: str, key: int, earlier: Earlier) -> None:
        self._awaited.put(agent, key, earlier)

    def find(self, agent: str, keys: Iterable[int]) -> Earlier | None:
        return next(filter(None, (self._awaited.get(agent, key) for key in keys)), None)

    def forget(self, agent: str, keys: Iterable[int], earlier: Earlier) -> None:
        for key in keys:
            if self._awaited.get(agent, key) == earlier:
                self._awaited.remove(agent, key)
