"""Warns of an entry in `deny_tools` that matches no known tool, and names the nearest one."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from proxy.config import spelling
from proxy.config.document import Problem
from proxy.config.schema import Config
from proxy.config.validation.tool_checks import names_of, remote_name_of
from proxy.config.values import matches_any

_HOSTED = (
    "web_search",
    "web_fetch",
    "file_search",
    "code_interpreter",
    "code_execution",
    "computer",
    "bash",
    "image_generation",
    "cloud_storage_read",
    "cloud_storage_write",
    "google_search",
    "url_context",
    "stored_prompt",
    "cached_content",
    "managed_agent",
    "remote_environment",
    "webhook_config",
)
"""The tools that providers run themselves."""
_REQUESTS = (
    "passthrough",
    "models",
    "conversation",
    "stored",
    "files",
    "batches",
    "vector_stores",
    "containers",
    "cached_contents",
    "file_search_stores",
)
_BUILT_IN_ENDPOINTS = (
    "sidegate.tools",
    "sidegate.mcp",
    "sidegate.resume",
    "sidegate.run",
    "sidegate.delegate",
)
_NOT_A_PLAIN_TOOL = re.compile(r"(?:prompt|resource):|-[0-9a-f]{10}\Z")
"""Matches a prompt, a resource, or a listed name that ends in a digest."""


def denies(patterns: list[str], name: str) -> bool:
    """Returns whether the stock policy denies this name. It ignores case, and takes dots for underscores."""
    return matches_any(list(map(_as_compared, patterns)), _as_compared(name))


def _as_compared(name: str) -> str:
    return name.replace(".", "_").lower()


def _denies_any(pattern: str, compared: set[str]) -> bool:
    pattern = _as_compared(pattern)
    parts = pattern.split("*")
    return any(matches_any([pattern], name) for name in compared if all(part in name for part in parts))


def warnings(config: Config) -> Iterator[Problem]:
    if not any(agent.deny_tools for agent in config.agents.values()):
        return
    own = _named_in(config)
    known = [*own, *_undeclared(config)]
    compared = set(map(_as_compared, known))
    for name, agent in config.agents.items():
        for position, pattern in enumerate(agent.deny_tools):
            if _denies_any(pattern, compared):
                continue
            if _may_be_on_a_server(config, pattern) and not spelling.nearest(pattern, own, cutoff=0.9):
                continue
            meant = f"{pattern}.*" if pattern in config.upstreams else spelling.nearest(pattern, own or known)
            yield Problem(
                ("agents", name, "deny_tools", position),
                f"{pattern!r} matches no known tool; the nearest is `{meant}`. "
                "If the product has a tool of this name, list it under `tools`",
            )


def unknown_tool(pattern: str, config: Config, agent: str, listed: Mapping[str, Iterable[str]]) -> str | None:
    """Returns advice for a pattern in the grants of an issued key that seems mistyped, or None.

    An MCP server or the product may have a tool that is not known here. Such a name passes if the agent may
    be granted it, unless it is nearly the name of a known tool.
    """
    own = [*_named_in(config), *(f"{server}.{name}" for server, names in listed.items() for name in names)]
    if _denies_any(pattern, set(map(_as_compared, [*own, *_undeclared(config)]))):
        return None
    may_exist = _may_be_on_a_server(config, pattern) or denies(config.agents[agent].tools, pattern)
    upstream = config.upstreams.get(pattern.partition(".")[0])
    must_be_declared = pattern in config.upstreams or (upstream and upstream.kind != "mcp")
    if may_exist and not must_be_declared and not spelling.nearest(pattern, own, cutoff=0.85):
        return None
    meant = f"{pattern}.*" if pattern in config.upstreams else spelling.nearest(pattern, own)
    return "it matches no known tool" + (f"; the nearest is `{meant}`" if meant else "")


def known_tools(config: Config) -> list[str]:
    """Returns every name that the configuration lets a grant or a denial match."""
    return [*_named_in(config), *_undeclared(config)]


def _undeclared(config: Config) -> list[str]:
    """Returns the names that a denial can match although no tool is declared under them."""
    return [
        *_HOSTED,
        *_BUILT_IN_ENDPOINTS,
        *(f"{name}.{each}" for name in config.upstreams for each in _REQUESTS),
        *(each for agent in config.agents.values() for each in agent.output_tools),
    ]


def unlisted(config: Config, server: str, remote_names: Collection[str]) -> Iterator[str]:
    """Yields a warning for each denial that names this MCP server, and none of its listed tools."""
    listed = [f"{server}.{name}" for name in remote_names]
    compared = set(map(_as_compared, [*listed, *_named_in(config)]))
    for name, agent in config.agents.items() if listed else ():
        for pattern in agent.deny_tools:
            is_of_a_tool = denies([f"{server}.*"], pattern) and not _NOT_A_PLAIN_TOOL.search(pattern)
            if is_of_a_tool and not _denies_any(pattern, compared):
                yield (
                    f"{pattern!r} in the `deny_tools` of agent '{name}' matches no tool that '{server}' has "
                    f"listed; the nearest is {spelling.nearest(pattern, listed)!r}."
                )


def _named_in(config: Config) -> list[str]:
    """Returns the names of the declared tools, and those that a grant gives in full."""
    names = []
    for key, tool in config.tools.items():
        names += names_of(key, tool)
        names += [f"{key}@{tool.version}"] if tool.version and "@" not in key else []
        if (upstream := config.upstreams.get(tool.upstream or "")) and upstream.kind == "mcp":
            names.append(remote_name_of(key, tool))
    return names + [each for agent in config.agents.values() for each in agent.tools if "*" not in each]


def _may_be_on_a_server(config: Config, pattern: str) -> bool:
    """Returns whether the pattern may name a tool of an MCP server.

    A server's tools are unknown until it lists them. The prefix `mcp.` names a server that a provider calls.
    """
    servers = [name for name, each in config.upstreams.items() if each.kind == "mcp"]
    if pattern.startswith("mcp.") or (servers and pattern.startswith("*")):
        return True
    return any(denies([f"{server}.*"], pattern) for server in servers)
