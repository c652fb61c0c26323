"""What somebody who can write the folder, and lacks the key, cannot do unseen."""

import json
import os
import shutil
import time

import pytest

from proxy.audit.log import appender as audit_log
from proxy.audit.log import chain, heads, reader
from proxy.audit.log.appender import AuditLog
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.heads import PublishedHead
from proxy.audit.log.keys import Key, Keyring
from proxy.audit.log.verify import Evidence, verify
from proxy.config.sections.audit import Audit
from tests.proxy.audit.test_log import events, write

KEY, NEXT_KEY = "made-up-audit-key-of-32-letters-1", "made-up-audit-key-of-32-letters-2"
FIRST_RELEASE = (
    b'{"version":1,"chain":"0a1b2c3d","seq":1,"time":"2026-01-01T00:00:00.000Z","event":"call",'
    b'"prev":"0000000000000000000000000000000000000000000000000000000000000000",'
    b'"hash":"dd25d7aed7ba118304cc6b6809233f6370a546c114b70336c56fb719d002f1ee"}\n'
)


def checked(folder, *published, key=KEY, previous_keys=(), **evidence):
    keys = Keyring.of(Audit(key=key, previous_keys=list(previous_keys)))
    return verify(folder, Evidence(keys, published, **evidence))


def findings(folder, *published, **options):
    report = checked(folder, *published, **options)
    return report.problems + report.unchecked


def head_of(folder):
    (path,) = folder.glob("*.head")
    return path


def published(folder, writer="sidecar", place=None):
    name = head_of(folder).stem
    return PublishedHead(name, heads.read(folder, name).link, writer, place or heads.place_of(folder))


def rewrite(segment, start, key=None):
    """Rewrites a segment from the line `start` on, with a head to match."""
    lines = segment.read_bytes().splitlines(keepends=True)
    first = json.loads(lines[start])
    members = [b'"event":"call","number":99'] * (len(lines) - start)
    forged, link = chain.seal(first["chain"], ChainEntry(start, first["prev"]), first["time"], members, key)
    segment.write_bytes(b"".join(lines[:start]) + forged)
    head_of(segment.parent).write_bytes(heads.content(first["chain"], link, key))


def impostor():
    key = Key(NEXT_KEY)
    key.id = Key(KEY).id
    return key


def cut(segment, head):
    lines = segment.read_bytes().splitlines(keepends=True)[:-1]
    segment.write_bytes(b"".join(lines))
    last, path = json.loads(lines[-1]), head_of(segment.parent)
    link = ChainEntry(last["seq"], last["hash"])
    if head == "removed":
        path.unlink()
    else:
        unsigned = heads.content(last["chain"], link, None)
        borrowed = unsigned[:-1] + b" %b\n" % last["mac"].encode()
        path.write_bytes({"unsigned": unsigned, "empty": b"", "borrowed": borrowed}[head])


def extend(segment):
    head = published(segment.parent)
    with segment.open("ab") as file:
        file.write(chain.seal(head.chain, head.link, "2026-01-01T00:00:00.000Z", [b'"event":"call"'])[0])


FORGERIES = {
    "all stripped": lambda segment: rewrite(segment, 0),
    "end stripped": lambda segment: rewrite(segment, 3),
    "signed with another key": lambda segment: rewrite(segment, 0, Key(NEXT_KEY)),
    "signed in the key's name": lambda segment: rewrite(segment, 2, impostor()),
    "extended": extend,
    **{
        f"cut, head {how}": lambda segment, how=how: cut(segment, how)
        for how in ("removed", "unsigned", "empty", "borrowed")
    },
}


@pytest.mark.parametrize("how", FORGERIES)
def test_a_forgery_is_caught_and_a_restart_does_not_sign_it(tmp_path, how):
    (segment,) = write(tmp_path, 5, key=KEY)
    assert findings(tmp_path, keyed_since="2000") == []
    FORGERIES[how](segment)
    assert findings(tmp_path)
    write(tmp_path, 1, key=KEY)
    # A chain that is stripped whole looks like an earlier release's, but for when it got its key.
    assert findings(tmp_path, keyed_since="2000" if how == "all stripped" else None)


def test_a_log_of_the_first_release_verifies_and_becomes_keyed(tmp_path):
    (tmp_path / "0a1b2c3d-000001.jsonl").write_bytes(FIRST_RELEASE)
    (tmp_path / "0a1b2c3d.head").write_text(f"{1:020d} {json.loads(FIRST_RELEASE)['hash']}\n")
    assert findings(tmp_path, key=None) == []
    write(tmp_path, 1, key=KEY)
    report = checked(tmp_path)
    assert (events(tmp_path), report.problems, report.unchecked) == (["call", "keyed", "call"], [], [])
    assert "up to 1 were written without a key" in report.notes[0]
    assert findings(tmp_path, keyed_since="2999") == []


def test_a_key_that_comes_with_a_reload_reaches_idle_chains_too(tmp_path):
    running = AuditLog(tmp_path, Audit())
    running.append(b'"event":"call"')
    write(tmp_path, 2)
    running.configure(Audit(key=KEY))
    running.close()
    assert (events(tmp_path).count("keyed"), findings(tmp_path)) == (2, [])


def test_a_key_can_be_changed_and_each_is_needed_to_verify(tmp_path):
    write(tmp_path, 2, key=KEY)
    write(tmp_path, 2, key=NEXT_KEY, previous_keys=[KEY])
    report = checked(tmp_path, key=NEXT_KEY, previous_keys=[KEY])
    assert (report.chains, report.problems, report.unchecked) == (1, [], [])
    report = checked(tmp_path, key=NEXT_KEY)
    assert (report.problems, len(report.unchecked)) == ([], 1)
    assert Key(KEY).id in report.unchecked[0]


def test_a_sidecar_without_the_key_starts_a_chain_of_its_own(tmp_path):
    write(tmp_path, 2, key=KEY)
    write(tmp_path, 2)
    report = checked(tmp_path, key=None, previous_keys=[KEY])
    assert (report.chains, report.problems, report.unchecked) == (2, [], [])


def test_a_head_that_a_kill_left_behind_is_no_forgery(tmp_path):
    write(tmp_path, 2, key=KEY)
    older = head_of(tmp_path).read_bytes()
    write(tmp_path, 2, key=KEY)
    head_of(tmp_path).write_bytes(older)
    write(tmp_path, 1, key=KEY)
    assert (checked(tmp_path).chains, findings(tmp_path)) == (1, [])


def test_only_a_published_head_shows_a_return_to_an_older_copy(tmp_path):
    folder, copy = tmp_path / "audit", tmp_path / "copy"
    write(folder, 2, key=KEY)
    shutil.copytree(folder, copy)
    write(folder, 2, key=KEY)
    head = published(folder)
    shutil.copytree(copy, folder, dirs_exist_ok=True)
    assert findings(folder) == []
    assert "no published head" in findings(folder, requires_heads=True)[0]
    assert "3 to 4 were removed" in findings(folder, head)[0]
    log = AuditLog(folder, Audit(key=KEY))
    for _ in range(3):
        log.append(b'"event":"call"')
    log.close()
    assert "cut and continued" in findings(folder, head)[0]


def test_a_chain_cannot_pose_as_an_old_one_whose_published_records_expired(tmp_path):
    (segment,) = write(tmp_path, 2, key=KEY)
    head, gone = published(tmp_path), ChainEntry(50, "5" * 64)
    members = b'"event":"expired","through_seq":%d,"through_hash":"%b"' % (gone.seq, gone.hash.encode())
    line, link = chain.seal(head.chain, gone, "2026-01-01T00:00:00.000Z", [members])
    segment.write_bytes(line)
    head_of(tmp_path).write_bytes(heads.content(head.chain, link, None))
    write(tmp_path, 1, key=KEY)
    assert "stripped of its key" in findings(tmp_path, head)[0]


def test_a_deleted_chain_is_missed_only_where_it_was_written(tmp_path):
    write(tmp_path, 1, key=KEY)
    link = ChainEntry(7, "7" * 64)
    sibling = published(tmp_path, place="other-host:/audit")
    assert findings(tmp_path, PublishedHead("0a1b2c3d", link, "sidecar", sibling.place)) == []
    for evidence in (
        [PublishedHead("0a1b2c3d", link)],
        [PublishedHead("0a1b2c3d", link, "sidecar", heads.place_of(tmp_path))],
        [PublishedHead("0a1b2c3d", link, "sidecar", sibling.place), sibling],
    ):
        assert findings(tmp_path, *evidence) == ["chain 0a1b2c3d was deleted: its published head is record 7"]


def test_retention_believes_the_records_and_not_the_files_times(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(audit_log, "_now", lambda: "2020-01-01T00:00:00.000Z")
        write(tmp_path, 2, key=KEY)
    _, recent = write(tmp_path, 2, key=KEY, segment_size="500")
    for segment in tmp_path.glob("*.jsonl"):
        os.utime(segment, (0, time.time() - 2 * 86400))
    log = AuditLog(tmp_path, Audit(key=KEY, retention="1d"))
    log.expire()
    log.close()
    assert list(tmp_path.glob("*.jsonl")) == [recent]
    assert ([each["seq"] for each in reader.records(tmp_path)], findings(tmp_path)) == ([3, 4, 5], [])


def test_a_forged_expiry_explains_nothing(tmp_path):
    first, second = write(tmp_path, 4, key=KEY, segment_size="500")
    gone, head = reader.tail_of(first).link, published(tmp_path)
    first.unlink()
    members = b'"event":"expired","through_seq":%d,"through_hash":"%b"' % (gone.seq, gone.hash.encode())
    with second.open("ab") as file:
        file.write(chain.seal(head.chain, head.link, "2026-01-01T00:00:00.000Z", [members])[0])
    assert "is not signed" in findings(tmp_path)[0]


def test_progress_runs_from_nothing_to_all(tmp_path):
    size, steps = sum(each.stat().st_size for each in write(tmp_path, 9, segment_size="600")), []
    verify(tmp_path, progress=lambda *step: steps.append(step))
    assert (len(steps), steps[-1]) == (3, (size, size))
    assert steps == sorted(set(steps))
