"""Serves an authorized request under /agent."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Malformed
from adapters.framing import sse
from adapters.json_text import JsonObject
from proxy.apps import subrequests
from proxy.apps.memory.spaces import owner_for
from proxy.apps.runner import reports, requests
from proxy.apps.runner.client import RunClient
from proxy.apps.runner.config import Run as RunSettings
from proxy.apps.runner.driver import Driver, Superseded
from proxy.apps.runner.ingress import RunCommand, RunIngress
from proxy.apps.runner.record import Run
from proxy.apps.runner.store.base import Slot
from proxy.core.attempt import Attempt
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.forwarding.attempts import answer_locally
from proxy.forwarding.relay import send_headers
from proxy.forwarding.responses import json_response
from proxy.forwarding.tools.connectors import release_processes
from proxy.forwarding.tools.requests import idempotency_key
from proxy.storage.ids import new_id

_KEEP_ALIVE_EVERY = 15.0
_SLOWEST_READER = 60.0


async def answer(
    runner: RunIngress, flow: Flow, permit: Permit[Request], asked: RunCommand
) -> web.StreamResponse:
    agent = flow.caller.agent
    settings = runner.context.config.agents[agent].run
    if settings is None:
        raise ProxyError("NOT_FOUND", f"Agent '{agent}' has no `run` section, so Sidegate does not run it.")
    requests.check(flow.caller.user, asked.verb, asked.body)
    return await answer_locally(flow, permit, _Session(runner, flow, asked, settings).respond)


class _Session:
    """One request's work on one run."""

    def __init__(self, runner: RunIngress, flow: Flow, asked: RunCommand, settings: RunSettings) -> None:
        self._runner, self._flow, self._asked, self._settings = runner, flow, asked, settings

    async def respond(self, attempt: Attempt) -> web.StreamResponse:
        flow, asked, agent = self._flow, self._asked, self._flow.caller.agent
        owner = owner_for(agent, flow.caller.user)
        if asked.verb == "start":
            key = idempotency_key(flow)
            asked.turn_id = new_id("turn", f"{owner} {agent} {key}" if key else "")
        slot = Slot(owner, agent, asked.turn_id or "")
        while True:
            with suppress(Superseded):  # Another request saved it between the reading and the first save.
                driver = await self._claimed(slot)
                break
        events = _Events(flow, attempt, driver.run) if asked.body.get("stream") else None
        try:
            if events:
                await events.open()
                driver.on_change = events.send_steps
            run = await self._driven(driver, slot) if asked.verb in ("start", "resume") else driver.run
            if run.has_ended and not run.stated["session"]:
                release_processes(flow, run.id)
            asked.status, report = run.status, await reports.of_run(flow, attempt, run)
            attempt.progress.content = "success"  # Already, since a client may leave at the last event.
            return await events.send("done", report) if events else json_response(flow, report)
        except ProxyError as error:
            error.details["turn_id"] = asked.turn_id
            raise
        finally:
            if events:
                events.close()

    async def _claimed(self, slot: Slot) -> Driver:
        """Returns the driver of the run, which has been saved as this request changes it."""
        flow, asked, settings, context = self._flow, self._asked, self._settings, self._flow.caller.context
        saved = await self._runner.runs.get(slot)
        fresh = (
            requests.new_run(flow.caller, settings, slot.name, asked.body) if asked.verb == "start" else None
        )
        run = Run.unpack(saved.value) if saved else fresh
        if run is None:
            raise ProxyError("NOT_FOUND", "This caller has no such run. It may have expired.")
        if fresh and fresh.fingerprint != run.fingerprint:
            raise ProxyError("IDEMPOTENCY_CONFLICT", "This Idempotency-Key was used for another run.")
        if context.session not in (None, run.stated["session"]):
            raise Malformed("this run is of another session")
        run.stated["labels"] = context.labels or run.stated["labels"]
        # Taint and runaway guards go by session, so a run without one is its own.
        own = replace(context, **run.stated)
        own.session = own.session or run.id
        principal = subrequests.principal_of(flow)._replace(context=own, totals=run.tab, job_id=run.id)
        client = RunClient(flow.plan.host, principal, settings.timeout, wants_all_rows=bool(run.flow))
        driver = Driver(client, settings, run, slot, saved.version if saved else 0)
        if run.has_ended or asked.verb == "read":
            return driver
        if asked.verb == "cancel":
            await driver.cancel()
            self._runner.endings[slot.agent, run.status] += 1
            return driver
        if asked.verb == "resume":
            requests.take_reply(run, asked.body)
        run.status, run.reason = "running", None
        await driver.save()
        return driver

    async def _driven(self, driver: Driver, slot: Slot) -> Run:
        if driver.run.has_ended:
            return driver.run
        try:
            with self._flow.waiting():
                await driver.drive()
        except Superseded:
            saved = await self._runner.runs.get(slot)
            theirs = Run.unpack(saved.value) if saved else None
            if theirs is None or theirs.status == "cancelled":  # They did not know of the last approvals.
                with suppress(Superseded):
                    await driver.cancel()
            if theirs is None:
                raise ProxyError("NOT_FOUND", "The run was erased, or has expired.") from None
            return theirs
        self._runner.endings[slot.agent, driver.run.status] += 1
        return driver.run


class _Events:
    """The event stream of a run."""

    def __init__(self, flow: Flow, attempt: Attempt, run: Run) -> None:
        self._flow, self._attempt, self._run = flow, attempt, run
        self._sent = {step.number: step.status for step in run.steps}
        self._keeping: asyncio.Task[None] | None = None

    async def open(self) -> None:
        returned = {
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-store",
            "X-Sidegate-Request-Id": self._flow.id,
        }
        await send_headers(self._flow, 200, CIMultiDict(returned))
        await self.send("started", {"turn_id": self._run.id})
        self._keeping = asyncio.create_task(self._keep_alive())

    async def send_steps(self) -> None:
        """Sends an event for each step whose status has changed."""
        for step in [each for each in self._run.steps if self._sent.get(each.number) != each.status]:
            self._sent[step.number] = step.status
            await self.send("step", await reports.of_step(self._flow, self._attempt, step))

    async def send(self, event: str, data: JsonObject) -> web.StreamResponse:
        caller = self._flow.downstream
        await caller.write(sse.encode(json_text.dump(data), event), _SLOWEST_READER)
        assert caller.stream is not None
        return caller.stream

    async def _keep_alive(self) -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_KEEP_ALIVE_EVERY)
                await self._flow.downstream.write(b": working\n\n", _SLOWEST_READER)

    def close(self) -> None:
        if self._keeping:
            self._keeping.cancel()
