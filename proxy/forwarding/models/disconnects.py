"""Runs the hooks that follow a caller's hang-up, which may go on reading the response for its usage."""

import asyncio

from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow


async def after_disconnect(flow: Flow, noticed_by: BaseException) -> None:
    """Calls `on_disconnect`, and returns when the hooks are done.

    The server cancels a handler whose caller has left. If a write has failed first, that cancellation is
    still to come, and it must not cut the hooks short. A request that was stopped reads nothing more.
    """
    if flow.stopped_by:
        return None
    if isinstance(noticed_by, asyncio.CancelledError):
        return await _call_hooks(flow)
    hooks = asyncio.create_task(_call_hooks(flow))
    try:
        return await asyncio.shield(hooks)
    except asyncio.CancelledError:
        await hooks
        raise


async def _call_hooks(flow: Flow) -> None:
    if isinstance(attempt := flow.attempt, ModelAttempt):
        for on_disconnect in flow.hooks.on_disconnect:
            await on_disconnect(flow, attempt)
