"""Starts and stops the tasks that export an audit log: a shipper for each sink, and a head publisher."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from proxy.audit.log.appender import AuditLog
from proxy.config.sections.audit import Audit
from proxy.config.sections.state import State

_SHUTDOWN_TIMEOUT = 3.0
"""The seconds that an exporter gets for its last round.

With the default `drain`, that fits in the 30 seconds that Kubernetes gives a pod to stop.
"""


class Exporter(Protocol):
    """A shipper or a head publisher."""

    async def run(self, stop: asyncio.Event) -> None: ...

    def lag(self) -> Mapping[str, int]: ...


class ExportSettings(Protocol):
    """The part of the configuration that says where a log is exported to."""

    @property
    def audit(self) -> Audit: ...

    @property
    def audit_redis(self) -> State | None: ...


class ConfiguredLog(Protocol):
    """An open audit log, with the configuration under which it is written."""

    @property
    def audit(self) -> AuditLog: ...

    @property
    def config(self) -> ExportSettings: ...


class _Job(NamedTuple):
    exporter: Exporter
    stop: asyncio.Event
    task: "asyncio.Task[None]"


class AuditExporters:
    """The running exporters of one process. A reload restarts only those whose settings changed."""

    def __init__(self, *, shares_stdout: bool) -> None:
        self._shares_stdout = shares_stdout
        self._jobs: dict[Hashable, _Job] = {}
        self._stopping: set[asyncio.Task[None]] = set()

    def follow(self, logs: Iterable[ConfiguredLog]) -> None:
        """Starts the exporters that these logs need, and stops all others.

        Pass a log that a reload has replaced until its last call has ended. If a log is given
        more than once, its last configuration applies.
        """
        latest = {each.audit: each.config for each in logs}
        wanted = {key: make for log, config in latest.items() for key, make in self._factories(log, config)}
        for key in self._jobs.keys() - wanted.keys():
            stopping = asyncio.create_task(_stop(self._jobs.pop(key)))
            self._stopping.add(stopping)
            stopping.add_done_callback(self._stopping.discard)
        for key in wanted.keys() - self._jobs.keys():
            exporter, stop = wanted[key](), asyncio.Event()
            self._jobs[key] = _Job(exporter, stop, asyncio.create_task(exporter.run(stop)))

    async def close(self) -> None:
        self.follow([])
        await asyncio.gather(*self._stopping)

    def lag(self) -> Counter[str]:
        """Returns the number of records that each destination has yet to receive."""
        lag = Counter[str]()
        for job in self._jobs.values():
            lag.update(job.exporter.lag())
        return lag

    def _factories(
        self, log: AuditLog, config: ExportSettings
    ) -> Iterator[tuple[Hashable, Callable[[], Exporter]]]:
        """Yields a factory for each exporter of the log, keyed by everything that it is built from."""
        redis, stream = config.audit_redis, config.audit.stream
        if not (config.audit.stdout or stream or config.audit.key):
            return
        from proxy.audit.shipping.publisher import Publisher
        from proxy.audit.shipping.shipper import Shipper
        from proxy.audit.shipping.sinks import StdoutSink, StreamSink

        server = redis and tuple(value for name, value in redis if name != "key")  # No exporter encrypts.
        if config.audit.stdout:
            yield (log, "stdout"), lambda: Shipper(log, StdoutSink(is_shared=self._shares_stdout))
        if stream and redis:
            yield (log, stream, server), lambda: Shipper(log, StreamSink(redis, stream.max_size))
        if config.audit.key:
            yield (log, "heads", server), lambda: Publisher(log, redis)


async def _stop(job: _Job) -> None:
    job.stop.set()
    with suppress(TimeoutError):
        await asyncio.wait_for(job.task, _SHUTDOWN_TIMEOUT)
