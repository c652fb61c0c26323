"""The decisions that routing and policy have made about a request, with their reasons."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from adapters.json_text import JsonObject
from proxy.core.upstream import Candidate
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.routing.rules import ModelRoute

Would = Literal["refuse", "hold", "hide", "remove", "downgrade"]


Purpose = Literal["preview", "send", "approved"]
"""Why policy is asked: only to know its answer, to go on with the action, or to go on after an approval."""
_NO_CONTEXT: Mapping[str, Any] = MappingProxyType({})


class Query(NamedTuple):
    """A question to policy about one action."""

    action: Action
    purpose: Purpose = "preview"
    context: Mapping[str, Any] = _NO_CONTEXT
    """The members that features have added to `input.context`."""
    stored_id: str = ""
    """The provider's id for a proposed call. A stored response shows the same call each time it is read."""

    def with_context(self, members: JsonObject) -> "Query":
        return Query(self.action, self.purpose, {**self.context, **members}, self.stored_id)


class Evaluation(NamedTuple):
    """Policy's decision about one action."""

    action: Action
    decision: Decision
    """The decision that is enforced."""
    document: bytes = b""
    """The policy input, unless the action is a tool's."""
    waived: Decision | None = None
    """Policy's own decision, if `decision` is only the part of it that holds in observe mode."""
    context: Mapping[str, Any] = _NO_CONTEXT
    """The members of `input.context` that features added for this action, such as `totals`."""

    @property
    def original_decision(self) -> Decision:
        return self.waived or self.decision

    def lets_go_on(self, purpose: Purpose) -> bool:
        """Returns whether the action is now carried out, with no refusal and no wait for a person."""
        decision = self.decision
        return decision.allow and (purpose == "approved" or (purpose == "send" and not decision.confirm))


class DryRunViolation(NamedTuple):
    """A refusal, hold or edit that was skipped because the agent is in observe mode."""

    would: Would
    reasons: list[JsonObject]
    action: Action | None = None
    """The action concerned, or None for the request's own."""
    confirm_reasons: Sequence[JsonObject] = ()
    """Policy's reasons for the hold."""


_NO_TOOLS: Mapping[str, Evaluation] = MappingProxyType({})


class Decisions:
    """The log of one request's decisions. Each is added as it is made, so a refused request has a log too."""

    subject: JsonObject
    """The policy input without its action. It is set before policy is first asked."""
    evaluation: Evaluation | None = None
    """The decision about the request itself, or the one that refused it."""
    route: ModelRoute | None = None
    attempts: Sequence[JsonObject] = ()
    """An entry for each attempt and each skipped model. It stays empty if there was only one attempt."""
    offers: Mapping[str, Evaluation] = _NO_TOOLS
    """The tools that a request offers to its model, by the names that it gives them."""
    hidden: Mapping[str, Evaluation] = _NO_TOOLS
    """The tools that were removed from the request, or from the list in its response."""
    listed: Sequence[str] = ()
    """The tools that the response lists."""
    aliases: Mapping[str, str] | None = None
    """The alias by which the product called a tool, keyed by the tool's own name."""
    violations: Sequence[DryRunViolation] = ()

    def note_skipped(self, candidate: Candidate, why: str) -> None:
        entry = {"model": candidate.name, "upstream": candidate.upstream.name, "outcome": "skipped"}
        self.attempts = [*self.attempts, entry | {"why": why}]
