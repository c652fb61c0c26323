"""Drives a run: it is saved, its open steps are made, and the next are chosen, until something stops it.

Nothing is sent before the step is saved, and a save fails once anybody else has saved. So a run can be
cancelled or taken over at any time, and whoever drove it stops before its next call. If only an erasure
has changed the stored run, its driver erases the same and goes on.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from adapters import json_text
from adapters.errors import Unreadable
from proxy.apps.runner import actions, choices, erasures, flows, handover, planning, recollection, sizes
from proxy.apps.runner.actions import SessionHeld
from proxy.apps.runner.choices import Chooser, Offer
from proxy.apps.runner.client import RunClient
from proxy.apps.runner.config import Run as Settings
from proxy.apps.runner.record import Run, Step, Stop
from proxy.apps.runner.store.base import Slot
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.forwarding.failures import stop_error

MAX_FAILURES = 3
"""The number of consecutive model responses that may lead only to failed steps."""
MAX_REPEATS = 3
"""The number of times that one call may give the same result before the run counts as looping."""
_SEND_GRACE = 15.0
"""The seconds beyond `approvals.wait` for which an approved call is awaited."""


class Superseded(Exception):
    """Raised when another request has cancelled the run or taken it over."""


class Driver:
    """Advances one run during one request, and saves it with optimistic locking."""

    def __init__(self, client: RunClient, settings: Settings, run: Run, slot: Slot, version: int) -> None:
        self._client, self._settings, self._slot, self._version = client, settings, slot, version
        self.run = run
        self.on_change: Callable[[], Awaitable[None]] | None = None
        self._chooser = Chooser(client, settings, run)
        self._share = actions.KEPT_TOKENS // settings.max_steps
        self._in_doubt = {step.number for step in run.steps if step.status == "running"}
        self._saving = asyncio.Lock()
        self._last_saved = run.packed() if version else None
        self._erased: list[str] = []
        client.after_a_wait = self.save

    async def save(self) -> None:
        """Stores the run. Raises Superseded if anything but an erasure has changed the stored copy."""
        async with self._saving:
            self.run.works_until = time.time() + self._client.time_left
            store = self._client.runs
            while True:
                if self._erased:
                    erasures.erase_new_quotes(self.run, self._erased)
                packed = self.run.packed()
                if await store.save(self._slot, self._version, packed, self._settings.retention):
                    break
                await self._follow_erasure()
            self._version, self._last_saved = self._version + 1, packed
            if self.on_change:
                await self.on_change()

    async def _follow_erasure(self) -> None:
        """Takes over the stored run's version if an erasure made it, and raises `Superseded` otherwise."""
        stored = await self._client.runs.get(self._slot)
        if stored is None or self._last_saved is None:
            raise Superseded
        if (erased := erasures.carry_over(self.run, self._last_saved, stored.value)) is None:
            raise Superseded
        self._erased += erased
        self._version, self._last_saved = stored.version, stored.value

    async def drive(self, flow: Flow) -> None:
        """Works on the run until it ends or pauses. If the task is cancelled, the run is saved as paused."""
        try:
            try:
                await self._work()
            except Stop as stop:
                await self._end(stop)
        except (asyncio.CancelledError, ConnectionError):
            if not self.run.has_ended:
                self.on_change, self.run.status = None, "paused"
                self.run.reason = _reason_for_interruption(flow)
                if flow.stopped_by:
                    flow.stopped_by.details["turn_id"] = self.run.id
                    stop_error(flow, may_have_run=any(map(self._is_a_write_under_way, self.run.steps)))
                with suppress(ProxyError, Superseded):
                    await self.save()
            raise

    def _is_a_write_under_way(self, step: Step) -> bool:
        is_a_call = step.kind == "tool" and step.status == "running" and not self.run.held_by
        is_handed_over = step.kind == "delegate" and step.status == "running"
        return is_handed_over or (is_a_call and self._client.context.catalog.named(step.name).has_effects)

    async def cancel(self) -> None:
        """Cancels the run, and withdraws its pending approvals so that no write can follow later."""
        run = self.run
        if run.held_by and not run.stated["session"]:  # In a session, other calls may wait for it too.
            await self._client.withdraw(run.held_by)
        for step in [each for each in run.steps if each.is_open]:
            if step.approval_id and not await self._client.withdraw(step.approval_id):
                with suppress(Stop):
                    await actions.collect(self._client, step, self._share)
            if step.kind == "delegate":
                await handover.cancel(self._client, step)
            elif step.is_open and step.kind == "tool" and await self._may_be_sent(step):
                step.fail("OUTCOME_UNKNOWN", "It was under way when the run was cancelled.", "unknown")
            elif step.is_open:
                step.status = "cancelled"
        run.status, run.reason = "cancelled", {"code": "CANCELLED", "message": "Its caller cancelled it."}
        await self.save()

    async def _may_be_sent(self, step: Step) -> bool:
        if step.status == "running":
            return not self.run.held_by
        entry = await self._client.approvals.ledger.get(step.approval_id or "")
        return entry is None or entry.state != "rejected"

    async def _work(self) -> None:
        run, tools = self.run, None
        while True:
            try:
                if run.held_by:
                    await self._wait_for([run.held_by], is_sent_on_approval=False)
                    run.held_by = None
                    await self.save()
                await self._close_steps()
                self._check_progress()
                if tools is None:
                    tools = await self._permitted_tools()
                if run.background is None:
                    run.background = await recollection.recall(self._client, run, self._slot, tools)
                    if run.background:
                        await self.save()  # An erasure finds only what is stored.
                await self._choose(tools)
            except SessionHeld as held:
                run.held_by = held.args[0]
            except Unreadable as error:
                raise Stop(
                    "failed", "UPSTREAM_FAILED", f"The model's answer cannot be used: {error}."
                ) from None
            await self.save()

    async def _permitted_tools(self) -> Offer:
        reply, catalog = await self._client.get("/tools"), self._client.context.catalog
        if refusal := reply.error:
            raise Stop.by(refusal)
        return {
            each["name"]: {"description": each["description"], "parameters": each["inputSchema"]}
            for each in reply.body["data"]
            if catalog.named(each["name"]).server  # There is no product to run the other tools.
        } | handover.offer(self._client.context.config, self._client.principal.agent)

    def _check_progress(self) -> None:
        """Takes the new steps into account, and raises Stop if the run is done or has hit a limit."""
        run, settings = self.run, self._settings
        new_steps, run.seen = run.steps[run.seen :], len(run.steps)
        if run.planning == "flow":
            flows.note_progress(run, new_steps)
        else:
            planning.note_output(run, new_steps)
            _stop_if_looping(run)
        if run.planning == "plan":
            planning.note_progress(run, new_steps, settings)
        _stop_if_failing(run)
        if len(run.steps) >= settings.max_steps:
            raise Stop("partial", "MAX_STEPS", f"The run has taken its {settings.max_steps} steps.")
        if self._client.time_left <= 0:
            raise choices.timed_out(settings)
        if self._client.host.draining.is_set():
            raise Stop("paused", "INTERRUPTED", "Its sidecar is stopping.")

    async def _choose(self, tools: Offer) -> None:
        run, principal, catalog = self.run, self._client.principal, self._client.context.catalog
        if run.planning == "flow":
            given = {"message": run.message, "user_id": principal.user, "session_id": run.stated["session"]}
            given["tenant_id"] = run.stated["tenant"]
            shorten = partial(self._client.shorten, tokens=self._settings.prompt_tokens // 8)
            await flows.follow(run, self._chooser, given, shorten, lambda name: catalog.named(name).key)
        else:
            await (planning.by_a_plan if run.planning == "plan" else planning.step_by_step)(
                run, self._chooser, tools
            )

    async def _close_steps(self) -> None:
        """Carries out the open steps, and waits for their approvals. Raises Stop if the run must pause."""
        if running := [step for step in self.run.steps if step.status == "running"]:
            alike: dict[str, list[Step]] = {}
            for step in running:
                alike.setdefault(actions.identity_of(step), []).append(step)
            # Different calls run concurrently, and none sees another's result.
            errors = await asyncio.gather(*map(self._make_in_order, alike.values()), return_exceptions=True)
            if error := next((each for each in errors if each), None):
                raise error
        while held := {
            step.approval_id: step for step in self.run.steps if step.is_open and step.approval_id
        }:
            decided = await self._wait_for(list(held), is_sent_on_approval=True)
            for step in [each for each in self.run.steps if each.is_open and each.approval_id == decided]:
                await actions.collect(self._client, step, self._share)
            await self.save()
        if any(step.is_open for step in self.run.steps):
            raise Stop("paused", "REPLY_PENDING", "The run waits for the user's reply.")

    async def _make_in_order(self, steps: list[Step]) -> None:
        """Makes identical steps one after another, so that a repeated write reuses the first result."""
        for step in steps:
            await self._make(step)
            await self.save()

    async def _make(self, step: Step) -> None:
        if step.kind == "tool":
            await actions.perform(
                self._client, self.run, step, self._share, may_have_run=step.number in self._in_doubt
            )
        elif step.kind == "delegate":
            if approval_id := (step.child or {}).get("approval_id"):
                await self._wait_for([approval_id], is_sent_on_approval=False)
            await handover.perform(self._client, self.run, step, self.save)
        elif step.kind == "read":
            _read(self.run, step, self._settings.prompt_tokens // 8, self._client.shorten)
        elif step.kind == "plan":
            step.succeed("The steps will be asked for one by one.")
        else:
            step.status = "pending"

    async def _wait_for(self, approval_ids: list[str], *, is_sent_on_approval: bool) -> str:
        """Returns the first of the approvals to be settled.

        The wait does not count towards the run's timeout.
        """
        client, began = self._client, time.monotonic()
        max_wait = client.context.config.approvals.wait
        while True:
            ledger, draining, waited = client.approvals.ledger, client.host.draining, time.monotonic() - began
            entries = {each: await ledger.get(each) for each in approval_ids}
            states = {each: entry.state if entry else "expired" for each, entry in entries.items()}
            coming = ("ready", "running") if is_sent_on_approval else ()
            if ended := [each for each, state in states.items() if state not in ("pending", *coming)]:
                client.deadline += waited
                return ended[0]
            is_coming = any(state in coming for state in states.values())
            left = max_wait + _SEND_GRACE * is_coming - waited
            if left <= 0 or draining.is_set():
                what = (
                    "An approved call has not ended yet."
                    if is_coming
                    else "The run waits for a person's approval."
                )
                raise Stop("paused", "APPROVAL_PENDING", what)
            await ledger.watcher.wait(states, left, draining)

    async def _end(self, stop: Stop) -> None:
        run = self.run
        if stop.status == "partial":
            has_time = stop.reason is not None and stop.reason["code"] != "TIMEOUT"
            words = await self._chooser.final_answer() if has_time and run.steps else None
            run.answer = words or run.answer or _fallback_answer(run)
        if stop.status == "completed" and self._settings.remember:
            await self.save()  # The conclusion must not bring back what was erased meanwhile.
            run.remembered = await recollection.save_conclusion(self._client, run)
        run.status, run.reason = stop.status, stop.reason
        has_deleted = run.has_ended and recollection.drop_deleted(run, self._slot)
        for step in [each for each in run.steps if each.is_open and each.kind == "model"]:
            step.fail("UPSTREAM_FAILED", "The answer cannot be read.")
        await self.save()
        if has_deleted:
            with suppress(ProxyError):  # The run has ended, and its caller must get the answer.
                await self._client.context.storage.wipe_erased(is_command=False)
        if run.status in ("completed", "partial"):
            await recollection.note_turn(self._client, run, self._slot, self._settings.retention)


def _reason_for_interruption(flow: Flow) -> dict[str, str]:
    if error := flow.stopped_by:
        return {"code": error.code, "message": error.message}
    return {"code": "INTERRUPTED", "message": "Its caller left, or its sidecar stopped."}


def _stop_if_looping(run: Run) -> None:
    calls = Counter(
        (actions.identity_of(step), json_text.as_text(step.result))
        for step in run.steps
        if step.kind in ("tool", "delegate", "read") and step.status == "ok"
    )
    if max(calls.values(), default=0) >= MAX_REPEATS:
        raise Stop("partial", "LOOP", f"The model made one call {MAX_REPEATS} times, with the same result.")


def _stop_if_failing(run: Run) -> None:
    last = [step for steps in run.rounds()[-MAX_FAILURES:] for step in steps]
    is_chosen = run.planning != "flow" or all(step.said is not None or step.call for step in last)
    if len(run.rounds()) >= MAX_FAILURES and is_chosen and all(step.error for step in last):
        error = last[-1].error or {}
        message = f"{MAX_FAILURES} tries in a row failed, the last with {error['code']}: {error['message']}"
        raise Stop("partial", "REPEATED_FAILURE", message)


def _read(run: Run, step: Step, tokens: int, shorten: sizes.Shortener) -> None:
    number, start = int(step.arguments["step"]), int(step.arguments.get("offset", 0))
    if number >= step.number or run.steps[number - 1].round == step.round:
        step.fail("INVALID_ARGUMENTS", f"Step {number} has no result yet.")
        return
    earlier = run.steps[number - 1]
    whole = json_text.as_text(earlier.error or earlier.result)
    start = shorten.edge(whole, start)
    text = shorten.start_of(whole[start:], tokens)
    step.succeed({"text": text, "next_offset": start + len(text) if start + len(text) < len(whole) else None})


def _fallback_answer(run: Run) -> str:
    """Returns a summary of the successful calls, for when the model gave no final answer."""
    done = Counter(
        step.name for step in run.steps if step.kind == "tool" and step.status == "ok" and not step.repeats
    )
    calls = ", ".join(name + f" ({count} times)" * (count > 1) for name, count in done.items())
    return f"[Sidegate] The run stopped before it had an answer. Calls that succeeded: {calls or 'none'}."
