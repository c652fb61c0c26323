"""Judges ended calls by a candidate configuration too, and records where it differs."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from adapters.json_text import JsonObject
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.detection.sensitive import without_query_secrets
from proxy.errors import ProxyError
from proxy.policy.decision import PolicyError
from proxy.runtime import Runtime
from proxy.server.watcher import Watcher
from proxy.simulation.comparison import Comparison
from proxy.simulation.simulator import Simulator

log = logging.getLogger(__name__)

_SHARE_OF_TIME = 0.04
"""The most that it takes. Calls that come faster than that allows are skipped, and counted."""
_SHORTEST_REST = 0.02
_LOOK_EVERY = 0.5


class Shadow:
    def __init__(self, runtimes: list[Runtime], source: loader.Source) -> None:
        """`runtimes` is the sidecar's own list, with the current one last."""
        self._runtimes = runtimes
        self._source = source
        self._file: Path | None = None
        self._watcher = Watcher(None)
        self._candidate: Simulator | None = None
        self._compared: tuple[Runtime, Comparison] | None = None

    async def run(self) -> None:
        try:
            while True:
                file = self._runtimes[-1].config.policy.shadow
                if file != self._file or (file and self._watcher.has_changed()):
                    await self._load(file)
                await (self._work() if file else asyncio.sleep(_LOOK_EVERY))
        finally:
            if self._candidate:
                await self._candidate.engine.close()

    async def _load(self, file: Path | None) -> None:
        """A bad candidate is no reason to disturb the live one."""
        if self._candidate:
            await self._candidate.engine.close()
        self._file, self._watcher, self._candidate, self._compared = file, Watcher(file), None, None
        if file is None:
            return
        try:
            self._watcher.loading_config()
            config = (await asyncio.to_thread(loader.load_candidate, self._source, file)).config
            self._watcher.loading_policy(config.policy)
            self._candidate = await asyncio.to_thread(Simulator.of, config)
        except (ConfigError, PolicyError) as error:
            log.error("The candidate in `policy.shadow` is not in use:\n%s", error)
        else:
            log.info("Shadowing with %s, policy %s.", file, self._candidate.engine.revision)

    async def _work(self) -> None:
        queue, until, owed = self._runtimes[-1].for_shadow, time.monotonic() + _LOOK_EVERY, 0.0
        while time.monotonic() < until:
            if queue.empty() or owed >= _SHORTEST_REST:
                await asyncio.sleep(max(owed, _SHORTEST_REST))
                owed = 0.0
                continue
            began = time.monotonic()
            await self._judge(self._runtimes[-1], queue.get_nowait())
            owed += min((time.monotonic() - began) / _SHARE_OF_TIME, 1.0)
        await asyncio.sleep(owed)

    async def _judge(self, runtime: Runtime, record: JsonObject) -> None:
        results = {"skipped"}
        if candidate := self._candidate:
            if self._compared is None or self._compared[0] is not runtime:
                live = Simulator(runtime.config, runtime.policy_files, runtime.engine, runtime.catalog)
                self._compared = runtime, Comparison(live, candidate, is_redacted=False)
            with suppress(ProxyError):  # An engine gave no decision.
                differences = await self._compared[1].differences(record)
                results = {each.change for each in differences} or {"none"}
                if changed := [each.summary() for each in differences if each.change != "unjudged"]:
                    changed = [each | {"name": without_query_secrets(each["name"])} for each in changed]
                    facts = {"event": "shadow", "request_id": record["request_id"], "agent": record["agent"]}
                    runtime.note(facts | {"policy_revision": candidate.engine.revision}, {"changes": changed})
        for result in results:
            runtime.metrics.shadowed[record["agent"], result] += 1
