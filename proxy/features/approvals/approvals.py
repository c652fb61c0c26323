"""Opens approvals in the ledger, records their steps, and waits for people's decisions."""

import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial

from adapters import json_text
from adapters.errors import TooLarge
from proxy.config import data_labels
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.issued_keys import IssuedKeys
from proxy.errors import ProxyError
from proxy.features.approvals.signatures import Signatures
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.forwarding.user_credentials import keep_credential
from proxy.storage.hash_store import HashStore
from proxy.tools.snapshot import Snapshot

MAX_BYTES = 1024**2
_KEEP_ALIVE_INTERVAL = 0.25
_OWN_NAME = "sidegate"

KeepAlive = Callable[[], Awaitable[None]]


class Approvals:
    """The ledger, with one revision's `approvals` settings."""

    def __init__(self, context: BuildContext) -> None:
        self.ledger = context.storage.get(Ledger)
        self.signatures = Signatures(context.storage.get(HashStore))
        self.settings = context.config.approvals
        self.has_labels = bool(data_labels.given_in(context.config))
        self._retention = context.config.idempotency.retention
        self._audit = context.audit
        self._steps = context.host.metrics.counter(
            "approvals", "Approvals, by the step that they reached.", "step"
        )
        for step in ("requested", "partly_approved", "approved", "reopened", "rejected", "expired"):
            self._steps[(step,)] += 0

    def record_step(self, approval_id: str, step: str, *, call: str = "", **untrusted: object) -> None:
        """Counts and audits what has happened to an approval.

        `call` is a request id. It is not scrubbed, because its random digits can look like a phone number.
        """
        self._steps[(step,)] += 1
        trusted = {"event": "approval", "approval_id": approval_id, "step": step}
        self._audit.write_event(trusted | ({"call": call} if call else {}), untrusted)

    async def request(
        self, flow: Flow, snapshot: Snapshot, draft: Entry, *, is_idempotent: bool, rejoin: float = 0
    ) -> Entry:
        """Opens an approval for a tool call, or joins that of an identical call."""
        if (
            max(
                len(json_text.dump(snapshot.arguments)), len(snapshot.request.body) if snapshot.request else 0
            )
            > MAX_BYTES
        ):
            raise TooLarge(f"the arguments of a call that needs approval must be under {MAX_BYTES} bytes")
        if draft.kind == "call":
            await self._keep_credential(flow, draft, rejoin)
        # A new key or a new approval must not hide from the approver that the call was made before.
        snapshot.was_sent_before = not is_idempotent and await self.ledger.has_sent(draft)
        keep_for = max(self.settings.expires, self._retention if draft.key else 0)
        name = flow.plan.catalog.named(snapshot.tool).name
        return (await self.open(flow, snapshot, draft, keep_for=keep_for, rejoin=rejoin, name=name))[0]

    async def _keep_credential(self, flow: Flow, draft: Entry, rejoin: float) -> None:
        """Refuses a call whose user gets no token, before anybody is asked. A repeat finds its entry."""
        try:
            await keep_credential(flow, flow.upstream, self.settings.expires)
        except ProxyError:
            if await self.ledger.find(draft, rejoin=rejoin) is None:
                raise

    async def open(
        self,
        flow: Flow,
        snapshot: Snapshot,
        draft: Entry,
        *,
        keep_for: float,
        rejoin: float,
        **recorded: object,
    ) -> tuple[Entry, bool]:
        """Returns the approval's entry, and whether it is new. `recorded` is audited with a new one."""
        agent, tenant = flow.caller.agent, snapshot.tenant
        draft = draft._replace(
            snapshot=snapshot.packed(), summary=snapshot.summary(), agent=agent, tenant=tenant or ""
        )
        join = partial(
            self.ledger.open, draft, expires=self.settings.expires, keep_for=keep_for, rejoin=rejoin
        )
        entry, is_new = await join()
        if not is_new and await self.expire_with_its_key(flow.plan.keys, entry):
            entry, is_new = await join()
        if is_new:
            self.record_step(
                entry.id,
                "requested",
                call=flow.id,
                agent=agent,
                tenant=self._audit.recorded_name(tenant),
                **recorded,
            )
        return entry, is_new

    async def reopen(self, flow: Flow, entry: Entry, snapshot: Snapshot) -> Entry:
        """Makes an approved entry wait again, for the approvers that this snapshot's reasons need."""
        await self.ledger.reopen(entry.id, snapshot.packed(), snapshot.summary())
        self.record_step(entry.id, "reopened", call=flow.id)
        return await self.reread(entry)

    async def withdraw(self, approval_id: str, reason: str) -> None:
        """Rejects an approval in Sidegate's own name, unless it has ended or its call has been sent."""
        if await self.ledger.decide(approval_id, "rejected", _OWN_NAME, reason):
            self.record_step(approval_id, "rejected", by=_OWN_NAME, reason=reason)

    async def expire_with_its_key(self, keys: IssuedKeys, entry: Entry) -> bool:
        """Expires an approval whose issued key has ended for good, and returns whether it did.

        Its call could never be sent, so nobody should be asked, and no other key's call should wait for it.
        """
        if entry.kind == "keyed" or entry.state not in ("pending", "ready") or not entry.snapshot:
            return False
        key_id = Snapshot.unpack(entry.snapshot).key_id
        with suppress(ProxyError):  # The key is confirmed again before the call is sent.
            why = key_id and await keys.ending_of(key_id)
            if why and await self.ledger.decide(entry.id, "expired", _OWN_NAME, why):
                self.record_step(entry.id, "expired", by=_OWN_NAME, reason=why)
                return True
        return False

    def deadline_for(self, flow: Flow) -> float:
        """Returns the time until which the request waits for a person.

        A subrequest does not wait, because the code that made it does its own waiting.
        """
        return time.monotonic() + (0.0 if flow.inbound.subrequest else self.settings.wait)

    async def wait_for_change(
        self, flow: Flow, entry: Entry, deadline: float, keep_alive: KeepAlive | None = None
    ) -> bool:
        """Waits until the entry may have changed. Returns False if it was already time to give up."""
        draining = flow.plan.host.draining
        if time.monotonic() >= deadline or draining.is_set():
            return False
        while (left := deadline - time.monotonic()) > 0 and not draining.is_set():
            with flow.waiting():
                seconds = min(left, _KEEP_ALIVE_INTERVAL) if keep_alive else left
                if await self.ledger.watcher.wait({entry.id: entry.state}, seconds, draining):
                    break
            if keep_alive:
                await keep_alive()
        return True

    async def wait_for_decision(
        self, flow: Flow, entry: Entry, deadline: float, keep_alive: KeepAlive | None = None
    ) -> Entry:
        """Returns the entry once it is decided, or still pending when it is time to give up."""
        with flow.attempt.paused() if flow.attempt else nullcontext():
            while entry.state == "pending" and await self.wait_for_change(flow, entry, deadline, keep_alive):
                entry = await self.reread(entry)
        return entry

    async def reread(self, entry: Entry) -> Entry:
        return await self.ledger.get(entry.id) or entry._replace(state="expired")
