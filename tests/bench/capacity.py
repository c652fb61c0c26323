"""Measures the sidecar at rest, and with many streams open at once."""

import asyncio
import resource
import statistics
import time
from contextlib import ExitStack
from unittest.mock import patch

import aiohttp

from tests.bench.mock_model import FIRST_TOKEN
from tests.bench.rig import KEY, QUOTAS, USERS, chat_request, meets

STREAMS, STARTS = 2000, 5
_SETTLES_IN = 2


def capacity(rig, options):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    upstream = rig.mock_model()
    print(f"\n| Users in the configuration | Ready after | Idle |\n{'|---' * 3}|")
    ready, idle = _at_rest(rig, upstream, 10)
    _at_rest(rig, upstream, USERS)
    server = rig.sidegate(upstream, upstreams={"plain": {"url": f"{upstream.url}/slow"}}, **QUOTAS)
    whole, peak = asyncio.run(_hold_open(server.url, upstream.url)), server.peak_megabytes()
    print(f"\nOf {STREAMS:,} streams that were open at once, {whole:,} ended whole, in {peak:.0f} MB.")
    targets = {"seconds to ready": (ready, 2), "MB when idle": (idle, 90)}
    return [], meets(targets | {"MB with the streams": (peak, 250), "streams dropped": (STREAMS - whole, 0)})


def _at_rest(rig, upstream, users):
    starts = []
    for _ in range(STARTS):
        with ExitStack() as stack, patch("tests.bench.rig.USERS", users):
            server = rig.on(stack).sidegate(upstream, **QUOTAS)
            time.sleep(_SETTLES_IN)
            starts.append((server.seconds_to_ready, server.megabytes()))
    ready, idle = map(statistics.median, zip(*starts, strict=True))
    print(f"| {users:,} | {ready:.1f} s | {idle:.0f} MB |", flush=True)
    return ready, idle


async def _hold_open(url, upstream):
    """Returns how many streams ended whole. No stream goes on until all have had their first token."""

    async def open_one(number):
        async with opening:
            headers = KEY | {"X-Sidegate-User": f"u{number % USERS + 1}"}
            response = await session.post(f"{url}/plain/chat/completions", data=body, headers=headers)
            await response.content.readuntil(FIRST_TOKEN.encode())
            return response

    body, opening = chat_request(max_tokens=1000, stream=True), asyncio.Semaphore(100)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        responses = await asyncio.gather(*map(open_one, range(STREAMS)))
        (await session.post(f"{upstream}/go", data=b"{}")).release()
        rests = await asyncio.gather(*(each.content.read() for each in responses), return_exceptions=True)
    return sum(isinstance(each, bytes) and b"***" in each and b"[DONE]" in each for each in rests)
