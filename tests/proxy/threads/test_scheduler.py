"""Long scans take turns by agent and caller, and end when their caller leaves."""

import asyncio
import threading
from concurrent.futures import CancelledError
from functools import partial
from itertools import groupby

import pytest

from proxy.detection.pacing import pace
from proxy.threads import offload, scheduler
from proxy.threads.scheduler import JOBS_AT_ONCE, OVERDUE_AFTER, TIME_SLICE, Job, Scheduler
from tests.support.upstream import TIMEOUT

LARGE = offload.IN_A_THREAD_FROM


class Rig:
    """A scheduler whose clock moves only with its jobs' steps, and which runs none before `finish`."""

    def __init__(self):
        self.now, self.steps, self.jobs = 0.0, [], []
        self.scheduler, self.go = Scheduler(lambda: self.now), threading.Event()
        self.scheduler.submit(Job("first", None, lambda: self.go.wait(TIMEOUT)))

    def submit(self, agent, caller, name, steps):
        def work():
            for _ in range(steps):
                self.steps.append(name)
                self.now += 1.5 * TIME_SLICE
                pace.checkpoint()

        self.jobs.append(job := Job(agent, caller, work))
        self.scheduler.submit(job)
        return job

    def finish(self):
        self.go.set()
        for job in self.jobs:
            job.future.result(TIMEOUT)
        return "".join(self.steps)


def test_a_small_job_waits_one_slice_for_a_caller_however_many_jobs_that_one_has():
    rig = Rig()
    for _ in range(20):
        rig.submit("support", "ida", "T", 10)
    rig.submit("support", "max", "p", 2)
    assert rig.finish() == "TpTp" + "T" * 198


def test_an_agent_gets_no_more_time_for_having_more_users():
    rig = Rig()
    for user in "abc":
        rig.submit("crowded", user, user, 2)
    rig.submit("lone", "max", "-", 5)
    assert rig.finish() == "a-b-c-a-b-c"


def test_only_a_few_of_a_callers_jobs_keep_a_thread():
    rig = Rig()
    for name in "abcdefgh":
        rig.submit("support", "ida", name, 3)
    steps = rig.finish()
    assert set(steps[: 3 * JOBS_AT_ONCE]) == set("abcd")
    assert max(len(list(run)) for _, run in groupby(steps[: 3 * JOBS_AT_ONCE])) == 1


def test_work_without_checkpoints_does_not_keep_the_others_waiting():
    rig = Rig()
    job = rig.submit("support", "max", "p", 2)
    rig.scheduler.pass_over_an_overdue_job()
    assert not job.is_started
    rig.now += OVERDUE_AFTER
    rig.scheduler.pass_over_an_overdue_job()
    rig.now = -1000  # The job's turn lasts from here on.
    job.future.result(TIMEOUT)
    assert rig.finish() == "pp"


def test_a_job_that_is_cancelled_before_its_turn_never_runs():
    rig = Rig()
    rig.scheduler.cancel(cancelled := rig.submit("support", "ida", "T", 1))
    rig.jobs.clear()
    rig.submit("support", "ida", "p", 1)
    assert (rig.finish(), cancelled.future.cancelled()) == ("p", True)


def test_a_scan_has_stopped_by_the_time_that_its_cancelled_call_goes_on():
    started, endings = threading.Event(), []

    def endless():
        started.set()
        try:
            while True:
                pace.checkpoint()
        except CancelledError:
            endings.append("scan")
            raise

    async def hang_up():
        task = asyncio.create_task(offload.run_in_thread(LARGE, endless))
        await asyncio.to_thread(started.wait, TIMEOUT)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        endings.append("call")

    asyncio.run(hang_up())
    assert endings == ["scan", "call"]


def test_a_scan_stands_still_between_its_slices_until_the_loop_has_run(monkeypatch):
    monkeypatch.setattr(scheduler, "TIME_SLICE", 0)
    monkeypatch.setattr(offload, "TIME_SLICE", TIMEOUT)
    steps = []

    def scan(loop):
        for _ in range(50):
            steps.append("scan")
            loop.call_soon_threadsafe(steps.append, "loop")
            pace.checkpoint()

    async def main():
        await offload.run_in_thread(LARGE, partial(scan, asyncio.get_running_loop()))

    asyncio.run(main())
    assert steps == ["scan", "loop"] * 50


def test_a_coroutine_returns_to_the_loop_for_what_it_awaits():
    places = []

    def note(name):
        places.append((name, threading.current_thread() is threading.main_thread()))

    @offload.on_the_loop
    async def decide(is_refused):
        await asyncio.sleep(0.001)
        note("decide")
        if is_refused:
            raise PermissionError
        return "allowed"

    async def walk():
        note("mask")
        verdict = await decide(False)
        with pytest.raises(PermissionError):
            await decide(True)
        note("mask")
        offload.call_on_the_loop(note, "remember")
        return verdict

    async def main():
        return await offload.run_coroutine_in_thread(LARGE, walk())

    assert asyncio.run(main()) == "allowed"
    assert places == [
        ("mask", False),
        ("decide", True),
        ("decide", True),
        ("mask", False),
        ("remember", True),
    ]
