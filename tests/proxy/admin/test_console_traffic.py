"""The charts' figures, from files that grow, rotate and outgrow what is read at a time."""

import gzip

import pytest

from proxy.admin.reading import tail, traffic
from proxy.audit import times
from tests.support.console import call_line


def append(folder, text, number=1):
    with (folder / f"0000000a-{number:06d}.jsonl").open("a") as file:
        file.write(text)


def totals(folder):
    return traffic.totals(folder, "1h", None, None)


def test_each_call_counts_once_as_the_log_grows_and_rotates(tmp_path):
    line = call_line(times.bound("5m"))
    append(tmp_path, call_line(times.bound("2h")) * 500 + line * 3 + line[:40])
    assert totals(tmp_path)["total"]["calls"] == 3
    append(tmp_path, line[40:] + '{"event":"call" and damage\n' + line.replace('"call"', '"sending"'))
    append(tmp_path, line * 2, number=2)
    assert [totals(tmp_path)["total"]["calls"] for _ in range(2)] == [6, 6]
    assert not totals(tmp_path)["is_sampled"]


def test_latency_leaves_out_refusals_and_is_within_a_twentieth(tmp_path):
    now = times.bound("5m")
    append(tmp_path, "".join(call_line(now, duration_ms=taken) for taken in range(1, 1001)))
    append(tmp_path, call_line(now, outcome="refused", code="BUSY", duration_ms=0.2) * 1000)
    total = totals(tmp_path)["total"]
    assert (total["p50_ms"], total["p95_ms"]) == pytest.approx((500, 950), rel=0.05)


def test_a_large_log_is_sampled_evenly_and_says_so(tmp_path):
    short = call_line(times.bound("40m"), agent="early")
    long = call_line(times.bound("10m"), agent="late", prompt="x" * 20_000)
    append(tmp_path, short * 50_000 + long * 2000)
    since = times.bound("1h")
    assert sum(len(line) for line, _ in tail.Tail(tmp_path).lines(since, 0)) < 1.1 * tail.MAX_BYTES
    found = totals(tmp_path)
    assert found["is_sampled"]
    assert [each["calls"] for each in found["agents"]] == pytest.approx([50_000, 2000], rel=0.1)


def test_what_is_compressed_is_said_to_be_missing(tmp_path):
    (tmp_path / "0000000a-000001.jsonl.gz").write_bytes(gzip.compress(call_line(times.bound("5m")).encode()))
    assert totals(tmp_path)["is_partial"]


def test_products_are_bounded(tmp_path):
    append(tmp_path, "".join(call_line(times.bound("5m"), agent=f"agent-{number}") for number in range(150)))
    agents = {each["agent"]: each["calls"] for each in totals(tmp_path)["agents"]}
    assert (len(agents), agents[traffic.OTHER]) == (traffic.MAX_AGENTS + 1, 50)
