"""Answers an authorized request under /agent."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Malformed
from adapters.framing import sse
from adapters.json_text import JsonObject
from proxy.apps.memory.spaces import owner_for
from proxy.apps.runner import reports, requests
from proxy.apps.runner.client import Client
from proxy.apps.runner.config import Run as Settings
from proxy.apps.runner.driver import Driver, Superseded
from proxy.apps.runner.record import Run
from proxy.apps.runner.store.base import Slot
from proxy.call import Call, RunRequest
from proxy.errors import ProxyError
from proxy.http import downstream
from proxy.runtime import TOOL_DIALECT
from proxy.stages import inner, refuse, relay
from proxy.stages.audit import unavailable
from proxy.stages.reserve import admit_unsent
from proxy.stages.tools import doors
from proxy.stages.tools.invoke import release_processes
from proxy.stages.tools.present import json_response
from proxy.storage.ids import new_id

_KEEP_ALIVE_EVERY = 15.0
_SLOWEST_READER = 60.0


async def answer(call: Call, asked: RunRequest) -> web.StreamResponse:
    settings = call.runtime.config.agents[call.agent].run
    if settings is None:
        raise ProxyError(
            "NOT_FOUND", f"Agent '{call.agent}' has no `run` section, so Sidegate does not run it."
        )
    requests.check(call, asked.verb, asked.body)
    await admit_unsent(call)
    if not call.runtime.audit.healthy:
        raise unavailable()
    owner = owner_for(call.agent, call.user)
    if asked.verb == "start":
        key = doors.key_of(call)
        asked.turn_id = new_id("turn", f"{owner} {call.agent} {key}" if key else "")
    slot = Slot(owner, call.agent, asked.turn_id or "")
    while True:
        with suppress(Superseded):  # Between the reading and the first save.
            driver = await _claimed(call, asked, settings, slot)
            break
    events = _Events(call, driver.run) if asked.body.get("stream") else None
    try:
        if events:
            await events.open()
            driver.on_change = events.tell_steps
        run = await _driven(call, driver, slot) if asked.verb in ("start", "resume") else driver.run
        if run.has_ended and not run.stated["session"]:
            release_processes(call, run.id)
        asked.status, report = run.status, await reports.of_run(call, run)
        call.outcome, call.status = "ok", 200
        return await events.send("done", report) if events else json_response(call, report)
    except ProxyError as refusal:
        refusal.details["turn_id"] = asked.turn_id
        if events is None:
            raise
        call.refusal = refuse.blame(call, refusal)
        return await events.send("error", TOOL_DIALECT.error_body(refusal, call.id))
    finally:
        if events:
            events.close()


async def _claimed(call: Call, asked: RunRequest, settings: Settings, slot: Slot) -> Driver:
    """The run, saved as this request changes it."""
    saved = await call.runtime.stores.runs.get(slot)
    fresh = requests.new_run(call, settings, slot.name, asked.body) if asked.verb == "start" else None
    run = Run.unpack(saved.value) if saved else fresh
    if run is None:
        raise ProxyError("NOT_FOUND", "This caller has no such run. It may have expired.")
    if fresh and fresh.fingerprint != run.fingerprint:
        raise ProxyError("IDEMPOTENCY_CONFLICT", "This Idempotency-Key was used for another run.")
    if call.stated.session not in (None, run.stated["session"]):
        raise Malformed("this run is of another session")
    run.stated["labels"] = call.stated.labels or run.stated["labels"]
    # Taint and runaway guards go by session, so a run without one is its own.
    stated = replace(call.stated, **run.stated)
    stated.session = stated.session or run.id
    principal = inner.principal_of(call, has_seat=True)._replace(stated=stated, tab=run.tab, turn_id=run.id)
    client = Client(call.runtime, principal, settings.timeout, wants_all_rows=bool(run.flow))
    driver = Driver(client, settings, run, slot, saved.version if saved else 0)
    if run.has_ended or asked.verb == "read":
        return driver
    if asked.verb == "cancel":
        await driver.cancel()
        call.runtime.metrics.runs[call.agent, run.status] += 1
        return driver
    if asked.verb == "resume":
        requests.take_reply(run, asked.body)
    run.status, run.reason = "running", None
    await driver.save()
    return driver


async def _driven(call: Call, driver: Driver, slot: Slot) -> Run:
    if driver.run.has_ended:
        return driver.run
    try:
        with call.waiting():
            await driver.drive()
    except Superseded:
        saved = await call.runtime.stores.runs.get(slot)
        theirs = Run.unpack(saved.value) if saved else None
        if theirs is None or theirs.status == "cancelled":  # They did not know of the last approvals.
            with suppress(Superseded):
                await driver.cancel()
        if theirs is None:
            raise ProxyError("NOT_FOUND", "The run was erased, or has expired.") from None
        return theirs
    call.runtime.metrics.runs[call.agent, driver.run.status] += 1
    return driver.run


class _Events:
    def __init__(self, call: Call, run: Run) -> None:
        self._call, self._run = call, run
        self._told = {step.number: step.status for step in run.steps}
        self._keeping: asyncio.Task[None] | None = None

    async def open(self) -> None:
        headers = {
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-store",
            "X-Sidegate-Request-Id": self._call.id,
        }
        await relay.send_headers(self._call, 200, CIMultiDict(headers))
        await self.send("started", {"turn_id": self._run.id})
        self._keeping = asyncio.create_task(self._keep_alive())

    async def tell_steps(self) -> None:
        for step in [each for each in self._run.steps if self._told.get(each.number) != each.status]:
            self._told[step.number] = step.status
            await self.send("step", await reports.of_step(self._call, step))

    async def send(self, event: str, data: JsonObject) -> web.StreamResponse:
        return await self._write(sse.encode(json_text.dump(data), event))

    async def _write(self, data: bytes) -> web.StreamResponse:
        assert self._call.stream is not None
        await downstream.write(self._call.request, self._call.stream, data, _SLOWEST_READER)
        return self._call.stream

    async def _keep_alive(self) -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_KEEP_ALIVE_EVERY)
                await self._write(b": working\n\n")

    def close(self) -> None:
        if self._keeping:
            self._keeping.cancel()
