"""The life of every call, whatever door it came through."""

import asyncio
from collections.abc import Awaitable

from aiohttp import web

from proxy.call import Call
from proxy.features.approvals.store.base import Entry
from proxy.stages import hidden_tools, late_usage, refuse, turns
from proxy.stages.attempts import each_in_turn
from proxy.stages.audit import audit_ending, audit_sending
from proxy.stages.authorize import authorize
from proxy.stages.data import taint
from proxy.stages.data.screen import screen_prompt
from proxy.stages.forward import forward
from proxy.stages.identify import identify_agent, identify_user
from proxy.stages.inspect import inspect
from proxy.stages.locate import locate
from proxy.stages.parse import parse
from proxy.stages.reserve import NearBudget, reserve
from proxy.stages.rewrite import rewrite
from proxy.stages.route import route
from proxy.stages.seat import take_seat
from proxy.stages.settle import settle
from proxy.stages.tools import unattended
from proxy.stages.tools.local import answer_locally
from proxy.stages.tools.recognize import recognize_tools
from proxy.stages.tools.run import run_tool
from proxy.threads import offload


async def govern(call: Call) -> web.StreamResponse:
    try:
        locate(call)  # First, so that every refusal is in the caller's dialect.
        identify_agent(call)  # Before the body is read: a stranger gets no memory.
        await take_seat(call)
        await parse(call)
        await identify_user(call)  # After it: the body may name the user.
        offload.name_the_caller(call)  # Long scans take turns by caller.
        await recognize_tools(call)  # Before anything goes by a tool's name.
        turns.read(call)  # For its record: what was asked, and which call it continues.
        await screen_prompt(call)  # Before routing, which may depend on what it holds.
        await route(call)
        await taint.follow(call)  # After it: arguments are complete, and stored ids are the caller's.
        await authorize(call)  # The real values, and what will be sent.
        if call.stated.session:
            await taint.note(call)
        response = await _answer(call)
    except Exception as error:
        response = await refuse.respond(call, error)
    finally:
        # A caller that hangs up cancels this task. Neither step awaits, so both still run.
        settle(call)
        audit_ending(call)
        if call.model:  # It refers to the call, whose bodies would then wait for the garbage collector.
            call.model.translator = None
    if call.hidden and not response.prepared:
        hidden_tools.add_header(call, response.headers)
    await asyncio.sleep(0)  # The calls that end together are recorded, and then answered, back to back.
    is_recorded = call.runtime.audit.healthy
    if call.writes:
        await asyncio.wait(call.writes)
    return response if is_recorded else refuse.unrecorded(call, response)


def _answer(call: Call) -> Awaitable[web.StreamResponse]:
    if call.use:  # At most once: keys, duplicates, approval, retries.
        return run_tool(call, call.use, _attempt)
    if call.run:  # Each of its own calls comes through here in turn.
        from proxy.apps.runner.api import answer

        return answer(call, call.run)
    return answer_locally(call) if call.own_door else _send_on(call)


async def _send_on(call: Call) -> web.StreamResponse:
    try:
        return await _to_each_model(call)
    except (asyncio.CancelledError, ConnectionError):  # The caller has left, and the provider still bills.
        await late_usage.read(call)
        raise


async def _to_each_model(call: Call) -> web.StreamResponse:
    try:  # Each fallback in turn.
        return await each_in_turn(call, _attempt)
    except NearBudget:  # Nothing was sent. It moves to a cheaper model, which is authorized too.
        await route(call)
        await authorize(call)
        return await each_in_turn(call, _attempt)


async def _attempt(call: Call) -> web.StreamResponse:
    """Again for a fallback or a retry, until content has reached the caller."""
    await rewrite(call)  # Values give way to placeholders, as this upstream's decision says.
    await reserve(call)  # After policy and translation: a call that cannot be sent spends nothing.
    audit_sending(call)  # Before it leaves: a crash cannot hide that it did.
    answer = await forward(call)
    return await inspect(call, answer)


async def send_approved(call: Call, entry: Entry) -> None:
    """For a call that was held, and whose caller no longer waits. It is authorized again as it is claimed."""
    use = unattended.restore(call, entry)
    offload.name_the_caller(call)
    try:
        await unattended.send(call, use, entry, _attempt)
    except Exception as error:
        call.refusal = refuse.blame(call, error)
    finally:
        if use.is_claimed:
            settle(call)
            audit_ending(call)
