"""Keeps what the fleet has seen of each MCP server in the TTL store.

A subject is a server's tools, or its instructions. Each has a history, the texts of its definitions, and one
item for each view.
"""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.features.pins.history import History, View
from proxy.storage.ttl_store import Item, TtlStore

RETENTION = 400 * 86400.0
USERS_RETENTION = 30 * 86400.0
"""The seconds for which a user's own view is kept, since there may be very many users."""
MAX_TEXT_BYTES = 8 * 1024**2
"""The most bytes of definitions that are kept of one server, to show the next difference."""
_RENEW_AFTER = 86400.0
_LEASE = 10.0
_KIND = "definitions"

Texts = dict[str, JsonObject]
"""Definitions by digest."""


class Read(NamedTuple):
    """The value of an item, which is empty if there is none."""

    value: bytes
    is_due: bool
    """Whether it must be stored again, because it is missing from the store or has aged."""


class StoredView(NamedTuple):
    """The last list of one view, if there is one."""

    view: View | None
    seen_at: float
    is_due: bool


class StoredSubject:
    """The items of one subject. Each method raises ProxyError if the store cannot be used."""

    def __init__(
        self, store: TtlStore, copies: dict[str, bytes], server: str, *, is_of_instructions: bool
    ) -> None:
        """`copies` keeps the items that are no user's own, in case the store loses them."""
        self._store, self._copies = store, copies
        self._name = f"{server}:{'instructions' if is_of_instructions else 'tools'}"

    async def history(self) -> Read:
        return await self._read("history")

    async def texts(self) -> Texts:
        texts: Texts = json_text.parse_own((await self._read("texts")).value or b"{}")
        return texts

    async def put_history(self, history: History, texts: Mapping[str, JsonObject]) -> None:
        """Stores the history with the texts that it names and that fit, those that are still served first."""
        variants = [
            each for tool in history.tools.values() for each in tool.variants.items() if each[0] in texts
        ]
        kept, room = {}, MAX_TEXT_BYTES
        for digest, _ in sorted(variants, key=lambda each: not each[1]):
            if (size := len(json_text.dump(texts[digest]))) <= room:
                kept[digest], room = texts[digest], room - size
        await self._write("texts", json_text.dump(kept))
        await self._write("history", history.packed())

    async def view(self, owner: str, has_handshake: bool, likely: View) -> StoredView:
        """Returns the view of this owner, or the shared one. If it is the `likely` one, that saves a read."""
        value, is_due = await self._read(_view_name(owner, has_handshake), is_shared=not owner)
        if not value:
            return StoredView(None, 0.0, is_due)
        seen_at, digest, packed = value.split(b" ", 2)
        if digest.decode() == _digest_of(_packed(likely)):
            return StoredView(likely, float(seen_at), is_due)
        packed = packed or (await self._read(f"list:{digest.decode()}", is_shared=False)).value
        return StoredView(_unpack(packed) if packed else None, float(seen_at), is_due)

    async def put_view(self, owner: str, has_handshake: bool, view: View, seen_at: float, agent: str) -> None:
        """Stores a view. A user's only points to its list, which many share, and is in the agent's share."""
        digest = _digest_of(packed := _packed(view))
        pointer = f"{seen_at} {digest} ".encode()
        if not owner:
            return await self._write(_view_name(owner, has_handshake), pointer + packed)
        for name, value in ((f"list:{digest}", packed), (_view_name(owner, has_handshake), pointer)):
            item = Item(value, time.time() + USERS_RETENTION, agent)
            await self._store.put(_KIND, f"{self._name}:{name}", "", item)
        return None

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keeps other sidecars from changing the subject, with a mark that ends if its holder dies."""
        mark = int(_digest_of(f"{_KIND} {self._name}".encode())[:15], 16)
        while (until := await self._store.begin_write(mark, _LEASE)) is None:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        try:
            yield
        finally:
            with suppress(ProxyError):
                await self._store.end_write(mark, until, 0.0)

    async def _read(self, part: str, *, is_shared: bool = True) -> Read:
        name = f"{self._name}:{part}"
        if (item := await self._store.get(_KIND, name, "")) is None:
            return Read(self._copies.get(name, b""), is_due=True)
        if is_shared:
            self._copies[name] = item.value
        age = time.time() + (RETENTION if is_shared else USERS_RETENTION) - item.expires_at
        return Read(item.value, age > _RENEW_AFTER)

    async def _write(self, part: str, value: bytes) -> None:
        await self._store.put(_KIND, name := f"{self._name}:{part}", "", Item(value, time.time() + RETENTION))
        self._copies[name] = value


def _view_name(owner: str, has_handshake: bool) -> str:
    return f"view:{2025 if has_handshake else 2026}:{owner}"


def _digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _packed(view: View) -> bytes:
    return json_text.dump_sorted([{name: sorted(each) for name, each in view.tools.items()}, view.is_whole])


def _unpack(packed: bytes) -> View:
    tools, is_whole = json_text.parse_own(packed)
    return View({name: frozenset(each) for name, each in tools.items()}, is_whole)
