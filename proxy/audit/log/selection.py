"""A filter on records, which is applied in three steps: to index blocks, to raw lines and to records."""

import json
from collections.abc import Iterable, Sequence

from adapters.json_text import JsonObject
from proxy.audit.log import index, terms
from proxy.audit.log.index import Block
from proxy.audit.log.terms import Term

_MAX_NEEDLES = 16
"""The most byte strings that are searched for. With more, parsing every line is quicker."""


class Selection:
    """The terms and the period that a reader is looking for."""

    def __init__(
        self,
        required: Sequence[set[Term]] = (),
        since: str | None = None,
        until: str | None = None,
        *,
        containing: str = "",
    ) -> None:
        """Selects the records that have at least one term from each set in `required`.

        Put the most selective set first, because raw lines are filtered by that set alone.
        """
        self.hashes = [set(map(index.hash_of, each)) for each in required]
        self._required = required
        self._only_events = _events_in(required)
        self._since, self._until = since or "", until
        self._period = self._since.encode(), until.encode() if until else b"\xff"
        self._needles = {containing.encode()} if containing else _needles(required[0] if required else ())

    def overlaps(self, block: Block) -> bool:
        """Returns whether the block has records from the selected period."""
        return self._period[0] <= block.latest and block.earliest < self._period[1]

    def lines_in(self, content: bytes) -> list[bytes]:
        """Returns the lines that may match, in order. A last line without a newline is not a record yet."""
        content = content[: content.rfind(b"\n") + 1]
        if not 0 < len(self._needles) <= _MAX_NEEDLES:
            return content.split(b"\n")
        ends = {}
        for needle in self._needles:
            end = 0
            while (at := content.find(needle, end)) >= 0:
                end = content.find(b"\n", at) + 1
                ends[content.rfind(b"\n", 0, at) + 1] = end
        return [content[start:end] for start, end in sorted(ends.items())]

    def accepts(self, record: JsonObject) -> bool:
        if record["time"] < self._since or (self._until and record["time"] >= self._until):
            return False
        if self._only_events is not None:
            return record["event"] in self._only_events
        return not self._required or not any(map(terms.of(record).isdisjoint, self._required))


def _events_in(required: Sequence[set[Term]]) -> set[str] | None:
    """Returns the required event names if nothing else is required, or else None.

    A scan of the whole log then need not work out each record's terms.
    """
    is_about_events = len(required) == 1 and all(field == "event" for field, _ in required[0])
    return {name for _, name in required[0]} if is_about_events else None


def _needles(alternatives: Iterable[Term]) -> set[bytes]:
    """Returns byte strings of which one is in the line of every record that has one of these terms."""
    return {
        json.dumps(text, ensure_ascii=is_escaped).encode(errors="surrogatepass")
        for term in alternatives
        for text in terms.strings_of(term)
        for is_escaped in (False, True)
    }
