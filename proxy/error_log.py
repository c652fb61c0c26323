"""Keeps a chore that runs for the sidecar's whole life going, whatever one round of it raises."""

import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from proxy.errors import ProxyError

log = logging.getLogger(__name__)

_COMPLAIN_EVERY = 60.0


class ErrorLog:
    def __init__(self) -> None:
        self._quiet_until: dict[tuple[str, type[Exception]], float] = {}

    @contextmanager
    def log_and_continue(self, chore: str) -> Iterator[None]:
        """`chore` is one of a few fixed phrases."""
        try:
            yield
        except ProxyError:
            pass  # The store has logged why.
        except Exception as error:
            kind, now = type(error), time.monotonic()
            if now >= self._quiet_until.get((chore, kind), 0.0):
                self._quiet_until[chore, kind] = now + _COMPLAIN_EVERY
                # The exception's own text may quote a call, so only where it happened is logged.
                frames = "".join(traceback.format_tb(error.__traceback__))
                log.error("%s failed with an internal %s, and goes on:\n%s", chore, kind.__name__, frames)
