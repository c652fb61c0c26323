"""Runs every check that spans several keys, and holds those of upstreams, agents and credentials.

A feature's or an app's `config_checks.py` may define `errors(config)`, `warnings(config)` and
`advice(config)`, which run from here. It may also define `tool_errors` (see `tool_checks`) and `NAME_RULES`
(see `name_rules`).
"""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from adapters import connectors
from proxy import discovery
from proxy.config import credentials
from proxy.config.document import Location, Problem, clashes
from proxy.config.schema import Config, Upstream
from proxy.config.sections.identity import KEY_PREFIX
from proxy.config.validation import (
    audit_checks,
    denials,
    key_strength,
    name_rules,
    role_checks,
    routing_checks,
    state_checks,
    tool_checks,
    tool_lint,
)
from proxy.config.values import Address, is_loopback

RESERVED_NAMES = ("tools", "mcp", "approvals", "resume", "agent")
_SHORTEST_JWT_SECRET = 32


def errors(config: Config) -> list[Problem]:
    """Returns the problems for which the configuration is refused."""
    return [
        *_upstreams(config),
        *routing_checks.errors(config),
        *_agents(config),
        *credential_errors(config),
        *name_rules.errors(config),
        *tool_checks.errors(config),
        *_policy_and_jwt(config),
        *state_checks.errors(config.state),
        *state_checks.key_errors(config),
        *audit_checks.errors(config),
        *_of_features("errors", config),
    ]


def advice(config: Config) -> list[Problem]:
    """Returns the warnings that only `sidegate check` prints, because they are slow or may well be meant."""
    from proxy.config.validation import passthrough_advice, tool_advice, vertex_advice  # Unused in a sidecar.

    return [
        *role_checks.warnings(config),
        *tool_advice.warnings(config),
        *passthrough_advice.warnings(config),
        *vertex_advice.warnings(config),
        *_of_features("advice", config),
    ]


def _of_features(function: str, config: Config) -> Iterator[Problem]:
    for check in discovery.members("config_checks", function):
        yield from check(config)


def points_at(url: str, address: Address) -> bool:
    """Returns whether the URL leads to this address's port on loopback."""
    match = re.match(r"http://\[?([^/\]]+?)\]?:([0-9]+)(?:/|$)", url)
    return bool(match and int(match[2]) == address.port and is_loopback(match[1]))


def _upstreams(config: Config) -> Iterator[Problem]:
    if not config.upstreams:
        yield Problem(("upstreams",), "add at least one upstream")
    listeners: list[tuple[Address, Location]] = [(config.listen, ("listen",))]
    listeners.append((config.admin.listen, ("admin", "listen")))
    variables: list[tuple[str, Location]] = []
    for name, upstream in config.upstreams.items():
        at = ("upstreams", name)
        if name.lower() in RESERVED_NAMES:
            yield Problem(at, f"choose another name; these are reserved: {', '.join(RESERVED_NAMES)}")
        yield from _keys_of_its_kind(upstream, at)
        if any(points_at(upstream.url, own) for own in (config.listen, upstream.listen) if own):
            yield Problem(
                (*at, "url"), "this is Sidegate's own address; give the one the product used before"
            )
        if upstream.listen:
            listeners.append((upstream.listen, (*at, "listen")))
        if upstream.env:
            variables.append((upstream.env, (*at, "env")))
    yield from clashes((each for each in listeners if each[0].port), "this address")
    yield from clashes(variables, "this variable")


def _keys_of_its_kind(upstream: Upstream, at: Location) -> Iterator[Problem]:
    if upstream.api_key and (not upstream.is_provider or upstream.auth):
        yield Problem((*at, "api_key"), "a provider takes `api_key` or `auth`; an http upstream, `auth`")
    if upstream.kind == "mcp" and bool(upstream.url) == bool(upstream.command):
        yield Problem(at, "give the server's `url`, or the `command` that starts it")
    elif upstream.kind not in ("mcp", "memory") and not upstream.url:
        yield Problem((*at, "url"), "this key is required")
    fits = {
        "command": upstream.kind == "mcp",
        "environment": bool(upstream.command),
        "wsdl": upstream.kind == "soap",
        "auth": upstream.kind not in ("sql", "queue") and not upstream.command,
        **dict.fromkeys(("env", "listen", "passthrough"), upstream.is_mounted),
    }
    for key in [key for key, is_fitting in fits.items() if getattr(upstream, key) and not is_fitting]:
        yield Problem((*at, key), "has no effect on this kind of upstream; remove it")
    if upstream.wsdl and "://" in upstream.wsdl and urlsplit(upstream.wsdl)[:2] != urlsplit(upstream.url)[:2]:
        yield Problem(
            (*at, "wsdl"), "it is fetched with this upstream's credentials; use its origin, or a file"
        )
    if extra := upstream.auth and upstream.auth.missing_extra:
        yield Problem((*at, "auth"), f"this needs a library: pip install 'sidegate[{extra}]'")
    if upstream.url and not upstream.is_mounted:
        try:
            connectors.require_driver(upstream.kind, upstream.url)
        except connectors.Unavailable as error:
            yield Problem((*at, "kind"), str(error))


def _agents(config: Config) -> Iterator[Problem]:
    if not config.agents:
        yield Problem(("agents",), "add at least one agent; without one every call is refused")
    elif config.default_agent and config.default_agent not in config.agents:
        known = ", ".join(config.agents)
        yield Problem(("default_agent",), f"there is no agent {config.default_agent!r}; choose from: {known}")
    for name, agent in config.agents.items():
        if agent.require_jwt and not config.jwt:
            yield Problem(
                ("agents", name, "require_jwt"), "add a `jwt` section that says how to verify tokens"
            )


def credential_errors(config: Config) -> Iterator[Problem]:
    """Yields an error for each credential that is malformed, used twice or easy to guess."""
    keys: list[tuple[str, Location]] = []
    for at, key in credentials.of(config).items():
        if at[0] == "agents":
            keys.append((key, at))
            if not re.fullmatch(KEY_PREFIX + r"[!-~]+", key):
                yield Problem(at, f"an agent's key is {KEY_PREFIX} and then ASCII, without spaces")
    yield from clashes(keys, "this key")
    if config.jwt and config.jwt.secret and len(config.jwt.secret) < _SHORTEST_JWT_SECRET:
        yield Problem(("jwt", "secret"), f"use at least {_SHORTEST_JWT_SECRET} characters")
    yield from key_strength.errors(config)


def _policy_and_jwt(config: Config) -> Iterator[Problem]:
    policy, jwt = config.policy, config.jwt
    if sum(source is not None for source in (policy.dir, policy.bundle, policy.opa)) > 1:
        yield Problem(("policy",), "set only one of `dir`, `bundle` and `opa`; a server loads its own rules")
    if jwt and (jwt.jwks_url is None) == (jwt.secret is None):
        yield Problem(("jwt",), "set one of `jwks_url` and `secret`")
    if (audience := config.admin.audience) and (jwt is None or jwt.audience == audience):
        why = "add a `jwt` section" if jwt is None else "use another than `jwt.audience`, which agents hold"
        yield Problem(("admin", "audience"), why)


def warnings(config: Config) -> Iterator[Problem]:
    """Yields the problems that are probably mistakes, but do not stop the configuration from loading."""
    yield from routing_checks.warnings(config)
    for name, agent in config.agents.items():
        if not agent.models and not agent.tools and config.mode_of(name) == "enforce":
            yield Problem(("agents", name), "has no `models` and no `tools`, so all its calls are refused")
    yield from name_rules.warnings(config)
    yield from denials.warnings(config)
    yield from tool_lint.warnings(config)
    yield from _of_features("warnings", config)
    if config.default_agent and not is_loopback(config.listen.host):
        yield Problem(("default_agent",), "applies on loopback only; on `listen`, every caller needs its key")
    if config.roles:
        for name, user in config.users.items():
            for role in user.roles:
                if role not in config.roles and role != "default":
                    yield Problem(
                        ("users", name, "roles"), f"{role!r} is not in `roles`, so it gives no level"
                    )
    if config.users and not config.jwt and not any(agent.trust_user for agent in config.agents.values()):
        yield Problem(("users",), "has no effect until an agent has `trust_user: true`, or `jwt` is set")
