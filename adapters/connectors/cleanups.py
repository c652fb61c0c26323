"""Runs a call's cleanup in the background, so that a cancelled call does not wait for a silent server."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


class Cleanups:
    """Background tasks that each have a timeout, and whose errors are ignored."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(self._run(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _run(self, work: Coroutine[Any, Any, object]) -> None:
        with suppress(Exception):  # The call has its outcome already, and the connection is given up.
            async with asyncio.timeout(self._timeout):
                await work
