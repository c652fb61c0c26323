"""Decides which differences between two lists of one MCP server are news, and how many are recorded.

A view is what one credential is shown. A list is compared with the last one of its own view, so a server that
shows each user something else does not seem to change. The history is shared by all views, so a change that
many users come upon is news once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from adapters import json_text
from adapters.mcp.definitions import Digests

MAX_NAMES = 10_000
MAX_VARIANTS = 16
_DAY = 86400.0


class Limit(NamedTuple):
    """The most records of one kind in a period, which begins with the first of them."""

    records: int
    seconds: float


SAME_CHANGE = Limit(3, 7 * _DAY)
"""The limit for one tool going from one definition to one other, which a flapping server does for ever."""
FIRST_SIGHTS = Limit(3, 7 * _DAY)
"""The limit for one tool's definitions in new views, since a server may put each user's name in them."""
ONE_TOOL = Limit(10, _DAY)
ONE_SERVER = Limit(1000, _DAY)

Kind = Literal["added", "changed", "removed"]


class View(NamedTuple):
    """The tools that one credential was shown."""

    tools: Digests
    is_whole: bool
    """Whether every page was seen, so that a missing tool does not exist."""


class Change(NamedTuple):
    """A change of one tool, with the digests of its definitions before and after."""

    name: str
    before: list[str]
    after: list[str]
    is_muted: bool = False
    """Whether a limit keeps it from being recorded."""
    muted_until: float | None = None
    """The end of the period, if this is the last record that a limit allows."""

    @property
    def kind(self) -> Kind:
        return "removed" if not self.after else "changed" if self.before else "added"


@dataclass
class ToolHistory:
    """What is known of one tool, over all views."""

    latest: list[str] = field(default_factory=list)
    """The digests that were last recorded, or that were seen first."""
    variants: dict[str, bool] = field(default_factory=dict)
    """Each recent digest, oldest first, and whether the server is thought to serve it still."""
    is_behind: bool = False
    """Whether a change since `latest` was muted, and so has yet to be recorded."""

    def note_served(self, now: frozenset[str], earlier: frozenset[str]) -> None:
        self.variants |= {each: False for each in earlier if each in self.variants}
        self.variants |= dict.fromkeys(sorted(now), True)
        needed = sorted(
            self.variants, key=lambda each: (each in self.latest, each in now, self.variants[each])
        )
        for digest in needed[:-MAX_VARIANTS]:
            del self.variants[digest]


@dataclass
class History:
    """What a fleet knows of one server's tools, or of its instructions."""

    tools: dict[str, ToolHistory] = field(default_factory=dict)
    has_baseline: bool = False
    """Whether a whole list has been seen, after which an unknown name is a new tool."""
    counts: dict[str, tuple[int, float]] = field(default_factory=dict)
    """The number of records under each limit, and the end of its period."""

    @classmethod
    def unpack(cls, packed: bytes) -> "History":
        stored = json_text.parse_own(packed)
        tools = {name: ToolHistory(**each) for name, each in stored["tools"].items()}
        return cls(tools, stored["has_baseline"], stored["counts"])

    def packed(self) -> bytes:
        tools = {name: vars(each) for name, each in self.tools.items()}
        return json_text.dump({"tools": tools, "has_baseline": self.has_baseline, "counts": self.counts})

    def compare(
        self, before: View | None, seen: View, now: float, pinned: Digests | None = None
    ) -> tuple[View, list[Change]]:
        """Takes in a list, and returns its view's new state with the changes that are news.

        The first list is compared with the pins if there are any, so that a new store misses nothing.
        """
        earlier, none = before.tools if before else {}, frozenset[str]()
        for name in () if self.has_baseline else sorted(seen.tools.keys() - self.tools.keys()):
            first, accepted = seen.tools[name], None if pinned is None else pinned.get(name, none)
            self.tools[name] = ToolHistory(
                sorted(first if accepted is None or first <= accepted else accepted)
            )
        after = seen if seen.is_whole or before is None else with_page(before, seen)
        changes: list[Change] = []
        for name in sorted(seen.tools.keys() | (earlier.keys() if seen.is_whole else ())):
            is_comparable = name in earlier or (before is not None and before.is_whole)
            old = earlier.get(name, none) if is_comparable else None
            changes += self._compare_tool(name, old, after.tools.get(name, none), now)
        self.has_baseline |= seen.is_whole
        self._trim(now)
        return after, changes

    def _compare_tool(
        self, name: str, old: frozenset[str] | None, new: frozenset[str], now: float
    ) -> Iterator[Change]:
        """Yields the tool's change, if it has one. `old` is None if this view has never shown the tool."""
        tool = self.tools.setdefault(name, ToolHistory())
        is_served = all(tool.variants.get(each) for each in new)
        has_moved = not is_served if old is None else old != new
        tool.note_served(new, old or frozenset())
        if sorted(new) == tool.latest:
            tool.is_behind = False
        elif has_moved or (tool.is_behind and old is not None):
            before = sorted(old) if has_moved and old is not None else tool.latest
            change = self._limited(Change(name, before, sorted(new)), now, is_first_sight=old is None)
            if not change.is_muted:
                tool.latest, tool.is_behind = change.after, False
            elif old is not None:
                tool.is_behind = True
            if has_moved or not change.is_muted:
                yield change

    def _limited(self, change: Change, now: float, *, is_first_sight: bool) -> Change:
        """Counts the change against each limit, unless one of them mutes it."""
        step = " ".join("".join(each[:12] for each in side[:2]) for side in (change.before, change.after))
        limits = {"server": ONE_SERVER}
        if is_first_sight:
            limits[f"first {change.name}"] = FIRST_SIGHTS
        else:
            limits |= {f"tool {change.name}": ONE_TOOL, f"same {step}": SAME_CHANGE}
        counted = {}
        for key, limit in limits.items():
            count, until = self.counts.get(key, (0, now))
            counted[key] = (count + 1, until) if until > now else (1, now + limit.seconds)
        if any(counted[key][0] > limit.records for key, limit in limits.items()):
            return change._replace(is_muted=True)
        self.counts |= counted
        ends = [counted[key][1] for key, limit in limits.items() if counted[key][0] == limit.records]
        return change._replace(muted_until=max(ends, default=None))

    def _trim(self, now: float) -> None:
        self.counts = {key: each for key, each in self.counts.items() if each[1] > now}
        if len(self.tools) > MAX_NAMES:
            needed = sorted(self.tools, key=lambda name: any(self.tools[name].variants.values()))
            for name in needed[:-MAX_NAMES]:
                del self.tools[name]


def with_page(view: View, page: View) -> View:
    """Returns the view with a part of a list in it. Another page may have a second entry of the same name."""
    news = {name: each for name, each in page.tools.items() if not each <= view.tools.get(name, frozenset())}
    return View(dict([*view.tools.items(), *news.items()][-MAX_NAMES:]), view.is_whole)
