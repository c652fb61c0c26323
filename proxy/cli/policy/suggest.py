"""`sidegate policy suggest` writes a configuration whose grants cover the recorded calls, and no more."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from proxy.audit.query.wording import printable
from proxy.cli import yaml_text
from proxy.cli.policy.reviewing import recorded_calls
from proxy.cli_support.errors import CommandError
from proxy.cli_support.paths import create
from proxy.cli_support.source import source_of
from proxy.cli_support.tables import counted
from proxy.config import loader
from proxy.config.document import ConfigError
from proxy.config.schema import Config
from proxy.config.sections.identity import LEVELS
from proxy.simulation.suggestion import Suggestion


def suggest(arguments: Namespace) -> int:
    source = source_of(arguments)
    config = loader.load_for_review(source).config
    only = arguments.by_agent
    if only in config.agents and config.agents[only].delegates_to:  # Its delegates' calls need its grants.
        arguments.by_agent = None
    with recorded_calls(arguments, "Reading") as records:
        suggestion = Suggestion(config, records, keeps_offered=arguments.keep_offered, only=only)
    if not suggestion.calls:
        raise CommandError("no recorded call matches; run the products in `mode: observe` first")
    content = yaml_text.edited(loader.content_of(source), list(_changes(config, suggestion))).encode()
    if arguments.output is None:
        sys.stdout.buffer.write(content)
    else:
        create(arguments.output, content)
    for line in _evidence(config, suggestion):
        print(printable(line), file=sys.stderr)
    try:
        loader.load_for_review(replace(source, file=arguments.output or source.file, content=content))
    except ConfigError as error:
        raise CommandError(f"the suggestion needs an edit before it will load:\n{error}") from None
    return 0


def _changes(config: Config, suggestion: Suggestion) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields each key to change, with its new value.

    An agent without traffic keeps its settings, so one that is observed is not cut off unnoticed.
    """
    unseen = [name for name in config.agents if name not in suggestion.agents]
    if config.mode != "enforce":
        yield ("mode",), "enforce"
        yield from ((("agents", name, "mode"), "observe") for name in unseen if not config.agents[name].mode)
    for name, needs in suggestion.agents.items():
        if config.agents[name].mode:
            yield ("agents", name, "mode"), "enforce"
        yield ("agents", name, "models"), sorted(needs.models)
        yield ("agents", name, "tools"), sorted(needs.tools)
        yield ("agents", name, "level"), LEVELS[needs.level]
    for name, paths in suggestion.passthrough.items():
        yield ("upstreams", name, "passthrough"), sorted({*config.upstreams[name].passthrough, *paths})
    yield from ((("tools", name), descriptor) for name, descriptor in sorted(suggestion.tools.items()))


def _evidence(config: Config, suggestion: Suggestion) -> Iterator[str]:
    def listed(used: Counter[str]) -> str:
        return ", ".join(f"{name} ({count:,})" for name, count in sorted(used.items())) or "none"

    yield f"From {counted(suggestion.calls, 'call')}, with how often each was used:"
    for name in config.agents:
        if (needs := suggestion.agents.get(name)) is None:
            yield f"{name}: no call, so it is left as it is"
            continue
        yield from (
            f"{name}: {LEVELS[needs.level]}",
            f"  models: {listed(needs.models)}",
            f"  tools: {listed(needs.tools)}",
        )
        if needs.offered:
            unused = ", ".join(sorted(needs.offered))
            yield f"  not granted, since no model called them (see --keep-offered): {unused}"
        for (agent, what, why), count in suggestion.left_out.most_common():
            if agent == name:
                yield f"  not granted: {what} ({count:,}): {why}"
    for upstream, paths in suggestion.passthrough.items():
        yield f"Opened uninspected on {upstream}: {', '.join(sorted(paths))}"
    if posts := [
        name for name, each in suggestion.tools.items() if each.get("request", "").startswith("POST")
    ]:
        yield f"Taken for writes, so an identical call soon after is held: {', '.join(sorted(posts))}"
        yield "  Give `permission: read_only` to any of them that only reads."
    yield "Whatever was observed is granted, wanted or not. Read it, then run `sidegate policy replay`."
