"""Warns of the tools that `roles` hides from a product which names no user.

That may well be meant, so loading a file does not report it.
"""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Agent, Config, Tool
from proxy.config.sections.identity import LEVELS
from proxy.config.validation.denials import denies
from proxy.config.validation.tool_checks import names_of
from proxy.config.values import matches_any

_DEFAULT_ROLE = "default"
_MOST_NAMED = 50


def warnings(config: Config) -> Iterator[Problem]:
    """Yields at most one warning for each agent.

    There is none if the role `default` is defined, since its level was then chosen.
    """
    if not config.roles or _DEFAULT_ROLE in config.roles:
        return
    for name, agent in config.agents.items():
        if config.mode_of(name) == "observe" or agent.require_jwt or not _admits_default(agent.roles):
            continue
        if hidden := [*_declared(config, agent), *_undeclared(config, agent)]:
            is_unknown = not (agent.trust_user or config.jwt)
            calls = "every call (it has no `trust_user`)" if is_unknown else "a call that names no user"
            yield Problem(
                ("agents", name),
                f"`roles` has no `default`, so {calls} may only read, and these are hidden from it: "
                f"{', '.join(hidden)}; to keep them, add `default: {{level: {agent.level}}}` to `roles`",
            )


def _admits_default(roles: list[str]) -> bool:
    return not roles or _DEFAULT_ROLE in roles


def _declared(config: Config, agent: Agent) -> list[str]:
    names = [name for name, tool in config.tools.items() if _is_lost(agent, name, tool)]
    more = len(names) - _MOST_NAMED
    return [*names[:_MOST_NAMED], f"{more} more"] if more > 0 else names


def _is_lost(agent: Agent, key: str, tool: Tool) -> bool:
    """Returns whether only the user's level keeps this tool from a call without a user."""
    names = names_of(key.partition("@")[0], tool)
    is_granted = any(matches_any(agent.tools, name) for name in names)
    is_usable = tool.enabled and _admits_default(tool.roles) and "user" not in tool.bind.values()
    is_within_level = 0 < LEVELS.index(tool.permission) <= LEVELS.index(agent.level)
    return is_granted and is_usable and is_within_level and not any(_is_denied(agent, n) for n in names)


def _undeclared(config: Config, agent: Agent) -> list[str]:
    """Returns a phrase for the undeclared tools that are hidden, if there are any.

    An undeclared tool needs the level `execution`, and only its grant says what it may be called.
    """
    declared = {name for key, tool in config.tools.items() for name in names_of(key, tool)}
    patterns = [each for each in agent.tools if each not in declared and not _is_denied(agent, each)]
    if not patterns or agent.level == "read_only":
        return []
    return [f"every undeclared tool that matches {' or '.join(map(repr, patterns))}"]


def _is_denied(agent: Agent, name: str) -> bool:
    return denies(agent.deny_tools, name)
