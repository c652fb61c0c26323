"""Runs the event loop of a process that has a sidecar, and connects the sidecar to signals."""

import asyncio
import signal
import sys
from collections.abc import Coroutine

import uvloop

from proxy.server.sidecar import Sidecar


def run_loop(main: Coroutine[None, None, int]) -> int:
    """Runs the coroutine on uvloop, and returns its exit status."""
    # While a thread scans a large prompt, the loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0005)
    return uvloop.run(main)


def stop_signal(sidecar: Sidecar) -> asyncio.Event:
    """Returns an event that SIGTERM or SIGINT sets.

    A second such signal ends the drain, and SIGHUP reloads.
    """
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: sidecar.cut_drain_short() if stop.is_set() else stop.set())
    loop.add_signal_handler(signal.SIGHUP, sidecar.request_reload)
    return stop
