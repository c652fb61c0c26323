"""The pacing of an upstream's calls and of the sidecar's own, on a clock that the test owns."""

import asyncio
import selectors
from types import SimpleNamespace

import pytest

from proxy.upstream import client, pacing
from proxy.upstream.client import Client, UpstreamError
from proxy.upstream.pacing import Pacer


class Clock(selectors.SelectSelector):
    """Jumps to the next timer where a real selector would sleep."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "the test waits for something that will never happen"
        self.now += timeout + 1e-7
        return []


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def run(clock, monkeypatch):
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=loop.time))
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        yield runner.run


def queued(pacer, clock, *delays):
    """Starts a call for each delay. Each task returns the time at which its call was released."""

    async def call(delay):
        await pacer.wait_for_turn(delay)
        return clock.now

    return [asyncio.create_task(call(each)) for each in delays]


@pytest.mark.parametrize(
    ("per_second", "delays", "released"),
    [
        pytest.param(5, [0.2, 0.4, 0.6], [0.2, 0.4, 0.6], id="a burst"),
        pytest.param(5, [0.1, 0.25, 0.55], [0.1, 0.3, 0.5], id="the limiter evens out the estimates"),
        pytest.param(5, [0.2, 0.6, 0.8], [0.2, 0.6, 0.8], id="another sidecar has the second turn"),
        pytest.param(1 / 3600, [7000, 10600], [7000, 10600], id="turns were taken before a restart"),
        pytest.param(2000, [n / 2000 for n in range(1, 999)], [n / 2000 for n in range(1, 999)], id="fast"),
    ],
)
def test_calls_are_released_at_the_rate(run, clock, per_second, delays, released):
    async def scenario():
        return await asyncio.gather(*queued(Pacer(per_second), clock, *delays))

    assert run(scenario()) == pytest.approx(released, abs=0.002)


def test_the_turn_of_a_caller_that_leaves_is_not_given_to_another(run, clock):
    async def scenario():
        first, second = queued(Pacer(1), clock, 1, 2)
        await asyncio.sleep(0.5)
        first.cancel()
        return await second

    assert run(scenario()) == pytest.approx(2, abs=0.002)


def test_a_stalled_loop_does_not_lengthen_the_wait_of_later_calls(run, clock):
    async def scenario():
        calls = queued(Pacer(1), clock, 1, 2, 3, 4)
        await asyncio.sleep(0.5)
        clock.now += 2
        return await asyncio.gather(*calls)

    assert run(scenario()) == pytest.approx([2.5, 2.5, 3, 4], abs=0.002)


def test_the_sidecars_own_requests_are_paced_for_each_url_and_wait_within_a_bound(run, clock, monkeypatch):
    monkeypatch.setattr(client, "FETCHES_PER_SECOND", 1)

    async def refuse(*_):
        raise UpstreamError("is a mock")

    async def outcome(own, path):
        with pytest.raises(OSError, match="server") as raised:
            await own.fetch(f"http://127.0.0.1/{path}")
        return round(clock.now), "is a mock" in str(raised.value)

    async def scenario():
        own = Client()
        monkeypatch.setattr(own, "connect", refuse)
        others = [outcome(own, "keys")]
        outcomes = await asyncio.gather(*(outcome(own, "hook") for _ in range(13)), *others)
        await own.close()
        return outcomes

    outcomes = run(scenario())
    assert outcomes[:10] == [(second, True) for second in range(10)]
    assert outcomes[11:] == [(10, False), (10, False), (0, True)]
