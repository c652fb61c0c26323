"""A small audit log, and the ways in which one loses records."""

import gzip
from contextlib import closing

from proxy.audit.log import segments
from proxy.audit.log.appender import AuditLog
from proxy.config.sections.audit import Audit


def written(folder):
    """Returns the folder, with one chain of three segments that are large enough to be indexed."""
    with closing(AuditLog(folder, Audit(segment_size="32KiB"))) as log:
        for number in range(130):
            log.append(b'"event":"call","request_id":"req_%d","note":"%b"' % (number, b"x" * 480))
    assert len(_segments(folder)) == 3
    return folder


def _segments(folder):
    (own,) = segments.in_folder(folder).values()
    return list(own.values())


def _rewriting(position, change):
    def damage(folder):
        with segments.opened(path := _segments(folder)[position]) as file:
            lines = b"".join(change(file.readlines()))
        path.write_bytes(gzip.compress(lines) if segments.is_compressed(path) else lines)

    return damage


def _emptying(pattern):
    return lambda folder: [path.write_bytes(b"") for path in folder.glob(pattern)]


def _in_half(lines):
    return [(whole := b"".join(lines))[: len(whole) // 2]]


def _edited(lines):
    return [*lines[:2], lines[2].replace(b'"time":"2', b'"time":"1'), *lines[3:]]


DAMAGES = {
    "cut in half": (_rewriting(-1, _in_half), "missing from its end"),
    "an earlier segment cut": (_rewriting(0, _in_half), "are missing"),
    "three records removed": (
        _rewriting(0, lambda lines: lines[:2] + lines[5:]),
        "records 3 to 5 are missing",
    ),
    "the first record removed": (_rewriting(0, lambda lines: lines[1:]), "before 2 are missing"),
    "the last record removed": (_rewriting(-1, lambda lines: lines[:-1]), "missing from its end"),
    "a record repeated": (_rewriting(0, lambda lines: lines[:3] + lines[2:]), "does not follow"),
    "edited": (_rewriting(0, _edited), "record 3 was edited"),
    "the first segment deleted": (lambda folder: _segments(folder)[0].unlink(), "are missing"),
    "a middle segment deleted": (lambda folder: _segments(folder)[1].unlink(), "are missing"),
    "the last segment deleted": (lambda folder: _segments(folder)[-1].unlink(), "missing from its end"),
    "the head deleted": (lambda folder: next(folder.glob("*.head")).unlink(), "head is missing"),
    "the head emptied": (_emptying("*.head"), "head is missing or damaged"),
    "the segments emptied": (_emptying("*.jsonl*"), "missing from its end"),
    "every file emptied": (_emptying("*"), "holds no record"),
}
"""The kinds of damage. Each is a function of the folder, with words that the reported problem has."""
