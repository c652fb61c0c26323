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
from proxy.features.approvals.store.base import Ledger
from proxy.forwarding.attempts import respond_locally
from proxy.forwarding.relay import send_headers
from proxy.forwarding.responses import json_response
from proxy.forwarding.tools.connectors import release_processes
from proxy.forwarding.tools.requests import idempotency_key
from proxy.identity.delegation import delegators_of
from proxy.storage.ids import new_id

_KEEP_ALIVE_INTERVAL = 15.0
_WRITE_TIMEOUT = 60.0


async def serve(
    runner: RunIngress, flow: Flow, permit: Permit[Request], command: RunCommand
) -> web.StreamResponse:
    """Starts, resumes, cancels or reads a run, and returns the report on it."""
    agent = flow.caller.agent
    settings = runner.context.config.agents[agent].run
    if settings is None:
        raise ProxyError("NOT_FOUND", f"Agent '{agent}' has no `run` section, so Sidegate does not run it.")
    requests.check(flow.caller.user, command.verb, command.body)
    return await respond_locally(flow, permit, _RunRequest(runner, flow, command, settings).respond)


class _RunRequest:
    """One request's work on one run."""

    def __init__(self, runner: RunIngress, flow: Flow, command: RunCommand, settings: RunSettings) -> None:
        self._runner, self._flow, self._asked, self._settings = runner, flow, command, settings

    async def respond(self, attempt: Attempt) -> web.StreamResponse:
        flow, command, agent = self._flow, self._asked, self._flow.caller.agent
        owner = owner_for(agent, flow.caller.user)
        if command.verb == "start":
            key, whose = idempotency_key(flow), "<".join([agent, *delegators_of(flow.caller.agents)])
            command.turn_id = new_id("turn", f"{owner} {whose} {key}" if key else "")
        slot = Slot(owner, agent, command.turn_id or "")
        while True:
            with suppress(Superseded):  # Another request saved the run between this read and this save.
                driver = await self._open_run(slot)
                break
        ledger = self._runner.approvals.ledger
        events = _Events(flow, attempt, driver.run, ledger) if command.body.get("stream") else None
        try:
            if events:
                await events.open()
                driver.on_change = events.send_steps
            run = await self._drive(driver, slot) if command.verb in ("start", "resume") else driver.run
            if run.has_ended and not run.stated["session"]:
                release_processes(flow, run.id)
            command.status, report = run.status, await reports.of_run(flow, attempt, run, ledger)
            # This is set first, because a client may disconnect at the last event.
            attempt.progress.content = "success"
            return await events.send("done", report) if events else json_response(flow, report)
        except ProxyError as error:
            error.details["turn_id"] = command.turn_id
            raise
        finally:
            if events:
                events.close()

    async def _open_run(self, slot: Slot) -> Driver:
        """Loads or creates the run, saves what this request changes in it, and returns its driver."""
        flow, command, settings, context = self._flow, self._asked, self._settings, self._flow.caller.context
        saved = await self._runner.runs.get(slot)
        new = (
            requests.new_run(flow.caller, settings, slot.name, command.body)
            if command.verb == "start"
            else None
        )
        run = Run.unpack(saved.value) if saved else new
        if run is None or tuple(run.delegators) != delegators_of(flow.caller.agents):
            raise ProxyError("NOT_FOUND", "This caller has no such run. It may have expired.")
        if new and new.fingerprint != run.fingerprint:
            raise ProxyError("IDEMPOTENCY_CONFLICT", "This Idempotency-Key was used for another run.")
        if flow.caller.root_session not in (None, run.stated["session"]):
            raise Malformed("this run is of another session")
        run.stated["labels"] = context.labels or run.stated["labels"]
        # Taint and runaway guards go by session, so a run without one is its own.
        own = replace(context, **run.stated)
        own.session = own.session or run.id
        flow.facts.run_names = run.id, own.session
        principal = subrequests.principal_of(flow)._replace(context=own, totals=run.tab, job_id=run.id)
        client = RunClient(flow.plan.host, principal, settings.timeout, wants_all_rows=bool(run.flow))
        driver = Driver(client, settings, run, slot, saved.version if saved else 0)
        if run.has_ended or command.verb == "read":
            return driver
        if command.verb == "cancel":
            await driver.cancel()
            self._runner.endings[slot.agent, run.status] += 1
            return driver
        if run.is_delegated and (key := context.issued_key) and key.delegator:
            run.key_id = key.id  # A pause may outlast a delegated key, so a new one takes over.
        elif saved and run.key_id:
            await flow.plan.keys.confirmed(run.key_id)
        if command.verb == "resume":
            requests.take_reply(run, command.body)
        run.status, run.reason = "running", None
        await driver.save()
        return driver

    async def _drive(self, driver: Driver, slot: Slot) -> Run:
        """Drives the run, and returns it. If another request took it over, returns the stored run."""
        if driver.run.has_ended:
            return driver.run
        try:
            with self._flow.waiting():
                await driver.drive(self._flow)
        except Superseded:
            saved = await self._runner.runs.get(slot)
            stored = Run.unpack(saved.value) if saved else None
            # Whoever cancelled it did not know of its latest approvals.
            if stored is None or stored.status == "cancelled":
                with suppress(Superseded):
                    await driver.cancel()
            if stored is None:
                raise ProxyError("NOT_FOUND", "The run was erased, or has expired.") from None
            return stored
        self._runner.endings[slot.agent, driver.run.status] += 1
        return driver.run


class _Events:
    """The event stream of a run."""

    def __init__(self, flow: Flow, attempt: Attempt, run: Run, ledger: Ledger) -> None:
        self._flow, self._attempt, self._run, self._ledger = flow, attempt, run, ledger
        self._sent = {step.number: step.status for step in run.steps}
        self._keep_alive_task: asyncio.Task[None] | None = None

    async def open(self) -> None:
        headers = {
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-store",
            "X-Sidegate-Request-Id": self._flow.id,
        }
        await send_headers(self._flow, 200, CIMultiDict(headers))
        await self.send("started", {"turn_id": self._run.id})
        self._keep_alive_task = asyncio.create_task(self._keep_alive())

    async def send_steps(self) -> None:
        """Sends an event for each step whose status has changed."""
        for step in [each for each in self._run.steps if self._sent.get(each.number) != each.status]:
            self._sent[step.number] = step.status
            await self.send("step", await reports.of_step(self._flow, self._attempt, step, self._ledger))

    async def send(self, event: str, data: JsonObject) -> web.StreamResponse:
        caller = self._flow.downstream
        await caller.write(sse.encode(json_text.dump(data), event), _WRITE_TIMEOUT)
        assert caller.stream is not None
        return caller.stream

    async def _keep_alive(self) -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(_KEEP_ALIVE_INTERVAL)
                await self._flow.downstream.write(b": working\n\n", _WRITE_TIMEOUT)

    def close(self) -> None:
        if self._keep_alive_task:
            self._keep_alive_task.cancel()
