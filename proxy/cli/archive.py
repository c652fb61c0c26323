"""`sidegate audit archive`."""

import json
import os
import sys
import time
from argparse import Namespace
from contextlib import nullcontext, suppress
from datetime import datetime

from proxy.audit import archive as archiver
from proxy.audit import times
from proxy.audit.reader import Progress
from proxy.cli.log_folder import log_folder, unchecked_log_folder
from proxy.cli.main import CommandError
from proxy.cli.progress import progress_bar

_REST_PER_WORK = 2
"""A low priority does not keep a process from using up its pod's CPU quota."""


def archive(arguments: Namespace) -> int:
    try:
        bound = times.bound(arguments.compress_before)
    except ValueError as error:
        raise CommandError(f"--compress-before: {error}") from None
    before = datetime.fromisoformat(bound).timestamp() if bound else -1.0
    pace = nullcontext(_in_the_background()) if arguments.background else progress_bar("Archiving")
    opened = unchecked_log_folder if arguments.background else log_folder  # Nobody reads its warnings.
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
    os.nice(19)
    if sys.platform == "linux":
        with suppress(OSError):  # Then the sidecar gets the core as soon as it wakes.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    parent, rested_at = os.getppid(), time.process_time()

    def rest(*_: int) -> None:
        nonlocal rested_at
        if os.getppid() != parent:
            raise CommandError("the process that started this one has ended")
        time.sleep((time.process_time() - rested_at) * _REST_PER_WORK)
        rested_at = time.process_time()

    return rest
