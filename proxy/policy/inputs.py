"""Builds the policy input. It is self-contained, so a recorded decision can be made again."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

from adapters import json_text
from adapters.errors import TooLarge
from adapters.formats.contract import MAX_NAME_LENGTH, History
from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.identity.caller import ClientContext, User
from proxy.policy.agent_input import AgentInputs
from proxy.policy.decision import MAX_INPUT_BYTES
from proxy.tools.catalog import Catalog, Tool

MAX_TOOLS = 1024
"""The most distinct tools that one request may offer, or that its history may have used."""
_RECENT_CHAINS = 256


@dataclass(slots=True)
class Action:
    """The action that policy decides on: a call to a model, a stage of a tool, or another request."""

    kind: str
    name: str
    upstream: str | None
    details: JsonObject | None = None
    """The members of the input that only this kind of action has."""
    tool: Tool | None = None
    findings: Sequence[str] = ()
    """The kinds of value that the action would send."""
    barred: Sequence[str] = ()
    """The kinds of value that its upstream may not receive."""

    @classmethod
    def of_tool(
        cls, tool: Tool, stage: str, arguments: JsonObject | None = None, findings: Sequence[str] = ()
    ) -> "Action":
        details: JsonObject = {"stage": stage, "descriptor": tool.descriptor}
        if arguments is not None:
            details["arguments"] = arguments
            if tool.is_built_in and stage == "execute":
                details["memory"] = _memory_named_in(arguments)
        return cls(
            "tool",
            tool.name,
            tool.settings.upstream,
            details,
            tool,
            findings,
            tool.server.barred if tool.server else (),
        )

    @property
    def stage(self) -> Literal["offer", "propose", "execute", ""]:
        """The stage of a tool's action. It is empty for an action of another kind."""
        return self.details.get("stage", "") if self.details else ""

    def as_input(self) -> JsonObject:
        given = {"kind": self.kind, "name": self.name, "upstream": self.upstream, "findings": self.findings}
        if self.barred:
            given["barred"] = self.barred
        return given | self.details if self.details else given


class InputBuilder:
    """Builds the inputs of one configuration. Each agent's part is worked out once."""

    def __init__(self, config: Config, catalog: Catalog) -> None:
        self.agents = AgentInputs(config)
        self._redaction = {name: _redaction(config, name) for name in config.agents}
        self._redaction_of_chain = lru_cache(_RECENT_CHAINS)(partial(_redaction, config))
        self._catalog = catalog
        refusing = {
            name: {"refuse_labels": each.refuse_labels}
            for name, each in config.upstreams.items()
            if each.refuse_labels
        }
        self._upstreams = {"upstreams": refusing} if refusing else {}

    def subject(
        self,
        agent: str,
        user: User,
        stated: ClientContext,
        history: History | None,
        flags: Sequence[str] = (),
        findings: Sequence[str] = (),
        *,
        has_approver: bool = True,
        data_labels: Sequence[str] = (),
    ) -> JsonObject:
        """Returns all of the input but the action, since one call may have several actions."""
        subject: JsonObject = {
            "user": {
                "id": user.id if user.trusted else None,
                "tenant": user.trusted_tenant,
                "roles": user.roles,
                "level": user.level,
                "reveal": user.reveal,
                "verified": user.verified,
                "claims": user.claims,
            },
            "agent": self.agents.of(agent, stated.issued_key),
            "context": {
                "session": stated.session,
                "labels": stated.labels,
                "task": stated.task,
                "intent": stated.intent,
                "time": _minute(int(time.time() // 60)),
                "tools_used": self._tools_used(history) if history and history.tools_used else [],
                "flags": flags,
                "findings": findings,
                "data_labels": data_labels,
                "steps": history.steps if history else 0,
                "failures": history.failures if history else 0,
                "has_approver": has_approver,
            },
            "redaction": self._redaction[agent],
            **self._upstreams,
        }
        if (key := stated.issued_key) and key.delegator:
            subject["redaction"] = self.redaction_of(key.chain)
        if user.trusted and user.tenant != user.trusted_tenant:
            subject["user"]["has_untrusted_tenant"] = True
        return subject

    def redaction_of(self, chain: Sequence[str]) -> JsonObject:
        """Returns the `input.redaction` of a delegated call, which is as strict as that of each agent."""
        return self._redaction_of_chain(*(each for each in chain if each in self._redaction))

    def _tools_used(self, history: History) -> list[str]:
        names = set(history.tools_used)
        if len(names) > MAX_TOOLS:
            raise TooLarge(f"the history uses more than {MAX_TOOLS} different tools")
        return sorted({self._catalog.named(name[:MAX_NAME_LENGTH]).name for name in names})


def _memory_named_in(arguments: JsonObject) -> JsonObject:
    """Returns `action.memory`. It is apart from the arguments, which stay out of records and cache keys."""
    named = {name: arguments.get(name) for name in ("kind", "agent", "collection")}
    return {name: each[:MAX_NAME_LENGTH] for name, each in named.items() if each and isinstance(each, str)}


def _redaction(config: Config, *agents: str) -> JsonObject:
    """Returns `input.redaction`. What is not set is left out, since each decision parses the input."""
    given: JsonObject = {"to_caller": [], "tool_results": []}
    redaction, screening = config.redaction_of(agents[0]), config.screening_of(agents[0])
    for other in agents[1:]:
        redaction = redaction.joined(config.redaction_of(other))
        screening = screening.joined(config.screening_of(other))
    for direction, kinds in redaction.actions.items():
        for kind, action in kinds.items():
            if action == "mask" and direction in given:
                given[direction].append(kind)
            else:
                given.setdefault("actions", []).append(
                    {"direction": direction, "kind": kind, "action": action}
                )
    sensitive = screening.sensitive
    return given if sensitive is None else given | {"sensitive": sensitive}


def with_context(subject: JsonObject, members: Mapping[str, Any]) -> JsonObject:
    """Returns a copy of an input in which `context` has these members too."""
    return {**subject, "context": {**subject["context"], **members}}


def document(subject: JsonObject, action: Action, *, with_arguments: bool = True) -> bytes:
    """Returns the whole input as JSON. Raises TooLarge past `MAX_INPUT_BYTES`."""
    given = action.as_input()
    if not with_arguments:
        given.pop("arguments", None)
    dumped = json_text.dump_plain({**subject, "action": given})
    if len(dumped) > MAX_INPUT_BYTES:
        raise TooLarge(f"the arguments are over the {MAX_INPUT_BYTES} bytes that policy reads")
    return dumped


@lru_cache(maxsize=1)
def _minute(minutes_since_epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:00Z", time.gmtime(minutes_since_epoch * 60))
