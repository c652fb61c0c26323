"""Lets several workers share standard output. One shared pipe would mix their long audit records."""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from typing import BinaryIO

_STDOUT = 1
_FLUSH_TIMEOUT = 1.0


class SharedStdout:
    """Copies the output of each worker to standard output, a whole line at a time."""

    def __init__(self) -> None:
        self._writing = threading.Lock()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> "SharedStdout":
        return self

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def pipe(self) -> BinaryIO:
        """Returns the pipe for one worker's output. It blocks or breaks when standard output does."""
        reading, writing = os.pipe()
        thread = threading.Thread(target=self._pass_on, args=(reading,), daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return os.fdopen(writing, "wb")

    def _pass_on(self, descriptor: int) -> None:
        with suppress(OSError), os.fdopen(descriptor, "rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):  # A line that a worker's death cut short is sent again by the next.
                    with self._writing:
                        _write(line)


def _write(line: bytes) -> None:
    if sys.__stdout__ is None:  # Descriptor 1 may now belong to some other file.
        raise OSError("standard output is closed")
    while line:
        try:
            line = line[os.write(_STDOUT, line) :]
        except BlockingIOError:
            select.select([], [_STDOUT], [])
