"""Adds a conversation's taint to each request before policy is asked, and stores it afterwards.

The request's own history comes first. The store adds what that cannot show: the rest of a session, a
conversation that the provider stores, the response that proposed a tool call, and its caller's data labels.
"""

from typing import Self

from proxy.config import data_labels
from proxy.core.attempt import Attempt, ModelAttempt, ToolAttempt
from proxy.core.context import BuildContext
from proxy.core.feature import Buffering, DeliveredToolCall, Feature, ResultContent, StoredIds
from proxy.core.flow import Flow
from proxy.core.keys import stored_conversation_key
from proxy.core.permit import Permit
from proxy.core.ports import ToolCallProposal
from proxy.core.record import Record
from proxy.core.request import ModelRequest, Request, ResourceRequest, ToolRequest
from proxy.core.taint import Taint
from proxy.features.taint import labels, proposers
from proxy.features.taint.labels import CallerLabels
from proxy.features.taint.links import Links
from proxy.features.taint.recent_flags import RecentFlags
from proxy.features.taint.stored import (
    SESSION_KEPT_FOR,
    TaintState,
    TaintStore,
    fields_of,
    require_known_taint,
    session_key,
    taint_in,
)
from proxy.metrics import OTHER
from proxy.policy.inputs import Action
from proxy.reporting import flag_sources
from proxy.storage.hash_store import HashStore
from proxy.storage.ownership_store import RETENTION
from proxy.tools import output_tools


class TaintFeature(Feature):
    """Carries taint between the requests of a session, a stored conversation or a tool call."""

    holds_in_observe_mode = True

    def __init__(self, context: BuildContext) -> None:
        config, tools = context.config, context.config.tools.values()
        self._has_untrusted_tools = any(each.untrusted for each in tools)
        self._is_relied_on = self._has_untrusted_tools or any(each.outbound for each in tools)
        self._has_labels = bool(given := data_labels.given_in(config))
        outage = config.state.outage.taint
        self._store = TaintStore(
            context.storage.get(HashStore),
            is_required=self._is_relied_on if outage is None else outage == "refuse",
            required_labels=frozenset() if outage == "allow" else given,
        )
        self._caller_labels = CallerLabels(self._store)
        self._recent_flags = RecentFlags(self._store)
        self._in_delegation = {
            agent for name, each in config.agents.items() for to in each.delegates_to for agent in (name, to)
        }
        self._links = Links(self._store, config.approvals.expires)
        self._flagged = context.host.metrics.counter(
            "flagged_calls", "Calls with a flag of taint.", "agent", "flag"
        )

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        return cls(context)

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        if isinstance(request, ModelRequest) and (self._has_untrusted_tools or self._has_labels):
            _read_history(flow, request)
        if subrequest := flow.inbound.subrequest:
            flow.facts.taint |= Taint.labelled(subrequest.principal.data_labels)
        if flow.caller.agent in self._in_delegation and _is_delegated_without_a_session(flow):
            await self._recent_flags.recall(flow)
        if isinstance(request, ModelRequest):
            if flow.caller.context.session or request.summary.stored:
                await self._follow_conversation(flow, request)
        elif self._store.is_surely_empty:
            return
        elif isinstance(request, ToolRequest):
            if request.runs_the_tool:
                await self._links.follow(flow, request)
        elif flow.caller.context.session and (
            isinstance(request, ResourceRequest)
            or request.action.name.endswith((".passthrough", ".delegate"))
        ):
            await self._follow_passthrough(flow, request.action)
        # A later page and the status of an approval send nothing, so no newer label bears on them.
        if self._has_labels and (not isinstance(request, ToolRequest) or request.runs_the_tool):
            await self._caller_labels.recall(flow)

    async def _follow_conversation(self, flow: Flow, request: ModelRequest) -> None:
        keys = [session_key(flow.caller)] if _is_of_a_session(flow, request) else []
        found = await self._store.read(flow, [*keys, *map(stored_conversation_key, request.summary.stored)])
        flow.state[TaintState].in_session = taint_in(*found[: len(keys)])
        if keys:  # Users whom only the body names share a session of one name.
            proposers.take_taint(flow, close=found[:1], distant=[], is_linked=True)
        flow.facts.taint |= (stored := taint_in(*found[len(keys) :]))
        flow.state[TaintState].own_labels += stored.labels

    async def _follow_passthrough(self, flow: Flow, action: Action) -> None:
        of_session = await self._store.read(flow, [session_key(flow.caller)])
        proposers.take_taint(flow, close=of_session, distant=[], is_linked=True)
        if action.details and action.details["descriptor"]["permission"] != "read_only":
            require_known_taint(flow)

    async def on_permit(self, flow: Flow, permit: Permit[Request]) -> None:
        """Adds the request's taint to its session. It runs after policy, so a refused request adds none."""
        request = permit.request
        if flow.facts.taint.labels and isinstance(request, ModelRequest):
            await self._caller_labels.add(flow, flow.state[TaintState].own_labels)
        if flow.caller.agent in self._in_delegation:
            if isinstance(request, ModelRequest):
                await self._add_to_recent(flow, flow.facts.taint)
            elif isinstance(request, ToolRequest) and request.tool.settings.untrusted:
                await self._add_to_recent(flow, flag_sources.untrusted(flow, request.tool.name))
        if not flow.caller.context.session:
            return
        if isinstance(request, ModelRequest) and _is_of_a_session(flow, request):
            await self._add_to_session(flow, flow.facts.taint)
        elif isinstance(request, ToolRequest) and request.tool.settings.untrusted:
            await self._add_to_session(flow, flag_sources.untrusted(flow, request.tool.name))

    async def on_approved(self, flow: Flow, request: ToolRequest) -> None:
        await self._links.recall_values(flow, request)

    async def on_waited(self, flow: Flow) -> None:
        if self._has_labels:
            flow.facts.possible_labels = frozenset()
            await self._caller_labels.recall(flow)

    async def on_proposal(self, flow: Flow, attempt: ModelAttempt, call: ToolCallProposal) -> None:
        require_known_taint(flow, call.tool)

    async def on_tool_call(self, flow: Flow, attempt: ModelAttempt, call: DeliveredToolCall) -> None:
        # Observe mode also delivers a call that could not be read, whose action has no arguments.
        tool, arguments = call.action.tool, (call.action.details or {}).get("arguments")
        if tool and arguments is not None and not output_tools.is_output(tool):
            await self._links.note(flow, tool, arguments)

    async def on_stored_ids(self, flow: Flow, attempt: ModelAttempt, stored: StoredIds) -> None:
        # A later request will bring a tool's result, and nothing in it will say which tool gave it.
        proposed = [
            each.action.tool for each in attempt.proposals if each.decision.allow and each.action.tool
        ]
        awaited = next((tool.name for tool in proposed if flow.plan.catalog.is_untrusted(tool)), None)
        taint = flow.facts.taint | flag_sources.awaited(flow, awaited) if awaited else flow.facts.taint
        coming = labels.of_tools(flow, [tool.key for tool in proposed] if self._has_labels else ())
        taint |= coming
        if (attempt.request.format.has_body or awaited or coming.labels) and (fields := fields_of(taint)):
            keys = map(stored_conversation_key, (*stored.items, *stored.conversations))
            await self._store.add(flow, dict.fromkeys(keys, fields), RETENTION, has_labels=bool(taint.labels))

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        return Buffering.ALWAYS if flow.caller.context.session and self._is_relied_on else Buffering.NONE

    async def on_unread_result(self, flow: Flow, attempt: ToolAttempt) -> None:
        if attempt.request.tool.settings.data_labels:
            await self._add_result(flow, attempt)

    async def on_result(self, flow: Flow, attempt: Attempt, result: ResultContent) -> None:
        if self._has_labels or flow.caller.context.session or flow.caller.agent in self._in_delegation:
            await self._add_result(flow, attempt)

    async def _add_result(self, flow: Flow, attempt: Attempt) -> None:
        """Stores the taint of a result. That comes before its caller has any of it, and so can pass it on."""
        facts = flow.facts
        if isinstance(attempt, ToolAttempt) and (
            given := (tool := attempt.request.tool).settings.data_labels
        ):
            facts.result_taint |= Taint.labelled(flag_sources.data_label(flow, x, tool.name) for x in given)
        if facts.result_taint.labels:
            await self._caller_labels.add(flow, facts.result_taint.labels)
        if flow.caller.context.session:
            await self._add_to_session(flow, facts.result_taint)
        if flow.caller.agent in self._in_delegation:
            await self._add_to_recent(flow, facts.result_taint)

    async def _add_to_recent(self, flow: Flow, taint: Taint) -> None:
        if taint.flags and flow.plan.identities.agents[flow.caller.agents[0]].delegates_to:
            await self._recent_flags.add(flow, taint)

    async def _add_to_session(self, flow: Flow, taint: Taint) -> None:
        state = flow.state[TaintState]
        if not state.in_session.includes(taint):
            whole = state.in_session | taint  # A flag keeps its first source.
            fields = fields_of(whole) | proposers.owner_fields(flow.caller, whole, state.in_session)
            hashes = {session_key(flow.caller): fields}
            await self._store.add(flow, hashes, SESSION_KEPT_FOR, has_labels=bool(taint.labels))
            state.in_session = whole

    def on_record(self, flow: Flow, record: Record) -> None:
        taint, of_result = flow.facts.taint, flow.facts.result_taint
        for flag in taint.flags:
            self._flagged[flow.caller.agent or OTHER, flag] += 1
        if of_result.flags:
            record.trusted["result_flags"] = sorted(of_result.flags)
        if of_result.labels:
            record.trusted["result_labels"] = of_result.label_names
        if taint.labels:
            record.trusted["label_sources"] = taint.stored_labels()
        if taint.sources or of_result.sources:  # Each was scrubbed when it was found.
            in_full = {each.withheld(): each for each in flow.state[TaintState].withheld_sources}
            record.trusted["flag_sources"] = [
                in_full.get(each, each)._asdict() for each in (*taint.sources, *of_result.sources)
            ]


def _read_history(flow: Flow, request: ModelRequest) -> None:
    """Adds the taint of the tools that a model request has read from."""
    catalog, names = flow.plan.catalog, labels.tools_read(request)
    if untrusted := next((name for name in names if catalog.is_untrusted(catalog.named(name))), None):
        flow.facts.taint |= flag_sources.untrusted(flow, untrusted)
    flow.facts.taint |= labels.of_tools(flow, names, request.hosted_tools)
    flow.facts.taint |= labels.of_built_in_results(flow, request)
    flow.state[TaintState].own_labels = flow.facts.taint.labels


def _is_delegated_without_a_session(flow: Flow) -> bool:
    return len(flow.caller.agents) > 1 and not flow.caller.root_session


def _is_of_a_session(flow: Flow, request: ModelRequest) -> bool:
    return bool(flow.caller.context.session) and request.format.purpose in (
        "generate",
        "media",
        "cache",
        "conversation",
        "fetch",
    )


FEATURE = TaintFeature
