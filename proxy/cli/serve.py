"""`sidegate serve` runs one sidecar until it is told to stop."""

import resource
from argparse import Namespace
from contextlib import suppress

from proxy import footprint
from proxy.cli import logs
from proxy.config.providers import PROVIDERS
from proxy.features.recording.cli.options import cassette_of, source_of
from proxy.server.process import run_loop, stop_signal
from proxy.server.sidecar import Sidecar


def serve(arguments: Namespace) -> int:
    raise_descriptor_limit()
    return run_loop(_serve(arguments))


def raise_descriptor_limit() -> None:
    """Raises the limit on open files, because a stream takes two and the usual soft limit is 1024."""
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _serve(arguments: Namespace) -> int:
    sidecar = Sidecar(source_of(arguments), cassette=cassette_of(arguments))
    stop = stop_signal(sidecar)
    async with sidecar:
        footprint.tune_gc()
        logs.announce(banner(sidecar))
        await stop.wait()
    return 0


def banner(sidecar: Sidecar) -> str:
    """Returns the text that a sidecar prints once it serves."""
    config = sidecar.generation.config
    store = f"Redis, as {config.state.namespace}" if config.state.redis else config.state.dir
    integrity = [*["keyed"] * bool(config.audit.key), *(f"also to {sink}" for sink in config.audit.sinks)]
    lines = [
        f"Sidegate is serving {sidecar.url_of('listen')} in {config.mode} mode.",
        f"  admin          {sidecar.url_of('admin.listen')}",
        f"  configuration  {sidecar.loaded.document.name}",
        f"  audit log      {', '.join([str(config.audit_dir), *integrity])}",
        f"  state          {store}",
        f"  default agent  {config.default_agent or 'none: every caller needs a key'}",
    ]
    if cassette := sidecar.cassette:
        lines.append(f"  {'replaying' if cassette.is_replaying else 'recording':<14} {cassette.file}")
    if observed := sorted(sidecar.generation.plan.identities.observed):
        lines.append(f"  observed only  {', '.join(observed)}: policy and limits refuse them nothing")
    for name, upstream in config.upstreams.items():
        keyless = upstream.kind in PROVIDERS and not upstream.api_key and not upstream.auth
        if upstream.is_mounted:  # A connector's URL may hold a password.
            behind = upstream.url or f"{upstream.command[0]}, on stdio"
            lines.append(f"  {sidecar.base_url_of(name)} -> {behind}{' (no API key)' if keyless else ''}")
    return "\n".join(lines)
