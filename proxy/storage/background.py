"""Runs writes to a store that go on whether or not anybody waits for them."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from proxy.errors import ProxyError


class Background:
    """A set of tasks that is kept from the garbage collector, and can be awaited before a store closes."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Starts the work as a task, and returns the task. A ProxyError in it is not logged again."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def finish(self) -> None:
        """Waits for the tasks that are running now."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        with suppress(ProxyError, asyncio.CancelledError):  # The store has logged why.
            task.result()
