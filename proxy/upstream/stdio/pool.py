"""The processes of one stdio upstream: whose each is, how many there may be, and when one must go."""

import asyncio
import logging
import math
import time
from typing import TypeVar

from proxy.shares import may_take_place
from proxy.upstream.stdio.process import Launch
from proxy.upstream.stdio.routing import Declined, Router, Session, Shared

log = logging.getLogger(__name__)

IDLE = 600.0
"""The seconds after which a process with no request and no listener is stopped."""
QUIET = 300.0
"""The seconds of silence after which a newcomer may replace a process. A model's turn can take minutes."""
RECONNECT = 5.0
"""The seconds that a client has to reopen its stream of notifications. The SDKs try after one."""
SWEEP = 30.0
_LONGEST_RETRY_AFTER = 5.0
"""The cap on the Retry-After of a full pool, since a client may leave at any time."""

AnyRouter = TypeVar("AnyRouter", bound=Router)


class Pool:
    """A bounded pool of one server's processes.

    A process that it returns must be used before the next `await`, since until then it looks idle.
    """

    def __init__(self, launch: Launch, size: int) -> None:
        self._launch = launch
        self._size = size
        self._routers: list[Router] = []
        """The router of each process. A process keeps its place until it has really exited."""
        self._admission = asyncio.Lock()
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._last_fault: str | None = None
        self._is_closed = False

    def session(self, scope: str, session_id: str) -> Session:
        for router in self._usable(scope):
            if isinstance(router, Session) and router.id == session_id:
                return router
        raise Declined.invalid("The session has ended, or never was. Start a new one.", 404)

    async def new_session(self, scope: str, agent: str) -> Session:
        async with self._admission:
            return await self._start(Session, scope, agent)

    def running_for(self, scope: str) -> Shared | None:
        return next((router for router in self._usable(scope) if isinstance(router, Shared)), None)

    async def shared(self, scope: str, agent: str) -> Shared:
        if router := self.running_for(scope):
            return router
        async with self._admission:
            return self.running_for(scope) or await self._start(Shared, scope, agent)

    def release(self, scope: str) -> None:
        """Lets newcomers have the processes of a scope whose client has left.

        They are not stopped at once, since a call that waits for approval may still need their state.
        """
        for router in self._usable(scope):
            router.disconnected_at = -math.inf

    async def close(self) -> None:
        self._is_closed = True
        if self._sweep_timer:
            self._sweep_timer.cancel()
        for router in self._routers:
            router.process.stop()
        await asyncio.gather(*(router.process.stopped() for router in self._routers))

    def _usable(self, scope: str) -> list[Router]:
        return [router for router in self._routers if router.scope == scope and router.process.is_running]

    async def _start(self, kind: type[AnyRouter], scope: str, agent: str) -> AnyRouter:
        await self._make_room(agent)
        if self._is_closed:
            raise Declined.unavailable("The server is being stopped.")
        router = kind(self._launch, scope)
        router.agent = agent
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

    async def _make_room(self, agent: str) -> None:
        while True:
            self._routers = [router for router in self._routers if not router.has_ended]
            own = sum(router.agent == agent for router in self._routers) if agent else 0
            if may_take_place(own, len(self._routers), self._size):
                return
            leaving = min(self._routers, key=_idle_from)
            if (wait := _idle_from(leaving) - time.monotonic()) > 0:
                kept = "" if len(self._routers) == self._size else " or kept for other agents"
                raise Declined.busy(
                    f"All {self._size} processes of the server are in use{kept}. "
                    "Try again when a client has left, or raise the upstream's `processes`.",
                    math.ceil(min(wait, _LONGEST_RETRY_AFTER)),
                )
            leaving.process.stop()
            await leaving.process.stopped()

    def _sweep(self) -> None:
        self._routers = [router for router in self._routers if not router.has_ended]
        for router in self._routers:
            if not (router.is_busy or router.has_listener) and time.monotonic() - router.last_used > IDLE:
                router.process.stop()
        loop = asyncio.get_running_loop()
        self._sweep_timer = loop.call_later(SWEEP, self._sweep) if self._routers else None


def _idle_from(router: Router) -> float:
    """Returns the time from which the process may be stopped to make room for another."""
    if router.process.is_ending:
        return -math.inf
    if router.is_busy or router.has_listener:
        return math.inf
    if router.is_replaceable:
        return router.last_used
    if router.disconnected_at is not None:
        return router.disconnected_at + RECONNECT
    return router.last_used + QUIET
