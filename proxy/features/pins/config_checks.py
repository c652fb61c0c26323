"""Checks the keys under `pins`, and the pin file against the upstreams."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config


def _servers(config: Config) -> list[str]:
    return [name for name, each in config.upstreams.items() if each.kind == "mcp"]


def errors(config: Config) -> Iterator[Problem]:
    for position, name in enumerate(config.pins.exempt):
        if name not in _servers(config):
            yield Problem(("pins", "exempt", position), f"there is no `mcp` upstream {name}")


def warnings(config: Config) -> Iterator[Problem]:
    if loaded := config.pins.loaded:
        for name in _servers(config):
            if name not in loaded.servers and name not in config.pins.exempt:
                why = f"{loaded.path.name} lacks this server, so all of its tools are refused"
                yield Problem(("upstreams", name), f"{why}; run `sidegate tools pin --upstream {name}`")
