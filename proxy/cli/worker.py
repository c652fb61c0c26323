"""Runs one of the worker processes of `sidegate serve --workers`."""

import asyncio
import json
import logging
import os
import signal
import socket
from argparse import Namespace
from contextlib import suppress
from itertools import chain

from proxy import footprint
from proxy.cli.serve import banner, raise_descriptor_limit
from proxy.cli_support.source import source_of
from proxy.errors import OperatorError
from proxy.server.process import run_loop
from proxy.server.sidecar import Sidecar
from proxy.server.worker_protocol import CUT, RELOAD, WorkerInfo

log = logging.getLogger(__name__)


def work(arguments: Namespace) -> int:
    info = WorkerInfo(*json.loads(arguments.place))
    for descriptor in chain([info.channel], *info.descriptors.values()):
        os.set_inheritable(descriptor, False)  # A child process must not keep a port open.
    raise_descriptor_limit()
    try:
        return run_loop(_work(arguments, info))
    except OperatorError as error:  # The error goes to the log, since the other workers may serve on.
        log.error("%s", error)
        return 1


async def _work(arguments: Namespace, info: WorkerInfo) -> int:
    sidecar = Sidecar(source_of(arguments), worker=info)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, sidecar.request_reload)
    orders, reports = await asyncio.open_unix_connection(sock=socket.socket(fileno=info.channel))
    following = asyncio.create_task(_follow_orders(orders, sidecar, stop))
    async with sidecar:
        footprint.tune_gc()
        if not reports.is_closing():
            reports.write(json.dumps(banner(sidecar)).encode() + b"\n")
        await stop.wait()
    if not following.cancel():  # The supervisor is gone, so the last to leave clears up.
        info.path.unlink(missing_ok=True)
        with suppress(OSError):
            info.path.parent.rmdir()
    return 0


async def _follow_orders(orders: asyncio.StreamReader, sidecar: Sidecar, stop: asyncio.Event) -> None:
    with suppress(ConnectionError):
        while order := await orders.read(1):
            if order == RELOAD:
                sidecar.request_reload()
                continue
            stop.set()
            if order == CUT:
                sidecar.cut_drain_short()
    log.warning("The supervisor is gone, so this worker drains and ends.")
    stop.set()
