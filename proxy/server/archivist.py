"""Looks after the audit log's old segments."""

import asyncio
from collections.abc import Callable

from proxy.audit.log import AuditLog

_EXPIRY_INTERVAL = 3600.0


async def keep_archive(current: Callable[[], AuditLog]) -> None:
    while True:
        current().expire()
        await asyncio.sleep(_EXPIRY_INTERVAL)
