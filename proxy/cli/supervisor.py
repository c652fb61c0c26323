"""`sidegate serve --workers` holds the ports, and keeps that many workers accepting on them."""

import asyncio
import json
import logging
import os
import signal
import socket
import sys
import tempfile
from argparse import Namespace
from contextlib import suppress
from itertools import chain

from proxy.cli import logs
from proxy.cli.shared_stdout import SharedStdout
from proxy.cli_support.errors import CommandError
from proxy.cli_support.source import source_of
from proxy.config import loader
from proxy.config.values import Address
from proxy.server import ports
from proxy.server.worker_protocol import CUT, DRAIN, RELOAD, WorkerInfo, require_shareable

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_LONGEST_BANNER = 1 << 24


def supervise(arguments: Namespace) -> int:
    if arguments.record or arguments.replay:
        raise CommandError("a recording is written and read in order by one process; omit --workers")
    try:
        loaded = loader.load(source_of(arguments))
        config = loaded.config
        for name in loaded.superseded_variables:  # A worker that starts anew must not revive a deleted key.
            os.environ.pop(name, None)
        require_shareable(config)
        with tempfile.TemporaryDirectory(prefix="sidegate-") as folder, SharedStdout() as stdout:
            return asyncio.run(_Supervisor(arguments.workers, ports.addresses(config), folder, stdout).run())
    except OSError as error:
        raise CommandError(error) from None


class _Supervisor:
    def __init__(self, count: int, addresses: dict[str, Address], folder: str, stdout: SharedStdout) -> None:
        self._count, self._folder, self._stdout = count, folder, stdout
        self._addresses = {key: str(address) for key, address in addresses.items()}
        # All workers share one accept queue, so a waiting connection is not lost when a worker ends.
        self._sockets = {key: ports.bind(key, address) for key, address in addresses.items()}
        self._channels: dict[int, asyncio.StreamWriter] = {}
        self._serving: set[int] = set()
        self._is_up = False
        self._first_serves, self._stop = asyncio.Event(), asyncio.Event()
        self._status = 0

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(
                number, lambda: self._order(CUT) if self._stop.is_set() else self._drain()
            )
        loop.add_signal_handler(signal.SIGHUP, self._order, RELOAD)
        await asyncio.gather(*map(self._keep_running, range(1, self._count + 1)))
        return self._status

    def _order(self, order: bytes) -> None:
        for channel in self._channels.values():
            channel.write(order)

    def _drain(self) -> None:
        self._stop.set()
        self._first_serves.set()
        self._order(DRAIN)
        for each in chain(*self._sockets.values()):
            each.close()  # So that a caller is refused, and not queued, once the workers accept no more.

    async def _keep_running(self, number: int) -> None:
        if number > 1:  # A bad policy is then reported once, and a good one compiled once.
            await self._first_serves.wait()
        pause = _FIRST_PAUSE
        while not self._stop.is_set():
            has_served, status = await self._run_worker(number)
            if self._stop.is_set():
                self._status |= has_served and status != 0
            elif not has_served and not (self._is_up and self._serving):
                log.error("Worker %d could not start, so Sidegate stops.", number)
                self._status = 1
                self._drain()
            else:
                pause = _FIRST_PAUSE if has_served else min(2 * pause, _LONGEST_PAUSE)
                log.error("Worker %d ended with status %d, and starts again in %g s.", number, status, pause)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stop.wait(), pause)

    async def _run_worker(self, number: int) -> tuple[bool, int]:
        """Runs a worker until it ends, and returns whether it ever served, and its exit status."""
        ours, theirs = socket.socketpair()
        reports, self._channels[number] = await asyncio.open_unix_connection(sock=ours, limit=_LONGEST_BANNER)
        report = b""
        try:
            with theirs:
                if self._stop.is_set():
                    return False, 0
                process = await self._start(number, theirs)
            with suppress(ConnectionError):
                report = await reports.readline()
            if report.endswith(b"\n"):
                self._note_serving(number, process.pid, json.loads(report))
            return bool(report), await process.wait()
        except OSError as error:
            log.error("Worker %d could not be run: %s", number, error)
            return False, 1
        finally:
            self._serving.discard(number)
            self._channels.pop(number).close()

    async def _start(self, number: int, channel: socket.socket) -> asyncio.subprocess.Process:
        """Starts a worker as a new interpreter. A fork would share whatever was drawn at random on import."""
        descriptors = {key: [each.fileno() for each in bound] for key, bound in self._sockets.items()}
        info = WorkerInfo(number, self._count, self._folder, channel.fileno(), self._addresses, descriptors)
        command = [sys.executable, *sys.orig_argv[1:], "--place", json.dumps(info)]
        inherited = list(chain([info.channel], *descriptors.values()))
        with self._stdout.pipe() as stdout:
            return await asyncio.create_subprocess_exec(*command, stdout=stdout, pass_fds=inherited)

    def _note_serving(self, number: int, pid: int, banner: str) -> None:
        log.info("Worker %d is process %d.", number, pid)
        self._serving.add(number)
        self._first_serves.set()
        if not self._is_up and len(self._serving) == self._count:
            self._is_up = True
            logs.announce(f"{banner}\n  workers        {self._count}")
