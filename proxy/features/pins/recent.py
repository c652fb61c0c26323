"""The lists that this process has seen lately."""

import asyncio
import hashlib
from collections.abc import Hashable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache, TTLCache

from adapters.mcp import definitions
from adapters.mcp.definitions import Digests
from proxy.core.definitions import Page
from proxy.features.pins.history import MAX_NAMES, View, with_page
from proxy.threads.offload import run_in_thread
from proxy.tools.snapshot import fingerprint

MAX_ENTRIES = 200_000
"""The most tools in each table, over all of its lists."""
MAX_PAGE_BYTES = 32 * 1024**2
_LEAST_SIZE = 50
_LEAST_PAGE_BYTES = 4096
_BETWEEN_PAGES = 300.0
_KEPT_FOR = 86400.0


class Seen(NamedTuple):
    """A list, with the time on the monotonic clock at which it was asked for."""

    view: View
    at: float


class _Pages(NamedTuple):
    """The first pages of a list."""

    tools: Digests
    source: bytes
    has_no_gap: bool


def _size_of(tools: Digests) -> int:
    return min(max(len(tools), _LEAST_SIZE), MAX_ENTRIES)


def _table() -> TTLCache[Any, Seen]:
    return TTLCache(MAX_ENTRIES, _KEPT_FOR, getsizeof=lambda seen: _size_of(seen.view.tools))


class RecentLists:
    """Bounded tables of lists. A list that is dropped from one is only asked for again."""

    def __init__(self) -> None:
        self._digests: LRUCache[bytes, Digests] = LRUCache(MAX_ENTRIES, _size_of)
        self._begun: TTLCache[str, _Pages] = TTLCache(
            MAX_PAGE_BYTES, _BETWEEN_PAGES, getsizeof=lambda pages: max(len(pages.source), _LEAST_PAGE_BYTES)
        )
        """The pages so far of each list that a client is reading, by its session and its next cursor."""
        self.latest: TTLCache[tuple[str, str], Seen] = _table()
        """The last list by server and caller. The caller is empty for the credential that all share."""
        self.checked: TTLCache[tuple[str, str], Seen] = _table()
        """The last list that was asked for to check a call, by server and session."""
        self.changed_at: dict[str, float] = {}
        """The time at which each server last said that its list had changed."""
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def lock_of(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    async def digests_of(self, entries: list[Any], source: bytes) -> Digests:
        """Returns the digests of a list's entries. `source` is their JSON, which rarely differs."""
        key = hashlib.sha256(source).digest()
        if (found := self._digests.get(key)) is None:
            found = await run_in_thread(
                len(source), lambda: definitions.digests_of(definitions.of_tools(entries))
            )
            self._digests[key] = found
        return found

    def with_earlier_pages(
        self, session: str, tools: Digests, source: bytes, page: Page
    ) -> tuple[View, bytes]:
        """Returns the list so far, and its JSON. It is whole at its last page, if this process saw each."""
        earlier = None if page.cursor is None else self._begun.get(fingerprint(session, page.cursor))
        if earlier:
            known, none = earlier.tools, frozenset[str]()
            tools = {**known, **{name: each | known.get(name, none) for name, each in tools.items()}}
            source = b"[%b]" % b",".join(filter(None, (earlier.source[1:-1], source[1:-1])))
        has_no_gap = earlier.has_no_gap if earlier else page.cursor is None
        if page.next_cursor is not None and len(tools) <= MAX_NAMES and len(source) <= MAX_PAGE_BYTES:
            self._begun[fingerprint(session, page.next_cursor)] = _Pages(tools, source, has_no_gap)
        return View(tools, has_no_gap and page.next_cursor is None), source

    def note(self, server: str, caller: str, seen: Seen) -> None:
        """Makes this the caller's last list, unless a later one has overtaken it."""
        earlier = self.latest.get((server, caller))
        if earlier is None or (seen.view.is_whole and earlier.at <= seen.at):
            self.latest[server, caller] = seen
        elif earlier.at <= seen.at:
            self.latest[server, caller] = Seen(with_page(earlier.view, seen.view), seen.at)

    def last_seen(self, server: str, caller: str, name: str) -> frozenset[str] | None:
        """Returns the digests of a tool in the later of the caller's own list and the shared one."""
        lists = (self.latest.get((server, each)) for each in (caller, ""))
        having = [each for each in lists if each and name in each.view.tools]
        return max(having, key=lambda each: each.at).view.tools[name] if having else None
