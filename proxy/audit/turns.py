"""The model's calls whose tools' results have not come back yet, so that a trace can go on to the answer."""

from collections.abc import Iterable
from typing import NamedTuple

MAX_AWAITED = 10_000


class Earlier(NamedTuple):
    request_id: str
    origin: str
    """The first call of its trace."""


class Turns:
    def __init__(self) -> None:
        self._awaited: dict[int, Earlier] = {}

    def expect(self, key: int, earlier: Earlier) -> None:
        self._awaited[key] = earlier
        if len(self._awaited) > MAX_AWAITED:
            del self._awaited[next(iter(self._awaited))]

    def find(self, keys: Iterable[int]) -> Earlier | None:
        return next(filter(None, map(self._awaited.get, keys)), None)

    def forget(self, keys: Iterable[int], earlier: Earlier) -> None:
        for key in [key for key in keys if self._awaited.get(key) == earlier]:
            del self._awaited[key]
