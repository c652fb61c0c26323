"""Measures how fast text is scanned, and what a large prompt does to the streams beside it."""

import asyncio
import itertools
import random
import re
import statistics
import sys
import time
from pydoc_data.topics import topics

import aiohttp

from proxy.detection import folding, linear, numbers, tokens
from proxy.detection.kinds import KINDS
from proxy.detection.scan_result import ScanResult
from proxy.detection.scanner import Scanner
from tests.bench.rig import CHAT, KEY, chat_request, meets
from tests.corpus import sentences

SIZE = 400_000
_CHINESE = (
    "仓库每天上午9点开始拣货，下午3点前付款的订单当天发出。遇到节假日，发货会顺延1至2天，我们会提前在首页说明。"
    "如果包裹在运输途中受损，请先拍照，再在7天内提交售后申请；审核通过后，退款按原支付方式退回（约需3个工作日）。"
    "2026年第三季度的平均送达时间是2.4天，比去年同期缩短了12%。大件商品由专人配送，师傅上门前会与您确认时间。\n"
)
_ORDINARY = ("English prose", "Chinese prose")


def _texts():
    digits = random.Random(1)
    return {
        "English prose": "\n".join(topics.values()),
        "Chinese prose": _CHINESE,
        "A value or a look-alike in every sentence": "\n".join(each.text for each in sentences.generate()),
        "One run of digits": "".join(digits.choices("0123456789", k=SIZE)),
        "Digits in short groups": "".join(digits.choices("0123456789 -", k=SIZE)),
    }


def _of_size(text, size):
    raw = text.encode()
    return (raw * (size // len(raw) + 1))[:size].decode(errors="ignore")


def _seconds(work, text):
    began = time.process_time()
    work(text)
    return time.process_time() - began


def scanning(rig, options):
    scanner = Scanner()
    # The pattern for labelled numbers is left out, since `re` would take quadratic time on it.
    hints = [folding.DISGUISE, *numbers.UNLABELLED_HINTS, *(each.hint for each in tokens.DETECTORS)]
    with_re = re.compile(linear.any_of(hints), re.ASCII).findall

    def screened(text):
        ScanResult(scanner).read(text, screens=True)

    heads = ["Text", "Every kind", "With screening", "`re`", "Times `re`", "Time at ten times the size"]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    shortfall, growth = 0, 0
    for name, source in _texts().items():
        text, tenfold = _of_size(source, SIZE), _of_size(source, 10 * SIZE)
        turns = [(scanner.spans, text), (screened, text), (with_re, text), (scanner.spans, tenfold)]
        _, *rounds = (
            list(itertools.starmap(_seconds, turns)) for _ in range(1 + max(1, options.rounds // 4))
        )
        speeds = [SIZE / 1e6 / statistics.median(each[column] for each in rounds) for column in range(3)]
        lead, longer = (statistics.median(each[column] / each[0] for each in rounds) for column in (2, 3))
        cells = [name, *(f"{each:.1f} MB/s" for each in speeds), f"{lead:.1f}", f"{longer:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        growth = max(growth, longer)
        if name in _ORDINARY:
            shortfall = max(shortfall, min(100 / speeds[0], 25 / lead))
    targets = {
        "time for prose, over that at 100 MB/s or at 25 times `re`": (shortfall, 1),
        "time at ten times the size": (growth, 13),
    }
    return [], meets(targets)


def neighbours(rig, options):
    server = rig.sidegate(rig.mock_model(), redaction={"to_upstream": list(KINDS)})
    heads = [
        "Beside a 4 MB prompt of",
        "The prompt takes",
        "Longest pause, quiet",
        "Longest pause, beside it",
    ]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    worst = 0
    for name, source in _texts().items():
        body = chat_request(1, _of_size(source, 10 * SIZE), max_tokens=1000).replace(b"assistant", b"user")
        _, *rounds = (
            asyncio.run(_pauses(server.url + CHAT, body)) for _ in range(1 + max(1, options.rounds // 7))
        )
        medians = [statistics.median(column) * 1e3 for column in zip(*rounds, strict=True)]
        print(f"| {name} | {' | '.join(f'{each:,.0f} ms' for each in medians)} |", flush=True)
        worst = max(worst, medians[-1])
    return [], meets({"longest pause of a stream, in ms": (worst, 100)})


async def longest_pause(session, url, is_over):
    """Returns the longest gap between chunks, in seconds, of streams that follow each other."""
    longest = 0
    while True:
        last = time.monotonic()
        async with session.post(url, data=chat_request(max_tokens=1000, stream=True)) as response:
            response.raise_for_status()
            async for _ in response.content.iter_any():
                longest, last = max(longest, time.monotonic() - last), time.monotonic()
        if is_over():
            return longest


async def _pauses(url, large):
    async def send_large():
        began = time.monotonic()
        async with session.post(url, data=_in_pieces(large)) as response:
            if response.status != 200:
                sys.exit(f"the large prompt was refused: {await response.text()}")
        return time.monotonic() - began

    async with aiohttp.ClientSession(headers=KEY | {"X-Sidegate-User": "u1"}) as session:
        quiet = await longest_pause(session, url, lambda: True)
        sending = asyncio.create_task(send_large())
        beside = await longest_pause(session, url, sending.done)
        return await sending, quiet, beside


async def _in_pieces(body):
    """Yields the body in pieces, so that the sender's loop, which also times the stream, does not pause."""
    for start in range(0, len(body), 65536):
        yield body[start : start + 65536]
