"""Looks after the stores between calls: sends what was approved, announces, renews and purges."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from multidict import CIMultiDict
from yarl import URL

from adapters import json_text
from proxy.admin.approvals import describe
from proxy.config.schema import HmacAuth, Webhook
from proxy.config.values import is_loopback
from proxy.detection import sensitive
from proxy.error_log import ErrorLog
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import LEASE, Entry
from proxy.runtime import Runtime
from proxy.threads.offload import run_in_thread
from proxy.tools.snapshot import Snapshot
from proxy.upstream import credentials

log = logging.getLogger(__name__)

ANNOUNCE_AGAIN_IN = 15.0
_LOOK_EVERY = 1.0
_METERS_EVERY = 0.25
_REST = 0.02
"""A busy ledger changes all the time, and one look serves many changes."""


class MaintenanceLoop:
    def __init__(
        self, runtimes: list[Runtime], send: Callable[[Entry], Coroutine[Any, Any, None]] | None
    ) -> None:
        """`runtimes` is the sidecar's own list, with the current one last."""
        self._runtimes = runtimes
        self._send = send
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._renewed_at = self._purged_at = 0.0
        self._survived = ErrorLog().log_and_continue

    async def run(self) -> None:
        self._start("meters", self._keep_meters)
        try:
            while True:
                runtime = self._runtimes[-1]
                await self._look(runtime)
                await asyncio.sleep(_REST)
                await runtime.ledger.changed(_LOOK_EVERY, is_polling=False)
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def _keep_meters(self) -> None:
        while True:
            await asyncio.sleep(_METERS_EVERY)
            for meter in {each.meter for each in self._runtimes}:
                with self._survived("Keeping the meters"):
                    await meter.maintain()

    async def _look(self, runtime: Runtime) -> None:
        """A chore that fails keeps no other from being done."""
        now, ledger = time.monotonic(), runtime.ledger
        if now >= self._renewed_at + LEASE / 5:
            self._renewed_at = now
            for each in {each.ledger for each in self._runtimes}:
                with self._survived("Renewing leases"):
                    await each.renew_leases()
        if now >= self._purged_at + _LOOK_EVERY:
            self._purged_at = now
            with self._survived("Purging stored results"):
                await runtime.shelf.maintain()
            with self._survived("Purging approvals"):
                for entry in await ledger.purge() if ledger.exists else ():
                    runtime.note_approval(entry.id, "expired")
        with self._survived("Looking for approved calls"):
            if self._may_send(runtime):
                for entry in await ledger.unattended():
                    with self._survived("Reading an approved call"):
                        if self._send and f"send {entry.id}" not in self._tasks and _is_ours(runtime, entry):
                            self._start(f"send {entry.id}", partial(self._send, entry))
        with self._survived("Looking for new approvals"):
            if (webhook := runtime.config.approvals.webhook) and self._may_send(runtime):
                for entry in await ledger.take_unannounced(ANNOUNCE_AGAIN_IN):
                    self._start(f"announce {entry.id}", partial(_announce, runtime, webhook, entry))

    def _may_send(self, runtime: Runtime) -> bool:
        is_serving = self._send is not None and not runtime.draining.is_set()
        return is_serving and runtime.ledger.exists and runtime.registered is not None

    def _start(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        async def attend() -> None:
            with self._survived("Attending to an approval"):
                await work()

        self._tasks[name] = task = asyncio.create_task(attend())
        task.add_done_callback(lambda _: self._tasks.pop(name, None))


def _is_ours(runtime: Runtime, entry: Entry) -> bool:
    """A sidecar of another product would refuse the call for good."""
    if runtime.config.state.redis is None:
        return True
    config, held = runtime.config, Snapshot.unpack(entry.snapshot)
    tool = runtime.catalog.named(held.tool)
    if held.agent not in config.agents or tool.server is None:
        return False
    if config.approvals.loopback == "any" or held.agent == config.default_agent:
        return True
    return not is_loopback(urlsplit(tool.server.url).hostname or "")


async def _announce(runtime: Runtime, webhook: Webhook, entry: Entry) -> None:
    """It leaves the sidecar, so it is scrubbed like a record. The approver reads the rest in the API."""
    told = describe(runtime, entry)
    told |= {key: runtime.recorded_name(told[key]) for key in ("user", "tenant") if key in told}
    if told.get("arguments") and entry.kind != "change":
        held = Snapshot.unpack(entry.snapshot)
        marks = runtime.catalog.marks_of(runtime.catalog.named(held.tool)).with_secret(held.sensitive)
        told["arguments"] = sensitive.for_record(held.arguments, *marks)
    scrubbed = await run_in_thread(len(json_text.dump_plain(told)), lambda: runtime.scrubber.json(told))
    body = b'{"event":"approval.pending","approval":%b}' % scrubbed
    headers = CIMultiDict({"Content-Type": "application/json"})
    signing = HmacAuth(type="hmac", secret=webhook.secret)
    credentials.sign(headers, signing, "POST", URL(webhook.url).raw_path_qs, body)
    try:
        await runtime.client.fetch(webhook.url, headers, body)
        await runtime.ledger.note_announced(entry.id)
    except (OSError, ProxyError) as error:
        log.warning("The approval %s could not be announced, and will be again: %s", entry.id, error)
