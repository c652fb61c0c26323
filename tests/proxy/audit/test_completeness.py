"""The check that readers share finds each loss, however the log is stored, and raises no false alarm."""

import math
import os
import shutil
import threading
from contextlib import closing

import pytest

from proxy.audit.log import archive, chain, segments, summaries
from proxy.audit.log.appender import AuditLog
from proxy.audit.log.completeness import Completeness
from proxy.audit.log.verify import verify
from proxy.audit.shipping.collection import Collection
from proxy.config.sections.audit import Audit
from tests.support.damaged_logs import DAMAGES, written
from tests.support.programs import ROOT

KEPT = sorted((ROOT / "tests/fixtures/kept").glob("*/audit"))
STORED = {
    "plain": lambda folder: None,
    "archived": lambda folder: archive.archive(folder, 0),
    "compressed": lambda folder: archive.archive(folder, math.inf),
}


def problems(folder, **options):
    return Completeness(folder).problems(**options)


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("damage", DAMAGES)
def test_each_damage_is_found_before_and_after_the_archiver_sees_it(tmp_path, damage, stored):
    written(tmp_path)
    STORED[stored](tmp_path)
    remembering = Completeness(tmp_path)
    assert remembering.problems() == []
    change, words = DAMAGES[damage]
    change(tmp_path)
    assert words in str(remembering.problems())
    assert words in str(problems(tmp_path))
    archive.archive(tmp_path, math.inf)
    assert words in str(problems(tmp_path))
    assert verify(tmp_path).problems


def test_compressed_data_that_is_cut_is_found(tmp_path):
    written(tmp_path)
    archive.archive(tmp_path, math.inf)
    os.truncate(path := min(tmp_path.glob("*.gz")), path.stat().st_size // 2)
    assert "damaged" in str(problems(tmp_path))


def test_a_change_that_leaves_the_files_times_alone_is_found_by_reading_every_byte(tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "stamp_of", lambda status: (status.st_size, 0, 0))
    written(tmp_path)
    archive.archive(tmp_path, 0)
    DAMAGES["edited"][0](tmp_path)
    assert (problems(tmp_path), "was edited" in str(problems(tmp_path, reads_every_byte=True))) == ([], True)


@pytest.mark.parametrize("stored", ["archived", "compressed"])
def test_only_records_that_no_summary_covers_are_hashed_even_in_a_copy(tmp_path, monkeypatch, stored):
    folder = written(tmp_path / "log")
    STORED[stored](folder)
    assert not archive.is_due(folder, 0)
    with closing(AuditLog(folder, Audit())) as log:
        log.append(b'"event":"call"')
    hashed, is_intact = [], chain.is_intact
    monkeypatch.setattr(chain, "is_intact", lambda line: hashed.append(line) or is_intact(line))
    assert (problems(folder), problems(shutil.copytree(folder, tmp_path / "copy")), len(hashed)) == (
        [],
        [],
        2,
    )


@pytest.mark.parametrize("content", [b"", b"[]", b'{"version":1}', b'{"version":2}'])
def test_an_unsound_summary_is_not_used_and_is_written_again(tmp_path, content):
    archive.archive(written(tmp_path), math.inf)
    (path := min(tmp_path.glob("*.summary"))).write_bytes(content)
    assert (problems(tmp_path), archive.is_due(tmp_path, 0)) == ([], True)
    archive.archive(tmp_path, 0)
    assert path.read_bytes() != content


@pytest.mark.parametrize("folder", KEPT, ids=lambda each: each.parent.name)
def test_a_released_versions_log_is_complete(folder, tmp_path):
    assert problems(folder) == []
    archive.archive(copy := shutil.copytree(folder, tmp_path / "log"), math.inf)
    assert problems(copy) == []


def test_a_crash_in_the_middle_of_a_record_loses_nothing(tmp_path):
    with max(written(tmp_path).glob("*.jsonl")).open("ab") as file:
        file.write(b'{"version":1,"cha')
    archive.archive(tmp_path, 0)
    assert problems(tmp_path) == []
    AuditLog(tmp_path, Audit()).close()
    assert problems(tmp_path) == []


@pytest.mark.parametrize("count", [1, 3])
def test_retention_loses_nothing(tmp_path, count):
    archive.archive(written(tmp_path), math.inf)
    for path in sorted(tmp_path.glob("*.gz"))[:count]:
        os.utime(path, (1000, 1000))
    with closing(AuditLog(tmp_path, Audit())) as log:
        log.expire()
    assert (len(list(tmp_path.glob("*.gz"))), segments.leftovers(tmp_path)) == (3 - count, [])
    assert problems(tmp_path) == []


def test_a_collected_chain_is_complete_from_its_origin_on_and_after_retention(tmp_path):
    _, *later = sorted(written(tmp_path / "log").glob("*.jsonl"))
    folder = tmp_path / "collected"
    with closing(Collection(folder, Audit(segment_size="32KiB"))) as collection:
        for path in later:
            collection.add([(path.name[:8].encode(), path.read_bytes())])
        for path in sorted(folder.glob("*.jsonl")):
            assert problems(folder) == []
            os.utime(path, (1000, 1000))
            collection.expire()
    assert (problems(folder), list(folder.glob("*.jsonl"))) == ([], [])


def test_records_that_never_reached_the_disk_are_reported(tmp_path):
    with closing(AuditLog(tmp_path, Audit())) as log:
        for lost in (0, 7):
            assert log.append(b'"event":"resumed","lost":%d' % lost)
    assert [each.partition(": ")[2] for each in problems(tmp_path)] == [
        "7 records were lost while the log could not be written"
    ]


def test_a_log_that_is_being_written_and_archived_is_complete(tmp_path):
    def write():
        for number in range(1500):
            log.append(b'"event":"call","note":"%b"' % (b"x" * 500))
            if number % 250 == 0:
                archive.archive(tmp_path, math.inf)

    with closing(AuditLog(tmp_path, Audit(segment_size="32KiB"))) as log:
        log.append(b'"event":"call"')
        (writer := threading.Thread(target=write)).start()
        found = problems(tmp_path)
        while writer.is_alive():
            found += problems(tmp_path)
    assert found == []
