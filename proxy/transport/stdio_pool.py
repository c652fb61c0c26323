"""The processes of one stdio upstream: whose each is, how many there may be, and when one must go."""

import asyncio
import logging
import time
from typing import TypeVar

from proxy.transport.stdio_process import Launch
from proxy.transport.stdio_routing import Declined, Router, Session, Shared

log = logging.getLogger(__name__)

IDLE = 600.0
"""Seconds after which a process with no request and no listener is stopped."""
SWEEP = 30.0

AnyRouter = TypeVar("AnyRouter", bound=Router)


class Pool:
    """What it hands out must be used before the next `await`: until then it looks idle."""

    def __init__(self, launch: Launch, size: int) -> None:
        self._launch = launch
        self._size = size
        self._routers: list[Router] = []
        """A process keeps its place until it has really gone."""
        self._admission = asyncio.Lock()
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._last_fault: str | None = None
        self._is_closed = False

    def session(self, scope: str, session_id: str) -> Session:
        for router in self._usable(scope):
            if isinstance(router, Session) and router.id == session_id:
                return router
        raise Declined.invalid("The session has ended, or never was. Start a new one.", 404)

    async def new_session(self, scope: str) -> Session:
        async with self._admission:
            return await self._start(Session, scope)

    def running_for(self, scope: str) -> Shared | None:
        return next((router for router in self._usable(scope) if isinstance(router, Shared)), None)

    async def shared(self, scope: str) -> Shared:
        if router := self.running_for(scope):
            return router
        async with self._admission:
            return self.running_for(scope) or await self._start(Shared, scope)

    async def close(self) -> None:
        self._is_closed = True
        if self._sweep_timer:
            self._sweep_timer.cancel()
        for router in self._routers:
            router.process.stop()
        await asyncio.gather(*(router.process.stopped() for router in self._routers))

    def _usable(self, scope: str) -> list[Router]:
        return [router for router in self._routers if router.scope == scope and router.process.is_running]

    async def _start(self, kind: type[AnyRouter], scope: str) -> AnyRouter:
        await self._make_room()
        if self._is_closed:
            raise Declined.unavailable("The server is being stopped.")
        router = kind(self._launch, scope)
        self._routers.append(router)
        if self._sweep_timer is None:
            self._sweep()
        fault = await router.process.start_fault()
        if fault and fault != self._last_fault:  # Once, however often callers try.
            launch, text = self._launch, "upstream %s cannot start %r in %s: %s; check its `command`"
            log.error(text, launch.name, launch.command[0], launch.folder, fault)
        self._last_fault = fault
        if fault:
            raise Declined.unavailable(
                "The server's command could not be started. The sidecar's log says why."
            )
        return router

    async def _make_room(self) -> None:
        while True:
            self._routers = [router for router in self._routers if not router.has_ended]
            if len(self._routers) < self._size:
                return
            spare = [router for router in self._routers if router.process.is_ending or not router.is_busy]
            if not spare:
                raise Declined.unavailable(
                    f"All {self._size} processes of the server are busy (`processes`)."
                )
            # A client that still listens will miss its process; one that has left will not.
            leaving = min(spare, key=lambda r: (not r.process.is_ending, r.has_listener, r.last_used))
            leaving.process.stop()
            await leaving.process.stopped()

    def _sweep(self) -> None:
        self._routers = [router for router in self._routers if not router.has_ended]
        for router in self._routers:
            if not (router.is_busy or router.has_listener) and time.monotonic() - router.last_used > IDLE:
                router.process.stop()
        loop = asyncio.get_running_loop()
        self._sweep_timer = loop.call_later(SWEEP, self._sweep) if self._routers else None
