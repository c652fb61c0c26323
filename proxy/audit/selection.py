"""What a reader is after, in the forms in which an index, a line and a record are tested for it."""

import json
from collections.abc import Iterable, Sequence

from adapters.json_text import JsonObject
from proxy.audit import index, terms
from proxy.audit.index import Block
from proxy.audit.terms import Term

_MOST_NEEDLES = 16
"""With more, to parse each line is quicker than to look for them all."""


class Selection:
    def __init__(
        self,
        demands: Sequence[set[Term]] = (),
        since: str | None = None,
        until: str | None = None,
        *,
        containing: str = "",
    ) -> None:
        """A record needs one term of each demand. Put the rarest first: lines are sifted by it."""
        self.hashes = [set(map(index.hash_of, each)) for each in demands]
        self._demands = demands
        self._events_alone = _events_in(demands)
        self._since, self._until = since or "", until
        self._period = self._since.encode(), until.encode() if until else b"\xff"
        self._needles = {containing.encode()} if containing else _needles(demands[0] if demands else ())

    def overlaps(self, block: Block) -> bool:
        return self._period[0] <= block.latest and block.earliest < self._period[1]

    def lines_in(self, content: bytes) -> list[bytes]:
        """Those that may match, in order. One without its end is no record yet."""
        content = content[: content.rfind(b"\n") + 1]
        if not 0 < len(self._needles) <= _MOST_NEEDLES:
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
        if self._events_alone is not None:
            return record["event"] in self._events_alone
        return not self._demands or not any(map(terms.of(record).isdisjoint, self._demands))


def _events_in(demands: Sequence[set[Term]]) -> set[str] | None:
    """If nothing else is demanded. A reading of the whole log then need not work out each record's terms."""
    is_about_events = len(demands) == 1 and all(field == "event" for field, _ in demands[0])
    return {name for _, name in demands[0]} if is_about_events else None


def _needles(demand: Iterable[Term]) -> set[bytes]:
    return {
        json.dumps(text, ensure_ascii=is_escaped).encode(errors="surrogatepass")
        for term in demand
        for text in terms.signs_of(term)
        for is_escaped in (False, True)
    }
