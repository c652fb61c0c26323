"""Measures how fast numbers are scanned, and what one caller's numbers do to another caller's calls."""

import asyncio
import base64
import io
import json
import random
import statistics
import time
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
from aiohttp import web

from proxy.detection.scan_result import ScanResult
from proxy.detection.scanner import Scanner
from tests.bench.rig import CHAT, KEY, Server, chat_request, meets
from tests.corpus import numeric
from tests.support.model_responses import Reply, chat_body, chat_events
from tests.support.programs import free_port

MEGABYTE = 1_000_000
_TABLES = (
    "CSV of integers",
    "CSV of integers of up to 13 digits",
    "Matrix of 4-digit integers",
    "Random digits, spaces and hyphens",
)
_RESPONSES = (*_TABLES, "JSON array of floats", "CSV with 16-digit ids")


def _print_heads(*heads):
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")


def _rounds(options):
    return range(max(1, options.rounds // 4))


def digits(rig, options):
    """Scans a new text in each round. "As a prompt" also screens it, and reads JSON value by value."""
    scanner, targets = Scanner(), {}

    def speed(work, text):
        began = time.process_time()
        work(text)
        return len(text.encode()) / MEGABYTE / (time.process_time() - began)

    _print_heads("1 MB of", "Every kind", "As a prompt", "Values found")
    for shape in numeric.SHAPES:
        first, *texts = (numeric.generate(shape, MEGABYTE, seed) for seed in (-1, *_rounds(options)))
        found = len(scanner.spans(first))
        plain, prompt = (
            statistics.median(speed(work, text) for text in texts)
            for work in (scanner.spans, partial(ScanResult(scanner).read, screens=True))
        )
        print(f"| {shape} | {plain:.1f} MB/s | {prompt:.1f} MB/s | {found:,} |", flush=True)
        targets[f"ms for 1 MB, {shape}"] = (1000 / min(plain, prompt), 50)
    return [], meets(targets)


async def _timed_call(session, server, user, body):
    """Returns the milliseconds that one call takes."""
    began, headers = time.monotonic(), KEY | {"X-Sidegate-User": user}
    async with session.post(server.url + CHAT, data=io.BytesIO(body), headers=headers) as response:
        response.raise_for_status()
        await response.read()
    return (time.monotonic() - began) * 1000


async def _alone_and_beside(server, body, large_bodies):
    """Returns the median time of a call alone, its longest beside another user's calls, and theirs."""
    async with aiohttp.ClientSession() as session:
        call = partial(_timed_call, session, server)
        alone = statistics.median([await call("u1", body) for _ in range(9)])
        large, beside = asyncio.gather(*(call("u2", each) for each in large_bodies)), []
        while not large.done():
            beside.append(await call("u1", body))
        return alone, max(beside), max(await large)


def _medians(rounds):
    """Returns each column's median, without the first round, which only warms up."""
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def _user_request(content):
    return json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": content}]}).encode()


def photo(rig, options):
    server, worst = rig.sidegate(rig.mock_model()), 0
    url = f"data:image/jpeg;base64,{base64.b64encode(random.Random(0).randbytes(400_000)).decode()}"
    words = {"type": "text", "text": "What is in this photo?"}
    body = _user_request([words, {"type": "image_url", "image_url": {"url": url}}])
    _print_heads(
        "A 400 KB photo beside two 1 MB prompts of", "Alone", "At worst", "Ratio", "The prompts take"
    )
    for shape in _TABLES:
        tables = [_user_request(numeric.generate(shape, MEGABYTE, seed)) for seed in range(2)]
        alone, beside, large = _medians(
            [asyncio.run(_alone_and_beside(server, body, tables)) for _ in (-1, *_rounds(options))]
        )
        print(f"| {shape} | {alone:.1f} ms | {beside:.1f} ms | {beside / alone:.1f} | {large:,.0f} ms |")
        worst = max(worst, beside / alone)
    return [], meets({"a photo's time beside two tables, over its time alone": (worst, 20)})


@asynccontextmanager
async def _provider(port, text):
    """Serves a model that gives `text` when it is asked for numbers. A stream has it in one event."""
    reply = Reply([text])
    brief, whole, events = (
        chat_body(Reply(["Hello."])),
        chat_body(reply),
        b"".join(chat_events(reply, with_usage=True)),
    )

    async def respond(request):
        asked = await request.read()
        if b'"stream"' in asked:
            return web.Response(body=events, content_type="text/event-stream")
        return web.Response(body=whole if b"numbers" in asked else brief, content_type="application/json")

    await (runner := web.ServerRunner(web.Server(respond))).setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield
    finally:
        await runner.cleanup()


def numeric_answer(rig, options):
    port, worst = free_port(), 0
    server = rig.sidegate(Server(f"http://127.0.0.1:{port}", 0))

    async def measure(text, large):
        async with _provider(port, text):
            return [await _alone_and_beside(server, chat_request(), [large]) for _ in (-1, *_rounds(options))]

    _print_heads(
        "A small call beside a 300 KB response of", "Sent", "Alone", "At worst", "The response takes"
    )
    for shape in _RESPONSES:
        for sent, members in (("whole", {}), ("as one event", {"stream": True})):
            large = chat_request(2, "Give me the numbers.", **members)
            alone, beside, taken = _medians(asyncio.run(measure(numeric.generate(shape, 300_000), large)))
            print(f"| {shape} | {sent} | {alone:.1f} ms | {beside:.1f} ms | {taken:,.0f} ms |", flush=True)
            worst = max(worst, beside)
    return [], meets({"longest call beside a response of numbers, in ms": (worst, 50)})
