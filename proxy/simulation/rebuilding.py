"""Rebuilds a recorded call's user and action as another configuration would have read them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.tools import form_fields
from adapters.tools.http_requests import PARAMETER
from proxy.config.schema import Config, Upstream
from proxy.errors import ProxyError
from proxy.identity import key_users, users
from proxy.identity.caller import User
from proxy.policy.inputs import Action
from proxy.routing import rules
from proxy.simulation.recorded_decisions import ARGUMENTS, InputPath, RecordedDecision, chain_of, masked_in
from proxy.tools.catalog import Catalog, Tool, spelling_for_models
from proxy.tools.routes import Routes

_EXAMPLE_OF_TYPE: JsonObject = {
    "string": "",
    "number": 0,
    "boolean": False,
    "object": {},
    "array": [],
    "null": None,
}
_WITHOUT_A_BODY = ("GET", "HEAD", "DELETE")
_COMMON_FIELDS = ("kind", "name", "upstream", "findings", "barred")


class ToolCall(NamedTuple):
    """A tool and the arguments with which it was called."""

    tool: Tool
    arguments: JsonObject | None
    """The arguments, or None if they were not recorded."""
    lost: list[InputPath]
    """The paths at which the recorded arguments are not what was sent."""


class Candidates(NamedTuple):
    """The actions to authorize for one call, which may have fallback models."""

    required: list[Action]
    """The deployments of the model that the caller asked for, of which one must be allowed."""
    serving: list[Action]
    """The actions that could serve the call, best first, without the models that failed at the time."""


def user_in(config: Config, record: JsonObject, *, is_listed: bool) -> User:
    """Returns the record's user as this configuration would identify them. Raises ProxyError.

    Without `is_listed`, the id cannot be looked up in `users`, so the user keeps the recorded roles.
    """
    name, then = record["agent"], record["policy"]["input"]["user"]
    for each in chain_of(record):
        if each not in config.agents:
            why = f"There is no agent '{each}'."
            raise ProxyError.because("UNAUTHENTICATED", "agent", "UNAUTHENTICATED", why)
    agent, tenant, claims = config.agents[name], record.get("tenant"), None
    is_accepted = bool(config.jwt) if record.get("verified") else not agent.require_jwt
    if not is_accepted:
        why = f"Agent '{name}' needs a JWT." if config.jwt else "No `jwt` section verifies the user's token."
        raise ProxyError.because("UNAUTHENTICATED", "user", "UNAUTHENTICATED", why)
    if config.jwt and record.get("verified"):
        jwt, roles = config.jwt, record.get("token_roles", then["roles"])
        claims = {jwt.user_claim: record["user"], jwt.tenant_claim: then["tenant"], jwt.roles_claim: roles}
    if record.get("key_id"):
        key = key_users.key_as_recorded(record, (claims and then["tenant"]) or tenant)
        if needy := key_users.lacks_token(config, key, claims):
            why = f"Agent '{needy}' needs a JWT."
            raise ProxyError.because("UNAUTHENTICATED", "user", "UNAUTHENTICATED", why)
        user = key_users.user_of(config, key, record.get("user"), tenant, claims)
    elif config.jwt and claims:
        user = users.verified_user(config, agent, config.jwt, claims, tenant)
    else:
        user = users.stated_user(config, agent, record.get("user"), tenant)
    if claims:
        user.claims = then["claims"]
    return users.with_roles(user, then["roles"], config, agent) if user.trusted and not is_listed else user


class Actions:
    """Routes recorded calls under one configuration. A method raises ProxyError if that would refuse one."""

    def __init__(self, config: Config, catalog: Catalog) -> None:
        self._config = config
        self._catalog = catalog
        self._routes = {
            name: Routes(tool for tool in catalog.declared if tool.settings.upstream == name)
            for name in config.upstreams
        }

    def of_model(self, original: RecordedDecision, user: User) -> Candidates:
        record, then, context = original.record, original.action, original.subject["context"]
        requested, wire = str(then.get("requested", then["name"])), record.get("format", "")
        route_input = rules.RouteInput(
            agent=record["agent"],
            model=requested,
            api="embed" if "embed" in wire else "generate",
            tenant=user.trusted_tenant,
            task=context["task"],
            intent=context["intent"],
            split_key=user.id or context["session"] or record["request_id"],
            findings=then["findings"],
            count_tokens=lambda: int((record.get("usage") or {}).get("input", 0)),
        )
        is_routed = record.get("method", "POST") == "POST"
        names = rules.choose(self._config, route_input).models if is_routed else [then["name"]]
        mount = record.get("mount", then["upstream"])
        self._barred(mount)  # The product's base URL must still lead somewhere.
        tried = [each for each in record.get("route", {}).get("attempts", ()) if "status" in each]
        failed = {each["model"] for each in tried if each["outcome"] != "ok"} - {then["name"]}
        if not (left := [name for name in names if name not in failed]):
            raise ProxyError.denied(
                "action", "NO_FALLBACK", f"'{names[0]}' failed, and no fallback follows it."
            )

        def actions(name: str) -> list[Action]:
            listed = self._config.models.get(name)
            upstreams = [mount]
            if listed:  # The deployment that served comes first, even if it is now drained.
                usable = [
                    each for each in listed.served_at if each.weight or each.upstream == then["upstream"]
                ]
                upstreams = sorted(
                    (each.upstream for each in usable), key=lambda each: each != then["upstream"]
                )
            return [self.of_model_at(each, name, requested, then["findings"]) for each in upstreams]

        asked_for = actions(requested) if names[0] == requested else []
        if left[0] == requested and asked_for:
            return Candidates(asked_for, asked_for)
        return Candidates(asked_for, [each for name in left for each in actions(name)])

    def of_model_at(self, mount: str | None, name: str, requested: str, findings: Sequence[str]) -> Action:
        """Returns the action of asking one model, which goes to its own upstream if `models` lists it.

        Of several deployments, it goes to the one at `mount`, or else to the first.
        """
        upstream, model_id = mount, name
        if listed := self._config.models.get(name):
            deployment = min(listed.served_at, key=lambda each: each.upstream != mount)
            upstream, model_id = deployment.upstream, listed.id_at(deployment, name)
        details = {"id": model_id, "requested": requested}
        return Action("model", name, upstream, details, None, findings, self._barred(upstream))

    def of_request(self, original: RecordedDecision) -> Action | ToolCall:
        then, record = original.action, original.record
        if then["name"].endswith(".passthrough"):
            types = record.get("argument_types")
            given = None if types is None else {name: _EXAMPLE_OF_TYPE[each] for name, each in types.items()}
            lost = [ARGUMENTS] if given is None else [(*ARGUMENTS, name) for name in given]
            return self.at_mount(then["upstream"], then["method"], then["path"], given, lost)
        details = {name: each for name, each in then.items() if name not in _COMMON_FIELDS}
        if "serves" in details.get("descriptor", ()):
            details["descriptor"] = details["descriptor"] | {
                "serves": self._catalog.names_on(then["upstream"])
            }
        barred = self._barred(then["upstream"])
        return Action("request", then["name"], then["upstream"], details, None, then["findings"], barred)

    def of_tool(self, original: RecordedDecision, *, is_redacted: bool) -> Action | ToolCall:
        then, record, given = original.action, original.record, original.action.get("arguments")
        lost = list(masked_in(given, ARGUMENTS)) if is_redacted else []
        if given is None and original.stage != "offer":
            lost = [ARGUMENTS]
        if original.stage == "execute" and record.get("door") == "mount":
            in_path = PARAMETER.findall(record["path"])
            path = PARAMETER.sub(lambda found: _segment((given or {}).get(found[1])), record["path"])
            rest = given and {name: each for name, each in given.items() if name not in in_path}
            use = self.at_mount(record["upstream"], record["method"], path, rest, lost)
            if not isinstance(use, ToolCall) or given is None:
                return use
            # Values from a query or a path get their type from the schema. A JSON body has its own types.
            has_no_body = record["method"] in _WITHOUT_A_BODY
            texts = [name for name in use.arguments or () if has_no_body or name in use.tool.settings.query]
            return use._replace(arguments=_retyped(use, texts))
        name = record.get("aliases", {}).get(then["name"], then["name"])
        tool = self._catalog.named(f"{name}@{then.get('descriptor', {}).get('version')}")
        tool = tool if tool.is_declared else self._catalog.named(name)
        if original.stage == "execute" and tool.server is None and "door" in record:
            raise ProxyError.because("NOT_FOUND", "action", "NOT_FOUND", f"'{tool.name}' is not a tool.")
        if not tool.is_declared and tool.server is None and self._was_declared(original):
            tool = self._catalog.named(spelling_for_models(tool.name))
        return ToolCall(tool, given, lost)

    def _was_declared(self, original: RecordedDecision) -> bool:
        """Returns whether the tool was declared at the time, so that a model knew it by another spelling.

        An offer's record has only the tool's name, so for an offer this is inferred from the name.
        """
        is_on_a_server = original.action["name"].partition(".")[0] in self._config.upstreams
        return bool(original.action.get("descriptor", {}).get("declared", is_on_a_server))

    def at_mount(
        self, upstream: str, method: str, path: str, given: JsonObject | None, lost: list[InputPath]
    ) -> Action | ToolCall:
        """Returns the tool or the passthrough action that an HTTP request to an upstream matches."""
        self._barred(upstream)  # It must exist.
        settings = self._config.upstreams[upstream]
        try:
            match = self._routes[upstream].match(method, path)
        except Malformed as error:
            raise ProxyError.because(
                "BAD_REQUEST", "action", "BAD_REQUEST", f"{error}.".capitalize()
            ) from None
        if match:
            tool, texts = match
            in_path = {
                name: form_fields.typed(text, tool.properties.get(name)) for name, text in texts.items()
            }
            return ToolCall(
                tool, None if given is None else given | in_path, [*lost, *masked_in(in_path, ARGUMENTS)]
            )
        if not settings.passes_through(path):
            raise ProxyError.denied(
                "action", "UNMATCHED_REQUEST", "No tool and no `passthrough` matches the request."
            )
        return passthrough_action(upstream, settings, method, path)

    def _barred(self, upstream: str | None) -> list[str]:
        """Returns the kinds of value that an upstream bars.

        Raises ProxyError if there is no such upstream.
        """
        if upstream is None:
            return []
        if upstream not in self._config.upstreams:
            raise ProxyError.because(
                "NOT_FOUND", "action", "NOT_FOUND", f"There is no upstream '{upstream}'."
            )
        return self._config.upstreams[upstream].barred


def passthrough_action(upstream: str, settings: Upstream, method: str, path: str) -> Action:
    """Returns the action of a request to a path that an upstream passes through."""
    permission = "read_only" if method in ("GET", "HEAD", "OPTIONS") else "execution"
    details: JsonObject = {"upstream_kind": settings.kind, "method": method, "path": path}
    details["descriptor"] = {"permission": permission}
    return Action("request", f"{upstream}.passthrough", upstream, details, None, (), settings.barred)


def _retyped(use: ToolCall, names: list[str]) -> JsonObject:
    given = use.arguments or {}
    return given | {
        name: form_fields.typed(json_text.as_text(given[name]), use.tool.properties.get(name))
        for name in names
        if not isinstance(given[name], dict | list)
    }


def _segment(value: Any) -> str:
    return "[redacted]" if value is None else json_text.as_text(value)
