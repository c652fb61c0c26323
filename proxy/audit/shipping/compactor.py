"""Applies retention to the audit log, and runs the child process that indexes and compresses its segments."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from proxy.audit import times
from proxy.audit.log import archive
from proxy.audit.log.appender import AuditLog

log = logging.getLogger(__name__)

_EXPIRY_INTERVAL = 3600.0
_INTERVAL = 60.0
_RETRY_INTERVAL = 900.0


async def keep_archive(current: Callable[[], AuditLog]) -> None:
    """Expires and archives segments until it is cancelled. `current` returns the log now in use."""

    async def keep_expiring() -> None:
        while True:
            current().expire()
            await asyncio.sleep(_EXPIRY_INTERVAL)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_expiring())
        tasks.create_task(keep_archiving(lambda: (current().folder, current().settings.compress_after)))


async def keep_archiving(current: Callable[[], tuple[Path, float]]) -> None:
    """Archives until it is cancelled. `current` returns the folder and `audit.compress_after`."""
    while True:
        is_done = await archive_folder(*current())
        await asyncio.sleep(_INTERVAL if is_done else _RETRY_INTERVAL)


async def archive_folder(folder: Path, compress_after: float) -> bool:
    """Runs one archiving pass off the event loop. Returns False after a failure, which it logs."""
    before = max(0.0, time.time() - compress_after)
    try:
        is_due = await asyncio.to_thread(archive.is_due, folder, before)
        failure = await _run_archiver(folder, before) if is_due else None
    except FileNotFoundError:  # The folder was removed, and its writer will create it again.
        return True
    except OSError as error:
        failure = str(error)
    if failure:
        log.warning("The audit log in %s was not archived, so it is larger and slower: %s", folder, failure)
    return not failure


async def _run_archiver(folder: Path, before: float) -> str | None:
    """Runs `sidegate audit archive` as a child process. Returns its error, or None on success."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "sidegate", "audit", "archive", "--background", f"--log={folder}"),
        f"--compress-before={times.of_epoch(before)}",
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, stderr = await child.communicate()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()  # Killing it at any point leaves no more than a draft file.
            await child.wait()
    last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("sidegate: ")
    return (last_line or f"its process ended with {child.returncode}") if child.returncode else None
