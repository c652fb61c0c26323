"""The rules by which agents divide a bound that they have in common, so that none can use it up."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


def share_of(bound: int) -> int:
    """Returns how much of a store's bound an agent may hold even when other agents have reached it."""
    return max(1, bound // 10)


def may_take_place(own: int, taken: int, size: int) -> bool:
    """Whether an agent that holds `own` places of a shared pool may take one more.

    Its first place needs only to be free. After that it leaves one place free for every three that it holds.
    """
    return taken < size and (own == 0 or own + 1 <= 3 * (size - taken - 1))


class FairCache(Generic[K, V]):
    """A bounded table in which the agent that holds the most loses its least recently used entry.

    No cache library evicts by owner, and a plain LRU cache would let one agent push out every other's
    entries.
    """

    def __init__(self, bound: int, size_of: Callable[[V], int] = lambda _: 1) -> None:
        self._bound = bound
        self._size_of = size_of
        self._tables: dict[str, OrderedDict[K, V]] = {}
        self._sizes: Counter[str] = Counter()
        self._total = 0

    def get(self, agent: str, key: K) -> V | None:
        """Returns the agent's value under the key, and counts that as a use."""
        table = self._tables.get(agent)
        if table is None or key not in table:
            return None
        table.move_to_end(key)
        return table[key]

    def find(self, key: K) -> V | None:
        """Returns the value that any agent has put under the key."""
        return next((self.get(agent, key) for agent, table in self._tables.items() if key in table), None)

    def put(self, agent: str, key: K, value: V) -> None:
        self.remove(agent, key)
        self._tables.setdefault(agent, OrderedDict())[key] = value
        self._count(agent, self._size_of(value))
        while self._total > self._bound:
            largest = max(self._sizes, key=self._sizes.__getitem__)
            self.remove(largest, next(iter(self._tables[largest])))

    def remove(self, agent: str, key: K) -> None:
        if key in self._tables.get(agent, ()):
            self._count(agent, -self._size_of(self._tables[agent].pop(key)))

    def _count(self, agent: str, size: int) -> None:
        self._sizes[agent] += size
        self._total += size
