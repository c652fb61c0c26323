"""The running sidecar: it starts, reloads, and drains."""

import asyncio
import gc
import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web

from proxy import pipeline
from proxy.admin.app import AdminApp
from proxy.audit.log.appender import AuditLog
from proxy.audit.shipping.compactor import keep_archive
from proxy.audit.shipping.exporters import AuditExporters
from proxy.config import loader, overlay, revocation
from proxy.config.document import ConfigError
from proxy.config.overlay import Change
from proxy.config.schema import Config
from proxy.config.validation import role_checks
from proxy.config.values import Address, is_loopback
from proxy.core.context import Live
from proxy.core.downstream import Downstream
from proxy.core.feature import Feature
from proxy.core.host import Host
from proxy.core.inbound import Inbound, Listener
from proxy.error_log import ErrorLog
from proxy.errors import OperatorError, ProxyError
from proxy.generation import Generation, feature_classes
from proxy.http import downstream
from proxy.policy import compiler
from proxy.policy.compiler import Files
from proxy.policy.decision import PolicyError
from proxy.registry.base import Registry
from proxy.server.change_log import ChangeLog
from proxy.server.listeners import Listeners, ListenerSpec
from proxy.server.ports import ADMIN, ListenError, data_ports
from proxy.server.storage_checks import maintain_storage, sweep_uploads
from proxy.storage.base import Storage
from proxy.storage.sqlite.damage import DamagedFile
from proxy.stores import open_storage
from proxy.watcher import Watcher

if TYPE_CHECKING:
    from proxy.features.recording.cassette import Cassette
    from proxy.server.worker_protocol import WorkerInfo

log = logging.getLogger(__name__)

_MAINTENANCE_INTERVAL = 0.5
_EXPIRY_INTERVAL = 3600.0
_SIBLINGS = "TMPDIR"
"""The key of the listener for the other workers. It names the variable that moves it, for error messages."""
_UNREAD = object()


class _ConfiguredLog(NamedTuple):
    audit: AuditLog
    config: Config


class StartError(OperatorError):
    """A configuration cannot be served. The message says what to change."""


class Sidecar:
    """One sidecar process: its ports, its revisions of the configuration, and its background work."""

    loaded: loader.Loaded
    generation: Generation
    """The revision in force."""

    def __init__(
        self,
        source: loader.Source,
        *,
        ports_may_move: bool = False,
        shares_stdout: bool = False,
        is_serving: bool = True,
        cassette: "Cassette | None" = None,
        worker: "WorkerInfo | None" = None,
    ) -> None:
        """Prepares a sidecar, which starts when it is entered as a context manager.

        With `ports_may_move`, a port that is in use is exchanged for a free one. Without `is_serving`, the
        sidecar makes only a command's own calls: it opens no port, and sends no approved call. `worker` is
        given if it is one worker among several.
        """
        self._worker = worker
        self.cassette = cassette
        self.host = Host(source, is_serving=is_serving, options={"cassette": cassette})
        self.host.is_worker = worker is not None
        self.host.handle = pipeline.handle
        self._source = source
        self._ports_may_move = ports_may_move
        self._listeners = Listeners()
        self._watcher = Watcher(source.file)
        self._generations: list[Generation] = []
        """The live revisions, with the current one last. An older one stays until its last call has ended."""
        self.changing = asyncio.Lock()
        """The lock that is held while the configuration or the registry is being changed."""
        self._is_drain_cut_short = False
        self._reload_requested = False
        self._registry_stamp: object = None
        self.is_config_valid = True
        self.is_leaving = False
        self._change_log = ChangeLog()
        self._admin = AdminApp(self)
        self._exporters = AuditExporters(shares_stdout=shares_stdout)

    @property
    def calls_in_flight(self) -> int:
        return len(self.host.tasks)

    @property
    def audit_lag(self) -> dict[str, int]:
        return {"disk": self.generation.audit.log.unwritten, **self._exporters.lag()}

    @property
    def file_config(self) -> Config:
        return self.loaded.config

    async def __aenter__(self) -> "Sidecar":
        try:
            await self._load()
        except StartError:
            await self.host.client.close()
            raise
        self._maintenance = asyncio.create_task(self._maintain_forever())
        work = [kind.run(Live(partial(self._instances_of, kind))) for kind in feature_classes()]
        work.append(keep_archive(lambda: self.generation.audit.log))
        self._background = list(map(asyncio.create_task, work))
        return self

    async def __aexit__(self, *_: object) -> None:
        """Lets the calls in flight finish, for as long as `drain` allows."""
        self.is_leaving = True
        accepts_until = time.monotonic() + self.generation.config.drain_delay
        while time.monotonic() < accepts_until and not self._is_drain_cut_short:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        self.host.draining.set()
        self._maintenance.cancel()
        self._listeners.stop_accepting(but=(ADMIN, _SIBLINGS))
        deadline = time.monotonic() + self.generation.config.drain
        while self.host.tasks and time.monotonic() < deadline and not self._is_drain_cut_short:
            await asyncio.wait(list(self.host.tasks), timeout=0.1)
        if late := list(self.host.tasks):
            log.warning("Cutting off %d calls that did not finish in time (drain).", len(late))
        while self.host.tasks:  # A call that must be recorded outlives its first cancellation.
            for task in self.host.tasks:
                task.cancel()
            await asyncio.wait(list(self.host.tasks), timeout=0.2)
        for task in self._background:
            task.cancel()
        await asyncio.wait(self._background)
        await self._listeners.close()
        while self._generations:
            await self._generations.pop().close(self._generations)
        await self._exporters.close()  # Last, since closing the rest may still write records.
        await self.host.client.close()

    def cut_drain_short(self) -> None:
        self._is_drain_cut_short = True

    def request_reload(self) -> None:
        self._reload_requested = True

    def url_of(self, key: str) -> str:
        """Returns the URL at which a process on this host reaches the listener for a configuration key."""
        return self._listeners.address_of(key).local_url

    def base_url_of(self, upstream: str) -> str:
        if self.generation.config.upstreams[upstream].listen:
            return self.url_of(f"upstreams.{upstream}.listen")
        return f"{self.url_of('listen')}/{upstream}"

    def _instances_of(self, kind: type[Feature]) -> list[Feature | None]:
        return [each.features.get(kind) for each in self._generations]

    async def _handle(self, listener: Listener, request: web.BaseRequest) -> web.StreamResponse:
        flow = self.host.begin(Inbound.from_http(request, listener), Downstream(request))
        try:
            response = await pipeline.handle(flow)
            if self.is_leaving:
                response.force_close()
            if (attempt := flow.attempt) and attempt.exchange:
                await downstream.send_if_large(request, response, attempt.server.settings.timeouts.idle)
            return response
        finally:
            self.host.end(flow)

    def _wanted_listeners(self, config: Config) -> dict[str, ListenerSpec]:
        wanted = {ADMIN: ListenerSpec(config.admin.listen, self._admin.handle, self._ports_may_move)}
        for key, address, upstream in data_ports(config):
            handler = partial(self._handle, Listener(is_loopback(address.host), upstream))
            wanted[key] = ListenerSpec(address, handler, self._ports_may_move and upstream is None)
        return self._as_a_worker(wanted, self._worker) if self._worker else wanted

    def _as_a_worker(self, alone: dict[str, ListenerSpec], worker: "WorkerInfo") -> dict[str, ListenerSpec]:
        from proxy.admin.workers import AllWorkers

        wanted = {key: replace(each, sockets=partial(worker.sockets_of, key)) for key, each in alone.items()}
        all_workers = AllWorkers(self._admin.handle, worker.number, worker.siblings)
        wanted[ADMIN] = replace(wanted[ADMIN], handler=all_workers.handle)
        own = ListenerSpec(Address(worker.folder, 0), self._admin.handle, sockets=worker.own_sockets)
        return {_SIBLINGS: own} | wanted

    async def _load(self) -> None:
        """Loads the configuration and puts it in force. On StartError, nothing has changed."""
        previous = self._generations[-1] if self._generations else None
        try:
            source = replace(self._source, files_read=self._watcher.loading_config())
            loaded = await asyncio.to_thread(loader.load, source)
            if self._worker:
                self._worker.check(loaded.config)
            self._watcher.loading_policy(loaded.config.policy)
            files = compiler.user_files(loaded.config.policy)
            generation, stamp = await self._build(loaded.config, files, previous)
        except (ConfigError, DamagedFile, PolicyError, ProxyError) as error:
            raise StartError(error) from None
        except OSError as error:
            raise StartError(f"cannot open the audit log: {error}; change `audit.dir`") from None
        if previous is None and self.host.is_serving:
            await generation.storage.move_in()
        if previous is None:  # A listener may take a call before the last is bound.
            generation.activate()
            self.generation = generation
            for feature in generation.features.values():
                await feature.start()
        try:
            await self._listeners.apply(self._wanted_listeners(loaded.config) if self.host.is_serving else {})
        except ListenError as error:
            await generation.close(self._generations)
            raise StartError(error) from None
        self.host.local_url = self.url_of("listen") if self.host.is_serving else None
        self.loaded, self._registry_stamp = loaded, stamp
        self.host.source = self._source = self._source.without_variables(loaded.superseded_variables)
        self._activate(generation, "reload" if previous else "start")
        if previous and self.host.is_serving and generation.storage is not previous.storage:
            await generation.storage.move_in()  # Only now, since a change that fails must move nothing.
        for warning in (
            *loaded.warnings,
            *map(loaded.document.describe, role_checks.warnings(generation.config)),
        ):
            log.warning("%s", warning)

    async def _build(
        self, file: Config, files: Files, previous: Generation | None
    ) -> tuple[Generation, object]:
        """Returns a generation for the configuration with the registry applied, and the registry's stamp."""
        kept = previous.storage if previous and previous.storage.serves(file) else None
        storage = kept or await open_storage(file, previous.storage if previous else None)
        try:
            stamp, changes = await self._read_registry(storage, file, is_new=kept is None)
            config, warnings = await asyncio.to_thread(overlay.apply, file, changes or [])
            generation = await Generation.build(config, files, storage, self.host, changes, previous)
        except BaseException:
            if kept is None:
                await storage.close()
            raise
        for warning in warnings:
            log.warning("%s", warning)
        return generation, stamp

    async def _read_registry(
        self, storage: Storage, file: Config, *, is_new: bool
    ) -> tuple[object, list[Change] | None]:
        """Returns the registry's stamp and its changes.

        A Redis that is down must not keep the sidecar from starting or reloading, so that is tolerated.
        """
        try:
            return await storage.get(Registry).stamp(), await storage.get(Registry).changes()
        except ProxyError:
            # A reload that names a new, unreachable Redis is rejected.
            if file.state.redis is None or (is_new and self._generations):
                raise
            return _UNREAD, None if is_new else self.generation.registered

    async def follow_registry(self, *, is_changed: bool = False, cause: str = "registry") -> None:
        """Applies the registry to the last good configuration, if it changed. The caller holds `changing`."""
        if is_changed or await self.generation.storage.get(Registry).stamp() != self._registry_stamp:
            generation, self._registry_stamp = await self._build(
                self.loaded.config, self.generation.policy_files, self.generation
            )
            self._activate(generation, cause)

    def _activate(self, generation: Generation, cause: str) -> None:
        generation.activate()
        self._change_log.note(generation, cause, self.loaded.document.variables)
        self._generations.append(generation)
        self.generation = generation
        self._export_logs()

    def _export_logs(self) -> None:
        self._exporters.follow(_ConfiguredLog(each.audit.log, each.config) for each in self._generations)

    async def _reload(self) -> None:
        try:
            async with self.changing:
                await self._load()
        except Exception as error:  # The last good configuration must survive any error.
            why = error if isinstance(error, StartError) else f"an internal {type(error).__name__}"
            log.error("The change is ignored, and the last good configuration stays in force:\n%s", why)
            self.is_config_valid = False
            with ErrorLog().log_and_continue("Revoking keys"):
                await self._follow_credentials()
        else:
            generation = self.generation
            log.info(
                "Reloaded: configuration %s, policy %s.",
                generation.audit.revision,
                generation.engine.revision,
            )
            self.is_config_valid = True
        self.host.metrics.reloads[("ok" if self.is_config_valid else "failed",)] += 1

    async def _follow_credentials(self) -> None:
        """Applies revoked and rotated keys to the last good configuration, after a change was rejected."""
        source = replace(self._source, files_read=self._watcher.files_read)
        async with self.changing:
            before = self.loaded
            self.loaded = await asyncio.to_thread(revocation.with_current_credentials, before, source)
            if self.loaded.config != before.config:
                self._registry_stamp = _UNREAD  # Should the next line fail, `follow_registry` tries again.
                await self.follow_registry(is_changed=True, cause="reload")
                log.warning("Keys that were revoked or rotated have taken effect all the same.")

    async def _maintain_forever(self) -> None:
        expiry_due, log_and_continue = 0.0, ErrorLog().log_and_continue
        while True:
            if time.monotonic() >= expiry_due:
                expiry_due = time.monotonic() + _EXPIRY_INTERVAL
                self.generation.storage.expire()
                sweep_uploads()
            await asyncio.sleep(_MAINTENANCE_INTERVAL)
            with log_and_continue("Keeping house"):
                await self._maintain()

    async def _maintain(self) -> None:
        self.generation.audit.log.maintain()
        await maintain_storage(self.generation)
        for old in [each for each in self._generations[:-1] if not each.plan.flows]:
            self._generations.remove(old)
            await old.close(self._generations)
            gc.collect()  # A generation is full of cycles, and many would pile up before the next full pass.
            self._export_logs()
        if self._watcher.has_changed() or self._reload_requested:
            self._reload_requested = False
            await self._reload()
        else:
            with suppress(ProxyError):  # The store has logged the cause.
                async with self.changing:
                    await self.follow_registry()
