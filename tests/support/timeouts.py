"""Makes pytest-timeout's alarm end a test that waits in an event loop.

The alarm raises in whichever callback the loop is running. Both asyncio and uvloop log such an exception and
go on, unless it is SystemExit or KeyboardInterrupt.
"""

import asyncio
import signal

import pytest

_RINGS_AGAIN_AFTER = 30
"""The seconds that a test gets to unwind, since a cancelled task may hang too."""


class TimedOut(SystemExit):
    """A test's time is up. pytest reports it as that test's failure, and goes on."""


def _waits():
    """Returns the lines at which the running loop's tasks wait, which no thread's stack shows."""
    lines = []
    for task in asyncio.all_tasks(loop) if (loop := asyncio._get_running_loop()) else ():
        lines.append(f"{task.get_name()} waits at:")
        waiting = task.get_coro()
        while frame := getattr(waiting, "cr_frame", None):
            lines.append(f"  {frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}")
            waiting = waiting.cr_await
    return lines


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    is_set = yield
    if callable(fail := signal.getsignal(signal.SIGALRM)):

        def ring(*arguments):
            try:
                fail(*arguments)
            except pytest.fail.Exception as failure:
                raise TimedOut("\n".join([failure.msg, *_waits()])) from None

        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, min(settings.timeout, _RINGS_AGAIN_AFTER))
        item.timeout_settings = settings
    return is_set


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    """Sets the alarm again for the fixtures of a failed test, since pytest-timeout stops it at a failure."""
    if hasattr(item, "timeout_settings") and not callable(signal.getsignal(signal.SIGALRM)):
        item.config.hook.pytest_timeout_set_timer(item=item, settings=item.timeout_settings)
