"""The time by which an evaluation must end. WebAssembly's own timeout cannot interrupt a built-in."""

import math
import time
from contextvars import ContextVar

_DEADLINE = ContextVar("deadline", default=math.inf)


def start(seconds: float) -> None:
    _DEADLINE.set(time.monotonic() + seconds)


def check() -> None:
    """Raises TimeoutError once the evaluation has run out of time. A built-in calls it in a long loop."""
    if time.monotonic() > _DEADLINE.get():
        raise TimeoutError
