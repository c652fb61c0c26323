"""Checks the spelling of every name that a protection depends on.

A typo is an error where it would leave something unprotected, and a warning where it only refuses more.
`tests/proxy/config/test_name_typos.py` fails for a key that takes text and has no rule or listed reason.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

from adapters.schemas import shared_schemas
from adapters.tools.http_requests import PARAMETER
from proxy import discovery
from proxy.config import spelling
from proxy.config.document import Location, Problem
from proxy.config.schema import Agent, Config, Model, Tool, Upstream
from proxy.config.section import Section
from proxy.config.sections.audit import Audit
from proxy.config.sections.calls import Callers, Calls
from proxy.config.sections.identity import Jwt, User
from proxy.config.sections.routing import When
from proxy.config.sections.server import Admin
from proxy.config.sections.tools import Envelope
from proxy.config.spelling import (
    CODE,
    IDENTITY,
    MEMBER,
    NAME,
    NESTED_MEMBER,
    TOOL,
    VALUE,
    Form,
)

Defined = Literal["roles", "tenants", "users", "remote names", "properties"]


class Rule(NamedTuple):
    """The rule by which the names under one key are checked."""

    form: Form
    defined_in: Defined | None = None
    """The place that defines such names. A defined name is meant as written, however odd it looks."""
    fails_closed: bool = False
    """Whether a name that matches nothing only takes access away, as in a grant."""


NEEDED_ROLE = Rule(IDENTITY, "roles", fails_closed=True)
_GRANTED_TOOL = Rule(TOOL, "remote names", fails_closed=True)

Rules = dict[type[Section], dict[str, Rule]]
"""The rule for each key of each section. Where a key takes a mapping, the rule is about its keys."""

_CALLERS = {"agent": Rule(NAME), "tenant": Rule(IDENTITY, "tenants"), "user": Rule(IDENTITY, "users")}
_CORE_RULES: Rules = {
    Callers: _CALLERS,
    Calls: _CALLERS
    | {"session": Rule(IDENTITY), "model": Rule(NAME), "upstream": Rule(NAME), "tool": Rule(TOOL)},
    Config: dict.fromkeys(("roles", "users"), Rule(IDENTITY, fails_closed=True)),
    Admin: {"audience": Rule(VALUE, fails_closed=True)},
    Jwt: dict.fromkeys(("issuer", "audience"), Rule(VALUE, fails_closed=True))
    | dict.fromkeys(("user_claim", "tenant_claim", "roles_claim"), Rule(IDENTITY)),
    User: {"tenant": Rule(VALUE), "roles": Rule(IDENTITY, "roles")},
    Agent: {
        "deny_tools": Rule(TOOL, "remote names"),
        "tools": _GRANTED_TOOL,
        "output_tools": _GRANTED_TOOL,
        "models": Rule(NAME, fails_closed=True),
        "roles": NEEDED_ROLE,
        "simple_intents": Rule(IDENTITY, fails_closed=True),
    },
    Tool: {
        "bind": Rule(MEMBER, "properties"),
        "sensitive": Rule(NESTED_MEMBER, "properties"),
        "remote_name": Rule(VALUE),
        "roles": NEEDED_ROLE,
    },
    Envelope: dict.fromkeys(("code", "message", "data"), Rule(VALUE)) | {"ok": Rule(CODE)},
    Audit: {"readers": NEEDED_ROLE, "claims": Rule(MEMBER, fails_closed=True)},
    Upstream: {"passthrough": Rule(IDENTITY, fails_closed=True)},
    Model: {"drop": Rule(MEMBER)},
    When: {
        "agent": Rule(NAME),
        "model": Rule(NAME),
        "tenant": Rule(NAME, "tenants"),
        "task": Rule(IDENTITY),
        "intent": Rule(IDENTITY),
    },
}

_PROTECTIVE_SWITCHES = {
    "tools": ("untrusted", "outbound", "requires_confirmation"),
    "agents": ("require_jwt",),
}


class _Written(NamedTuple):
    """One name in the file, with its place and its rule."""

    name: str
    at: Location
    rule: Rule


@cache
def all_rules() -> Rules:
    """Returns the rules above, with the `NAME_RULES` of each feature's and app's `config_checks.py`."""
    merged: Rules = {}
    for rules in (_CORE_RULES, *discovery.members("config_checks", "NAME_RULES")):
        for section, by_key in rules.items():
            merged.setdefault(section, {}).update(by_key)
    return merged


def errors(config: Config) -> Iterator[Problem]:
    """Yields the errors outside `tools`. A tool is checked by `tool_errors`, wherever it is registered."""
    yield from _typos(config, _outside_tools(config), are_errors=True)
    yield from _negations(config)
    yield from _roles_of_users(config)
    yield from (problem for problem, has_findings in _spaced_labels(config) if has_findings)


def tool_errors(config: Config, name: str) -> Iterator[Problem]:
    yield from _typos(config, _written_in(config.tools[name], ("tools", name)), are_errors=True)
    yield from _bound_names(config.tools[name], ("tools", name, "bind"))


def blank_switches(blanks: list[Location]) -> Iterator[Problem]:
    """Yields an error for each protective switch without a value.

    Whoever writes `{untrusted}` means to turn it on, and a blank would leave it off.
    """
    for at in blanks:
        if len(at) == 3 and at[2] in _PROTECTIVE_SWITCHES.get(str(at[0]), ()):
            yield Problem(at, "with nothing after it, this would be off; write true or false")


def warnings(config: Config) -> Iterator[Problem]:
    yield from _typos(config, _written_in(config, ()), are_errors=False)
    yield from (problem for problem, has_findings in _spaced_labels(config) if not has_findings)
    yield from _misspelt_roles(config)


def _outside_tools(config: Config) -> Iterator[_Written]:
    return _written_in(config.model_copy(update={"tools": {}}), ())


def _written_in(value: Any, at: Location) -> Iterator[_Written]:
    """Yields each name that has a rule, in this section and those below it."""
    if isinstance(value, Section):
        rules = all_rules().get(type(value), {})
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


def _typos(config: Config, written: Iterator[_Written], *, are_errors: bool) -> Iterator[Problem]:
    """Yields the typos that are errors, or else those that are warnings."""
    for name, at, rule in written:
        if _fails_closed(config, at, rule) == are_errors or not (advice := spelling.typo_in(name, rule.form)):
            continue
        if name not in _defined(config, at, rule.defined_in):
            declare = ". If that is its real name, declare it in `parameters` or `returns`"
            yield Problem(at, advice + declare * (rule.defined_in == "properties"))


def _fails_closed(config: Config, at: Location, rule: Rule) -> bool:
    """Returns whether a typo in this name can only take access away.

    A user or a role that is not recognised has the role `default`, which may allow more than was meant.
    """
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
    """Yields an error for each name in `bind` that nearly matches an argument.

    The near miss would add a new argument, and leave the real one for the model to choose.
    """
    real = [*_path_parameters(tool), *tool.query, *tool.headers.values()]
    for name in [name for name in tool.bind if name not in real]:
        if meant := next((each for each in real if spelling.folded(each) == spelling.folded(name)), None):
            yield Problem((*at, name), f"the argument is spelt `{meant}`; write that")


def _negations(config: Config) -> Iterator[Problem]:
    """Yields an error for each grant that starts with `!`, which excludes nothing."""
    for name, agent in config.agents.items():
        for key, fix in (("tools", "put the name in `deny_tools`"), ("models", "list only what is granted")):
            for at, pattern in _names(getattr(agent, key), ("agents", name, key)):
                if pattern.startswith(("!", "！")):
                    yield Problem(at, f"! takes nothing out of a grant; {fix}")


def _roles_of_users(config: Config) -> Iterator[Problem]:
    """Yields an error for each misspelt role of a user.

    A user whose role is not recognised gets `default`, and escapes the rules that name the role.
    """
    defined = {spelling.folded(role): role for role in config.roles}
    for user, settings in config.users.items():
        for at, role in _names(settings.roles, ("users", user, "roles")):
            if role in config.roles or spelling.typo_in(role, IDENTITY):
                continue
            if meant := defined.get(spelling.folded(role)):
                yield Problem(at, f"the role is spelt `{meant}` in `roles`; write that")
            elif all(word in config.roles for word in role.split()):
                yield Problem(at, "a space does not separate roles; write each as an entry of its own")


def _misspelt_roles(config: Config) -> Iterator[Problem]:
    """Yields a warning for each required role that resembles a known role.

    Other unknown roles are not reported, because a token may bring any role.
    """
    known = [*config.roles, *(role for user in config.users.values() for role in user.roles), "default"]
    needed: dict[Location, list[str]] = {("audit", "readers"): config.audit.readers}
    needed |= {("agents", name, "roles"): agent.roles for name, agent in config.agents.items()}
    needed |= {("tools", name, "roles"): tool.roles for name, tool in config.tools.items()}
    for at, roles in needed.items():
        for role in [role for role in roles if role not in known and not spelling.typo_in(role, IDENTITY)]:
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
                if len(pattern.split()) > 1 and not spelling.typo_in(pattern, IDENTITY):
                    yield Problem(at, advice), bool(route.when.findings)
