"""What every inspected WebSocket has in common: its two readers, its children, and its one ending."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import suppress
from copy import copy
from typing import Any

from aiohttp import WSCloseCode

from adapters.errors import Unreadable
from proxy.core.attempt import ModelAttempt
from proxy.core.downstream import Downstream
from proxy.core.flow import STOP_WITHIN, Flow
from proxy.core.inbound import Inbound
from proxy.core.key_masking import masked
from proxy.errors import ProxyError
from proxy.forwarding.failures import log_internal_error
from proxy.forwarding.models.response_filter import GuardedResponse
from proxy.forwarding.websockets.upstream import UpstreamSocket, is_same_server
from proxy.http.websocket import Closed, Closing, WebSocket
from proxy.ingress.children import start_child
from proxy.ingress.identify import identify_agent

MAX_WAITING = 256
"""The most messages of the caller that wait for their turn. It is not read from while so many do."""
_CHECK_EVERY = 0.25
_CLOSE_CODES = {
    "BAD_REQUEST": WSCloseCode.INVALID_TEXT,
    "TOO_LARGE": WSCloseCode.MESSAGE_TOO_BIG,
    "UNAUTHENTICATED": WSCloseCode.POLICY_VIOLATION,
    "SUSPENDED": WSCloseCode.POLICY_VIOLATION,
    "DENIED": WSCloseCode.POLICY_VIOLATION,
    "APPROVAL_PENDING": WSCloseCode.POLICY_VIOLATION,
    "BUDGET_EXHAUSTED": WSCloseCode.POLICY_VIOLATION,
    "RATE_LIMITED": WSCloseCode.TRY_AGAIN_LATER,
    "BUSY": WSCloseCode.TRY_AGAIN_LATER,
    "CIRCUIT_OPEN": WSCloseCode.TRY_AGAIN_LATER,
}


class Backlog:
    """Counts the caller's messages that wait, so that their number and their size have a bound."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._count = self._size = 0
        self._has_shrunk = asyncio.Event()

    def __bool__(self) -> bool:
        return self._count > 0

    def add(self, size: int) -> None:
        self._count, self._size = self._count + 1, self._size + size

    def remove(self, size: int) -> None:
        self._count, self._size = self._count - 1, self._size - size
        self._has_shrunk.set()

    async def wait_for_room(self) -> None:
        while self._count >= MAX_WAITING or self._size >= self._limit:
            await self._shrinking()

    async def wait_until_empty(self) -> None:
        while self._count:
            await self._shrinking()

    async def _shrinking(self) -> None:
        self._has_shrunk.clear()
        await self._has_shrunk.wait()


class Session(ABC):
    """One WebSocket between a caller and an upstream, from the handshake's answer to the close."""

    def __init__(self, flow: Flow, caller: WebSocket, upstream: UpstreamSocket) -> None:
        assert isinstance(flow.attempt, ModelAttempt)
        self.flow, self.attempt, self.caller, self.upstream = flow, flow.attempt, caller, upstream
        self.backlog = Backlog(flow.plan.bounds.body)
        self._ended: asyncio.Future[Closing] = asyncio.get_running_loop().create_future()
        self.has_upstream_closed = False
        self._when_idle: Closing | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._children: set[asyncio.Task[Flow]] = set()
        self._last_busy_at = time.monotonic()

    @abstractmethod
    async def from_caller(self, data: bytes) -> None:
        """Takes the caller's next message. It must not wait for a guard."""

    @abstractmethod
    async def from_upstream(self, data: bytes) -> None:
        """Takes the upstream's next message. It must not wait for a guard."""

    @abstractmethod
    def cut_responses(self) -> None:
        """Ends the responses that the upstream's socket was bringing, since it has closed."""

    async def before_hang_up(self) -> None:
        """Called when the caller has closed the socket in good order, with its messages still to be sent."""
        return

    @abstractmethod
    async def report_stop(self, error: ProxyError) -> None:
        """Tells the caller why the session was stopped from outside, before its socket is closed."""

    async def on_reload(self) -> None:
        """Called when another configuration has come into force, and still knows the agent."""
        return

    async def after_children(self) -> None:
        """Called at the end, when every child has settled."""
        return

    async def run(self) -> None:
        """Serves the session until it ends. If this is cancelled, every child still settles first."""
        self.spawn(self._read_caller())
        self.spawn(self._watch())
        self.follow(self.upstream)
        try:
            await asyncio.shield(self._ended)
        finally:
            if self.flow.stopped_by:
                self.fail(self.flow.stopped_by)
            self.end(Closing(WSCloseCode.GOING_AWAY))
            winding_up = asyncio.create_task(self._wind_up(self._ended.result()))
            while not winding_up.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(winding_up)

    def end(self, closing: Closing) -> None:
        if not self._ended.done():
            self._ended.set_result(closing)

    def fail(self, error: ProxyError) -> None:
        """Ends the session with an error, which its record shows too."""
        if not self._ended.done():
            self.flow.error = error
            code = _CLOSE_CODES.get(error.code, WSCloseCode.INTERNAL_ERROR)
            self.end(
                Closing(code, f"{error.reasons[0]['code'] if error.reasons else error.code}: {error.message}")
            )

    def end_when_idle(self, closing: Closing) -> None:
        self._when_idle = self._when_idle or closing
        if self.is_idle:
            self.end(self._when_idle)

    @property
    def has_ended(self) -> bool:
        return self._ended.done()

    @property
    def is_idle(self) -> bool:
        return not (self._children or self.backlog)

    @property
    def expects_nothing(self) -> bool:
        """Whether no message is due, so that silence on both sides may end the session."""
        return self.is_idle

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs work that ends with the session, and whose failure ends the session."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._note_done)
        return task

    def _note_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        raised = None if task.cancelled() else task.exception()
        if isinstance(raised, Exception):
            log_internal_error(self.flow, raised)
            self.fail(ProxyError("INTERNAL_ERROR", "Sidegate failed while handling this session."))
        elif self._when_idle:
            self.end_when_idle(self._when_idle)

    async def run_child(self, inbound: Inbound, downstream: Downstream) -> Flow:
        """Returns a child's flow once it has ended. It goes on to its end even if this is cancelled."""
        self._children.add(task := start_child(self.flow, inbound, downstream))
        task.add_done_callback(self._children.discard)
        try:
            return await asyncio.shield(task)
        finally:
            self._last_busy_at = time.monotonic()

    def loose_guard(self, flow: Flow) -> tuple[GuardedResponse, ModelAttempt]:
        """Returns the guard for a message between responses, by the permit of an earlier flow.

        It masks what it would block, since there is no response to withhold. The session's record counts it.
        """
        earlier = flow.attempt
        assert isinstance(earlier, ModelAttempt)
        attempt = copy(earlier)
        attempt.redactions, attempt.listener, attempt.stored_ids = self.attempt.redactions, None, ()
        return GuardedResponse(flow, attempt).for_errors(), attempt

    async def send_to_caller(self, data: bytes) -> None:
        """Sends a message, unless the caller is gone. The session then ends, and so do its children."""
        try:
            await self.caller.send(data, is_binary=self.upstream.is_binary)
        except Closed:
            self.end(Closing(WSCloseCode.GOING_AWAY))

    def follow(self, upstream: UpstreamSocket) -> None:
        self.upstream = upstream
        self._reader = self.spawn(self._read_upstream(upstream))

    def drop_upstream(self) -> None:
        """Closes the upstream's socket, and leaves the caller's open."""
        reader, upstream = self._reader, self.upstream
        reader.cancel()

        async def close() -> None:
            try:
                await asyncio.wait([reader])
            finally:
                await upstream.close(Closing())

        self.spawn(close())

    async def _read_caller(self) -> None:
        try:
            while True:
                await self.from_caller(masked(self.flow, await self.caller.receive()))
                await self.backlog.wait_for_room()
        except Closed as closed:
            if closed.is_fault:
                is_large = closed.closing.code == WSCloseCode.MESSAGE_TOO_BIG
                self.flow.error = ProxyError(
                    "TOO_LARGE" if is_large else "BAD_REQUEST", closed.closing.reason
                )
            else:
                await self.before_hang_up()
            self.end(closed.closing)

    async def _read_upstream(self, upstream: UpstreamSocket) -> None:
        try:
            while True:
                await self.from_upstream(await upstream.receive())
                await self.caller.wait_for_room()
        except Closed as closed:
            self.has_upstream_closed = True
            self.cut_responses()
            self.end_when_idle(self._for_the_caller(closed))
        except Unreadable as error:
            self.fail(ProxyError("UPSTREAM_FAILED", f"A message of the upstream cannot be relayed: {error}."))

    def _for_the_caller(self, closed: Closed) -> Closing:
        """Returns the upstream's closing, whose reason may quote a prompt or the key that Sidegate added."""
        reason = self.flow.scrubber.without_secrets(closed.closing.reason.encode(errors="replace")).decode()
        code = WSCloseCode.INTERNAL_ERROR if closed.is_fault else closed.closing.code
        if code not in (WSCloseCode.OK, WSCloseCode.GOING_AWAY):
            self.attempt.progress.content = "failure"
        return Closing(code, self.loose_guard(self.flow)[0].mask(reason))

    async def _watch(self) -> None:
        """Holds the session to a new configuration, to a drain and to `timeouts.idle`."""
        flow, idle = self.flow, self.upstream.upstream.settings.timeouts.idle
        while not self._ended.done():
            await asyncio.sleep(_CHECK_EVERY)
            last_active_at = max(self.caller.last_heard_at, self.upstream.last_heard_at, self._last_busy_at)
            if self._when_idle or flow.plan.host.draining.is_set():
                self.end_when_idle(Closing(WSCloseCode.GOING_AWAY, "The sidecar is stopping."))
            elif self.expects_nothing and time.monotonic() - last_active_at >= idle:
                self.end(Closing(WSCloseCode.OK, "Both sides were silent (timeouts.idle)."))
            elif flow.plan is not flow.plan.latest:
                await self._follow_reload()

    async def _follow_reload(self) -> None:
        flow, latest = self.flow, self.flow.plan.latest
        for before in (flow.route.upstream, self.upstream.upstream):
            now = before and latest.upstreams.get(before.name)
            if not (before and now and is_same_server(now, before)):
                return self.end_when_idle(Closing(WSCloseCode.SERVICE_RESTART, "The upstream has changed."))
        probe = Flow(latest, flow.inbound, Downstream(None))
        probe.route = flow.route
        try:
            await identify_agent(probe)
            if probe.caller.agent != flow.caller.agent:
                raise ProxyError("UNAUTHENTICATED", "The session's key now belongs to another agent.")
        except ProxyError as error:
            return self.fail(error)
        await self.on_reload()
        if not self._ended.done() and latest is flow.plan.latest:
            flow.move_to_latest_plan()  # Else the session would keep the old revision in memory.
        return None

    async def _wind_up(self, closing: Closing) -> None:
        """Tells the caller first. The upstream is read until the children have their usage."""
        if error := self.flow.stopped_by:
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_WITHIN / 4):
                    await self.report_stop(error)
        await _cancel([each for each in self._tasks if each is not self._reader])
        goodbye = asyncio.create_task(self.caller.close(closing))
        flows = self.flow.plan.host.tasks  # A child that was stopped is settling already.
        await _cancel([each for each in self._children if not (each in flows and flows[each].stopped_by)])
        await asyncio.gather(*self._children, return_exceptions=True)
        await self.after_children()
        await _cancel(list(self._tasks))
        is_callers_own = self.flow.error is None
        await asyncio.gather(goodbye, self.upstream.close(closing if is_callers_own else Closing()))


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
