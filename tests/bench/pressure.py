"""Measures what a flood, aborted calls and endless new users do to the sidecar and its other callers."""

import asyncio
import json
import statistics
import subprocess
import sys
import urllib.request
from collections import Counter
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from proxy.storage.redis.clients import MAX_CONNECTIONS
from tests.bench import flood, load
from tests.bench.rig import AGENT, CHAT, Subject, chat_request, meets
from tests.support.programs import ROOT, eventually

FLOOD_LIMIT = 20
ABORTS = 10_000
USERS = 100_000
PER_USER = {
    "limits": [{"per": ["user"], "requests": "1000000/day", "tokens": "1000000000/day", "concurrent": 1000}],
    "budgets": [{"per": ["user"], "daily": 1000}],
}
_AT_ONCE = 100
_GAUGES = {
    "Slots": "sidegate_bulkhead_active",
    "Queued": "sidegate_queue_depth",
    "Reservations": "sidegate_reservations",
    "Sockets and files": "process_open_fds",
    "Tasks": "sidegate_tasks",
}


def with_hanging_upstreams(rig, upstream, **sections):
    hanging = f"{rig.mock_model().url}/hang"
    return rig.sidegate(
        upstream,
        upstreams={"hanging": {"kind": "openai", "url": hanging}, "stuck": {"kind": "http", "url": hanging}},
        tools={"stuck.look_up": {"upstream": "stuck", "request": "POST /look_up", "permission": "read_only"}},
        **sections,
    )


@contextmanager
def flooded(server, seen):
    command = [
        sys.executable,
        "-m",
        "tests.bench.flood",
        server.url.rpartition(":")[2],
        str(10 * FLOOD_LIMIT),
    ]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        seen.update(json.loads(process.communicate()[0]))
    eventually(lambda: not gauges(server)["Slots"])


def isolation(rig, options):
    grants = {"key": flood.KEY, "models": ["*"], "tools": ["*"]}
    limit = {"per": ["agent"], "only": {"agent": "flooding"}, "requests": f"{FLOOD_LIMIT}/s"}
    server = with_hanging_upstreams(rig, rig.nginx(), agents={"flooding": grants}, limits=[limit])
    file, seen, worst, subjects = rig.folder / "request.json", Counter(), 0, []
    file.write_bytes(chat_request().ljust(1024))
    print(
        "\n| Beside a flood | p99, quiet | p99, flooded | Ratio (range) | Calls, all successful |\n"
        + "|---" * 5
        + "|"
    )
    for callers in sorted({1, options.connections}):
        quiet, loud = Subject("quiet", server, CHAT), Subject("flooded", server, CHAT)
        load.requests(quiet, file, 1, callers)
        for _ in range(max(1, options.rounds // 3)):
            quiet.rounds.append(load.requests(quiet, file, 3 * options.seconds, callers))
            with flooded(server, seen):
                loud.rounds.append(load.requests(loud, file, 3 * options.seconds, callers))
        ratios, calls = loud.ratios(quiet, "p99"), sum(each["requests"] for each in loud.rounds)
        times = " | ".join(f"{each.median('p99') / 1000:.1f} ms" for each in (quiet, loud))
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {callers} at a time | {times} | {ratio} | {calls:,} |", flush=True)
        worst, subjects = max(worst, statistics.median(ratios)), [*subjects, quiet, loud]
    hung = seen["sent"] - seen["429"]
    rate = seen["sent"] / seen["seconds"]
    print(f"\nThe flood sent {rate:.0f} calls a second: {seen['429']} got 429, and {hung} hung.")
    if set(seen) != {"sent", "seconds", "429"} or rate < 9.5 * FLOOD_LIMIT:
        sys.exit(f"the flood is not what it should be: {seen}")
    return subjects, meets({"p99 ratio beside a flood": (worst, 2.0)})


def gauges(server):
    text = urllib.request.urlopen(f"{server.admin_url}/metrics").read().decode()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    values = {
        title: int(sum(each.value for each in samples if each.name == name))
        for title, name in _GAUGES.items()
    }
    abandoned = (each.value for each in samples if each.labels.get("outcome") in ("abandoned", "unknown"))
    return Counter(values, abandoned=int(sum(abandoned)))


async def abort_calls(server, count):
    """Aborts calls in a stream, before a response, at a tool, during the upload, and while queued."""
    key, stream = AGENT["key"], chat_request(max_tokens=100, stream=True)
    requests = [
        flood.request("/hanging/chat/completions", stream, key),
        flood.request("/hanging/chat/completions", chat_request(), key),
        flood.request("/tools/stuck.look_up", b"{}", key),
        flood.request("/hanging/chat/completions", chat_request(), key)[:-10],
    ]

    async def abort(number):
        _, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
        writer.write(requests[number % len(requests)])
        return writer

    def is_all_in():
        now = gauges(server)
        return now["Slots"] + now["Queued"] == _AT_ONCE

    for _ in range(count // _AT_ONCE):
        writers = [await abort(number) for number in range(_AT_ONCE)]
        eventually(is_all_in)
        for number, writer in enumerate(writers):
            writer.close() if number % 3 else writer.transport.abort()
        await asyncio.sleep(0.01)
        eventually(lambda: not gauges(server)["Slots"])
    eventually(lambda: not gauges(server)["Reservations"])  # Some calls wait a moment for their usage.


def at_rest(server, redis):
    """Returns each gauge's lowest of 20 readings, since maintenance also takes a task now and then."""
    readings = [gauges(server) for _ in range(20)]
    lowest = {title: min(each[title] for each in readings) for title in _GAUGES}
    # Connections to Redis are a pool, which grows to its bound and stays.
    pooled = sum(each["cmd"].startswith("eval") for each in redis.client.client_list())
    if pooled > 2 * MAX_CONNECTIONS:
        sys.exit(f"{pooled} connections to Redis are open")
    return lowest | {"Sockets and files": lowest["Sockets and files"] - pooled}


def aborts(rig, options):
    redis, upstream, left = rig.redis(), rig.nginx(), 0
    print(f"\n| {ABORTS:,} aborted calls: before, after | {' | '.join(_GAUGES)} |\n" + "|---" * 6 + "|")
    for name, state in (("Embedded", {}), ("Redis", {"redis": redis.url})):
        bulkhead = {"bulkhead": {"concurrent": 80, "queue": 20, "wait": "1m"}, "tools": ["*"]}
        server = with_hanging_upstreams(rig, upstream, state=state, agents={"bench": bulkhead}, **PER_USER)
        asyncio.run(abort_calls(server, 5 * _AT_ONCE))  # The sidecar opens its files on first use.
        before, counted = at_rest(server, redis), gauges(server)["abandoned"]
        asyncio.run(abort_calls(server, ABORTS))
        after = at_rest(server, redis)
        print(f"| {name} | {' | '.join(f'{before[each]}, {after[each]}' for each in _GAUGES)} |", flush=True)
        left += sum(max(0, after[each] - before[each]) for each in _GAUGES)
        if gauges(server)["abandoned"] - counted != ABORTS:
            sys.exit("not every call was recorded as abandoned")
    leases = len(redis.client.keys("*:leases:*"))
    return [], meets({"left behind": (left, 0), "leases left in Redis": (leases, 0)})


def users(rig, options):
    limits = [PER_USER["limits"][0] | {"requests": "10/day", "tokens": "10000/day"}]
    # So many accounts would slow the later workloads' writes of spend.
    apart = {"state": {"dir": "many-users"}, "audit": {"dir": ".sidegate/audit"}}
    subject = Subject("new users", rig.sidegate(rig.nginx(), **PER_USER | apart | {"limits": limits}), CHAT)
    file, served, resident = rig.folder / "request.json", 0, []
    file.write_bytes(chat_request())
    print("\n| Distinct users | Peak resident |\n|---|---|")
    for milestone in (USERS // 100, USERS, 2 * USERS, 3 * USERS):
        while served < milestone:
            subject.rounds.append(load.requests(subject, file, 2, options.connections, users=0))
            served += subject.rounds[-1]["requests"]
        resident.append(subject.server.peak_megabytes())
        print(f"| {served:,} | {resident[-1]:.0f} MB |", flush=True)
    # The second 100,000 are left out: when a full table's keys first change, Python doubles its slots.
    share = (resident[3] - resident[2]) / (resident[1] - resident[0])
    return [subject], meets({"growth over the third 100,000, as a share of the first's": (share, 0.2)})
