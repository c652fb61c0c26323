"""Measures how long calls pause while their spend is written to SQLite."""

import http.client
import itertools
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager, nullcontext

from tests.bench.rig import CHAT, KEY, chat_request, meets

SECONDS = 5
BUSY_FOR = 0.2
"""Seconds for which the file takes no write, twice a second. This simulates a slow disk."""
_EARLIER_ACCOUNTS = 200_000
_SERIALS = itertools.count()


def _latencies(server, seconds):
    """Returns the milliseconds of each of one caller's calls. Each names a new task, so each adds a row."""
    body, latencies, end = chat_request(max_tokens=100), [], time.monotonic() + seconds
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)) as connection:
        while (began := time.monotonic()) < end:
            headers = KEY | {"X-Sidegate-User": "u1", "X-Sidegate-Task": f"task-{next(_SERIALS)}"}
            connection.request("POST", CHAT, body, headers)
            response = connection.getresponse()
            if (received := response.read()) and response.status != 200:
                sys.exit(f"a call failed: {received}")
            latencies.append((time.monotonic() - began) * 1000)
    return sorted(latencies)


@contextmanager
def _kept_busy(file):
    is_over = threading.Event()

    def hold_the_write_lock():
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            while not is_over.wait(0.5 - BUSY_FOR):
                other.execute("BEGIN IMMEDIATE")
                time.sleep(BUSY_FOR)
                other.execute("ROLLBACK")

    holder = threading.Thread(target=hold_the_write_lock)
    holder.start()
    try:
        yield
    finally:
        is_over.set()
        holder.join()


def _fill(file):
    with closing(sqlite3.connect(file)) as other, other:
        keys = ((f"2999-01:{number:024x}",) for number in range(_EARLIER_ACCOUNTS))
        other.executemany("INSERT INTO accounts VALUES (?, 0, 1)", keys)


def spend(rig, options):
    apart = {"state": {"dir": "spend"}, "audit": {"dir": ".sidegate/audit"}}
    server = rig.sidegate(rig.mock_model(), budgets=[{"per": ["user"], "daily": 100_000}], **apart)
    file, pauses = rig.folder / "spend/spend.db", {}
    _latencies(server, 1)  # The first calls load the prices and make the file.
    time.sleep(2)  # Their spend is written before the file is locked for long.
    _fill(file)
    print("\n| spend.db | Calls | Median | Longest | Over 20 ms |\n" + "|---" * 5 + "|")
    for name, condition in (("free", nullcontext()), ("busy", _kept_busy(file))):
        with condition:
            times = _latencies(server, SECONDS)
        slow = sum(each > 20 for each in times)
        print(f"| {name} | {len(times):,} | {times[len(times) // 2]:.1f} ms | {times[-1]:.1f} ms | {slow} |")
        pauses[f"longest call in ms, file {name}"] = (times[-1], 50)
    return [], meets(pauses)
