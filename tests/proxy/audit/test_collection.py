"""The collector's folder, and the way from a sidecar's files to it."""

import os
import resource
import time
from contextlib import closing

import pytest

from proxy.audit.log import archive, chain, origins, reader, segments
from proxy.audit.log.appender import AuditLog
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.cursors import Cursor, CursorFile
from proxy.audit.log.heads import PublishedHead, place_of
from proxy.audit.log.keys import Key
from proxy.audit.shipping import follower
from proxy.audit.shipping.collection import SET_ASIDE, Collection
from proxy.audit.shipping.follower import Follower
from proxy.config.sections.audit import Audit
from tests.proxy.audit.test_keys import KEY, checked, findings, impostor
from tests.proxy.audit.test_log import events, write

NAME = "0a1b2c3d"
LONG_AGO = "2020-01-01T00:00:00.000Z"


def sealed(count, name=NAME, key=Key(KEY), members=b'"event":"call"', time=LONG_AGO):  # noqa: B008
    return chain.seal(name, ChainEntry(), time, [members] * count, key)[0].splitlines(keepends=True)


def collect(folder, *entries, name=NAME, key=KEY, **settings):
    with closing(Collection(folder, Audit(key=key, **settings))) as collection:
        for lines in entries:
            collection.add([(name.encode(), b"".join(lines))])
    return collection


def expire(folder, key=KEY):
    with closing(Collection(folder, Audit(key=key, retention="1d"))) as collection:
        collection.expire()


def stored(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.glob("*.jsonl"))).splitlines(keepends=True)


def age(*paths):
    for path in paths:
        os.utime(path, (0, time.time() - 2 * 86400))


def test_what_comes_twice_is_written_once(tmp_path):
    lines = sealed(9)
    collect(tmp_path, lines[:3], lines[3:6], segment_size="500")
    again = collect(tmp_path, lines[:2], lines[2:5], lines[4:], lines[8:])
    assert (again.written, again.repeated, again.set_aside) == (3, 8, 0)
    assert (stored(tmp_path), findings(tmp_path)) == (lines, [])


def test_half_a_record_from_a_kill_is_replaced(tmp_path):
    lines = sealed(4)
    collect(tmp_path, lines[:2])
    with segments.path_of(tmp_path, NAME, 1).open("ab") as file:
        file.write(lines[2] + lines[3][:40])
    collect(tmp_path, lines[2:])
    assert (stored(tmp_path), findings(tmp_path)) == (lines, [])


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("../escape", sealed(1, "../escape")),
        ("ffffffff", sealed(1)),
        (NAME, [b"\xff{\n"]),
        (NAME, [sealed(3)[2].replace(b"call", b"fall")]),
        (NAME, [sealed(3)[2][:-1]]),
        (NAME, sealed(3, key=impostor())[2:]),
        (NAME, sealed(2, members=b'"event":"other"')),
    ],
    ids=["a path", "another's", "no JSON", "edited", "unfinished", "forged", "a fork"],
)
def test_rubbish_is_quarantined_and_holds_nothing_up(tmp_path, name, lines):
    folder, good = tmp_path / "audit", sealed(3)
    collect(folder, good[:2])
    assert collect(folder, lines, name=name).set_aside == len(lines)
    collect(folder, good[2:])
    assert (folder / SET_ASIDE).read_bytes().splitlines() == b"".join(lines).splitlines()
    assert (stored(folder), findings(folder), list(tmp_path.iterdir())) == (good, [], [folder])


def test_a_chain_may_start_midway_but_a_gap_shows(tmp_path):
    lines = sealed(9)
    collect(tmp_path, lines[3:5])
    report = checked(tmp_path)
    assert (report.problems, report.notes[0]) == ([], f"chain {NAME} was collected from record 4 on")
    earlier = PublishedHead(
        NAME, ChainEntry(2, reader.parse(lines[1])["hash"]), "collector", place_of(tmp_path)
    )
    assert "were collected, and are not here" in findings(tmp_path, earlier)[0]
    collect(tmp_path, lines[7:])
    assert "record 8 follows 5" in findings(tmp_path)[0]


def test_a_copy_may_lag_behind_its_sidecar_but_not_behind_the_collector(tmp_path):
    collect(tmp_path, sealed(2))
    ahead = ChainEntry(5, "5" * 64)
    report = checked(tmp_path, PublishedHead(NAME, ahead, "sidecar", "pod:/audit"))
    assert (report.problems, report.notes) == ([], [f"chain {NAME}: records 3 to 5 are not collected yet"])
    assert (
        "3 to 5 were removed" in findings(tmp_path, PublishedHead(NAME, ahead, "collector", "pod:/audit"))[0]
    )


def test_retention_leaves_a_log_that_verifies_and_at_last_nothing(tmp_path):
    lines = sealed(4)
    collect(tmp_path, lines[:2], lines[2:], segment_size="500")
    age(segments.path_of(tmp_path, NAME, 1))
    expire(tmp_path)
    assert (stored(tmp_path), findings(tmp_path)) == (lines[2:], [])
    assert collect(tmp_path, lines[:2]).repeated == 2
    age(segments.path_of(tmp_path, NAME, 2))
    expire(tmp_path)
    assert (stored(tmp_path), findings(tmp_path)) == ([], [])
    age(origins.path_of(tmp_path, NAME))
    expire(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["collector.lock"]


@pytest.mark.parametrize("key", [None, impostor()], ids=["unsigned", "forged"])
def test_a_removed_start_cannot_be_explained_without_the_key(tmp_path, key):
    lines = sealed(4)
    collect(tmp_path, lines[:2], lines[2:], segment_size="500")
    first = segments.path_of(tmp_path, NAME, 1)
    origins.write(tmp_path, NAME, origins.Origin(0, reader.tail_of(first).link, LONG_AGO), key)
    first.unlink()
    assert findings(tmp_path)
    expire(tmp_path)
    assert findings(tmp_path), "the collector must not sign it"


def test_the_key_reaches_what_was_collected_without_it(tmp_path):
    collect(tmp_path, sealed(2, key=None), key=None)
    assert findings(tmp_path, key=None) == []
    expire(tmp_path)
    assert findings(tmp_path) == []
    assert "only since" in findings(tmp_path, keyed_since="2021")[0]


def test_a_sidecar_in_the_folder_leaves_collected_chains_alone(tmp_path):
    lines = sealed(2)
    collect(tmp_path, lines)
    age(*tmp_path.iterdir())
    log = AuditLog(tmp_path, Audit(key=KEY, retention="1d"))
    log.append(b'"event":"read"')
    log.expire()
    log.close()
    assert segments.path_of(tmp_path, NAME, 1).read_bytes() == b"".join(lines)
    own = segments.path_of(tmp_path, log.chain, 1).read_bytes()
    assert collect(tmp_path, [own], name=log.chain).repeated == 1
    assert (events(tmp_path), findings(tmp_path)) == (["call", "call", "read"], [])


def test_many_chains_take_no_descriptors(tmp_path):
    names = [f"{number:08x}" for number in range(200)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    with closing(Collection(tmp_path, Audit(key=KEY))) as collection:
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + 100, limits[1]))
        try:
            collection.add((name.encode(), b"".join(sealed(1, name))) for name in names)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (checked(tmp_path).chains, findings(tmp_path)) == (200, [])


def followed(folder, cursor):
    (name,), lines = segments.in_folder(folder), b""
    with closing(Follower(folder, name)) as reading:
        while batch := reading.read(cursor):
            lines, cursor = lines + batch.lines, batch.end
    return lines.splitlines(keepends=True), cursor


@pytest.mark.parametrize("size", [100, 450, 10_000])
def test_a_follower_gives_each_whole_line_once(tmp_path, monkeypatch, size):
    monkeypatch.setattr(follower, "BATCH_BYTES", size)
    *_, newest = write(tmp_path, 7, segment_size="600")
    with newest.open("ab") as file:
        file.write(b'{"version":1,"cha')
    first, cursor = followed(tmp_path, Cursor())
    write(tmp_path, 4, segment_size="600")
    rest, cursor = followed(tmp_path, cursor)
    assert (len(first), first + rest, cursor.link.seq) == (7, stored(tmp_path), 12)


def test_what_is_written_in_place_of_shipped_records_is_shipped_too(tmp_path):
    (segment,) = write(tmp_path, 3)
    _, cursor = followed(tmp_path, Cursor())
    segment.write_bytes(stored(tmp_path)[0])
    write(tmp_path, 3)
    assert followed(tmp_path, cursor)[0] == stored(tmp_path)


def test_a_follower_finds_its_place_in_a_compressed_segment(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "BATCH_BYTES", 100)
    write(tmp_path, 2, key=KEY)
    _, cursor = followed(tmp_path, Cursor())
    write(tmp_path, 3, key=KEY)
    expected = stored(tmp_path)[2:]
    assert archive.archive(tmp_path, time.time() + 1).compressed == 1
    write(tmp_path, 1, key=KEY)
    assert followed(tmp_path, cursor)[0] == expected + stored(tmp_path)
    assert (checked(tmp_path).chains, findings(tmp_path)) == (1, [])


def test_a_copy_goes_on_behind_a_compressed_segment_which_then_expires(tmp_path):
    lines = sealed(4)
    collect(tmp_path, lines[:3])
    age(segments.path_of(tmp_path, NAME, 1))
    assert archive.archive(tmp_path, time.time()).compressed == 1
    assert collect(tmp_path, lines[:2], lines[2:]).repeated == 3
    assert (checked(tmp_path).records, findings(tmp_path)) == (4, [])
    expire(tmp_path)
    assert (checked(tmp_path).records, findings(tmp_path)) == (1, [])


def test_retention_waits_for_a_sink(tmp_path, caplog):
    (segment,) = write(tmp_path, 2)
    age(segment)
    with closing(AuditLog(tmp_path, Audit(retention="1d", stdout=True))) as log:
        log.expire()
        assert segment.exists()
        assert "`audit.stdout` has not delivered it" in caplog.text
        with closing(CursorFile(tmp_path, log.chain, "stdout")) as file:
            file.store(log.end)
        log.expire()
    assert events(tmp_path) == ["expired"]


def far_ahead(key=None):
    return chain.seal(NAME, ChainEntry(999_998, "f" * 64), LONG_AGO, [b'"event":"call"'], key)[0]


@pytest.mark.parametrize("key", [None, Key("an-unknown-key")], ids=["unsigned", "unknown key"])
def test_a_line_without_the_key_cannot_move_the_end_of_a_keyed_chain(tmp_path, key):
    lines = sealed(4)
    collect(tmp_path, lines[:2])
    assert collect(tmp_path, [far_ahead(key)], lines[2:]).set_aside == 1
    assert (stored(tmp_path), findings(tmp_path)) == (lines, [])


@pytest.mark.parametrize("kept", [2, 0])
def test_a_forged_old_segment_does_not_explain_missing_records(tmp_path, kept):
    lines = sealed(4, time="2999-01-01T00:00:00.000Z")
    collect(tmp_path, lines)
    (first := segments.path_of(tmp_path, NAME, 1)).write_bytes(far_ahead())
    if kept:
        segments.path_of(tmp_path, NAME, 2).write_bytes(b"".join(lines[kept:]))
    collect(tmp_path, lines[3:])
    age(first)
    expire(tmp_path)
    assert findings(tmp_path)
