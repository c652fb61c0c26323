"""Logs failures that repeat, such as an outage or a broken background task, without flooding the log."""

import logging
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from proxy.errors import ProxyError

log = logging.getLogger(__name__)

_INTERVAL = 60.0


class LogThrottle:
    """Lets a repeating message be logged once a minute: `if throttle.allows(): log.error(...)`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._next_allowed: dict[object, float] = {}

    def allows(self, key: object = None) -> bool:
        """Returns whether the message may be logged now, and if so starts its next quiet minute.

        Each `key` is throttled separately. Keys are never forgotten, so they must come from a small set.
        """
        now = self._clock()
        if now < self._next_allowed.get(key, now):
            return False
        self._next_allowed[key] = now + _INTERVAL
        return True


class ErrorLog:
    """Keeps a background task running, whatever one round of it raises."""

    def __init__(self) -> None:
        self._throttle = LogThrottle()

    @contextmanager
    def log_and_continue(self, task: str) -> Iterator[None]:
        """Swallows an exception from the block, and logs each type of exception once a minute for each task.

        `task` names the work in the log line, and is one of a few fixed phrases.
        """
        try:
            yield
        except ProxyError:
            pass  # The store that raised it has already logged the cause.
        except Exception as error:
            kind = type(error)
            if self._throttle.allows((task, kind)):
                # The exception's own text may quote a call, so only where it happened is logged.
                frames = "".join(traceback.format_tb(error.__traceback__))
                log.error("%s failed with an internal %s, and goes on:\n%s", task, kind.__name__, frames)
