"""Identifies callers by issued keys, and ends what a key has in flight once it is no longer valid."""

import asyncio
from typing import Self

from proxy.core.context import BuildContext, Live
from proxy.core.feature import Feature
from proxy.core.flow import Flow
from proxy.core.issued_keys import IssuedKeys
from proxy.error_log import ErrorLog
from proxy.errors import ProxyError
from proxy.features.keys.ring import KeyRing
from proxy.features.keys.store.base import KeyStore
from proxy.identity.issued_key import IssuedKey

FLOWS_OUTLAST_AN_OUTAGE_BY = 30.0
"""The seconds for which calls in flight go on while the store cannot be read, as during a failover."""
_LOOK_EVERY = 0.4
_READ_EMPTY_STORE_EVERY = 10.0


class KeysFeature(Feature, IssuedKeys):
    """Gives the pipeline its issued keys. It has no hook, so a call with a configured key never meets it."""

    def __init__(self, context: BuildContext, ring: KeyRing) -> None:
        self._host = context.host
        self.ring = ring

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        store = context.storage.get(KeyStore)
        is_same = previous and previous.ring.store is store
        return cls(context, previous.ring if previous and is_same else KeyRing(store, context.storage.cipher))

    async def issue(self, terms: IssuedKey) -> tuple[IssuedKey, str]:
        return await self.ring.issue(terms)

    async def revoke(self, key_id: str, by: str) -> None:
        await self.ring.revoke(key_id, by)
        asyncio.get_running_loop().call_soon(self._host.stop_flows, self._reason_to_stop)

    async def find(self, secret: str) -> IssuedKey | None:
        return await self.ring.find(secret, most_waiting=max(1, self._host.plan.bounds.calls // 4))

    async def confirm(self, key: IssuedKey) -> None:
        await self.ring.require_current(key)
        if refusal := self.refusal_of(key):
            raise refusal
        self.ring.note_use(key)

    async def get(self, key_id: str) -> IssuedKey | None:
        return await self.ring.get(key_id)

    async def confirmed(self, key_id: str) -> IssuedKey:
        if (key := await self.ring.get(key_id)) is None:
            raise ProxyError.denied("agent", "KEY_REVOKED", f"The key {key_id} is no longer in the store.")
        await self.ring.index.catch_up()  # Such work is rare, so it can afford the very latest state.
        if refusal := self.refusal_of(key):
            raise ProxyError("DENIED", refusal.message, reasons=refusal.reasons)
        return key

    async def ending_of(self, key_id: str) -> str | None:
        if (key := await self.ring.get(key_id)) is None:
            return f"The key {key_id} is no longer in the store."
        refusal = self.ring.refusal_of(key)
        return refusal.message if refusal else None

    def refusal_of(self, key: IssuedKey) -> ProxyError | None:
        return self.ring.refusal_of(key) or self._host.plan.identities.keys.refusal_of(key)

    @classmethod
    async def run(cls, live: Live[Self]) -> None:
        log_and_continue = ErrorLog().log_and_continue
        try:
            while True:
                await asyncio.sleep(_LOOK_EVERY)
                assert live.current is not None
                with log_and_continue("Following issued keys"):
                    await live.current.follow()
                for ring in {each.ring for each in live.all}:
                    with log_and_continue("Noting the use of keys"):
                        await ring.write_uses()
        finally:
            for ring in {each.ring for each in live.all}:
                with log_and_continue("Noting the use of keys"):
                    await ring.write_uses(is_urgent=True)

    async def follow(self) -> None:
        """Reads the store's changes, and stops the calls in flight whose keys are no longer valid."""
        index = self.ring.index
        if index.kept_until or index.age > _READ_EMPTY_STORE_EVERY:
            try:
                await index.catch_up()
            finally:
                self._host.stop_flows(self._reason_to_stop)

    def _reason_to_stop(self, flow: Flow) -> ProxyError | None:
        if (key := flow.caller.context.issued_key) is None or not flow.caller.agent:
            return None
        if self.ring.index.age > FLOWS_OUTLAST_AN_OUTAGE_BY:
            message = "The store of issued keys cannot be read, so it is not known whether this key is valid."
            return ProxyError("STATE_UNAVAILABLE", message, retry_after=1)
        return self.refusal_of(key)


FEATURE = KeysFeature
