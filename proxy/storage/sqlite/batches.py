"""Does the work of concurrent calls in one trip to a database's thread, and in one transaction.

A trip and a commit each cost more than the few statements of one call, so calls under load share them.
"""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

from proxy.errors import ProxyError
from proxy.storage.sqlite.database import Database

T = TypeVar("T")
_GATHERING_TURNS = 3
"""The turns of the event loop in which other calls may join a batch. An idle loop takes no time over them."""


class _Job(NamedTuple):
    work: Callable[[], Any]
    undo: Callable[[Any], object] | None
    result: asyncio.Future[Any]


class Batches:
    """The work that waits for one database. Jobs run in order, and those of one batch fail together."""

    def __init__(self, database: Database, *, only_reads: bool = False) -> None:
        self._database = database
        self._transaction = nullcontext if only_reads else database.transaction
        self._waiting: list[_Job] = []
        self._is_running = False

    def submit(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> asyncio.Future[T]:
        """Returns the work's result, once it is committed.

        The work is done even if the result is cancelled. `undo` then gets that result, as a job of its own.
        """
        loop = asyncio.get_running_loop()
        self._waiting.append(job := _Job(work, undo, loop.create_future()))
        if not self._is_running:
            self._is_running = True
            self._gather(loop, _GATHERING_TURNS)
        return job.result

    async def finish(self) -> None:
        """Waits until no job is left."""
        while self._is_running:
            await self._database.in_thread(lambda: None)

    def _gather(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        if turns:
            loop.call_soon(self._gather, loop, turns - 1)
        else:
            self._start(loop)

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        jobs, self._waiting = self._waiting, []
        self._database.in_background(partial(self._run, loop, jobs))

    def _run(self, loop: asyncio.AbstractEventLoop, jobs: list[_Job]) -> None:
        try:
            with self._transaction():
                results = [job.work() for job in jobs]
        except Exception as error:
            loop.call_soon_threadsafe(self._fail, loop, jobs, error)
        else:
            loop.call_soon_threadsafe(self._succeed, loop, jobs, results)

    def _succeed(self, loop: asyncio.AbstractEventLoop, jobs: list[_Job], results: list[Any]) -> None:
        for job, result in zip(jobs, results, strict=True):
            if not job.result.cancelled():
                job.result.set_result(result)
            elif job.undo:
                self.submit(partial(job.undo, result))
        self._go_on(loop)

    def _fail(self, loop: asyncio.AbstractEventLoop, jobs: list[_Job], error: Exception) -> None:
        for result in (job.result for job in jobs if not job.result.cancelled()):
            if isinstance(error, ProxyError):
                result.set_exception(ProxyError(error.code, error.message))  # Each request edits its own.
                result.exception()  # The database has logged why, so nobody needs to wait for this.
            else:
                result.set_exception(error)
        self._go_on(loop)

    def _go_on(self, loop: asyncio.AbstractEventLoop) -> None:
        self._is_running = bool(self._waiting)
        if self._is_running:
            self._start(loop)
