"""The sleep between two rounds of a background task."""

import asyncio
from contextlib import suppress


async def pause(seconds: float, *, unless: asyncio.Event) -> None:
    """Sleeps for this many seconds, or until the event is set."""
    with suppress(TimeoutError):
        await asyncio.wait_for(unless.wait(), seconds)
