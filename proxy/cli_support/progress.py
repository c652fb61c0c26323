"""A progress bar on standard error, if that is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WIDTH = 30
_EVERY = 0.1


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the amount done and the total, and draws the bar."""
    due, is_shown = 0.0, sys.stderr.isatty()

    def show(done: int, total: int) -> None:
        nonlocal due
        if is_shown and time.monotonic() >= due:
            due, share = time.monotonic() + _EVERY, min(done / total, 1) if total else 1
            sys.stderr.write(f"\r{title} [{'#' * round(share * _WIDTH):-<{_WIDTH}}] {share:4.0%}")
            sys.stderr.flush()

    try:
        yield show
    finally:
        if due:
            sys.stderr.write("\r\x1b[K")
