"""Finds how the definitions that servers give differ from the pinned ones, and writes that for a terminal."""

import difflib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import definitions
from adapters.mcp.definitions import Definitions, Difference, readable, visible

_DIGEST_LENGTH = 32


class Comparison(NamedTuple):
    """One tool's pinned definitions and those that its server gives now, each by digest."""

    server: str
    name: str
    pinned: dict[str, JsonObject]
    served: dict[str, JsonObject]

    @property
    def label(self) -> str:
        return definitions.label_of(self.server, self.name)

    @property
    def kind(self) -> str:
        """`new`, `changed` or `removed`, or an empty string if all that is served is pinned."""
        if not (self.pinned and self.served):
            return "new" if self.served else "removed"
        return "" if self.served.keys() <= self.pinned.keys() else "changed"

    def differences(self) -> Iterator[list[Difference]]:
        """Yields, for each definition that is not pinned, how it differs from the closest one that is."""
        for digest in sorted(self.served.keys() - self.pinned.keys()):
            served = self.served[digest]
            yield list(definitions.differences(definitions.closest(served, self.pinned.values()), served))


def compare(pinned: Mapping[str, Definitions], served: Mapping[str, Definitions]) -> list[Comparison]:
    """Returns every tool of the servers in `served`, whether or not it differs."""
    return [
        Comparison(server, name, pinned.get(server, {}).get(name, {}), served[server].get(name, {}))
        for server in sorted(served)
        for name in sorted(served[server].keys() | pinned.get(server, {}).keys())
    ]


def digest_of(chosen: Sequence[Comparison]) -> str:
    """Returns a digest of what accepting these would pin, by which a person accepts just what they read."""
    content = json_text.dump([[each.server, each.name, sorted(each.served)] for each in chosen])
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def as_json(comparison: Comparison) -> JsonObject:
    differences = [
        {"path": path} | {side: value[0] for side, value in (("before", before), ("after", after)) if value}
        for each in comparison.differences()
        for path, before, after in each
    ]
    named = {"name": comparison.label, "upstream": comparison.server, "change": comparison.kind}
    return named | {"digest": digest_of([comparison]), "differences": differences}


def lines_of(comparison: Comparison) -> Iterator[str]:
    """Yields the whole difference. A server's text is quoted and marked, so it can pose as nothing else."""
    yield f"{comparison.kind} {visible(comparison.label)} (digest {digest_of([comparison])})"
    for position, differences in enumerate(comparison.differences()):
        if position:
            yield "  and another definition of the same name:"
        for path, before, after in differences:
            yield f"  {readable(path)}"
            lines = difflib.unified_diff(_lines(before), _lines(after), n=2, lineterm="")
            changed = ["  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines][3:]
            yield from (f"  {line}" for line in changed)


def _lines(side: list[Any]) -> list[str]:
    if side and isinstance(side[0], str):
        return [readable(line) for line in side[0].split("\n")]
    return readable(side[0]).split("\n") if side else []
