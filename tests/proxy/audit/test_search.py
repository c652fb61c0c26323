"""A search gives the same results, however the log is stored and whatever happens to it meanwhile."""

import fcntl
import gzip
import json
import math
import os
import random
import resource
import shutil
import time
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from proxy.audit import times
from proxy.audit.log import archive, chain, heads, origins, pieces, reader, segments
from proxy.audit.log.appender import AuditLog
from proxy.audit.log.verify import verify
from proxy.audit.query import report, search, trace
from proxy.audit.query.search import Query
from proxy.config.sections.audit import Audit

START = datetime(2027, 1, 4, tzinfo=UTC)
USERS = ["ann", "annie", "张伟", 'quo"te\\', "half\ud83d"]
ALL = math.inf


def at(second):
    return times.of_datetime(START + timedelta(seconds=second))


def write(folder, name, records, per_segment=400):
    """Writes a chain. `records` are pairs of a second and a record's members."""
    folder.mkdir(exist_ok=True)
    last = chain.ChainEntry()
    for number in range(0, len(records), per_segment):
        with segments.path_of(folder, name, number // per_segment + 1).open("wb") as file:
            for second, members in records[number : number + per_segment]:
                text = json.dumps(members, ensure_ascii="\ud83d" in str(members.get("user")))
                line, last = chain.seal(name, last, at(second), [text[1:-1].encode()])
                file.write(line)
    heads.path_of(folder, name).write_bytes(heads.content(name, last, None))


def tool_call(request_id, **members):
    usual = {"event": "call", "request_id": request_id, "kind": "tool", "name": "crm.get", "outcome": "ok"}
    return usual | members


def traffic(name, offset):
    """Returns calls that overlap, outlast blocks and segments, or never end, with the record of each."""
    chance, records, standing = random.Random(name), [], []
    for number in range(600):
        who = {"user": chance.choice(USERS), "agent": chance.choice("ab"), "name": f"crm.t{number % 3}"}
        ending = tool_call(f"req_{name}{number}", note="x" * chance.choice([0, 900]), **who)
        sending = {key: each for key, each in ending.items() if key != "outcome"} | {"event": "sending"}
        second, taken = 10 * number + offset, chance.choice([2, 2, 2, 302, 2502, None])
        records.append((second, sending))
        if taken:
            records.append((second + taken, ending | {"outcome": chance.choice(["ok", "failed"])}))
        standing.append(records[-1])
    records.insert(0, (offset - 2, {"event": "revision", "note": "y" * 300_000}))
    return sorted(records, key=lambda each: each[0]), standing


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, standing = tmp_path_factory.mktemp("log"), []
    for offset, name in enumerate(["aaaaaaaa", "bbbbbbbb"]):
        records, calls = traffic(name, offset)
        write(folder, name, records)
        standing += calls
    return folder, sorted(standing, key=lambda each: each[0])


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "log")


def plain(folder):
    pass


def indexed(folder):
    assert archive.archive(folder, 0).indexed == 6


def indexed_in_part(folder):
    whole = {path: path.read_bytes() for path in folder.glob("*.jsonl")}
    for share in (3, 2):
        for path, content in whole.items():
            path.write_bytes(content[: len(content) // share])
        indexed(folder)
    for path, content in whole.items():
        path.write_bytes(content)


def compressed(folder):
    assert archive.archive(folder, ALL).compressed == 6


def without_indexes(folder):
    compressed(folder)
    for path in folder.glob("*.index"):
        path.unlink()


def indexed_anew(folder):
    without_indexes(folder)
    indexed(folder)


def with_damaged_indexes(folder):
    compressed(folder)
    damages = [lambda _: b"", lambda each: each[:-9], lambda each: each[:-2000] + bytes(2000)]
    for path, damage in zip(sorted(folder.glob("*.index")), damages * 2, strict=True):
        path.write_bytes(damage(path.read_bytes()))


def with_exchanged_indexes(folder):
    indexed(folder)
    paths = sorted(folder.glob("*.index"))
    for path, content in zip(paths, [each.read_bytes() for each in reversed(paths)], strict=True):
        path.write_bytes(content)


def compressed_by_gzip(folder):
    for path in folder.glob("*.jsonl"):
        segments.compressed(path).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    indexed(folder)


FORMS = [plain, indexed, indexed_in_part, compressed, without_indexes, indexed_anew]
FORMS += [with_damaged_indexes, with_exchanged_indexes, compressed_by_gzip]


def brief(records):
    return [(each["request_id"], each["event"]) for each in records]


@pytest.mark.slow
@pytest.mark.parametrize("stored", FORMS)
def test_results_do_not_depend_on_how_the_log_is_stored(original, folder, stored):
    stored(folder)
    questions = [
        (Query(), lambda second, call: True),
        *((Query(user=user), lambda second, call, user=user: call["user"] == user) for user in USERS),
        (
            Query(agent="a", tool="crm.t1"),
            lambda second, call: (call["agent"], call["name"]) == ("a", "crm.t1"),
        ),
        (Query(outcome="failed"), lambda second, call: call.get("outcome") == "failed"),
        (Query(outcome="unknown"), lambda second, call: call["event"] == "sending"),
        (Query(since=at(1002), until=at(3002)), lambda second, call: 1002 <= second < 3002),
    ]
    for query, matches in questions:
        expected = brief(call for second, call in original[1] if matches(second, call))
        found = list(search.calls(folder, query))
        times_found = [each["time"] for each in found]
        assert expected
        assert times_found == sorted(times_found)
        assert brief(found) == expected
        assert brief(search.calls(folder, query, newest_first=True)) == expected[::-1]
    assert {each["request_id"] for each in search.of_request(folder, "req_aaaaaaaa30")} == {"req_aaaaaaaa30"}
    assert [each["chain"][0] for each in search.events(folder, ["revision"], newest_first=True)] == ["b", "a"]
    assert verify(folder).problems == []


@pytest.mark.parametrize("stored", [indexed, compressed])
def test_a_lookup_reads_only_the_blocks_that_the_index_names(folder, stored, monkeypatch):
    stored(folder)
    sizes, pread = [], os.pread
    monkeypatch.setattr(pieces.os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))
    assert search.of_request(folder, "req_aaaaaaaa300")
    assert 1 <= len([each for each in sizes if each > 100]) <= 2
    assert sum(sizes) < 3 * archive.BLOCK_SIZE


def test_compression_keeps_the_bytes_the_time_and_the_mode(folder):
    path = segments.path_of(folder, "aaaaaaaa", 1)
    content, tail, started = path.read_bytes(), reader.tail_of(path), reader.started_at(path)
    os.utime(path, (1000, 1000))
    path.chmod(0o640)
    assert archive.archive(folder, 2000).compressed == 1
    packed = segments.in_folder(folder)["aaaaaaaa"][1]
    assert (packed.name, path.exists()) == (f"{path.name}.gz", False)
    assert (packed.stat().st_mtime, packed.stat().st_mode & 0o777) == (1000, 0o640)
    assert gzip.decompress(packed.read_bytes()) == content
    assert (reader.tail_of(path), reader.started_at(path)) == (tail, started)
    assert not archive.is_due(folder, 2000)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("stored", [plain, indexed])
def test_a_search_goes_on_while_its_segments_are_compressed(folder, stored, newest_first):
    stored(folder)
    expected = list(search.calls(folder, Query(), newest_first=newest_first))
    found = search.calls(folder, Query(), newest_first=newest_first)
    first = next(found)
    compressed(folder)
    assert [first, *found] == expected


def test_a_search_passes_over_what_expires_meanwhile_and_nothing_is_left_of_it(folder):
    indexed(folder)
    found, paths = search.calls(folder, Query()), segments.in_folder(folder)["aaaaaaaa"]
    next(found)
    compressed(folder)
    for path in paths.values():
        segments.delete(path)
    assert sum(each["chain"] == "bbbbbbbb" for each in found) == 600
    assert [path.name for path in folder.glob("aaaaaaaa*")] == ["aaaaaaaa.head"]


@pytest.mark.parametrize("compress_before", [0, ALL])
def test_a_segment_that_expires_while_it_is_archived_does_not_come_back(tmp_path, compress_before):
    write(tmp_path, "aaaaaaaa", traffic("a", 0)[0][:400])
    path = segments.path_of(tmp_path, "aaaaaaaa", 1)
    assert archive.archive(tmp_path, compress_before, lambda *_: segments.delete(path)).failures == []
    assert list(tmp_path.glob("aaaaaaaa-*")) == []


@pytest.mark.parametrize("stored", [compressed, without_indexes])
def test_a_damaged_frame_costs_its_own_records_and_verify_says_so(folder, stored):
    stored(folder)
    path, count = folder / "aaaaaaaa-000002.jsonl.gz", len(list(reader.records(folder)))
    content = path.read_bytes()
    path.write_bytes(content[:200] + bytes(50) + content[250:])
    assert count - 150 < len(list(reader.records(folder))) < count
    assert any(path.name in each for each in verify(folder).problems)


def test_a_chain_is_compressed_to_its_end_only_when_nobody_writes_it(tmp_path):
    with closing(AuditLog(tmp_path, Audit())) as log:
        log.append(b'"event":"call"')
        assert archive.archive(tmp_path, ALL).compressed == 0
    assert archive.archive(tmp_path, ALL).compressed == 1
    with closing(AuditLog(tmp_path, Audit())) as log:
        log.append(b'"event":"call"')
    checked = verify(tmp_path)
    assert (checked.chains, checked.records, checked.problems) == (1, 2, [])


def test_a_chain_that_is_taken_up_during_its_compression_loses_nothing(tmp_path):
    def restart(*_):
        with closing(AuditLog(tmp_path, Audit())) as log:
            log.append(b'"event":"call"')

    restart()
    assert archive.archive(tmp_path, ALL, restart).compressed == 0
    assert (len(list(reader.records(tmp_path))), list(tmp_path.glob("*.gz*"))) == (2, [])


def test_an_unfinished_record_and_a_chain_that_is_being_collected_stay_plain(tmp_path):
    for name in ("aaaaaaaa", "bbbbbbbb"):
        write(tmp_path, name, [(0, tool_call("req_1"))])
    with segments.path_of(tmp_path, "aaaaaaaa", 1).open("ab") as file:
        file.write(b'{"version":1,"cha')
    origins.write(tmp_path, "bbbbbbbb", origins.Origin(0, chain.ChainEntry(), at(0)), None)
    assert archive.archive(tmp_path, ALL).compressed == 0
    os.utime(segments.path_of(tmp_path, "bbbbbbbb", 1), (time.time() - 90_000,) * 2)
    assert archive.archive(tmp_path, ALL).compressed == 1


def test_the_next_pass_finishes_what_a_killed_archiver_left(folder):
    path, before = segments.path_of(folder, "aaaaaaaa", 1), list(reader.records(folder))
    segments.compressed(path).write_bytes(gzip.compress(path.read_bytes()))
    for name in ("aaaaaaaa-000002.jsonl.gz.draft", "cccccccc-000001.jsonl.index"):
        (folder / name).write_bytes(b"half")
    assert list(reader.records(folder)) == before
    compressed(folder)
    assert (list(reader.records(folder)), segments.leftovers(folder)) == (before, [])


def test_one_process_archives_a_folder_at_a_time(folder):
    with (folder / archive.LOCK).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert archive.archive(folder, ALL) == archive.ArchiveResult(is_taken=True)


def test_a_fleets_chains_are_merged_with_few_files_open_and_little_in_memory(tmp_path):
    for number in range(300):
        calls = [(10 * number + each, tool_call(f"req_{each}", note="x" * 15_000)) for each in (0, 15)]
        write(tmp_path, f"{number:08x}", calls)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, hard))  # noqa: PTH208
    tracemalloc.start()
    try:
        shown = []
        found = [each["time"] for each in search.calls(tmp_path, Query(), lambda *both: shown.append(both))]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert (len(found), found, shown) == (600, sorted(found), sorted(shown))
    assert peak < 3_000_000 < shown[-1][0] == shown[-1][1]


def test_a_long_number_keeps_its_digits_and_an_edited_record_hides_no_other(tmp_path):
    odd = tool_call("req_odd", user=["ann"], proposals=[7, {"action": 1, "reasons": "x"}], approvals=3)
    write(tmp_path, "aaaaaaaa", [(0, odd), (1, tool_call("req_1", user="ann", result=10**30 + 1))])
    archive.archive(tmp_path, ALL)
    assert [each["result"] for each in search.calls(tmp_path, Query(user="ann"))] == [10**30 + 1]


def test_a_trace_and_a_report_are_bounded(tmp_path, monkeypatch):
    calls = [tool_call(f"req_{n}", proposed_by="req_m", name=f"t{n}", outcome="failed") for n in range(30)]
    write(tmp_path, "aaaaaaaa", list(enumerate(calls)))
    monkeypatch.setattr(trace, "MAX_RECORDS", 10)
    monkeypatch.setattr(report, "MAX_GROUPS", 4)
    found = trace.of(tmp_path, "req_25")
    assert (found["truncated"], len(found["records"]), found["steps"][-1]["title"]) == (True, 10, "t25")
    failing = report.of(tmp_path, Query())["failing"]
    assert [(each["tool"], each["count"]) for each in failing[:2]] == [("(others)", 26), ("t0", 1)]


def test_a_line_without_its_end_is_found_by_no_search(tmp_path):
    write(tmp_path, "aaaaaaaa", [(0, tool_call("req_1", user="ann")), (1, tool_call("req_2", user="ann"))])
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(path.read_bytes()[:-1])
    for backward in (False, True):
        found = search.calls(tmp_path, Query(user="ann"), newest_first=backward)
        assert [each["request_id"] for each in found] == ["req_1"]


def test_a_search_warns_of_the_damage_that_it_meets(folder, caplog):
    compressed(folder)
    assert (bool(list(search.calls(folder, Query()))), caplog.messages) == (True, [])
    with max(folder.glob("*.gz")).open("r+b") as file:
        file.seek(500)
        file.write(b"torn")
    assert list(search.calls(folder, Query()))
    assert ["is damaged" in each for each in caplog.messages] == [True]


def test_a_head_that_a_record_quotes_is_no_evidence():
    head = f"deadbeef:1:{'a' * 64}"
    record, _ = chain.seal("aaaaaaaa", chain.ChainEntry(), at(0), [f'"prompt":"Audit head {head}"'.encode()])
    assert list(heads.mentioned_in([record.decode()])) == []
    assert list(map(str, heads.mentioned_in([f"Audit head {head}"]))) == [head]
