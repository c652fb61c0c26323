"""Work that a call leaves behind. A cancelled call must not wait on a server that has gone silent."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


class Cleanups:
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
