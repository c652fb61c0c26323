"""One of the processes of `sidegate serve --workers`."""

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
from proxy.cli.serve import banner, raise_descriptor_limit, run_loop
from proxy.cli.source import source_of
from proxy.errors import OperatorError
from proxy.server.sidecar import Sidecar
from proxy.server.worker_protocol import CUT, RELOAD, WorkerInfo

log = logging.getLogger(__name__)


def work(arguments: Namespace) -> int:
    place = WorkerInfo(*json.loads(arguments.place))
    for descriptor in chain([place.channel], *place.descriptors.values()):
        os.set_inheritable(descriptor, False)  # A child of ours must not keep a port open.
    raise_descriptor_limit()
    try:
        return run_loop(_work(arguments, place))
    except OperatorError as error:  # Into the log, since the others may serve on.
        log.error("%s", error)
        return 1


async def _work(arguments: Namespace, place: WorkerInfo) -> int:
    sidecar = Sidecar(source_of(arguments), place=place)
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, sidecar.request_reload)
    orders, reports = await asyncio.open_unix_connection(sock=socket.socket(fileno=place.channel))
    obeying = asyncio.create_task(_obey(orders, sidecar, stop))
    async with sidecar:
        footprint.tune_gc()
        if not reports.is_closing():
            reports.write(json.dumps(banner(sidecar)).encode() + b"\n")
        await stop.wait()
    if not obeying.cancel():  # The supervisor is gone, so the last to leave clears up.
        place.path.unlink(missing_ok=True)
        with suppress(OSError):
            place.path.parent.rmdir()
    return 0


async def _obey(orders: asyncio.StreamReader, sidecar: Sidecar, stop: asyncio.Event) -> None:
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
