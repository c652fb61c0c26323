"""`sidegate serve`."""

import asyncio
import resource
import signal
import sys
from argparse import Namespace
from collections.abc import Coroutine
from contextlib import suppress

import uvloop

from proxy import footprint
from proxy.cli import logs
from proxy.cli.source import source_of, tape_of
from proxy.config.providers import PROVIDERS
from proxy.server.sidecar import Sidecar


def serve(arguments: Namespace) -> int:
    raise_descriptor_limit()
    return run_loop(_serve(arguments))


def raise_descriptor_limit() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1024."""
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def run_loop(main: Coroutine[None, None, int]) -> int:
    # While a thread scans a large prompt, the loop waits this long after each of its system calls.
    sys.setswitchinterval(0.0005)
    return uvloop.run(main)


async def _serve(arguments: Namespace) -> int:
    sidecar = Sidecar(source_of(arguments), tape=tape_of(arguments))
    stop = stop_signal(sidecar)
    async with sidecar:
        footprint.tune_gc()
        logs.tell(banner(sidecar))
        await stop.wait()
    return 0


def stop_signal(sidecar: Sidecar) -> asyncio.Event:
    """Set by SIGTERM or SIGINT. A second one ends the drain. SIGHUP reloads."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: sidecar.cut_drain_short() if stop.is_set() else stop.set())
    loop.add_signal_handler(signal.SIGHUP, sidecar.request_reload)
    return stop


def banner(sidecar: Sidecar) -> str:
    config = sidecar.runtime.config
    store = f"Redis, as {config.state.namespace}" if config.state.redis else config.state.dir
    custody = [*["keyed"] * bool(config.audit.key), *(f"also to {sink}" for sink in config.audit.sinks)]
    lines = [
        f"Sidegate is serving {sidecar.url_of('listen')} in {config.mode} mode.",
        f"  admin          {sidecar.url_of('admin.listen')}",
        f"  configuration  {sidecar.loaded.document.name}",
        f"  audit log      {', '.join([str(config.audit_dir), *custody])}",
        f"  state          {store}",
        f"  default agent  {config.default_agent or 'none: every caller needs a key'}",
    ]
    if tape := sidecar.runtime.tape:
        lines.append(f"  {'replaying' if tape.is_replaying else 'recording':<14} {tape.file}")
    if observed := sorted(sidecar.runtime.observed_agents):
        lines.append(f"  observed only  {', '.join(observed)}: policy and limits refuse them nothing")
    for name, upstream in config.upstreams.items():
        keyless = upstream.kind in PROVIDERS and not upstream.api_key and not upstream.auth
        if upstream.is_mounted:  # The URL of any other may hold a password.
            behind = upstream.url or f"{upstream.command[0]}, on stdio"
            lines.append(f"  {sidecar.base_url_of(name)} -> {behind}{' (no API key)' if keyless else ''}")
    return "\n".join(lines)
