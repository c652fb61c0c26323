"""Keeps tokens encrypted in the store, and renews each once, however many calls and sidecars need it.

Within a process, the calls that need a token wait for one renewal, which no caller can cancel. Across
processes, a renewal first takes the slot's lease, and then reads the slot again. So a refresh token is used
by one holder, which keeps the lease until it has stored the next one.
"""

import asyncio
import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from proxy.errors import ProxyError
from proxy.storage.background import Background
from proxy.storage.base import Storage
from proxy.storage.encryption.cipher import KeyUnavailable
from proxy.storage.token_store import Slot, Stored, TokenStore
from proxy.upstream.auth.oauth import endpoint
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.auth.oauth.token import Token

log = logging.getLogger(__name__)

LONGEST_WAIT = 15.0
"""The seconds that a call waits for a token. The renewal goes on, and may serve later calls."""
RETRY_AFTER = 2.0
"""The seconds for which a failure also answers later calls, so that a server is not asked for each."""
MAX_REPLACEMENTS = 5
"""The most times in `REPLACEMENT_WINDOW` that rejections renew one slot, since a caller can provoke one."""
REPLACEMENT_WINDOW = 30.0
MAX_IN_MEMORY = 4096
MAX_RENEWALS = 4096
_LEASE = 10.0
_LEASE_FOR_A_REFRESH = 2 * endpoint.TIMEOUT + 15
"""It outlasts a request by each way of sending the client's secret, so that nobody uses the token again."""
_POLL_EVERY = 0.05
_SAVE_EVERY = 0.25
_SAVE_FOR = 3600.0


class Grant(ABC):
    """One caller's way to get the token of one slot."""

    slot: Slot
    needs_store: bool = False
    """Whether the store alone says what the token is, as for one that can be revoked or refreshed.

    If not, the token is also kept in memory, and is fetched without a lease while the store is down.
    """
    needs_token: bool = False
    """Whether `renew` can only replace a token, so that an empty slot stays empty."""
    waits_for_key: bool = False
    """Whether a stored token that cannot be decrypted is an error, since nobody is there to replace it.

    If not, it counts as missing. A connection never expires, so a lost key would lock its user out for good.
    """
    basis: str = ""
    """A digest of what `renew` presents. A failure is shared only among the grants that have the same."""

    @abstractmethod
    async def renew(self, old: Token | None) -> Token | None:
        """Returns the slot's next token, or None to empty the slot. It raises OAuthError or ProxyError.

        It runs under the lease, outside any request, and `old` is the stored token as of that moment.
        """

    def serves(self, token: Token, now: float) -> bool:
        """Returns whether the caller may be given this token."""
        return token.is_valid(now)

    def is_due(self, token: Token, now: float) -> bool:
        """Returns whether to renew a token that still serves. No call waits for that."""
        return token.is_due(now) and (token.refresh is not None or not self.needs_token)


class _Renewal(NamedTuple):
    basis: str
    outcome: "asyncio.Future[Token | Exception | None]"


class _Shared:
    """What a process knows of tokens. It outlives a reload."""

    def __init__(self) -> None:
        self.tokens = LRUCache[Slot, Token](MAX_IN_MEMORY)
        self.renewals: dict[Slot, _Renewal] = {}
        self.failures: TTLCache[tuple[Slot, str], Exception] = TTLCache(MAX_IN_MEMORY, RETRY_AFTER)
        self.replacements: TTLCache[Slot, list[str]] = TTLCache(MAX_IN_MEMORY, REPLACEMENT_WINDOW)
        self.tasks = Background()


class TokenKeeper:
    """The tokens of a sidecar or a fleet. A command has no storage, and keeps its tokens in memory."""

    def __init__(self, storage: Storage | None) -> None:
        self._storage = storage
        self._shared = storage.process_state(_Shared) if storage else _Shared()

    @property
    def _open_storage(self) -> Storage:
        if self._storage is None:
            raise ProxyError("STATE_UNAVAILABLE", "Only a running sidecar has the stored tokens.")
        return self._storage

    @property
    def _store(self) -> TokenStore:
        return self._open_storage.get(TokenStore)

    # The stored tokens

    async def get(self, slot: Slot) -> Token | None:
        """Returns the stored token as it is, even if it has expired, or None if it cannot be decrypted."""
        return self._opened(slot, (await self._store.get(slot)).value)

    async def put(self, slot: Slot, token: Token) -> None:
        """Stores a token. It wins over a renewal that is in flight."""
        await self._open_storage.cipher.prepare()
        await self._store.put(slot, self._sealed(slot, token), token.lifetime_in_store(time.time()))
        self._forget(slot)

    async def delete(self, slot: Slot) -> Token | None:
        """Empties a slot, and returns what it held. It wins over a renewal that is in flight."""
        value = await self._store.delete(slot)
        self._forget(slot)
        return self._opened(slot, value)

    async def all_of(self, kind: str) -> list[tuple[Slot, Token]]:
        """Returns every stored token of a kind, for an admin's command."""
        found = []
        for number, (slot, value) in enumerate(await self._store.all_of(kind)):
            if token := self._opened(slot, value):
                found.append((slot, token))
            if number % 100 == 99:
                await asyncio.sleep(0)
        return found

    def _forget(self, slot: Slot) -> None:
        self._shared.tokens.pop(slot, None)
        for key in [key for key in self._shared.failures if key[0] == slot]:
            self._shared.failures.pop(key, None)

    def _sealed(self, slot: Slot, token: Token) -> bytes:
        return self._open_storage.cipher.encrypt(token.packed(), f"token {slot.name}")

    def _opened(self, slot: Slot, value: bytes | None, *, waits_for_key: bool = False) -> Token | None:
        if not value:
            return None
        try:
            return Token.unpack(self._open_storage.cipher.decrypt(value, f"token {slot.name}"))
        except KeyUnavailable:  # The cipher has logged which key is missing.
            if waits_for_key:
                raise
            return None

    def _token_in(self, stored: Stored, grant: Grant) -> Token | None:
        return self._opened(grant.slot, stored.value, waits_for_key=grant.waits_for_key)

    # The token for a call

    async def current(self, grant: Grant, rejected: str | None = None) -> Token | None:
        """Returns a token that serves the grant, or None if its slot is empty and stays so.

        With `rejected`, it returns another access token than that one, unless the slot was renewed for too
        many rejections of late. It raises OAuthError or ProxyError, which concurrent calls share.
        """
        if grant.needs_store:
            held = self._token_in(await self._store.get(grant.slot), grant)
        else:
            held = self._shared.tokens.get(grant.slot)
        if held is None and grant.needs_token:
            return None
        if held and held.access == rejected and not self._may_replace(grant.slot, held.access):
            rejected = None
        if held and self._serves(grant, held, rejected):
            if grant.is_due(held, time.time()):
                with suppress(OAuthError, ProxyError):
                    self._renewal_for(grant, None)
            return held
        try:
            async with asyncio.timeout(LONGEST_WAIT):
                return await self._renewed(grant, rejected)
        except TimeoutError:
            raise OAuthError("did not answer in time") from None

    def _serves(self, grant: Grant, token: Token, rejected: str | None) -> bool:
        return token.access != rejected and grant.serves(token, time.time())

    def _may_replace(self, slot: Slot, rejected: str) -> bool:
        recent = self._shared.replacements.setdefault(slot, [])
        # The calls that one renewal serves count once. A server may also issue the same token again.
        if slot not in self._shared.renewals:
            recent.append(rejected)
        del recent[MAX_REPLACEMENTS + 1 :]
        return len(recent) <= MAX_REPLACEMENTS

    async def _renewed(self, grant: Grant, rejected: str | None) -> Token | None:
        while True:
            is_own = grant.slot not in self._shared.renewals
            renewal = self._renewal_for(grant, rejected)
            was_over = renewal.outcome.done()
            outcome = await asyncio.shield(renewal.outcome)
            if isinstance(outcome, Exception):
                if renewal.basis == grant.basis:
                    raise _own_copy(outcome)
            elif is_own or (outcome and self._serves(grant, outcome, rejected)):
                return outcome
            if was_over:  # The renewal has yet to store its token, or to release its lease.
                await asyncio.sleep(_POLL_EVERY)

    def _renewal_for(self, grant: Grant, rejected: str | None) -> _Renewal:
        """Returns the slot's renewal in flight, after starting one if there is none."""
        shared = self._shared
        if running := shared.renewals.get(grant.slot):
            return running
        if failure := shared.failures.get((grant.slot, grant.basis)):
            raise _own_copy(failure)
        if len(shared.renewals) >= MAX_RENEWALS:
            raise ProxyError("BUSY", "Too many calls wait for a token.", retry_after=1)
        renewal = _Renewal(grant.basis, asyncio.get_running_loop().create_future())
        shared.renewals[grant.slot] = renewal
        shared.tasks.spawn(self._run(grant, rejected, renewal))
        return renewal

    async def _run(self, grant: Grant, rejected: str | None, renewal: _Renewal) -> None:
        def settle(token: Token | None) -> None:
            if token and not grant.needs_token:
                self._shared.tokens[grant.slot] = token
            renewal.outcome.set_result(token)

        holder = os.urandom(16).hex()
        try:
            await self._renew(grant, rejected, holder, settle)
        except Exception as error:
            if not renewal.outcome.done():
                if isinstance(error, OAuthError):
                    self._shared.failures[grant.slot, grant.basis] = error
                renewal.outcome.set_result(error)
        finally:
            del self._shared.renewals[grant.slot]
            renewal.outcome.cancel()

    async def _renew(
        self, grant: Grant, rejected: str | None, holder: str, settle: Callable[[Token | None], None]
    ) -> None:
        slot = grant.slot
        try:
            await self._open_storage.cipher.prepare()
            stored, old = await self._lease_unless_renewed(grant, rejected, holder)
        except ProxyError:
            if grant.needs_store:
                raise
            settle(await self._next(grant, self._shared.tokens.get(slot)))
            return
        if stored is None:
            settle(old)
            return
        work = partial(self._renew_leased, grant, stored, old, holder)
        # A shutdown waits for a refresh, whose new token exists nowhere else.
        new, unsaved = await (self._open_storage.background.spawn(work()) if grant.needs_store else work())
        if isinstance(new, Exception):
            raise new
        settle(new)
        if new and unsaved:
            await self._save_later(slot, new, unsaved, stored.version, holder)

    async def _lease_unless_renewed(
        self, grant: Grant, rejected: str | None, holder: str
    ) -> tuple[Stored | None, Token | None]:
        """Returns the slot's content under the lease, or no content and the token that another has stored."""
        slot, store, is_leased = grant.slot, self._store, False
        stored = await store.get(slot)
        give_up_at = time.monotonic() + 2 * _LEASE_FOR_A_REFRESH
        while time.monotonic() < give_up_at:
            token = self._token_in(stored, grant)
            is_fresh = token and self._serves(grant, token, rejected) and not grant.is_due(token, time.time())
            if is_fresh or (token is None and grant.needs_token):
                if is_leased:
                    await store.release(slot, holder)
                return None, token
            if is_leased:
                return stored, token
            may_refresh = grant.needs_store and token is not None and token.refresh is not None
            if leased := await store.lease(slot, holder, _LEASE_FOR_A_REFRESH if may_refresh else _LEASE):
                stored, is_leased = leased, True
            else:
                await asyncio.sleep(_POLL_EVERY)
                stored = await store.get(slot)
        raise OAuthError("did not answer another sidecar in time")

    async def _next(self, grant: Grant, old: Token | None) -> Token | None:
        new = await grant.renew(old)
        return replace(new, replaced=old.access) if new and old and new.access != old.access else new

    async def _renew_leased(
        self, grant: Grant, stored: Stored, old: Token | None, holder: str
    ) -> tuple[Token | Exception | None, bytes | None]:
        """Returns the new token or the error, and the value to store if the store has yet to take it."""
        slot, store, unsaved = grant.slot, self._store, None
        try:
            new = await self._next(grant, old)
            if new is None:
                if await store.delete(slot, stored.version):
                    return None, None
                return await self.get(slot), None
            value = self._sealed(slot, new)
            try:
                is_saved = await store.put(slot, value, new.lifetime_in_store(time.time()), stored.version)
            except ProxyError:
                is_rotated = grant.needs_store and old is not None and new.refresh != old.refresh
                if grant.needs_store and not is_rotated and old and new.access == old.access:
                    raise
                unsaved = value if is_rotated else None
                return new, unsaved
            # The slot was revoked, or given another token, while the server was asked.
            return new if is_saved or not grant.needs_token else await self.get(slot), None
        except (OAuthError, ProxyError) as error:
            return error, None
        finally:
            if not unsaved:
                with suppress(ProxyError):
                    await store.release(slot, holder)

    async def _save_later(self, slot: Slot, token: Token, value: bytes, after: int, holder: str) -> None:
        """Stores a rotated refresh token once the store is back. The slot's renewal lasts until then."""
        give_up_at = time.monotonic() + _SAVE_FOR
        try:
            while time.monotonic() < give_up_at:
                await asyncio.sleep(_SAVE_EVERY)
                with suppress(ProxyError):
                    await self._store.put(slot, value, token.lifetime_in_store(time.time()), after)
                    await self._store.release(slot, holder)
                    return
        except (asyncio.CancelledError, RuntimeError):  # The sidecar has stopped, or has closed this store.
            pass
        log.error("A refreshed token could not be stored, and is lost. Its user may have to sign in again.")


def _own_copy(error: Exception) -> Exception:
    """Returns a shared failure for one call, which may add to it. A bug keeps its traceback."""
    if not isinstance(error, OAuthError | ProxyError):
        return error
    own = type(error).__new__(type(error), *error.args)
    vars(own).update(deepcopy(vars(error)))
    return own
