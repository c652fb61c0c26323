"""Finds what makes a model pick the wrong tool, or fill one in wrongly. Only `sidegate check` prints it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from adapters.schemas import shared_schemas
from proxy.config.document import Problem
from proxy.config.schema import Agent, Config, Tool
from proxy.config.sections.identity import LEVELS
from proxy.config.validation.denials import denies
from proxy.config.validation.tool_checks import names_of
from proxy.config.values import matches_any

MANY_TOOLS = 20
_NAMES_SHOWN = 6
_SAME_WORDING = 0.7
"""The share of their terms that two descriptions must have in common to count as alike."""

_SYNONYMS = {
    "get": "fetch retrieve read load show view",
    "search": "find query lookup",
    "list": "",
    "create": "add new insert",
    "update": "edit modify change",
    "delete": "remove destroy",
    "cancel": "",
    "post": "",
    "put": "",
    "patch": "",
}
_VERBS = {word: verb for verb, others in _SYNONYMS.items() for word in (verb, *others.split())}
_READS = {"get", "search", "list"}
_FILLERS = {"a", "an", "the", "of", "for", "by", "it", "this", "that", "is", "and", "with", "one", "given"}
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"


def warnings(config: Config) -> Iterator[Problem]:
    enabled = {name: tool for name, tool in config.tools.items() if tool.enabled}
    for name, tool in enabled.items():
        if bare := _undescribed(tool, shared_schemas.self_contained(tool.parameters, config.schemas)):
            more = f" and {len(bare) - _NAMES_SHOWN} more" * (len(bare) > _NAMES_SHOWN)
            listed = ", ".join(bare[:_NAMES_SHOWN]) + more
            yield Problem(
                ("tools", name, "parameters"), f"a model has to guess at {listed}; add a description"
            )
    yield from _near_duplicates(enabled)
    for name, agent in config.agents.items():
        seen = {_unversioned(each) for each, tool in enabled.items() if _sees(agent, each, tool)}
        if len(seen) > MANY_TOOLS:
            advice = f"models choose less well among more than {MANY_TOOLS}; grant fewer, or split the agent"
            yield Problem(("agents", name, "tools"), f"sees {len(seen)} tools, and {advice}")


def _unversioned(name: str) -> str:
    return name.partition("@")[0]


def _sees(agent: Agent, name: str, tool: Tool) -> bool:
    """Returns whether the stock policy shows the tool to this agent, if user and context lack nothing."""
    known_as = names_of(_unversioned(name), tool)
    return (
        LEVELS.index(tool.permission) <= LEVELS.index(agent.level)
        and any(matches_any(agent.tools, each) for each in known_as)
        and not any(denies(agent.deny_tools, each) for each in known_as)
    )


def _undescribed(tool: Tool, parameters: dict[str, Any]) -> list[str]:
    """Returns the arguments that have no description, including those that only the path names.

    A bound argument is left out, because the model does not give it.
    """
    in_path = re.findall(r"\{(.*?)\}", tool.request.path) if tool.request else []
    declared = dict.fromkeys(in_path) | _member(parameters, "properties")
    arguments = {name: schema for name, schema in declared.items() if name not in tool.bind}
    return list(_undescribed_in(arguments, _member(parameters, "$defs")))


def _undescribed_in(properties: dict[str, Any], definitions: dict[str, Any]) -> Iterator[str]:
    for name, declared in properties.items():
        schema = declared if isinstance(declared, dict) else {}
        definition = _member(definitions, str(schema.get("$ref")).removeprefix("#/$defs/"))
        if members := _member(schema, "properties") or _member(_member(schema, "items"), "properties"):
            # An object is explained by its members.
            yield from (f"{name}.{each}" for each in _undescribed_in(members, definitions))
        elif not str(schema.get("description") or definition.get("description") or "").strip():
            yield name


def _member(schema: dict[str, Any], key: str) -> dict[str, Any]:
    value = schema.get(key)
    return value if isinstance(value, dict) else {}


@dataclass(frozen=True, slots=True)
class _Wording:
    """The terms of a tool's name and description, in the form in which they are compared."""

    tool: str
    domain: str
    action: tuple[str, ...]
    effects: frozenset[str]
    """The verbs in the tool's name that write, and `get` for any that reads."""
    description: frozenset[str]


def _near_duplicates(tools: dict[str, Tool]) -> Iterator[Problem]:
    """Yields at most one warning for each tool, which names the first tool that it resembles."""
    earlier: list[_Wording] = []
    for name, tool in tools.items():
        wording = _wording(_unversioned(name), tool.description)
        for other in earlier:
            if other.tool != wording.tool and (alike := _resemblance(wording, other)):
                advice = "a model may confuse them, so drop one or say how they differ"
                yield Problem(("tools", name), f"its {alike} is nearly that of {other.tool}; {advice}")
                break
        earlier.append(wording)


def _resemblance(one: _Wording, other: _Wording) -> str | None:
    """Returns "name" or "description" for the part in which two tools are alike, or None."""
    if one.action and (one.domain, one.action) == (other.domain, other.action):
        return "name"
    shared = len(one.description & other.description)
    together = len(one.description) + len(other.description) - shared
    if not shared or shared < _SAME_WORDING * together:
        return None
    return "description" if shared == together or not _are_distinct(one, other) else None


def _are_distinct(one: _Wording, other: _Wording) -> bool:
    """Returns whether the names of two tools explain how their similar descriptions differ.

    Descriptions from one template differ in just the word that matters, which the names hold too.
    """
    if one.effects and other.effects and one.effects != other.effects:
        return True
    return any(
        (mine.description - theirs.description) & {mine.domain, *mine.action} - _READS
        for mine, theirs in ((one, other), (other, one))
    )


def _wording(name: str, description: str) -> _Wording:
    domain, _, action = name.rpartition(".")
    # A copy is often distinguished from its original by `2` or `v2`.
    words = _terms(re.sub(r"(?<![0-9])(?:2|[vV][0-9]+)$", "", action))
    has_direction = "to" in words or "from" in words
    effects = frozenset("get" if word in _READS else word for word in words if word in _SYNONYMS)
    ordered = tuple(words if has_direction else sorted(words))
    return _Wording(name, "".join(_terms(domain)), ordered, effects, frozenset(_terms(description)))


def _terms(text: str) -> list[str]:
    """Returns the words of a text, in one form for each meaning.

    Chinese has no spaces, so its terms are pairs of characters.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold().replace("的", "")
    terms = []
    for ideographs, word in re.findall(rf"([{_IDEOGRAPHS}]+)|([^\W_{_IDEOGRAPHS}]+)", spaced):
        if ideographs:
            terms += [ideographs[start : start + 2] for start in range(max(1, len(ideographs) - 1))]
        elif word not in _FILLERS and (singular := _singular(word)) not in _FILLERS:
            terms.append(_VERBS.get(singular, singular))
    return terms


def _singular(word: str) -> str:
    return re.sub(r"(?:(?<=ss|ch|sh)es|(?<=\w[^s])s)$", "", re.sub(r"ies$", "y", word))
