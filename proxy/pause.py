"""The pause between two rounds of a background job."""

import asyncio
from contextlib import suppress


async def pause(seconds: float, *, unless: asyncio.Event) -> None:
    """The event cuts it short."""
    with suppress(TimeoutError):
        await asyncio.wait_for(unless.wait(), seconds)
