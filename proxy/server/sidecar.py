"""The running sidecar: it starts, reloads, and drains."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web

from proxy import pipeline
from proxy.admin.app import AdminApp
from proxy.audit.shipping.compactor import keep_archive
from proxy.audit.shipping.exporters import AuditExporters
from proxy.call import Call, Entrance
from proxy.config import loader, overlay, revocation, role_checks
from proxy.config.document import ConfigError
from proxy.config.overlay import Change
from proxy.config.schema import Config
from proxy.config.values import Address, is_loopback
from proxy.error_log import ErrorLog
from proxy.errors import OperatorError, ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.features.quotas import recovery
from proxy.features.shadow.evaluator import Shadow
from proxy.features.tracing import tracer as tracing
from proxy.http import downstream
from proxy.metrics import Metrics
from proxy.policy import compiler
from proxy.policy.compiler import Files
from proxy.policy.decision import PolicyError
from proxy.runtime import Runtime, Services
from proxy.server.change_log import ChangeLog
from proxy.server.listeners import Listeners, Wanted
from proxy.server.maintenance import MaintenanceLoop
from proxy.server.ports import ADMIN, ListenError, data_ports
from proxy.server.store_checks import check_stores
from proxy.server.watcher import Watcher
from proxy.storage.opening import open_stores
from proxy.storage.sqlite.damage import DamagedFile
from proxy.storage.stores import Stores
from proxy.upstream.client import Client

if TYPE_CHECKING:
    from proxy.features.recording.cassette import Cassette
    from proxy.server.worker_protocol import WorkerInfo

log = logging.getLogger(__name__)

_TICK = 0.5
_EXPIRY_INTERVAL = 3600.0
_SIBLINGS = "TMPDIR"
"""The listener for the other workers, under the setting that moves it."""
_UNREAD = object()


class StartError(OperatorError):
    """A configuration cannot be served. The message says what to change."""


class Sidecar:
    loaded: loader.Loaded
    runtime: Runtime
    on_ending: Callable[[Call], None] | None = None

    def __init__(
        self,
        source: loader.Source,
        *,
        ports_may_move: bool = False,
        shares_stdout: bool = False,
        is_serving: bool = True,
        tape: "Cassette | None" = None,
        place: "WorkerInfo | None" = None,
    ) -> None:
        """With `ports_may_move`, a port that is in use is exchanged for a free one.

        One that is not serving makes a command's own calls. It opens no port, and sends nobody's held call.
        One with a `place` is a worker among several.
        """
        self._place = place
        self._is_serving = is_serving
        self._source = source
        self._loop = asyncio.get_running_loop()
        self._ports_may_move = ports_may_move
        self._listeners = Listeners()
        self._watcher = Watcher(source.file)
        self._runtimes: list[Runtime] = []
        """The current one last. An older one stays until its last call has ended."""
        self._calls: set[asyncio.Task[None]] = set()
        self.changing = asyncio.Lock()
        self._is_impatient = False
        self._reload_requested = False
        self._registry_stamp: object = None
        self.is_config_valid = True
        self.is_leaving = False
        self._change_log = ChangeLog()
        self._admin = AdminApp(self)
        self._services = Services(
            Client(), Metrics(), self._govern_inner, tracing.from_environment(source.environ), tape
        )
        self._custodian = AuditExporters(shares_stdout=shares_stdout)

    @property
    def calls_in_flight(self) -> int:
        return len(self._calls)

    @property
    def audit_lag(self) -> dict[str, int]:
        return {"disk": self.runtime.audit.unwritten, **self._custodian.lag()}

    @property
    def file_config(self) -> Config:
        return self.loaded.config

    async def __aenter__(self) -> "Sidecar":
        try:
            await self._load()
        except StartError:
            await self._services.client.close()
            raise
        self._housekeeping = asyncio.create_task(self._keep_house())
        chores = [
            MaintenanceLoop(self._runtimes, self._send_approved if self._is_serving else None).run(),
            Shadow(self._runtimes, self._source).run(),
            keep_archive(lambda: self.runtime.audit),
            recovery.keep_recovering(lambda: self.runtime),
        ]
        self._chores = list(map(asyncio.create_task, chores))
        return self

    async def __aexit__(self, *_: object) -> None:
        """Lets the calls in flight finish, for as long as `drain` allows."""
        self.is_leaving = True
        accepts_until = time.monotonic() + self.runtime.config.drain_delay
        while time.monotonic() < accepts_until and not self._is_impatient:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        self._services.draining.set()
        self._housekeeping.cancel()
        self._listeners.stop_accepting(but=(ADMIN, _SIBLINGS))
        deadline = time.monotonic() + self.runtime.config.drain
        while self._calls and time.monotonic() < deadline and not self._is_impatient:
            await asyncio.wait(list(self._calls), timeout=0.1)
        if late := list(self._calls):
            log.warning("Cutting off %d calls that did not finish in time (drain).", len(late))
        while self._calls:  # A call that must be recorded outlives its first cancellation.
            for task in self._calls:
                task.cancel()
            await asyncio.wait(list(self._calls), timeout=0.2)
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)
        await self._listeners.close()
        while self._runtimes:
            await self._runtimes.pop().close(self._runtimes)
        await self._custodian.close()  # Last, since closing the rest may still write records.
        await self._services.client.close()
        if tracer := self._services.tracer:
            await asyncio.to_thread(tracer.close)

    def cut_drain_short(self) -> None:
        self._is_impatient = True

    def request_reload(self) -> None:
        self._reload_requested = True

    def url_of(self, key: str) -> str:
        """Where a process on this host reaches the listener that the configuration key names."""
        return self._listeners.address_of(key).local_url

    def base_url_of(self, upstream: str) -> str:
        if self.runtime.config.upstreams[upstream].listen:
            return self.url_of(f"upstreams.{upstream}.listen")
        return f"{self.url_of('listen')}/{upstream}"

    async def _handle(self, entrance: Entrance, request: web.BaseRequest) -> web.StreamResponse:
        call = Call.of_request(request, entrance, self.runtime)
        task = self._begin(call)
        try:
            response = await pipeline.govern(call)
            if self.is_leaving:
                response.force_close()
            if call.exchange:
                await downstream.send_if_large(request, response, call.upstream.settings.timeouts.idle)
            return response
        finally:
            self._end(call, task)

    async def _govern_inner(self, call: Call) -> web.StreamResponse:
        task = self._begin(call)
        try:
            return await pipeline.govern(call)
        finally:
            self._end(call, task)

    async def _send_approved(self, entry: Entry) -> None:
        call = Call(self.runtime)
        task = self._begin(call)
        try:
            await pipeline.send_approved(call, entry)
        finally:
            self._end(call, task)

    def _begin(self, call: Call) -> "asyncio.Task[None]":
        task = call.task = asyncio.current_task(self._loop)
        assert task is not None
        self._calls.add(task)
        call.runtime.calls_in_flight += 1
        return task

    def _end(self, call: Call, task: "asyncio.Task[None]") -> None:
        call.runtime.calls_in_flight -= 1
        self._calls.discard(task)
        if self.on_ending:
            self.on_ending(call)

    def _wanted_listeners(self, config: Config) -> dict[str, Wanted]:
        wanted = {ADMIN: Wanted(config.admin.listen, self._admin.handle, self._ports_may_move)}
        for key, address, upstream in data_ports(config):
            handler = partial(self._handle, Entrance(is_loopback(address.host), upstream))
            wanted[key] = Wanted(address, handler, self._ports_may_move and upstream is None)
        return self._as_a_worker(wanted, self._place) if self._place else wanted

    def _as_a_worker(self, alone: dict[str, Wanted], place: "WorkerInfo") -> dict[str, Wanted]:
        from proxy.admin.workers import AllWorkers

        wanted = {key: replace(each, sockets=partial(place.sockets_of, key)) for key, each in alone.items()}
        everybody = AllWorkers(self._admin.handle, place.number, place.siblings)
        wanted[ADMIN] = replace(wanted[ADMIN], handler=everybody.handle)
        own = Wanted(Address(place.folder, 0), self._admin.handle, sockets=place.own_sockets)
        return {_SIBLINGS: own} | wanted

    async def _load(self) -> None:
        """Either everything changes, or nothing does."""
        previous = self._runtimes[-1] if self._runtimes else None
        try:
            source = replace(self._source, files_read=self._watcher.loading_config())
            loaded = await asyncio.to_thread(loader.load, source)
            if self._place:
                self._place.check(loaded.config)
            self._watcher.loading_policy(loaded.config.policy)
            files = compiler.user_files(loaded.config.policy)
            runtime, stamp = await self._build(loaded.config, files, previous)
        except (ConfigError, DamagedFile, PolicyError, ProxyError) as error:
            raise StartError(error) from None
        except OSError as error:
            raise StartError(f"cannot open the audit log: {error}; change `audit.dir`") from None
        if previous is None and self._is_serving:
            await runtime.stores.move_in()
        if previous is None:  # A listener may take a call before the last is bound.
            runtime.activate()
            self.runtime = runtime
            await runtime.meter.restore_buckets()
            await recovery.recover(runtime)  # What a killed sidecar spent counts before any new call.
        try:
            await self._listeners.apply(self._wanted_listeners(loaded.config) if self._is_serving else {})
        except ListenError as error:
            await runtime.close(self._runtimes)
            raise StartError(error) from None
        self.loaded, self._registry_stamp = loaded, stamp
        self._source = self._source.without_variables(loaded.superseded_variables)
        self._activate(runtime, "reload" if previous else "start")
        if previous and self._is_serving and runtime.stores is not previous.stores:
            await runtime.stores.move_in()  # Only now, since a change that fails must move nothing.
        for warning in (
            *loaded.warnings,
            *map(loaded.document.describe, role_checks.warnings(runtime.config)),
        ):
            log.warning("%s", warning)

    async def _build(self, file: Config, files: Files, previous: Runtime | None) -> tuple[Runtime, object]:
        """Also returns the registry's stamp."""
        kept = previous.stores if previous and previous.stores.serves(file) else None
        stores = kept or await open_stores(file, self._services.memory)
        try:
            stamp, changes = await self._read_registry(stores, file, is_new=kept is None)
            config, warnings = await asyncio.to_thread(overlay.apply, file, changes or [])
            await stores.ledger.approvers.sync(config, stores.shelf)
            runtime = await Runtime.build(config, files, stores, self._services, previous)
        except BaseException:
            if kept is None:
                await stores.close()
            raise
        runtime.registered = changes
        for warning in warnings:
            log.warning("%s", warning)
        return runtime, stamp

    async def _read_registry(
        self, stores: Stores, file: Config, *, is_new: bool
    ) -> tuple[object, list[Change] | None]:
        """A Redis that is down must keep the sidecar neither from starting nor from reloading."""
        try:
            return await stores.registry.stamp(), await stores.registry.changes()
        except ProxyError:
            if file.state.redis is None or (is_new and self._runtimes):  # A change to it is a bad change.
                raise
            return _UNREAD, None if is_new else self.runtime.registered

    async def follow_registry(self, *, is_changed: bool = False, cause: str = "registry") -> None:
        """Over the last good file, whatever has been saved since. The caller holds `changing`."""
        if is_changed or await self.runtime.stores.registry.stamp() != self._registry_stamp:
            runtime, self._registry_stamp = await self._build(
                self.loaded.config, self.runtime.policy_files, self.runtime
            )
            self._activate(runtime, cause)

    def _activate(self, runtime: Runtime, cause: str) -> None:
        runtime.activate()
        self._change_log.note(runtime, cause, self.loaded.document.variables)
        self._runtimes.append(runtime)
        self.runtime = runtime
        self._custodian.follow(self._runtimes)

    async def _reload(self) -> None:
        try:
            async with self.changing:
                await self._load()
        except Exception as error:  # Whatever went wrong, the last good one must keep running.
            why = error if isinstance(error, StartError) else f"an internal {type(error).__name__}"
            log.error("The change is ignored, and the last good configuration stays in force:\n%s", why)
            self.is_config_valid = False
            with ErrorLog().log_and_continue("Revoking keys"):
                await self._follow_credentials()
        else:
            runtime = self.runtime
            log.info("Reloaded: configuration %s, policy %s.", runtime.revision, runtime.engine.revision)
            self.is_config_valid = True
        self._services.metrics.reloads[("ok" if self.is_config_valid else "failed",)] += 1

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

    async def _keep_house(self) -> None:
        expiry_due, log_and_continue = 0.0, ErrorLog().log_and_continue
        while True:
            if time.monotonic() >= expiry_due:
                expiry_due = time.monotonic() + _EXPIRY_INTERVAL
                self.runtime.stores.expire()
            await asyncio.sleep(_TICK)
            with log_and_continue("Keeping house"):
                await self._look_around()

    async def _look_around(self) -> None:
        self.runtime.audit.maintain()
        await check_stores(self.runtime)
        await self.runtime.ledger.approvers.sync(self.runtime.config, self.runtime.shelf)
        for old in [each for each in self._runtimes[:-1] if not each.calls_in_flight]:
            self._runtimes.remove(old)
            await old.close(self._runtimes)
            gc.collect()  # A runtime is full of cycles, and many would pile up before the next full pass.
            self._custodian.follow(self._runtimes)
        if self._watcher.has_changed() or self._reload_requested:
            self._reload_requested = False
            await self._reload()
        else:
            with suppress(ProxyError):  # It has been logged.
                async with self.changing:
                    await self.follow_registry()
