"""Checks the kinds of value that a configuration names, the actions for them, and tools' `result_fields`."""

from collections.abc import Iterable, Iterator
from typing import Any

from adapters.schemas import shared_schemas
from proxy.config import spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool
from proxy.config.validation.name_rules import NEEDED_ROLE, Rule, Rules, property_names
from proxy.detection.kinds import REVERSIBLE
from proxy.features.redaction.config import Analyzer, OwnKind, Redaction, ResultField

NAME_RULES: Rules = {
    Tool: {"result_fields": Rule(spelling.FIELD_PATH, "properties")},
    ResultField: {"reveal_to": NEEDED_ROLE},
    OwnKind: {"words": Rule(spelling.WORDS), "patterns": Rule(spelling.EXPRESSION)},
    Analyzer: {"entities": Rule(spelling.NAME), "languages": Rule(spelling.NAME)},
}
_SHORTEST_KEY = 32
_PRESIDIO_ENTITIES = (
    "PERSON",
    "LOCATION",
    "ORGANIZATION",
    "NRP",
    "DATE_TIME",
    "EMAIL_ADDRESS",
    "URL",
    "PHONE_NUMBER",
    "CREDIT_CARD",
    "IBAN_CODE",
    "IP_ADDRESS",
    "CRYPTO",
    "US_SSN",
)


def errors(config: Config) -> Iterator[Problem]:
    sections = _redactions(config)
    for at, redaction in sections.items():
        yield from _errors_in(redaction, at)
        yield from _barred_kinds_that_could_pass(config, redaction, at)
    yield from _unknown(("screening", "sensitive"), config.screening.sensitive, config.redaction.known_kinds)
    in_any = list(dict.fromkeys(kind for each in sections.values() for kind in each.known_kinds))
    for name, role in config.roles.items():
        yield from _unknown(("roles", name, "reveal"), role.reveal, in_any)
    for at, kinds in _for_every_agent(config):
        yield from _unknown(at, kinds, config.redaction.known_kinds)
    for name in config.agents:
        yield from _errors_of_agent(config, name)


def _redactions(config: Config) -> dict[Location, Redaction]:
    own = {name: each.redaction for name, each in config.agents.items() if each.redaction is not None}
    return {("redaction",): config.redaction} | {("agents", name, "redaction"): own[name] for name in own}


def _errors_in(redaction: Redaction, at: Location) -> Iterator[Problem]:
    for direction, actions in redaction.actions.items():
        yield from _unknown((*at, direction), actions, redaction.known_kinds)
        if direction not in REVERSIBLE and "replace" in actions.values():
            yield Problem((*at, direction), "nothing comes back in which to restore it; use mask")
    for name, own in redaction.kinds.items():
        if not own.patterns and not own.words:
            yield Problem((*at, "kinds", name), "give it `patterns` or `words`")
    if redaction.key and len(redaction.key) < _SHORTEST_KEY:
        yield Problem((*at, "key"), f"use at least {_SHORTEST_KEY} random characters")
    # Presidio ignores an entity that it does not know, as long as it knows another.
    for entity in redaction.analyzer.entities if redaction.analyzer else ():
        if entity not in _PRESIDIO_ENTITIES and entity.upper() in _PRESIDIO_ENTITIES:
            yield Problem((*at, "analyzer", "entities", entity), f"Presidio spells it `{entity.upper()}`")


def _barred_kinds_that_could_pass(config: Config, redaction: Redaction, at: Location) -> Iterator[Problem]:
    barred = {kind for each in config.upstreams.values() for kind in each.barred}
    if redaction.analyzer and redaction.analyzer.on_failure == "flag":
        for kind in sorted(barred.intersection(redaction.analyzed_kinds)):
            why = f"an upstream bars the kind {kind!r}, which it would get while the analyzer fails"
            yield Problem((*at, "analyzer", "on_failure"), why)


def _errors_of_agent(config: Config, name: str) -> Iterator[Problem]:
    """Yields an error for each kind that a shared rule names and the agent's own section cannot find.

    The rule would otherwise not hold for that agent.
    """
    known, screening = config.redaction_of(name).known_kinds, config.agents[name].screening
    shared = list(_for_every_agent(config))
    if screening is None:
        shared.append((("screening", "sensitive"), config.screening.sensitive or []))
    else:
        yield from _unknown(("agents", name, "screening", "sensitive"), screening.sensitive, known)
    for at, kinds in shared:
        for kind in [kind for kind in kinds if kind in config.redaction.known_kinds and kind not in known]:
            why = f"`{'.'.join(map(str, at))}` names the kind {kind!r}, so this section must define it too"
            yield Problem(("agents", name, "redaction"), why)


def _for_every_agent(config: Config) -> Iterator[tuple[Location, list[str]]]:
    """Yields each list of kinds in a rule that applies to all agents, with its place in the file."""
    yield from ((("upstreams", name, "barred"), each.barred) for name, each in config.upstreams.items())
    yield from (
        (("routes", i, "when", "findings"), rule.when.findings) for i, rule in enumerate(config.routes)
    )


def _unknown(at: Location, kinds: Iterable[str] | None, known: list[str]) -> Iterator[Problem]:
    for kind in [kind for kind in kinds or () if kind not in known]:
        advice = "; it needs `redaction.analyzer`" if kind in ("name", "address") else ""
        yield Problem(at, f"there is no kind {kind!r}{advice}; the kinds are: {', '.join(known)}")


def warnings(config: Config) -> Iterator[Problem]:
    sections = _redactions(config).values()
    for at, own in _redactions(config).items():
        for direction, actions in config.redaction.actions.items():
            if actions and direction in config.redaction.model_fields_set - own.model_fields_set:
                why = f"it replaces the top-level section, so that one's `{direction}` does not hold"
                yield Problem(at, f"{why} for this agent; repeat it here, or write `{direction}: []`")
    for name, upstream in config.upstreams.items():
        actions_sent = [
            each.to_upstream if upstream.is_provider else each.tool_arguments for each in sections
        ]
        if upstream.passthrough and (
            upstream.barred or any(set(t.values()) - {"record"} for t in actions_sent)
        ):
            yield Problem(("upstreams", name, "passthrough"), "what is sent on these paths keeps its values")
    for name, tool in config.tools.items():
        for path, field in tool.result_fields.items():
            for role in [role for role in field.reveal_to if config.roles and role not in config.roles]:
                yield Problem(("tools", name, "result_fields", path), f"{role!r} is not in `roles`")
    yield from _result_field_warnings(config)


def _result_field_warnings(config: Config) -> Iterator[Problem]:
    for name, tool in config.tools.items():
        for path in [path for path in tool.result_fields if len(path.split()) > 1]:
            yield Problem(
                ("tools", name, "result_fields", path),
                "where a result has no field of this whole name, each word is taken for a field; "
                f"write an entry for each field, or `{'_'.join(path.split())}` for one with spaces",
            )
        if tool.result_fields and tool.returns:
            yield from _misspelt_fields(tool, config.schemas, ("tools", name))


def _misspelt_fields(tool: Tool, shared: dict[str, Any], at: Location) -> Iterator[Problem]:
    """Yields a warning for each name in `result_fields` that is nearly, but not exactly, one in `returns`.

    Other names are not reported, because a result may hold more than `returns` lists.
    """
    known = list(property_names(shared_schemas.self_contained(tool.returns, shared, levels=0)))
    listed = set(map(spelling.folded, known))
    for path in tool.result_fields if known else ():
        for name in [name for name in path.split(".") if spelling.folded(name) not in listed]:
            if path.startswith("data.") and name == "data":
                advice = "a path is that of the tool's own answer, without Sidegate's envelope"
            elif meant := spelling.nearest(name, known, cutoff=0.8):
                advice = f"did you mean `{meant}`?"
            else:
                continue
            yield Problem((*at, "result_fields", path), f"{name!r} is not in `returns`; {advice}")
