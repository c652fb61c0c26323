import json
import os
import shutil
import time

import pytest

from proxy.audit.log import chain, reader
from proxy.audit.log.appender import AuditLog
from proxy.audit.log.verify import verify
from proxy.config.sections.audit import Audit


def write(folder, count, **settings):
    log = AuditLog(folder, Audit(**settings))
    for number in range(count):
        assert log.append(b'"event":"call","number":%d' % number)
    log.close()
    return sorted(folder.glob("*.jsonl"))


def events(folder):
    return [record["event"] for record in reader.records(folder)]


def rehashed(line):
    record = json.loads(line)
    before = chain.ChainEntry(record["seq"] - 1, record["prev"])
    return chain.seal(record["chain"], before, record["time"], [b'"event":"call","number":99'])[0]


TAMPERING = {
    "edited": lambda lines, at: lines.__setitem__(at, lines[at].replace(b'"number":', b'"number":1')),
    "edited and hashed anew": lambda lines, at: lines.__setitem__(at, rehashed(lines[at])),
    "removed": lambda lines, at: lines.pop(at),
    "reordered": lambda lines, at: lines.insert((at + 1) % 5, lines.pop(at)),
    "repeated": lambda lines, at: lines.insert(at, lines[at]),
    "garbled": lambda lines, at: lines.__setitem__(at, b"\xff{\n"),
}


@pytest.mark.parametrize("position", range(5))
@pytest.mark.parametrize("how", TAMPERING)
def test_any_record_that_is_tampered_with_is_caught(tmp_path, how, position):
    (segment,) = write(tmp_path, 5)
    assert verify(tmp_path).problems == []
    lines = segment.read_bytes().splitlines(keepends=True)
    TAMPERING[how](lines, position)
    segment.write_bytes(b"".join(lines))
    assert verify(tmp_path).problems
    write(tmp_path, 1)
    assert verify(tmp_path).problems, "a restart must not heal it"


@pytest.mark.parametrize("position", [0, 1, -1])
def test_a_removed_segment_is_caught(tmp_path, position):
    segments = write(tmp_path, 9, segment_size="600")
    assert (len(segments), verify(tmp_path).problems) == (3, [])
    segments[position].unlink()
    assert "removed" in verify(tmp_path).problems[0]


def test_a_restart_continues_the_chain_and_keeps_half_a_record(tmp_path):
    (segment,) = write(tmp_path, 2)
    with segment.open("ab") as file:
        file.write(b'{"version":1,"cha')
    assert verify(tmp_path).problems == []
    write(tmp_path, 1)
    report = verify(tmp_path)
    assert (report.chains, report.problems) == (1, [])
    assert events(tmp_path) == ["call", "call", "recovered", "call"]
    assert list(reader.records(tmp_path))[2]["unfinished"] == '{"version":1,"cha'


def test_two_sidecars_in_one_folder_have_a_chain_each(tmp_path):
    first = AuditLog(tmp_path, Audit())
    write(tmp_path, 2)
    first.append(b'"event":"call"')
    first.close()
    report = verify(tmp_path)
    assert (report.chains, report.records, report.problems) == (2, 3, [])


def test_retention_deletes_old_segments_and_says_so_in_the_chain(tmp_path):
    *old, recent = write(tmp_path, 9, segment_size="600")
    for segment in old:
        os.utime(segment, (0, time.time() - 2 * 86400))
    log = AuditLog(tmp_path, Audit(retention="1d"))
    log.expire()
    log.close()
    assert list(tmp_path.glob("*.jsonl")) == [recent]
    assert events(tmp_path) == ["call"] * 3 + ["expired"] * 2
    assert verify(tmp_path).problems == []


def test_only_the_owner_can_read_the_log(tmp_path):
    (segment,) = write(tmp_path / "audit", 1)
    assert [path.stat().st_mode & 0o077 for path in (segment, segment.parent)] == [0, 0]


def test_retention_reaches_a_chain_that_nobody_holds(tmp_path):
    running = AuditLog(tmp_path, Audit(retention="1d"))
    write(tmp_path, 2)
    for segment in tmp_path.glob("*.jsonl"):
        os.utime(segment, (0, 0))
    running.expire()
    running.close()
    assert (events(tmp_path), verify(tmp_path).problems) == (["expired"], [])


def test_writing_goes_on_after_the_folder_is_removed_and_the_loss_shows(tmp_path):
    log = AuditLog(tmp_path / "audit", Audit())
    log.append(b'"event":"call"')
    shutil.rmtree(log.folder)
    log.maintain()
    assert log.append(b'"event":"call"')
    log.close()
    (problem,) = verify(log.folder).problems
    assert "before 2 were removed" in problem
