"""A table of expiring values in bounded memory, which knows until when it may lack a live one."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class ExpiringTable(Generic[V]):
    """Keeps values up to a total weight, and then drops those that were written longest ago."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._rows = OrderedDict[Hashable, tuple[V, float, int]]()
        self.incomplete_until = 0.0
        """The time until which a value that was dropped would have lived."""

    def get(self, key: Hashable, now: float) -> V | None:
        row = self._rows.get(key)
        return row[0] if row and row[1] > now else None

    def put(self, key: Hashable, value: V, expiry: float, weight: int = 1) -> None:
        if replaced := self._rows.pop(key, None):
            self._room += replaced[2]
        self._rows[key] = value, expiry, weight
        self._room -= weight
        while self._room < 0:
            _, (_, dropped_expiry, dropped_weight) = self._rows.popitem(last=False)
            self._room += dropped_weight
            self.incomplete_until = max(self.incomplete_until, dropped_expiry)
