"""Verifies every chain of a log: its hashes, its signatures, its head and its published heads."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit.log import chain, completeness, heads, origins, reader, segments, summaries
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.heads import PublishedHead
from proxy.audit.log.keys import Keyring, Signed

_MAX_FINDINGS = 100
_LINES_PER_STEP = 4096


@dataclass
class Report:
    """The findings of `verify`. The log is intact if `problems` and `unchecked` are both empty."""

    chains: int = 0
    records: int = 0
    published_heads: int = 0
    """The number of published heads that the log was compared with."""
    problems: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """The checks that could not be made, which keep a log without problems from being called intact."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Evidence:
    """The evidence from outside the folder. The published heads must be read before the log is."""

    keys: Keyring = field(default_factory=Keyring)
    published: Iterable[PublishedHead] = ()
    keyed_since: str | None = None
    """The time from which every chain should be signed. A chain that was keyed later is a problem."""
    requires_heads: bool = False
    """Whether a chain without a published head counts as unchecked."""


def verify(
    folder: Path, evidence: Evidence | None = None, progress: Callable[[int, int], None] = lambda *_: None
) -> Report:
    """Reads the whole log, and returns what is wrong with it."""
    report, evidence = Report(), evidence or Evidence()
    published: dict[str, list[PublishedHead]] = defaultdict(list)
    for each in evidence.published:
        published[each.chain].append(each)
    # Heads are read first: a running sidecar's log can then only be ahead of its head.
    checks = [
        _ChainCheck(folder, name, evidence, published.pop(name, []), report)
        for name in segments.in_folder(folder)
    ]
    paths = segments.in_folder(folder)
    sizes = {path: segments.size_of(path) for own in paths.values() for path in own.values()}
    done, total = 0, sum(sizes.values())

    def show(size: int, read: int) -> None:
        progress(done + min(read, size), total)

    for check in checks:
        own = paths.get(check.name, {})
        newest = max(own, default=0)
        for number, path in own.items():
            with suppress(FileNotFoundError):  # If the segment has just expired, the chain must record that.
                check.segment(path, partial(show, sizes[path]), is_newest=number == newest)
            done += sizes[path]
            progress(done, total)
        check.finish()
    report.chains = len(checks)
    places = {"", heads.place_of(folder)} | {each.place for check in checks for each in check.binding_heads}
    for name, its_heads in published.items():
        if seq := max((each.link.seq for each in its_heads if each.place in places), default=0):
            _add(report.problems, f"chain {name} was deleted: its published head is record {seq}")
    if checks and not report.problems and not any(check.has_had_records for check in checks):
        report.problems.append(f"the log was emptied, or never written: {completeness.EMPTY}")
    return report


def _add(findings: list[str], finding: str) -> None:
    if len(findings) < _MAX_FINDINGS and finding not in findings:
        findings.append(finding)


class _ChainCheck:
    """The verification of one chain. Call `segment` for each segment in order, and then `finish`."""

    def __init__(
        self, folder: Path, name: str, evidence: Evidence, published: list[PublishedHead], report: Report
    ) -> None:
        self.name = name
        self._folder, self._evidence, self._keys, self._report = folder, evidence, evidence.keys, report
        self._head = heads.read(folder, name)
        self._origin = origins.read(folder, name)
        self._published = published
        # A collected chain may lag behind its sidecar, but not behind the collector.
        writers = ("", "collector" if self._origin else "sidecar")
        self.binding_heads = [each for each in published if each.writer in writers]
        """The published heads that this copy of the chain must have reached."""
        self._hashes: dict[int, set[str]] = defaultdict(set)
        for each in published:
            self._hashes[each.link.seq].add(each.link.hash)
        self._last: ChainEntry | None = None
        self._highest = 0
        self._start = ChainEntry()
        """The record before the oldest one that is left."""
        self._start_is_explained = True
        self._has_passed_origin = False
        self._last_unkeyed = 0
        self._keyed_at: str | None = None
        """The time of the first record that is signed."""
        self._was_keyed = False

    @property
    def has_had_records(self) -> bool:
        return self._highest > 0

    def _problem(self, text: str) -> None:
        _add(self._report.problems, text)

    def segment(self, path: Path, show: Callable[[int], None], *, is_newest: bool) -> None:
        read = 0
        with segments.opened(path) as file:
            for number, line in enumerate(iter(partial(file.readline, chain.MAX_LINE), b""), start=1):
                if record := reader.parse(line) if line.endswith(b"\n") else None:
                    if fault := self._fault(record, line):
                        self._problem(f"{path.name}:{number}: record {record['seq']}{fault}")
                    self._count(record)
                # A last line without its end is being written, or its writer was killed.
                elif line.endswith(b"\n") or not is_newest or len(line) == chain.MAX_LINE:
                    self._problem(f"{path.name}:{number}: this line is not a record")
                else:
                    return
                read += len(line)
                if not number % _LINES_PER_STEP:
                    show(read)

    def _fault(self, record: JsonObject, line: bytes) -> str | None:
        """Returns the rest of a sentence that says what is wrong with the record, or None."""
        seq, follows = record["seq"], ChainEntry(record["seq"] - 1, record["prev"])
        if self._last is None:
            self._start, self._start_is_explained = follows, follows == ChainEntry()
        expected, signed, was_keyed = self._last or follows, chain.signed_part(line), self._was_keyed
        self._was_keyed = signed is not None
        if signed is None:
            self._last_unkeyed = seq
        elif self._keyed_at is None:
            self._keyed_at = record["time"]
        if record["version"] > chain.FORMAT_VERSION:
            return " has the format of a newer Sidegate"
        if not chain.is_intact(line) or record["chain"] != self.name:
            return " was edited: its hash does not match"
        if signed and self._is_forged(signed):
            return " was edited or forged: its signature does not match"
        if was_keyed and not signed:
            return " is not signed, though the one before it is: it was forged, or stripped of its key"
        if follows.seq != expected.seq:
            return f" follows {expected.seq}: records were removed or reordered"
        head = self._head and self._head.link
        if follows != expected or (head and head.seq == seq and head.hash != record["hash"]):
            return ", or the one before it, was edited and hashed anew"
        if seq in self._hashes and self._hashes[seq] != {record["hash"]}:
            return " is not the one whose head was published: the chain was rewritten, or cut and continued"
        return None

    def _count(self, record: JsonObject) -> None:
        self._report.records += 1
        if loss := summaries.loss_in(record):
            _add(self._report.notes, f"chain {self.name}: before record {record['seq']}, {loss}")
        if (
            record["event"] == "expired"
            and (record.get("through_seq"), record.get("through_hash")) == self._start
        ):
            self._start_is_explained = True
        self._last = ChainEntry.of(record)
        self._has_passed_origin |= self._origin is not None and self._last == self._origin.start
        self._highest = max(self._highest, record["seq"])

    def _is_forged(self, signed: Signed) -> bool:
        """Returns whether a known key rejects the signature. An unknown key is reported as unchecked."""
        if not self._keys.knows(signed):
            _add(
                self._report.unchecked,
                f"what key {signed.key_id} signed may have been rewritten: "
                "that key is neither `audit.key` nor in `audit.previous_keys`",
            )
            return False
        return not self._keys.verifies(signed)

    def finish(self) -> None:
        if self._origin and self._last is None:  # Retention has deleted all that was collected.
            self._start, self._highest = self._origin.start, self._origin.start.seq
            if self._head and self._head.link.seq <= self._highest and self._head.link != self._start:
                self._problem(f"chain {self.name}: what expired is not the record that its head names")
        self._check_origin()
        if not self._start_is_explained:
            self._problem(
                f"chain {self.name}: the records before {self._start.seq + 1} were removed or moved"
            )
        self._check_head()
        self._check_keying()
        self._check_published()

    def _check_origin(self) -> None:
        if (origin := self._origin) is None:
            return
        if self._is_forged(origin.signed) if origin.signed else self._keys.current:
            self._problem(
                f"{self.name}.collected is not signed with the key: it was forged, or the collector has none"
            )
        # The collector moves the start first, and then deletes.
        elif self._start == origin.start or self._has_passed_origin:
            self._start_is_explained = True
        if origin.joined_after and origin.joined_after == origin.start.seq:
            _add(
                self._report.notes,
                f"chain {self.name} was collected from record {origin.joined_after + 1} on",
            )

    def _check_head(self) -> None:
        head = self._head
        if head is None or (self._last and heads.is_emptied(self._folder, self.name)):
            self._problem(f"{self.name}.head is missing or damaged, so the chain's end cannot be checked")
        elif head.signed and self._is_forged(head.signed):
            self._problem(f"{self.name}.head was forged: its signature does not match")
        elif head.link.seq > self._highest:
            missing = f"{self._highest + 1} to {head.link.seq}"
            self._problem(f"chain {self.name}: records {missing} were removed from its end")
        elif self._keyed_at and not head.signed and (self._keys.current or not self._origin):
            self._problem(f"{self.name}.head is not signed, though its chain is: the end may have been cut")

    def _check_keying(self) -> None:
        if not self._last_unkeyed:
            return
        since = self._keyed_at
        if since is None and self._origin and self._origin.signed:
            head = heads.read(self._folder, self.name)  # The collector may have added records meanwhile.
            if head and head.signed and not self._is_forged(head.signed) and head.link.seq >= self._highest:
                since = self._origin.since
        if since:
            text = (
                f"chain {self.name}: the records up to {self._last_unkeyed} were written without a key, "
                f"which vouches for them only since {since}"
            )
            is_late = self._evidence.keyed_since is not None and since > self._evidence.keyed_since
            _add(self._report.problems if is_late else self._report.notes, text)
        elif self._keys.current or (self._head and self._head.signed):
            self._problem(
                f"chain {self.name} is not keyed: it was stripped of its key, "
                "or nothing that has the key has opened it yet"
            )

    def _check_published(self) -> None:
        self._report.published_heads += len(self._published)
        bound = max((each.link.seq for each in self.binding_heads), default=0)
        ahead = max((each.link.seq for each in self._published), default=0)
        if bound > self._highest:
            missing = f"{self._highest + 1} to {bound}"
            self._problem(
                f"chain {self.name}: records {missing} were removed from its end, by its published head"
            )
        elif ahead > self._highest:
            _add(
                self._report.notes,
                f"chain {self.name}: records {self._highest + 1} to {ahead} are not collected yet",
            )
        # A sidecar publishes heads only once it has a key.
        if any(each.writer != "collector" and each.link.seq < self._last_unkeyed for each in self._published):
            self._problem(
                f"chain {self.name} was stripped of its key: it had one when its head was published"
            )
        joined = self._origin.joined_after if self._origin else 0
        if any(each.writer == "collector" and each.link.seq <= joined for each in self._published):
            text = f"chain {self.name}: records before {joined + 1} were collected, and are not here"
            here = heads.place_of(self._folder)
            is_ours = any(each.place == here and each.link.seq <= joined for each in self.binding_heads)
            _add(self._report.problems if is_ours else self._report.notes, text)
        if self._evidence.requires_heads and not self.binding_heads and self._highest:
            _add(self._report.unchecked, f"chain {self.name} may have been cut: no published head was found")
