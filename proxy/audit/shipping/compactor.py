"""Looks after the audit log's segments: retention, and a child process that indexes and compresses them."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from proxy.audit import archive, times
from proxy.audit.log import AuditLog

log = logging.getLogger(__name__)

_EXPIRY_INTERVAL = 3600.0
_INTERVAL = 60.0
_AFTER_A_FAILURE = 900.0


async def keep_archive(current: Callable[[], AuditLog]) -> None:
    async def keep_expiring() -> None:
        while True:
            current().expire()
            await asyncio.sleep(_EXPIRY_INTERVAL)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_expiring())
        tasks.create_task(keep_archiving(lambda: (current().folder, current().settings.compress_after)))


async def keep_archiving(current: Callable[[], tuple[Path, float]]) -> None:
    """Until it is cancelled. `current` gives the folder and `audit.compress_after`."""
    while True:
        is_done = await archive_folder(*current())
        await asyncio.sleep(_INTERVAL if is_done else _AFTER_A_FAILURE)


async def archive_folder(folder: Path, compress_after: float) -> bool:
    """One pass, which takes nothing from this process's loop. A failure is logged, and gives False."""
    before = max(0.0, time.time() - compress_after)
    try:
        is_due = await asyncio.to_thread(archive.is_due, folder, before)
        failure = await _in_a_child(folder, before) if is_due else None
    except FileNotFoundError:  # The folder was removed, which its writer mends.
        return True
    except OSError as error:
        failure = str(error)
    if failure:
        log.warning("The audit log in %s was not archived, so it is larger and slower: %s", folder, failure)
    return not failure


async def _in_a_child(folder: Path, before: float) -> str | None:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "sidegate", "audit", "archive", "--background", f"--log={folder}"),
        f"--compress-before={times.of_epoch(before)}",
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, said = await child.communicate()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()  # At any point that leaves no more than a draft.
            await child.wait()
    last_line = said.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("sidegate: ")
    return (last_line or f"its process ended with {child.returncode}") if child.returncode else None
