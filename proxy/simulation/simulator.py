"""Evaluates a recorded decision under one configuration and policy, and reports what the record lacked."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from adapters.json_text import JsonObject
from proxy.config import approvers
from proxy.config.schema import Config
from proxy.detection.scrubber import REDACTED, Scrubber
from proxy.errors import ProxyError
from proxy.identity.caller import ClientContext, User
from proxy.policy import compiler, engines, inputs, pins
from proxy.policy.binding import binding_codes
from proxy.policy.compiler import Files
from proxy.policy.decision import Decision, Engine
from proxy.policy.inputs import Action, InputBuilder
from proxy.policy.totals import InvalidAmount
from proxy.simulation import rebuilding
from proxy.simulation.input_usage import InputUsage
from proxy.simulation.rebuilding import Candidates, ToolCall
from proxy.simulation.recorded_decisions import (
    ARGUMENTS,
    InputPath,
    Outcome,
    RecordedDecision,
    is_masked,
    masked_in,
)
from proxy.simulation.state.facts import Facts
from proxy.simulation.state.simulated_call import SimulatedCall
from proxy.simulation.state.state import State
from proxy.simulation.state.totals import Claim
from proxy.tools import arguments, output_tools
from proxy.tools.catalog import Catalog

UNTRUSTED = "untrusted"
RESPONSE = "response"
"""The stage of a verdict on an answer or a result."""
NOT_VALIDATED = "the arguments cannot be validated"
ABOUT_THE_GRANT = frozenset(
    {"MODEL_NOT_GRANTED", "TOOL_NOT_GRANTED", "TOOL_DENIED", "TOOL_DISABLED", "AGENT_LEVEL_TOO_LOW"}
)
"""The codes by which the stock rules refuse an agent, whoever the user is and whatever the call holds."""
ABOUT_THE_USER = frozenset(
    {"AGENT_ROLE_REQUIRED", "TOOL_ROLE_REQUIRED", "USER_LEVEL_TOO_LOW", "IDENTITY_REQUIRED"}
)
"""The codes by which the stock rules refuse a user, whatever the call holds."""
_UNREAD_BY_STOCK_RULES = ("session", "task", "intent", "time", "tools_used", "steps", "failures")
_REFUSED_BEFORE_POLICY = {"UNAUTHENTICATED", "NOT_FOUND", "BAD_REQUEST", "NO_FALLBACK"}
_RECOMPUTED = ("totals", "history")
_TYPE_ONLY_KEYWORDS = {
    "type",
    "properties",
    "required",
    "additionalProperties",
    "description",
    "title",
    "default",
}


@dataclass(slots=True)
class Verdict:
    """The result of evaluating one decision again."""

    decision: Decision
    stage: str
    name: str
    input: JsonObject | None = None
    """The policy input, or None if the call would be refused before policy is asked."""
    doubts: dict[str, Any] = field(default_factory=dict)
    """The facts that the record lacks, each with the settings that decide what effect it would have.

    Two verdicts with equal doubts would be affected alike, so they can still be compared.
    """
    action: Action | None = None
    facts: Facts | None = None
    """What the decision saw of earlier calls."""
    claims: list[Claim] = field(default_factory=list)
    """What the action adds to the totals if it goes on."""

    @property
    def outcome(self) -> Outcome:
        is_held = self.decision.confirm and self.stage not in ("offer", RESPONSE)
        return "refused" if not self.decision.allow else "held" if is_held else "allowed"

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(sorted({reason["code"] for reason in self.decision.reasons}))


def as_observed(verdict: Verdict) -> Verdict:
    """Returns the verdict with only the reasons that observe mode also enforces."""
    binding = _REFUSED_BEFORE_POLICY.union(binding_codes(verdict.action) if verdict.action else ())
    reasons = [each for each in verdict.decision.reasons if each["code"] in binding]
    return replace(verdict, decision=Decision(not reasons, reasons), doubts={})


class Simulator:
    """Decides as a sidecar with this configuration would, but from records and without side effects."""

    def __init__(self, config: Config, files: Files, engine: Engine, catalog: Catalog) -> None:
        self.config = config
        self.engine = engine
        self.catalog = catalog
        self.actions = rebuilding.Actions(config, catalog)
        self.identity = config.policy.opa or engine.revision
        self.inputs = InputBuilder(config, catalog)
        self.reach = InputUsage(config.policy, files)
        self._read_parts = [each for each in ("user", "context") if self.reach.touches((each,))]
        self._unread = [name for name in _UNREAD_BY_STOCK_RULES if not self.reach.touches(("context", name))]

    @classmethod
    def of(cls, config: Config) -> "Simulator":
        """Compiles the configuration's policy, which blocks. The caller must close the simulator's engine."""
        files = compiler.user_files(config.policy)
        return cls(config, files, engines.create(config.policy, files), Catalog(config, {}))

    def only_observes(self, agent: str) -> bool:
        return agent in self.config.agents and self.config.mode_of(agent) == "observe"

    def new_state(self, recorded_under: Config | None = None, complete_since: float = -math.inf) -> State:
        """Returns empty totals, histories and labels. `State` describes the arguments."""
        return State(
            self.config,
            self.catalog,
            self.engine,
            recorded_under=recorded_under,
            complete_since=complete_since,
        )

    async def verdict(
        self,
        original: RecordedDecision,
        call: SimulatedCall,
        *,
        is_redacted: bool = True,
        is_untrusted: bool | None = None,
    ) -> Verdict:
        """Evaluates one decision. Raises ProxyError if the engine gives no decision.

        `call` gives what the decision sees of earlier calls. `is_redacted` says whether the record has been
        scrubbed. `is_untrusted` overrides its recorded flag.
        """
        record, doubts = original.record, dict[str, Any]()
        is_listed = not (is_redacted and is_masked(record.get("user")))
        if not is_listed and (lookalikes := self._users_by_mask.get(record["user"])):
            doubts["the user's id is masked"] = lookalikes
        try:
            user = rebuilding.user_in(self.config, record, is_listed=is_listed)
            (required, actions), lost = self._actions(original, user, doubts, is_redacted)
        except ProxyError as refusal:
            reasons = refusal.reasons or [
                {"part": "action", "code": refusal.code, "message": refusal.message}
            ]
            return Verdict(Decision(False, reasons), original.stage, original.action["name"])
        subject = self._subject(original, user, is_untrusted)
        verdicts = [await self._recalling(original, call, subject, user, each, lost) for each in actions]
        verdict = next((each for each in verdicts if each.decision.allow), verdicts[0])
        if required and required is not actions:
            own = [await self._recalling(original, call, subject, user, each, lost) for each in required]
            verdict = verdict if any(each.decision.allow for each in own) else own[0]
            for each in own:
                doubts |= each.doubts
        for each in verdicts[: verdicts.index(verdict)] if verdict in verdicts else ():
            doubts |= each.doubts
        assert verdict.input is not None
        for part in self._read_parts if is_redacted else ():
            lost = [*lost, *masked_in(subject[part], (part,))]
        basis = self.identity, self.reach.seen_in(verdict.input)
        for path in self.reach.among(lost):
            is_whole = path == ARGUMENTS
            doubts["the arguments were not recorded" if is_whole else f"{'.'.join(path)} is redacted"] = basis
        if is_redacted and user.verified and self.reach.lacks_in(user.claims, ("user", "claims")):
            doubts["a claim is not in audit.claims"] = basis
        verdict.doubts |= doubts
        return verdict

    async def _recalling(
        self,
        original: RecordedDecision,
        call: SimulatedCall,
        subject: JsonObject,
        user: User,
        action: Action,
        lost: list[InputPath],
    ) -> Verdict:
        """Asks policy about an action, with what it sees of earlier calls."""
        claims, denial = [], None
        if flags := original.response_flags:
            action = replace(action, details={**(action.details or {}), "response_flags": flags})
        try:
            claims = call.claims(user, action, lost)
        except InvalidAmount as fault:
            denial = fault.denial()
        facts = call.facts(original, action, claims)
        verdict = await self.evaluate(original.stage, inputs.with_context(subject, facts.least), action)
        if denial:  # Policy's own reasons come first.
            return replace(verdict, decision=denial) if verdict.decision.allow else verdict
        why = facts.unknown or await self._why_it_may_differ(verdict, subject, facts)
        return replace(
            verdict,
            facts=facts,
            claims=claims,
            doubts=dict.fromkeys(why, (self.identity, call.definitions, facts)),
        )

    async def _why_it_may_differ(self, verdict: Verdict, subject: JsonObject, facts: Facts) -> frozenset[str]:
        """Returns the reasons why earlier calls could lead to another outcome. There are usually none."""
        assert verdict.action is not None
        for members, why in facts.alternatives():
            other = await self.evaluate(verdict.stage, inputs.with_context(subject, members), verdict.action)
            if other.outcome != verdict.outcome:
                return why
        return frozenset()

    def _actions(
        self, original: RecordedDecision, user: User, doubts: dict[str, Any], is_redacted: bool
    ) -> tuple[Candidates, list[InputPath]]:
        if original.stage == "model":
            return self.actions.of_model(original, user), []
        if original.stage == "request":
            found = self.actions.of_request(original)
        else:
            found = self.actions.of_tool(original, is_redacted=is_redacted)
        if isinstance(found, Action):
            return Candidates([], [found]), []
        stage = "execute" if original.stage == "request" else original.stage
        given = None if stage == "offer" else _validated(found, user, doubts)
        tool = output_tools.as_used_by(self.config.agents[original.record["agent"]], found.tool)
        action = Action.of_tool(tool, stage, given, original.action.get("findings", ()))
        if given is None and action.details and "memory" in original.action:
            action.details["memory"] = original.action["memory"]
        action = pins.replayed(
            self.config.pins, action, original.action, original.recorded.get("reasons", ())
        )
        return Candidates([], [action]), found.lost

    def _subject(self, original: RecordedDecision, user: User, is_untrusted: bool | None) -> JsonObject:
        agent, recorded = original.record["agent"], original.subject
        subject = self.inputs.subject(agent, user, ClientContext(), None)
        subject["agent"] = self.inputs.agents.replayed(agent, recorded.get("agent", {}))
        then = {name: each for name, each in original.context.items() if name not in _RECOMPUTED}
        context = subject["context"] = subject["context"] | then
        context["has_approver"] = self._has_approver(then.get("has_approver"))
        if is_untrusted is not None:
            others = [each for each in context["flags"] if each != UNTRUSTED]
            context["flags"] = [*others, UNTRUSTED] if is_untrusted else others
        return subject

    def _has_approver(self, recorded: bool | None) -> bool:
        """Returns what this configuration says, or the record where only a running sidecar could tell.

        A record that does not say was decided as if there were an approver.
        """
        if recorded is None or approvers.has_admin(self.config):
            return True
        # The token may come from a variable that is not set here, or be another sidecar's.
        may_have_one = "token" in self.config.admin.model_fields_set or self.config.state.redis is not None
        return recorded and may_have_one

    def as_read(self, subject: JsonObject) -> JsonObject:
        """Returns the subject with the fields that no rule reads blanked, so that it shares a decision."""
        asked = subject | {"context": subject["context"] | dict.fromkeys(self._unread)}
        if "session" in self._unread and subject["context"]["session"]:
            asked["context"]["session"] = "some"  # The stock rules ask only whether there is one.
        if subject["user"]["id"] and not self.reach.touches(("user", "id")):
            asked["user"] = subject["user"] | {"id": "somebody"}
        return asked

    async def evaluate(self, stage: str, subject: JsonObject, action: Action) -> Verdict:
        """Asks policy about one action. Raises ProxyError if the engine gives no decision."""
        if action.tool and "pin" not in (action.details or {}):
            action = pins.replayed(self.config.pins, action, {}, ())
        decision = await self.engine.decide(
            inputs.document(self.as_read(subject), action, with_arguments=self.engine.reads_arguments)
        )
        if decision.confirm and not action.tool:
            decision = decision.unconfirmable()
        stage = (action.details or {}).get("stage", action.kind if stage == "execute" else stage)
        if "response_flags" in (action.details or {}):
            stage = RESPONSE
        return Verdict(decision, stage, action.name, subject | {"action": action.as_input()}, action=action)

    @cached_property
    def _users_by_mask(self) -> dict[str, list[Any]]:
        mask, by_mask = Scrubber((), protected=["email"]).name, dict[str, list[Any]]()
        for name, user in self.config.users.items():
            by_mask.setdefault(mask(name), []).append((name, user))
        return by_mask


def _validated(use: ToolCall, user: User, doubts: dict[str, Any]) -> JsonObject | None:
    tool, faults = use.tool, list[ProxyError]()
    given = use.arguments
    if given is not None:
        given = arguments.complete(tool, given, user, with_defaults=False, waive=faults.append)
    if faults and not use.lost:
        raise faults[0]
    is_checked = tool.settings.parameters or tool.settings.bind
    if use.lost and is_checked and (given is None or faults or not _says_only_types(_schema_of_lost(use))):
        doubts[NOT_VALIDATED] = tool.parameters, tool.settings.bind
    return given


def _schema_of_lost(use: ToolCall) -> JsonObject:
    """Returns the tool's `parameters`. If only secrets were left out, it keeps only their `properties`."""
    secrets = {name for name, each in (use.arguments or {}).items() if each == REDACTED}
    if not {(*ARGUMENTS, name) for name in secrets}.issuperset(use.lost):
        return use.tool.parameters
    lost = {name: each for name, each in use.tool.properties.items() if name in secrets}
    return use.tool.parameters | {"properties": lost}


def _says_only_types(schema: Any) -> bool:
    """Returns whether a schema checks only types, so that a masked value passes if the real one would."""
    if not isinstance(schema, dict):
        return True
    members = [*schema.get("properties", {}).values(), schema.get("additionalProperties")]
    marks = {"writeOnly", "format"} if schema.get("format") == "password" else {"writeOnly"}
    return _TYPE_ONLY_KEYWORDS.issuperset(schema.keys() - marks) and all(map(_says_only_types, members))
