"""Checkpoints, at which a long scan lets other scans run or learns that its caller has disconnected."""

import threading
from collections.abc import Callable


class _Pace(threading.local):
    checkpoint: Callable[[], object] = bool
    """The function to call between small steps of long work. It may block or raise, or do nothing."""


pace = _Pace()
"""The checkpoint of the current thread. The code that runs scans in a thread sets it."""
