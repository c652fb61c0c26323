"""Checks whether records are missing from a log or were changed, quickly enough to run before any query.

It checks the hashes and the heads, as `verify` does, but needs no key and reads only the bytes that no
summary covers. It detects accidents: only `verify` can detect a forgery.
"""

from contextlib import suppress
from pathlib import Path

from proxy.audit.log import heads, origins, segments, summaries
from proxy.audit.log.chain import ChainEntry
from proxy.audit.log.heads import Head
from proxy.audit.log.summaries import Summary

EMPTY = "it holds no record"
_MAX_PROBLEMS = 100
_MAX_PASSES = 3


class Completeness:
    """Checks one folder, and remembers what it has read so that a repeated check costs little."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[Path, Summary] = {}

    def problems(self, *, reads_every_byte: bool = False) -> list[str]:
        """Returns a description of each gap or change, or an empty list for a whole log. Raises OSError."""
        before: list[str] = []
        # Retention or a starting sidecar can make a whole log look broken to one pass.
        for number in range(_MAX_PASSES):
            if (found := self._check_once(reads_every_byte=reads_every_byte and not number)) in ([], before):
                break
            before = found
        return found[:_MAX_PROBLEMS]

    def _check_once(self, *, reads_every_byte: bool) -> list[str]:
        # Heads are read first: a running sidecar's log can then only be ahead of its head.
        ends = {name: heads.read(self._folder, name) for name in segments.in_folder(self._folder)}
        chains, known, self._known = segments.in_folder(self._folder), self._known, {}
        found, has_had_records = [], False
        for name, head in ends.items():
            own = {}
            for listed in chains.get(name, {}).values():
                for path in dict.fromkeys((listed, segments.compressed(listed))):
                    with suppress(FileNotFoundError):  # The segment has just been compressed, or has expired.
                        summary = known.get(path) or summaries.load(path)
                        own[path] = summaries.of(path, summary, reads_every_byte=reads_every_byte)
                        break
            self._known |= own
            found += self._check_chain(name, head, own)
            has_had_records |= bool(head and head.link.seq) or any(each.last for each in own.values())
        return found or ([] if has_had_records else [EMPTY])

    def _check_chain(self, name: str, head: Head | None, own: dict[Path, Summary]) -> list[str]:
        found, newest = [], next(reversed(own), None)
        start = next((each.start for each in own.values() if each.start), None)
        last = start or ChainEntry()
        if start != ChainEntry() and not any(start in each.expired for each in own.values()):
            origin = origins.read(self._folder, name)
            # The collector moves a chain's origin first, and then deletes what expired.
            kept_from = origin.start if origin else ChainEntry()
            if start is None:
                last = kept_from
            elif start.seq > kept_from.seq:
                found.append(f"chain {name}: the records before {start.seq + 1} are missing")
        for path, summary in own.items():
            if summary.start and (gap := summaries.gap_between(last, summary.start)):
                found.append(f"chain {name}: {gap}")
            found += [f"{path.name}, {each}" for each in summary.problems]
            # The newest segment's last line may be in the middle of being written, or its writer was killed.
            if summary.is_unfinished and path != newest:
                found.append(f"{path.name} was cut in the middle of a record")
            last = summary.last or last
        if head is None or (start and not head.link.seq and heads.is_emptied(self._folder, name)):
            found.append(f"{name}.head is missing or damaged, so the chain's end cannot be checked")
        elif head.link.seq > last.seq:
            found.append(f"chain {name}: records {last.seq + 1} to {head.link.seq} are missing from its end")
        elif head.link.seq == last.seq and head.link != last:
            found.append(f"chain {name}: record {last.seq} is not the one that its head names")
        return found


def describe_problems(problems: list[str]) -> str:
    """Returns the message that a command or an error response gives for these problems."""
    more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
    return f"The audit log is incomplete: {problems[0]}{more}. `sidegate audit verify` checks all of it."
