"""Maintains the ledger between requests: sends what was approved, announces, renews leases and purges."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from multidict import CIMultiDict
from yarl import URL

from adapters import json_text
from proxy.config.values import is_loopback
from proxy.core.context import BuildContext, Live
from proxy.detection import sensitive
from proxy.error_log import ErrorLog
from proxy.errors import ProxyError
from proxy.features.approvals.config import Webhook
from proxy.features.approvals.deferred import send_deferred
from proxy.features.approvals.descriptions import describe, secret_marks
from proxy.features.approvals.store.base import LEASE, Entry, Ledger
from proxy.threads.offload import run_in_thread
from proxy.tools.snapshot import Snapshot
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.auth.types.hmac import HmacAuth

if TYPE_CHECKING:
    from proxy.features.approvals.feature import ApprovalFeature

log = logging.getLogger(__name__)

ANNOUNCE_AGAIN_IN = 15.0
_SCAN_INTERVAL = 1.0
_MIN_SCAN_INTERVAL = 0.02
"""The minimum seconds between two scans. A busy ledger changes constantly, so changes are batched."""


class MaintenanceLoop:
    """The feature's background work. A task that fails does not stop the others."""

    def __init__(self, live: Live[Any]) -> None:
        self._live = live
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._renewed_at = self._purged_at = 0.0
        self._log_and_continue = ErrorLog().log_and_continue

    async def run(self) -> None:
        try:
            while True:
                feature: ApprovalFeature = self._live.all[-1]
                await self._renew_and_purge(feature)
                await self._send_and_announce(feature)
                await asyncio.sleep(_MIN_SCAN_INTERVAL)
                await feature.ledger.changed(_SCAN_INTERVAL, is_polling=False)
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def _renew_and_purge(self, feature: ApprovalFeature) -> None:
        now = time.monotonic()
        if now >= self._renewed_at + LEASE / 5:
            self._renewed_at = now
            for ledger in {each.ledger for each in self._live.all}:
                with self._log_and_continue("Renewing leases"):
                    await ledger.renew_leases()
        if now >= self._purged_at + _SCAN_INTERVAL:
            self._purged_at = now
            with self._log_and_continue("Looking for the fleet's admins"):
                await feature.prepare()
            with self._log_and_continue("Purging approvals"):
                for entry in await feature.ledger.purge() if feature.ledger.exists else ():
                    feature.approvals.record_step(entry.id, "expired")

    async def _send_and_announce(self, feature: ApprovalFeature) -> None:
        context, host = feature.context, feature.context.host
        is_in_fleet = context.config.state.redis is not None
        send = partial(send_deferred, host, feature.executions, feature.resumes, is_in_fleet=is_in_fleet)
        with self._log_and_continue("Looking for approved calls"):
            for entry in await feature.ledger.unattended() if _may_send(feature) else ():
                with self._log_and_continue("Reading an approved call"):
                    if f"send {entry.id}" not in self._tasks and _can_send(context, entry):
                        self._start(
                            f"send {entry.id}",
                            partial(send, entry),
                        )
        with self._log_and_continue("Looking for new approvals"):
            if (webhook := context.config.approvals.webhook) and _may_send(feature):
                for entry in await feature.ledger.take_unannounced(ANNOUNCE_AGAIN_IN):
                    self._start(f"announce {entry.id}", partial(_announce, context, webhook, entry))

    def _start(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        async def logged() -> None:
            with self._log_and_continue("Attending to an approval"):
                await work()

        self._tasks[name] = task = asyncio.create_task(logged())
        task.add_done_callback(lambda _: self._tasks.pop(name, None))


def _may_send(feature: ApprovalFeature) -> bool:
    host = feature.context.host
    return (
        host.is_serving
        and not host.draining.is_set()
        and feature.ledger.exists
        and host.plan.is_registry_known
    )


def _can_send(context: BuildContext, entry: Entry) -> bool:
    """Returns whether this sidecar can send the call. Another product's sidecar would refuse it for good."""
    config = context.config
    if config.state.redis is None:
        return True
    snapshot = Snapshot.unpack(entry.snapshot)
    tool = context.catalog.named(snapshot.tool)
    if snapshot.agent not in config.agents or tool.server is None:
        return False
    if config.approvals.loopback == "any" or snapshot.agent == config.default_agent:
        return True
    return not is_loopback(urlsplit(tool.server.url).hostname or "")


async def _announce(context: BuildContext, webhook: Webhook, entry: Entry) -> None:
    """Posts an approval to the webhook. It leaves the sidecar, so it is scrubbed like a record."""
    audit, shown = context.audit, describe(context.catalog, entry)
    shown |= {key: audit.recorded_name(shown[key]) for key in ("user", "tenant") if key in shown}
    if shown.get("arguments") and entry.kind != "change":
        snapshot = Snapshot.unpack(entry.snapshot)
        shown["arguments"] = sensitive.for_record(
            snapshot.arguments, *secret_marks(context.catalog, entry, snapshot)
        )
    scrubbed = await run_in_thread(len(json_text.dump_plain(shown)), lambda: audit.scrubber.json(shown))
    body = b'{"event":"approval.pending","approval":%b}' % scrubbed
    url, headers = URL(webhook.url), CIMultiDict({"Content-Type": "application/json"})
    request = OutgoingRequest("POST", url.host_port_subcomponent or "", url.raw_path_qs, headers, body)
    await HmacAuth(type="hmac", secret=webhook.secret).authenticate(request, None)
    try:
        await context.host.client.fetch(webhook.url, request.headers, body)
        await context.storage.get(Ledger).note_announced(entry.id)
    except (OSError, ProxyError) as error:
        log.warning("The approval %s could not be announced, and will be again: %s", entry.id, error)
