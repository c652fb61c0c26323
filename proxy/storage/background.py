"""Work on a store that goes on whether or not anybody waits for it."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from proxy.errors import ProxyError


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        with suppress(ProxyError, asyncio.CancelledError):  # The store has logged why.
            task.result()
