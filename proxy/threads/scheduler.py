"""Runs long scans in threads, one at a time, and shares that time equally among agents and their callers.

Python runs one thread at a time anyway, and each further thread that asks for the interpreter lengthens the
event loop's wait for it. So a job runs for a time slice, and then waits at its next checkpoint.
"""

import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

from proxy.detection.pacing import pace

TIME_SLICE = 0.002
"""The seconds for which a job runs before the next one gets a turn."""
OVERDUE_AFTER = 0.02
"""The seconds without a checkpoint after which other jobs stop waiting for a job, which runs on."""
CALLERS_AT_ONCE, JOBS_AT_ONCE = 32, 4
"""The most callers of an agent, and jobs of a caller, that take turns. Each such job keeps a thread."""


class Job:
    """A function to run in a thread on behalf of one caller."""

    def __init__(
        self, agent: str, caller: Hashable, work: Callable[[], Any], pause: Callable[[], object] = bool
    ) -> None:
        """Makes a job. `pause` is called in its thread after each time slice, before any job runs again."""
        self.agent = agent
        self.caller = caller
        self.work = work
        self.pause = pause
        self.future: Future[Any] = Future()
        self.is_started = False
        self.is_cancelled = False
        self.may_run = threading.Event()


class _Rotation:
    """A nested round robin: among agents, then among an agent's callers, then among a caller's jobs.

    At each level only the first few members, as `widths` says, take turns. The rest wait for a place.
    """

    def __init__(self, widths: tuple[int, ...]) -> None:
        self._width, self._widths_below = widths[0], widths[1:]
        self._order: list[Any] = []
        self._below: dict[Hashable, _Rotation] = {}

    def __bool__(self) -> bool:
        return bool(self._order)

    def add(self, key: Hashable, *rest: Hashable) -> None:
        if key not in self._below:
            self._order.append(key)
        if rest:
            self._below.setdefault(key, _Rotation(self._widths_below)).add(*rest)

    def remove(self, key: Hashable, *rest: Hashable) -> None:
        if rest:
            self._below[key].remove(*rest)
        if not self._below.get(key):
            self._below.pop(key, None)
            self._order.remove(key)

    def move_back(self, key: Hashable, *rest: Hashable) -> None:
        self._order.remove(key)
        self._order.insert(self._width - 1, key)
        if rest:
            self._below[key].move_back(*rest)

    def first(self) -> Any:
        key = self._order[0]
        return self._below[key].first() if self._below else key


class Scheduler:
    """Gives one job at a time a turn to run."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._jobs = _Rotation((sys.maxsize, CALLERS_AT_ONCE, JOBS_AT_ONCE))
        self._threads = ThreadPoolExecutor(sys.maxsize, "scan")  # The rotation bounds the threads.
        self._running: Job | None = None
        self._running_since = 0.0

    def submit(self, job: Job) -> None:
        with self._lock:
            self._jobs.add(job.agent, job.caller, job)
            if self._running is None:
                self._run_next()

    def cancel(self, job: Job) -> None:
        """Cancels a job.

        One that has started stops at its next checkpoint, and its future is done only then.
        """
        with self._lock:
            job.is_cancelled = True
            job.may_run.set()
            if not job.is_started and job.future.cancel():
                self._jobs.remove(job.agent, job.caller, job)

    def pass_over_an_overdue_job(self) -> None:
        """Starts the next job if the running one is overdue.

        Whoever waits for a job calls this now and then, because not all work has checkpoints.
        """
        with self._lock:
            if self._running and self._clock() - self._running_since >= OVERDUE_AFTER:
                self._end_turn(self._running)
                self._run_next()

    def _checkpoint(self, job: Job) -> None:
        if job is not self._running or self._clock() - self._running_since >= TIME_SLICE:
            job.pause()
            with self._lock:
                if job is self._running:
                    self._end_turn(job)
                    self._run_next()
            job.may_run.wait()
        if job.is_cancelled:
            raise CancelledError

    def _end_turn(self, job: Job) -> None:
        self._jobs.move_back(job.agent, job.caller, job)
        if not job.is_cancelled:
            job.may_run.clear()

    def _run_next(self) -> None:
        self._running = None
        while self._jobs and self._running is None:
            job: Job = self._jobs.first()
            self._running, self._running_since = job, self._clock()
            job.may_run.set()
            if not job.is_started:
                self._start(job)

    def _start(self, job: Job) -> None:
        try:
            self._threads.submit(self._run, job)
            job.is_started = True
        except RuntimeError as error:  # The system has no thread to spare.
            self._jobs.remove(job.agent, job.caller, job)
            self._running, job.is_started, job.is_cancelled = None, True, True
            job.future.set_exception(error)

    def _run(self, job: Job) -> None:
        with self._lock:
            if job.future.done():  # The job failed to start, but the pool had already queued it.
                return
        pace.checkpoint = lambda: self._checkpoint(job)
        try:
            job.future.set_result(job.work())
        except BaseException as error:
            job.future.set_exception(error)
        finally:
            del pace.checkpoint
            with self._lock:
                if job is self._running:
                    self._end_turn(job)
                self._jobs.remove(job.agent, job.caller, job)
                if job is self._running:
                    self._run_next()
