"""Finds the suspension that stops a caller, a model or a tool, under any of their names."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from proxy.config.schema import Config
from proxy.config.spelling import folded, matches_in_any_case
from proxy.core.caller import Caller
from proxy.features.suspensions.suspension import Suspension
from proxy.identity.delegation import runs_above
from proxy.tools.catalog import Catalog, Tool

_OF_CALLERS = ("session", "user", "agent", "tenant")
_END_OF_A_PREFIX = re.compile(r"__|[./:]")
_END_OF_A_WORD = re.compile(r"[_./:-]+")
_MOST_PREFIXES = 8

CallerNames = set[tuple[str, str]]
"""The names of a caller, each with its kind, as in `("agent", "support")`."""


class Model(NamedTuple):
    """A model as a request reaches it."""

    name: str
    id: str
    upstream: str


def caller_names(caller: Caller, *, user: str = "", sessions: Iterable[str | None] = ()) -> CallerNames:
    """Returns every name that a caller goes by, with a further user and sessions that its request names.

    A name that nothing vouches for counts too, since it can only restrict.
    """
    context, key = caller.context, caller.context.issued_key
    by_kind: dict[str, Iterable[str | None]] = {
        "session": (context.session, *sessions, *(runs_above(key) if key else ())),
        "user": (caller.user.id, context.user, key.user if key else None, user),
        "agent": (caller.agent, *(key.chain if key else ())),
        "tenant": (caller.user.tenant or (key.tenant if key else None) or context.tenant,),
    }
    return {_named(kind, name) for kind, names in by_kind.items() for name in names if name}


def _named(kind: str, name: str) -> tuple[str, str]:
    """Returns a name as it is compared. Products spell one user's address in several cases."""
    return kind, name.strip().casefold() if kind == "user" else name


class _Rule:
    """One suspension, with what its names mean under one revision of the configuration."""

    def __init__(self, suspension: Suspension, config: Config, catalog: Catalog) -> None:
        self.suspension, target = suspension, suspension.target
        self.callers = [_named(kind, name) for kind, name in target.given.items() if kind in _OF_CALLERS]
        self._tool, self._model = target.tool or "", _plain(target.model or "")
        self._tool_names = {folded(self._tool)}
        if self._tool and "@" not in self._tool:  # Another descriptor may lead to the same tool of a server.
            self._tool_names.update(map(folded, _on_its_server(catalog.named(self._tool))))
        self._deployments = {
            (each.upstream, _plain(model.id_at(each, name)))
            for name, model in (config.models.items() if self._model else ())
            if matches_in_any_case([self._model], _plain(name))
            for each in model.served_at
        }

    def covers_tool(self, names: Sequence[str]) -> bool:
        if "*" in self._tool:
            return any(matches_in_any_case([self._tool], each) for each in names)
        return not self._tool or not self._tool_names.isdisjoint(map(folded, names))

    def covers_model(self, models: Sequence[Model]) -> bool:
        return not self._model or any(map(self._is_model, models))

    def _is_model(self, model: Model) -> bool:
        names = _plain(model.name), _plain(model.id)
        if (model.upstream, names[1]) in self._deployments or self._model in names:
            return True
        return "*" in self._model and any(matches_in_any_case([self._model], each) for each in names)


class Matcher:
    """The suspensions, indexed by their callers, so that a call looks only at those that may concern it."""

    def __init__(
        self, suspensions: Iterable[Suspension], config: Config, catalog: Catalog, clock: Callable[[], float]
    ) -> None:
        self._catalog, self._clock = catalog, clock
        self._rules: dict[tuple[str, str] | None, list[_Rule]] = {}
        for rule in (_Rule(each, config, catalog) for each in suspensions):
            self._rules.setdefault(rule.callers[0] if rule.callers else None, []).append(rule)

    def find(
        self, caller: CallerNames, models: Sequence[Model] = (), tools: Sequence[Tool] = ()
    ) -> Suspension | None:
        """Returns a suspension that stops this caller, or its use of any of these models and tools."""
        rules = [rule for name in (*sorted(caller), None) for rule in self._rules.get(name, ())]
        has_tools = any(rule.suspension.target.tool for rule in rules)
        names = [name for tool in tools for name in self._names_of(tool)] if has_tools else []
        for rule in rules:
            is_covered = caller.issuperset(rule.callers) and rule.covers_model(models)
            if is_covered and rule.covers_tool(names) and not rule.suspension.has_expired(self._clock()):
                return rule.suspension
        return None

    def _names_of(self, called: Tool) -> list[str]:
        names = [] if called.is_declared or called.server else _without_prefixes(called.key)
        for tool in (called, *self._catalog.behind_a_prefix(called)):
            names += [tool.key, tool.name, tool.listed_name, *tool.descriptor["aliases"]]
            names += _on_its_server(tool)
        return names


def _on_its_server(tool: Tool) -> list[str]:
    return [f"{tool.settings.upstream}.{tool.remote_name}"] if tool.remote_name else []


def _without_prefixes(name: str) -> list[str]:
    """Returns what an unknown name may be without a client's prefix, as in `mcp__files__read`."""
    ends = list((_END_OF_A_WORD if name.startswith("mcp_") else _END_OF_A_PREFIX).finditer(name))
    return [name[each.end() :] for each in ends[:_MOST_PREFIXES]]


def _plain(model: str) -> str:
    """Returns a model's name in lower case, and without the `models/` that some APIs allow before it."""
    return model.lower().rpartition("models/")[2]
