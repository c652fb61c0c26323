"""Pages on the data ports for which no key is needed, since a browser or a client that signs in has none."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from aiohttp import web

if TYPE_CHECKING:
    from proxy.core.flow import Flow

PublicPage = Callable[["Flow"], Awaitable[web.StreamResponse | None]]
"""A function that returns a page, or None to leave the request to the pipeline.

It is asked on an upstream's own port too. The flow has no route and no caller, and gets no audit record.
"""


async def public_page(flow: Flow) -> web.StreamResponse | None:
    """Returns the page that the request asks for, or None if it asks for none."""
    for start, page in flow.plan.public_pages.items():
        is_asked_for = flow.inbound.raw_path.startswith(start) and not flow.inbound.child
        if is_asked_for and flow.downstream.is_connection and (response := await page(flow)) is not None:
            return response
    return None
