"""`sidegate check` validates the configuration, the tools and the policy, and prints every warning."""

import asyncio
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator

from proxy.audit.query.wording import plural
from proxy.cli_support.errors import CommandError
from proxy.cli_support.paths import as_typed
from proxy.cli_support.source import source_of
from proxy.config import http_proxies, loader
from proxy.config.document import ConfigError, Problem
from proxy.config.schema import Config
from proxy.config.validation import checks
from proxy.policy import compiler, engines, probe, type_check
from proxy.policy.decision import PolicyError
from proxy.policy.inputs import InputBuilder
from proxy.tools.catalog import Catalog


def check(arguments: Namespace) -> int:
    source = source_of(arguments)
    if source.file is None:
        raise CommandError(
            f"there is no {loader.DEFAULT_FILE} here; pass --config FILE, or run `sidegate init`"
        )
    loaded = loader.load(source)
    http_proxies.check()
    fault, doubts = asyncio.run(_policy_faults(loaded.config))
    config = loaded.config
    if fault and not config.policy.opa:
        raise CommandError(fault)
    # A server that is out of reach from here says nothing against the file.
    for warning in [
        *loaded.warnings,
        *map(loaded.document.describe, checks.advice(config)),
        *doubts,
        *filter(None, [fault]),
        *map(loaded.document.describe, _shadow_faults(config, source)),
    ]:
        print(f"warning: {warning}", file=sys.stderr)
    counts = {"upstream": len(config.upstreams), "agent": len(config.agents), "tool": len(config.tools)}
    summary = ", ".join(f"{count} {plural(noun, count)}" for noun, count in counts.items())
    print(f"{source.file} is valid: {summary}.")
    if config.pins.loaded:
        print(f"MCP tools are pinned by {as_typed(config.pins.loaded.path)}.")
    if observed := [name for name in config.agents if config.mode_of(name) == "observe"]:
        whom = "every agent" if len(observed) == len(config.agents) else ", ".join(observed)
        print(f"The mode is observe for {whom}: what policy or a limit would refuse is recorded, and passes.")
    return 0


def _shadow_faults(config: Config, source: loader.Source) -> Iterator[Problem]:
    """Yields a warning if the shadow candidate is faulty.

    It is no error, since the sidecar serves without it.
    """
    if config.policy.shadow is None:
        return
    try:
        candidate = loader.load_candidate(source, as_typed(config.policy.shadow)).config
        fault, _ = asyncio.run(_policy_faults(candidate))
    except (ConfigError, PolicyError) as error:
        fault = str(error)
    if fault:
        yield Problem(("policy", "shadow"), f"the candidate has a fault:\n{textwrap.indent(fault, '  ')}")


async def _policy_faults(config: Config) -> tuple[str | None, list[str]]:
    """Returns why the policy cannot decide a trial call, if it cannot, and the warnings about its rules."""
    files, folder = compiler.user_files(config.policy), config.policy.dir
    doubts = type_check.check(as_typed(folder), files, config) if folder and files else []
    engine = engines.create(config.policy, files)
    try:
        return await probe.check(engine, config, InputBuilder(config, Catalog(config, {}))), doubts
    finally:
        await engine.close()
