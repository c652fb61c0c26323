"""Checks every chain of a log."""

from dataclasses import dataclass, field
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.audit import chain, reader, segments
from proxy.audit.chain import Link

_MAX_PROBLEMS = 100


@dataclass
class Report:
    chains: int = 0
    records: int = 0
    problems: list[str] = field(default_factory=list)

    def add(self, problem: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)


def verify(folder: Path) -> Report:
    report = Report()
    # Heads are read first: a running sidecar's log can then only be ahead of its head.
    heads = {name: _head(folder, name) for name in segments.in_folder(folder)}
    paths = segments.in_folder(folder)
    for name, head in heads.items():
        report.chains += 1
        walk = _Walk(name, head, report)
        for path in paths[name].values():
            walk.segment(path, is_newest=path == paths[name][max(paths[name])])
        walk.finish()
    return report


def _head(folder: Path, name: str) -> Link | None:
    path = chain.head_path(folder, name)
    if not path.exists():
        return None
    content = path.read_bytes()
    return chain.read_head(content) if content else Link()


class _Walk:
    def __init__(self, name: str, head: Link | None, report: Report) -> None:
        self._name = name
        self._head = head
        self._report = report
        self._last: Link | None = None
        self._highest = 0
        self._start = Link()
        """What the oldest record that is left follows."""
        self._start_is_explained = True

    def segment(self, path: Path, *, is_newest: bool) -> None:
        with segments.opened(path) as file:
            for number, line in enumerate(file, start=1):
                where = f"{path.name}:{number}"
                if record := reader.parse(line) if line.endswith(b"\n") else None:
                    self._record(record, line, where)
                # A last line without its end is being written, or its writer was killed.
                elif line.endswith(b"\n") or not is_newest:
                    self._report.add(f"{where}: this line is not a record")

    def _record(self, record: JsonObject, line: bytes, where: str) -> None:
        self._report.records += 1
        seq, follows = record["seq"], Link(record["seq"] - 1, record["prev"])
        if self._last is None:
            self._start, self._start_is_explained = follows, follows == Link()
        expected = self._last or follows
        if record["version"] > chain.FORMAT_VERSION:
            self._report.add(f"{where}: record {seq} has the format of a newer Sidegate")
        elif not chain.is_intact(line) or record["chain"] != self._name:
            self._report.add(f"{where}: record {seq} was edited: its hash does not match")
        elif follows.seq != expected.seq:
            self._report.add(
                f"{where}: record {seq} follows {expected.seq}: records were removed or reordered"
            )
        elif follows != expected or (
            self._head and self._head.seq == seq and self._head.hash != record["hash"]
        ):
            self._report.add(f"{where}: record {seq}, or the one before it, was edited and hashed anew")
        if (
            record["event"] == "expired"
            and (record.get("through_seq"), record.get("through_hash")) == self._start
        ):
            self._start_is_explained = True
        self._last = Link(seq, record["hash"])
        self._highest = max(self._highest, seq)

    def finish(self) -> None:
        if not self._start_is_explained:
            self._report.add(
                f"chain {self._name}: the records before {self._start.seq + 1} were removed or moved"
            )
        if self._head is None:
            self._report.add(f"{self._name}.head is missing or damaged, so the chain's end cannot be checked")
        elif self._head.seq > self._highest:
            missing = f"{self._highest + 1} to {self._head.seq}"
            self._report.add(f"chain {self._name}: records {missing} were removed from its end")
