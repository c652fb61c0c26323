"""The points at which a long scan lets other scans run, or learns that its caller has left."""

import threading
from collections.abc import Callable


class _Pace(threading.local):
    checkpoint: Callable[[], object] = bool
    """Call this between small steps of long work. It may block or raise, and by default does nothing."""


pace = _Pace()
"""Whoever runs scans in a thread sets that thread's `checkpoint`."""
