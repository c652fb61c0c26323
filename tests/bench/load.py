"""One round of load on one subject."""

import asyncio
import http.client
import itertools
import json
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import aiohttp

from tests.bench.mock_model import EVENTS, FIRST_TOKEN
from tests.bench.rig import KEY, USERS

_SERIALS = itertools.count(0, 1_000_000)
_CALLERS = 4
_STREAMS_EACH = 2


def requests(subject, body_file, seconds, connections, users=USERS):
    """Returns wrk's figures, with the CPU per request in µs. With no `users`, each request has a new one."""
    before, script = subject.server.cpu_seconds(), Path(__file__).with_name("load.lua")
    wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, subject.url]
    output = subprocess.run(
        [*wrk, "--", body_file, str(users), str(next(_SERIALS))], capture_output=True, check=True
    ).stdout
    result = json.loads(output.splitlines()[-1])
    if result["errors"] or not result["requests"]:
        sys.exit(f"{subject.name} failed under load: {result}")
    return result | {"cpu": (subject.server.cpu_seconds() - before) / result["requests"] * 1e6}


def python_calls(subject, body, counter):
    """Returns the number of Python calls that a server makes for one request, which no load can change.

    Each user sends two requests, one at a time, and the first only fills the caches. The median leaves out
    the periodic work that falls into some requests.
    """
    counts = []
    with closing(http.client.HTTPConnection(subject.server.url.removeprefix("http://"))) as connection:
        for number in range(2 * USERS):
            headers = KEY | {"Content-Type": "application/json", "X-Sidegate-User": f"u{number % USERS + 1}"}
            counts.append(_at_rest(counter))
            connection.request("POST", subject.path, body, headers)
            with connection.getresponse() as response:
                if (received := response.read()) and response.status != 200:
                    sys.exit(f"{subject.name} failed while its calls were counted: {received}")
    return statistics.median_low(after - before for before, after in itertools.pairwise(counts[USERS:]))


def _at_rest(counter):
    """Returns the count once it stands still, because a request's work goes on after its response."""
    before = None
    while before != (before := counter[0]):
        time.sleep(0.001)
    return before


def streams(subject, body):
    """Returns the CPU per event in µs, and the median time to the first token in ms."""
    before = subject.server.cpu_seconds()
    waits = asyncio.run(_all_streams(subject, body))
    cpu = (subject.server.cpu_seconds() - before) / len(waits) / EVENTS
    return {"requests": len(waits), "cpu": cpu * 1e6, "first_token": statistics.median(waits) * 1e3}


async def _all_streams(subject, body):
    async def caller(number):
        await asyncio.sleep(number * 0.05)  # So that no first token waits for another.
        return [await _time_to_first_token(session, subject, body) for _ in range(_STREAMS_EACH)]

    async with aiohttp.ClientSession(headers=KEY | {"X-Sidegate-User": "u1"}) as session:
        return [wait for waits in await asyncio.gather(*map(caller, range(_CALLERS))) for wait in waits]


async def _time_to_first_token(session, subject, body):
    began, wait, chunks = time.monotonic(), None, []
    async with session.post(subject.url, data=body) as response:
        async for chunk in response.content.iter_any():
            if wait is None and FIRST_TOKEN.encode() in chunk:
                wait = time.monotonic() - began
            chunks.append(chunk)
    received = b"".join(chunks)
    is_whole = b"[DONE]" in received or b"message_stop" in received
    if wait is None or not is_whole or (b"***" in received) != subject.name.startswith("Sidegate"):
        sys.exit(f"{subject.name} gave a wrong stream: {received[-300:]}")
    return wait
