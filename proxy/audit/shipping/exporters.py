"""Keeps a shipper for each sink and a publisher of heads at work, across reloads."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import NamedTuple

from proxy.audit.log import AuditLog
from proxy.audit.shipping.publisher import Publisher
from proxy.audit.shipping.shipper import Shipper
from proxy.audit.shipping.sinks import StdoutSink, StreamSink
from proxy.config.schema import Config
from proxy.runtime import Runtime

LAST_ROUND = 3.0
"""With the usual `drain`, it fits in the 30 seconds that Kubernetes gives a pod to stop."""

Worker = Shipper | Publisher


class _Job(NamedTuple):
    worker: Worker
    stop: asyncio.Event
    task: "asyncio.Task[None]"


class AuditExporters:
    def __init__(self, *, shares_stdout: bool) -> None:
        self._shares_stdout = shares_stdout
        self._jobs: dict[Hashable, _Job] = {}
        self._ending: set[asyncio.Task[None]] = set()

    def follow(self, runtimes: list[Runtime]) -> None:
        """A log that a reload has replaced is looked after until its last call has ended."""
        latest = {each.audit: each.config for each in runtimes}
        wanted = {key: make for audit, config in latest.items() for key, make in self._workers(audit, config)}
        for key in self._jobs.keys() - wanted.keys():
            ending = asyncio.create_task(_end(self._jobs.pop(key)))
            self._ending.add(ending)
            ending.add_done_callback(self._ending.discard)
        for key in wanted.keys() - self._jobs.keys():
            worker, stop = wanted[key](), asyncio.Event()
            self._jobs[key] = _Job(worker, stop, asyncio.create_task(worker.run(stop)))

    async def close(self) -> None:
        self.follow([])
        await asyncio.gather(*self._ending)

    def lag(self) -> Counter[str]:
        lag = Counter[str]()
        for job in self._jobs.values():
            if isinstance(job.worker, Shipper):
                lag.update(job.worker.lag())
        return lag

    def _workers(self, audit: AuditLog, config: Config) -> Iterator[tuple[Hashable, Callable[[], Worker]]]:
        """Each under all that it was made from."""
        redis, stream = config.audit_redis, config.audit.stream
        if config.audit.stdout:
            yield (audit, "stdout"), lambda: Shipper(audit, StdoutSink(is_shared=self._shares_stdout))
        if stream and redis:
            yield (audit, stream, redis), lambda: Shipper(audit, StreamSink(redis, stream.max_size))
        if config.audit.key:
            yield (audit, "heads", redis), lambda: Publisher(audit, redis)


async def _end(job: _Job) -> None:
    job.stop.set()
    with suppress(TimeoutError):
        await asyncio.wait_for(job.task, LAST_ROUND)
