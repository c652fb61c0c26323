"""Checks the spelling of every name that a protection depends on.

A slip is an error where it would leave something unprotected, and a warning where it only refuses more.
`tests/proxy/test_name_slips.py` fails for a key that takes text and has not been considered here.
"""

from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from adapters import shared_schemas
from adapters.http_requests import PARAMETER
from proxy.config import schema, spelling
from proxy.config.audit import Audit
from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool
from proxy.config.section import Section
from proxy.config.spelling import (
    CODE,
    EXPRESSION,
    FIELD_PATH,
    IDENTITY,
    MEMBER,
    NAME,
    NESTED_MEMBER,
    TOOL,
    VALUE,
    WORDS,
    Form,
)
from proxy.features.quotas.config import Callers, Calls
from proxy.features.redaction.config import Analyzer, OwnKind, ResultField

Defined = Literal["roles", "tenants", "users", "remote names", "properties"]


class Rule(NamedTuple):
    form: Form
    defined_in: Defined | None = None
    """A name that is defined there is meant as it is written, however odd it looks."""
    fails_closed: bool = False
    """Whether a name that matches nothing only takes access away, as in a grant."""


_NEEDED_ROLE = Rule(IDENTITY, "roles", fails_closed=True)
_GRANTED_TOOL = Rule(TOOL, "remote names", fails_closed=True)
_CALLERS = {"agent": Rule(NAME), "tenant": Rule(IDENTITY, "tenants"), "user": Rule(IDENTITY, "users")}

RULES: dict[type[Section], dict[str, Rule]] = {
    Config: dict.fromkeys(("roles", "users"), Rule(IDENTITY, fails_closed=True)),
    schema.Admin: {"audience": Rule(VALUE, fails_closed=True)},
    schema.Jwt: dict.fromkeys(("issuer", "audience"), Rule(VALUE, fails_closed=True))
    | dict.fromkeys(("user_claim", "tenant_claim", "roles_claim"), Rule(IDENTITY)),
    schema.User: {"tenant": Rule(VALUE), "roles": Rule(IDENTITY, "roles")},
    schema.Agent: {
        "deny_tools": Rule(TOOL, "remote names"),
        "tools": _GRANTED_TOOL,
        "output_tools": _GRANTED_TOOL,
        "models": Rule(NAME, fails_closed=True),
        "roles": _NEEDED_ROLE,
        "simple_intents": Rule(IDENTITY, fails_closed=True),
    },
    Tool: {
        "bind": Rule(MEMBER, "properties"),
        "sensitive": Rule(NESTED_MEMBER, "properties"),
        "result_fields": Rule(FIELD_PATH, "properties"),
        "remote_name": Rule(VALUE),
        "roles": _NEEDED_ROLE,
    },
    schema.Answer: dict.fromkeys(("code", "message", "data"), Rule(VALUE)) | {"ok": Rule(CODE)},
    schema.Approvers: {"roles": _NEEDED_ROLE},
    ResultField: {"reveal_to": _NEEDED_ROLE},
    Audit: {"readers": _NEEDED_ROLE, "claims": Rule(MEMBER, fails_closed=True)},
    schema.Upstream: {"passthrough": Rule(IDENTITY, fails_closed=True)},
    schema.Model: {"drop": Rule(MEMBER)},
    schema.When: {
        "agent": Rule(NAME),
        "model": Rule(NAME),
        "tenant": Rule(NAME, "tenants"),
        "task": Rule(IDENTITY),
        "intent": Rule(IDENTITY),
    },
    Callers: _CALLERS,
    Calls: _CALLERS
    | {"session": Rule(IDENTITY), "model": Rule(NAME), "upstream": Rule(NAME), "tool": Rule(TOOL)},
    OwnKind: {"words": Rule(WORDS), "patterns": Rule(EXPRESSION)},
    Analyzer: {"entities": Rule(NAME), "languages": Rule(NAME)},
}
"""For a mapping, the rule is about its keys."""

_PROTECTIVE_SWITCHES = {
    "tools": ("untrusted", "outbound", "requires_confirmation"),
    "agents": ("require_jwt",),
}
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


class _Written(NamedTuple):
    name: str
    at: Location
    rule: Rule


def errors(config: Config) -> Iterator[Problem]:
    """Of all but the tools, which are checked wherever they are registered."""
    yield from _slips(config, _outside_tools(config), are_errors=True)
    yield from _negations(config)
    yield from _roles_of_users(config)
    yield from _entities(config)
    yield from (problem for problem, has_findings in _spaced_labels(config) if has_findings)


def tool_errors(config: Config, name: str) -> Iterator[Problem]:
    yield from _slips(config, _written_in(config.tools[name], ("tools", name)), are_errors=True)
    yield from _bound_names(config.tools[name], ("tools", name, "bind"))


def blank_switches(blanks: list[Location]) -> Iterator[Problem]:
    """Whoever writes `{untrusted}` means to turn it on, and a blank would leave it off."""
    for at in blanks:
        if len(at) == 3 and at[2] in _PROTECTIVE_SWITCHES.get(str(at[0]), ()):
            yield Problem(at, "with nothing after it, this would be off; write true or false")


def warnings(config: Config) -> Iterator[Problem]:
    yield from _slips(config, _written_in(config, ()), are_errors=False)
    yield from (problem for problem, has_findings in _spaced_labels(config) if not has_findings)
    yield from _misspelt_roles(config)
    for name, tool in config.tools.items():
        for path in [path for path in tool.result_fields if len(path.split()) > 1]:
            yield Problem(
                ("tools", name, "result_fields", path),
                "where a result has no field of this whole name, each word is taken for a field; "
                f"write an entry for each field, or `{'_'.join(path.split())}` for one with spaces",
            )


def _outside_tools(config: Config) -> Iterator[_Written]:
    return _written_in(config.model_copy(update={"tools": {}}), ())


def _written_in(value: Any, at: Location) -> Iterator[_Written]:
    """Yields each name that has a rule, in this section and those below it."""
    if isinstance(value, Section):
        rules = RULES.get(type(value), {})
        for key in sorted(value.model_fields_set - {"parameters", "returns", "schemas"}):
            member = getattr(value, key)
            if key in rules:
                yield from (_Written(name, place, rules[key]) for place, name in _names(member, (*at, key)))
            yield from _written_in(member, (*at, key))
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _written_in(member, (*at, step))


def _names(member: Any, at: Location) -> list[tuple[Location, str]]:
    if isinstance(member, list):
        return [((*at, position), name) for position, name in enumerate(member)]
    if isinstance(member, dict):
        return [((*at, name), name) for name in member]
    return [(at, member)] if member else []


def _slips(config: Config, written: Iterator[_Written], *, are_errors: bool) -> Iterator[Problem]:
    for name, at, rule in written:
        if _fails_closed(config, at, rule) == are_errors or not (advice := spelling.slip_in(name, rule.form)):
            continue
        if name not in _defined(config, at, rule.defined_in):
            declare = ". If that is its real name, declare it in `parameters` or `returns`"
            yield Problem(at, advice + declare * (rule.defined_in == "properties"))


def _fails_closed(config: Config, at: Location, rule: Rule) -> bool:
    """A user or a role that is not recognised has the role `default`, which may allow more than was meant."""
    default = config.roles.get("default")
    if len(at) == 2 and at[0] in ("roles", "users") and default:
        return default.level == "read_only" and not default.reveal
    return rule.fails_closed


def _defined(config: Config, at: Location, where: Defined | None) -> Collection[str | None]:
    match where:
        case "roles":
            return config.roles
        case "users":
            return config.users
        case "tenants":
            return {user.tenant for user in config.users.values()}
        case "remote names":
            return {tool.remote_name for tool in config.tools.values()}
        case "properties":
            tool = config.tools[str(at[1])]
            own = [
                shared_schemas.self_contained(each, config.schemas)
                for each in (tool.parameters, tool.returns)
            ]
            return {*property_names(own), *_path_parameters(tool)}
    return ()


def property_names(described: Any) -> Iterator[str]:
    """Yields the names of a JSON Schema's properties, at any depth."""
    if isinstance(described, dict) and isinstance(described.get("properties"), dict):
        yield from described["properties"]
    if isinstance(described, dict | list):
        for member in described.values() if isinstance(described, dict) else described:
            yield from property_names(member)


def _path_parameters(tool: Tool) -> list[str]:
    return PARAMETER.findall(tool.request.path) if tool.request else []


def _bound_names(tool: Tool, at: Location) -> Iterator[Problem]:
    """A near miss would add a new argument, and leave the real one for the model to choose."""
    real = [*_path_parameters(tool), *tool.query, *tool.headers.values()]
    for name in [name for name in tool.bind if name not in real]:
        if meant := next((each for each in real if spelling.folded(each) == spelling.folded(name)), None):
            yield Problem((*at, name), f"the argument is spelt `{meant}`; write that")


def _negations(config: Config) -> Iterator[Problem]:
    for name, agent in config.agents.items():
        for key, fix in (("tools", "put the name in `deny_tools`"), ("models", "list only what is granted")):
            for at, pattern in _names(getattr(agent, key), ("agents", name, key)):
                if pattern.startswith(("!", "！")):
                    yield Problem(at, f"! takes nothing out of a grant; {fix}")


def _roles_of_users(config: Config) -> Iterator[Problem]:
    """A user whose role is not recognised gets `default`, and escapes the rules that name the role."""
    defined = {spelling.folded(role): role for role in config.roles}
    for user, settings in config.users.items():
        for at, role in _names(settings.roles, ("users", user, "roles")):
            if role in config.roles or spelling.slip_in(role, IDENTITY):
                continue
            if meant := defined.get(spelling.folded(role)):
                yield Problem(at, f"the role is spelt `{meant}` in `roles`; write that")
            elif all(word in config.roles for word in role.split()):
                yield Problem(at, "a space does not separate roles; write each as an entry of its own")


def _misspelt_roles(config: Config) -> Iterator[Problem]:
    """A token may bring any role, so only one that resembles a known role is reported."""
    known = [*config.roles, *(role for user in config.users.values() for role in user.roles), "default"]
    needed: dict[Location, list[str]] = {("audit", "readers"): config.audit.readers}
    needed |= {("agents", name, "roles"): agent.roles for name, agent in config.agents.items()}
    needed |= {("tools", name, "roles"): tool.roles for name, tool in config.tools.items()}
    for at, roles in needed.items():
        for role in [role for role in roles if role not in known and not spelling.slip_in(role, IDENTITY)]:
            if all(word in known for word in role.split()):
                yield Problem(at, "a space does not separate roles; write each as an entry of its own")
            elif meant := spelling.nearest(role, known, cutoff=0.85):
                yield Problem(at, f"{role!r} is not in `roles`; did you mean `{meant}`?")


def _spaced_labels(config: Config) -> Iterator[tuple[Problem, bool]]:
    """Yields each task or intent with a space, and whether its route keeps sensitive values somewhere."""
    advice = "a space does not separate names; write each as an entry of its own, or * for a space within one"
    for position, route in enumerate(config.routes):
        for key in ("task", "intent"):
            for at, pattern in _names(getattr(route.when, key), ("routes", position, "when", key)):
                if len(pattern.split()) > 1 and not spelling.slip_in(pattern, IDENTITY):
                    yield Problem(at, advice), bool(route.when.findings)


def _entities(config: Config) -> Iterator[Problem]:
    """Presidio passes over an entity that it does not know, as long as it knows another."""
    sections = {("redaction",): config.redaction}
    own = {("agents", name, "redaction"): agent.redaction for name, agent in config.agents.items()}
    for at, redaction in (sections | own).items():
        for entity in redaction.analyzer.entities if redaction and redaction.analyzer else ():
            if entity not in _PRESIDIO_ENTITIES and entity.upper() in _PRESIDIO_ENTITIES:
                yield Problem((*at, "analyzer", "entities", entity), f"Presidio spells it `{entity.upper()}`")
