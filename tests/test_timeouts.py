"""The suite's time limit ends a test that waits in an event loop."""

import asyncio
import signal

import pytest
import uvloop

from tests.support.timeouts import TimedOut


@pytest.mark.timeout(60, method="signal")
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_the_alarm_ends_a_loop_and_says_where_its_tasks_wait(run):
    async def stuck():
        asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGALRM)
        await asyncio.sleep(5)

    with pytest.raises(TimedOut, match="in stuck"):
        run(stuck())
