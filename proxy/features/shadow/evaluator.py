"""Works through the shadow's queue in the background, within a small share of the sidecar's time."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adapters.json_text import JsonObject
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.core.context import Live
from proxy.detection import sensitive
from proxy.errors import ProxyError
from proxy.policy.decision import PolicyError
from proxy.simulation.comparison import Comparison
from proxy.simulation.simulator import Simulator
from proxy.watcher import Watcher

if TYPE_CHECKING:
    from proxy.features.shadow.feature import ShadowFeature

log = logging.getLogger(__name__)

_SHARE_OF_TIME = 0.04
"""The largest share of time that the shadow takes. Requests beyond that are skipped, and counted."""
_SHORTEST_REST = 0.02
_LOOK_EVERY = 0.5


class ShadowEvaluator:
    """Loads and watches the candidate configuration, and compares its decisions with the live ones."""

    def __init__(self, live: Live[Any]) -> None:
        self._live = live
        self._file: Path | None = None
        self._watcher = Watcher(None)
        self._candidate: Simulator | None = None
        self._compared: tuple[ShadowFeature, Comparison] | None = None

    async def run(self) -> None:
        try:
            while True:
                shadow: ShadowFeature | None = self._live.current
                if (shadow and shadow.file) != self._file or (shadow and self._watcher.has_changed()):
                    await self._load(shadow)
                await (self._work(shadow) if shadow else asyncio.sleep(_LOOK_EVERY))
        finally:
            if self._candidate:
                await self._candidate.engine.close()

    async def _load(self, shadow: ShadowFeature | None) -> None:
        """Loads the candidate. A bad one is logged, and is no reason to disturb the live configuration."""
        if self._candidate:
            await self._candidate.engine.close()
        file = shadow.file if shadow else None
        self._file, self._watcher, self._candidate, self._compared = file, Watcher(file), None, None
        if shadow is None:
            return
        try:
            self._watcher.loading_config()
            config = (
                await asyncio.to_thread(loader.load_candidate, shadow.context.host.source, shadow.file)
            ).config
            self._watcher.loading_policy(config.policy)
            self._candidate = await asyncio.to_thread(Simulator.of, config)
        except (ConfigError, PolicyError) as error:
            log.error("The candidate in `policy.shadow` is not in use:\n%s", error)
        else:
            log.info("Shadowing with %s, policy %s.", file, self._candidate.engine.revision)

    async def _work(self, shadow: ShadowFeature) -> None:
        until, rest = time.monotonic() + _LOOK_EVERY, 0.0
        while time.monotonic() < until:
            if shadow.queue.empty() or rest >= _SHORTEST_REST:
                await asyncio.sleep(max(rest, _SHORTEST_REST))
                rest = 0.0
                continue
            began = time.monotonic()
            await self._compare(self._live.current or shadow, shadow.queue.get_nowait())
            rest += min((time.monotonic() - began) / _SHARE_OF_TIME, 1.0)
        await asyncio.sleep(rest)

    async def _compare(self, shadow: ShadowFeature, record: JsonObject) -> None:
        results, context = {"skipped"}, shadow.context
        if candidate := self._candidate:
            if self._compared is None or self._compared[0] is not shadow:
                live = Simulator(context.config, context.policy_files, context.engine, context.catalog)
                self._compared = (
                    shadow,
                    Comparison(live, candidate, is_redacted=False, complete_since=math.inf),
                )
            with suppress(ProxyError):  # An engine gave no decision.
                begun = await self._compared[1].begin(record, record["ended"])
                begun.end()
                differences = begun.differences
                results = {each.change for each in differences} or {"none"}
                if changed := [each.summary() for each in differences if each.change != "unjudged"]:
                    changed = [
                        each | {"name": sensitive.without_query_secrets(each["name"])} for each in changed
                    ]
                    event = {"event": "shadow", "request_id": record["request_id"], "agent": record["agent"]}
                    context.audit.write_event(
                        event | {"policy_revision": candidate.engine.revision}, {"changes": changed}
                    )
        for result in results:
            shadow.counts[record["agent"], result] += 1
