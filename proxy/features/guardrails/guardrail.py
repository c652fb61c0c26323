"""One guardrail: which texts it reads, and the flags that its verdicts raise."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from cachetools import TTLCache

from adapters import json_text
from adapters.errors import Malformed
from proxy.config.values import matches_any
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.features.guardrails.classifiers import TYPES
from proxy.features.guardrails.texts import Text
from proxy.features.guardrails.verdicts import Verdict
from proxy.threads.offload import run_in_thread
from proxy.tools.catalog import Tool
from proxy.upstream.breaker import CLOSED
from proxy.upstream.classifier_gate import ClassifierGate, NoVerdict

MAX_REMEMBERED = 20_000
REMEMBERED_FOR = 3600.0
MAX_PIECES = 2048
"""The most pieces without a remembered verdict that one check sends."""
MAX_KNOWN_CATEGORIES = 256
_AT_ONCE = 8
_NO_FLAGS: frozenset[str] = frozenset()


class Findings(NamedTuple):
    """The flags of each text in one check. After a failure they are those of the pieces that were read."""

    flags: list[frozenset[str]]
    failure: NoVerdict | None = None


class Guardrail:
    """Asks one classifier about texts, and remembers its verdicts for each caller."""

    def __init__(self, name: str, context: BuildContext, previous: "Guardrail | None") -> None:
        config, host = context.config, context.host
        self.name = name
        self.settings = settings = config.guardrails[name]
        self.upstream_name, self.model = settings.served_by(config.models)
        self.upstream = config.upstreams.get(self.upstream_name)
        self._classifier = TYPES[settings.type](name, context)
        routed = (kind for route in config.routes for kind in route.when.findings)
        self.masked_kinds = {*routed, *(self.upstream.barred if self.upstream else ())}
        """The kinds of value that it never gets: its upstream bars them, or a route confines them."""
        self._tools = [_spelt_by_a_model(each) for each in settings.tools]
        self._identity = settings, self.model, self.upstream and self.upstream.url
        kept = previous if previous and previous._identity == self._identity else None  # noqa: SLF001
        self.gate: ClassifierGate = (
            kept.gate if kept else ClassifierGate(name, f"the guardrail {name!r}", settings, host.metrics)
        )
        self.remembered: TTLCache[bytes, frozenset[str]] = (
            kept.remembered if kept else TTLCache(MAX_REMEMBERED, REMEMBERED_FOR)
        )
        """The flags of each piece, by a digest of the piece and its caller. No text is kept."""
        self._categories: set[str] = set()

    def covers(self, tool_names: Collection[str]) -> bool:
        """Returns whether `tools` matches one of a tool's names. A tool whose name is unknown is covered."""
        return not tool_names or any(matches_any(self._tools, _spelt_by_a_model(each)) for each in tool_names)

    async def check(self, flow: Flow, texts: Sequence[Text]) -> Findings:
        """Returns the flags of each text. Only the pieces that this caller has not had judged are sent."""
        size = sum(len(each.text) for each in texts)
        split = await run_in_thread(size, partial(self._split, flow.caller.digest, texts))
        pieces = {key: piece for own in split for key, piece in own.items()}
        flags = {key: known for key in pieces if (known := self.remembered.get(key)) is not None}
        failure = None
        try:
            await self._classify_all(flow, [each for each in pieces.items() if each[0] not in flags], flags)
        except NoVerdict as raised:
            failure = raised
        return Findings([_NO_FLAGS.union(*(flags.get(key, ()) for key in own)) for own in split], failure)

    def _split(self, caller: str, texts: Sequence[Text]) -> list[dict[bytes, Text]]:
        return [
            {
                hashlib.sha256(json_text.dump_plain([caller, *piece])).digest(): piece
                for piece in text.pieces(self._classifier.piece_length)
            }
            for text in texts
        ]

    async def _classify_all(
        self, flow: Flow, pieces: list[tuple[bytes, Text]], flags: dict[bytes, frozenset[str]]
    ) -> None:
        """Adds the flags of each piece to `flags`, a few requests at a time, until one of them fails."""
        if len(pieces) > MAX_PIECES:
            raise NoVerdict("rejected", f"the text has more than {MAX_PIECES} new pieces")
        size = self._classifier.batch_size
        batches = deque(dict(pieces[start : start + size]) for start in range(0, len(pieces), size))

        async def classify_next() -> None:
            batch = batches.popleft()
            send = partial(self._classify, flow, list(batch.values()))
            for key, raised in zip(batch, await self.gate.call(flow.caller.digest, send), strict=True):
                flags[key] = self.remembered[key] = raised

        async def classify_the_rest() -> None:
            while batches:
                await classify_next()

        # A probe goes alone. The breaker would refuse a request beside it, and that would cancel the probe.
        while len(batches) == 1 or (batches and self.gate.breaker.state != CLOSED):
            await classify_next()
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(len(batches), _AT_ONCE)):
                    group.create_task(classify_the_rest())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _classify(self, flow: Flow, texts: list[Text]) -> list[frozenset[str]]:
        return list(map(self._flags_of, await self._classifier.classify(flow, texts)))

    def _flags_of(self, verdict: Verdict) -> frozenset[str]:
        if verdict == Verdict():
            return _NO_FLAGS
        if len(self._categories.union(verdict.categories)) > MAX_KNOWN_CATEGORIES:
            raise Malformed("it has too many categories")
        self._categories.update(verdict.categories)
        own = [self.name] if verdict.is_flagged else []
        return frozenset([*own, *(f"{self.name}:{each}" for each in verdict.categories)])


def _spelt_by_a_model(name: str) -> str:
    return name.replace(".", "_").lower()


def names_of(flow: Flow, tool: Tool) -> list[str]:
    """Returns the names that `tools` is matched against, with those that a client's prefix may hide."""
    tools = (tool, *flow.plan.catalog.behind_a_prefix(tool))
    return [name for each in tools for name in (each.name, each.key, *each.settings.aliases)]
