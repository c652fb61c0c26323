"""`sidegate audit archive` indexes the log, and compresses its old segments."""

import json
import os
import sys
import time
from argparse import Namespace
from contextlib import nullcontext, suppress
from datetime import datetime

from proxy.audit import times
from proxy.audit.log import archive as archiver
from proxy.audit.log.reader import Progress
from proxy.cli.audit.log_folder import log_folder, unchecked_log_folder
from proxy.cli_support.errors import CommandError
from proxy.cli_support.progress import progress_bar

_SLEEP_PER_WORK = 2
"""The seconds of sleep for each second of work, since a low priority alone can use up a pod's CPU quota."""


def archive(arguments: Namespace) -> int:
    try:
        bound = times.bound(arguments.compress_before)
    except ValueError as error:
        raise CommandError(f"--compress-before: {error}") from None
    before = datetime.fromisoformat(bound).timestamp() if bound else -1.0
    pace = nullcontext(_in_the_background()) if arguments.background else progress_bar("Archiving")
    # In the background, nobody would read a warning.
    opened = unchecked_log_folder if arguments.background else log_folder
    with opened(arguments) as folder, pace as progress:
        result = archiver.archive(folder, before, progress)
    if result.is_taken and not arguments.background:
        raise CommandError(f"another process is archiving {folder}; try again when it has finished")
    if arguments.json:
        print(json.dumps({"indexed": result.indexed, "compressed": result.compressed}))
    else:
        print(f"Segments indexed: {result.indexed}. Compressed: {result.compressed}.")
    if result.failures:
        more = f", and {len(result.failures) - 1} more" * (len(result.failures) > 1)
        raise CommandError(f"could not archive {result.failures[0]}{more}")
    return 0


def _in_the_background() -> Progress:
    """Lowers this process's priority, and returns a progress function that sleeps after each step."""
    os.nice(19)
    if sys.platform == "linux":
        with suppress(OSError):  # Then the sidecar gets the core as soon as it wakes.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    parent, slept_at = os.getppid(), time.process_time()

    def sleep_after_work(*_: int) -> None:
        nonlocal slept_at
        if os.getppid() != parent:
            raise CommandError("the process that started this one has ended")
        time.sleep((time.process_time() - slept_at) * _SLEEP_PER_WORK)
        slept_at = time.process_time()

    return sleep_after_work
