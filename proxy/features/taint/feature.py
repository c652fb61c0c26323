"""Adds a conversation's taint to each request before policy is asked, and stores it afterwards.

The request's own history comes first. The store adds what that cannot show: the rest of a session, a
conversation that the provider stores, and the response that proposed a tool call.
"""

from typing import Self

from adapters.formats.contract import MAX_NAME_LENGTH
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.context import BuildContext
from proxy.core.feature import Buffering, DeliveredToolCall, Feature, ResultContent, StoredIds
from proxy.core.flow import Flow
from proxy.core.keys import stored_conversation_key
from proxy.core.permit import Permit
from proxy.core.ports import ToolCallProposal
from proxy.core.record import Record
from proxy.core.request import ModelRequest, Request, ToolRequest
from proxy.core.taint import Taint
from proxy.features.taint import proposers
from proxy.features.taint.links import Links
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
from proxy.tools.catalog import Catalog


class TaintFeature(Feature):
    """Carries taint between the requests of a session, a stored conversation or a tool call."""

    holds_in_observe_mode = True

    def __init__(self, context: BuildContext) -> None:
        config, tools = context.config, context.config.tools.values()
        self._has_untrusted_tools = any(each.untrusted for each in tools)
        self._is_relied_on = self._has_untrusted_tools or any(each.outbound for each in tools)
        outage = config.state.outage.taint
        self._store = TaintStore(
            context.storage.get(HashStore),
            is_required=self._is_relied_on if outage is None else outage == "refuse",
        )
        self._links = Links(self._store, config.approvals.expires)
        self._flagged = context.host.metrics.counter(
            "flagged_calls", "Calls with a flag of taint.", "agent", "flag"
        )

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        return cls(context)

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        if isinstance(request, ModelRequest):
            if self._has_untrusted_tools and (name := _first_untrusted(flow.plan.catalog, request)):
                flow.facts.taint |= flag_sources.untrusted(flow, name)
            if flow.caller.context.session or request.summary.stored:
                await self._follow_conversation(flow, request)
        elif self._store.is_surely_empty:
            return
        elif isinstance(request, ToolRequest):
            if request.runs_the_tool:
                await self._links.follow(flow, request)
        elif flow.caller.context.session and request.action.name.endswith(".passthrough"):
            await self._follow_passthrough(flow, request.action)

    async def _follow_conversation(self, flow: Flow, request: ModelRequest) -> None:
        keys = [session_key(flow.caller)] if _is_of_a_session(flow, request) else []
        found = await self._store.read(flow, [*keys, *map(stored_conversation_key, request.summary.stored)])
        flow.state[TaintState].in_session = taint_in(*found[: len(keys)])
        if keys:  # Users whom only the body names share a session of one name.
            proposers.take_taint(flow, close=found[:1], distant=[], is_linked=True)
        flow.facts.taint |= taint_in(*found[len(keys) :])

    async def _follow_passthrough(self, flow: Flow, action: Action) -> None:
        of_session = await self._store.read(flow, [session_key(flow.caller)])
        proposers.take_taint(flow, close=of_session, distant=[], is_linked=True)
        if action.details and action.details["descriptor"]["permission"] != "read_only":
            require_known_taint(flow)

    async def on_permit(self, flow: Flow, permit: Permit[Request]) -> None:
        """Adds the request's taint to its session. It runs after policy, so a refused request adds none."""
        request = permit.request
        if not flow.caller.context.session:
            return
        if isinstance(request, ModelRequest) and _is_of_a_session(flow, request):
            await self._add_to_session(flow, flow.facts.taint)
        elif isinstance(request, ToolRequest) and request.tool.settings.untrusted:
            await self._add_to_session(flow, flag_sources.untrusted(flow, request.tool.name))

    async def on_approved(self, flow: Flow, request: ToolRequest) -> None:
        await self._links.recall_values(flow, request)

    async def on_proposal(self, flow: Flow, attempt: ModelAttempt, call: ToolCallProposal) -> None:
        require_known_taint(flow, call.tool)

    async def on_tool_call(self, flow: Flow, attempt: ModelAttempt, call: DeliveredToolCall) -> None:
        # Observe mode also delivers a call that could not be read, whose action has no arguments.
        tool, arguments = call.action.tool, (call.action.details or {}).get("arguments")
        if tool and arguments is not None and not output_tools.is_output(tool):
            await self._links.note(flow, tool, arguments)

    async def on_stored_ids(self, flow: Flow, attempt: ModelAttempt, stored: StoredIds) -> None:
        # A later request will bring a tool's result, and nothing in it will say which tool gave it.
        proposed = (
            each.action.tool for each in attempt.proposals if each.decision.allow and each.action.tool
        )
        awaited = next((tool.name for tool in proposed if flow.plan.catalog.is_untrusted(tool)), None)
        taint = flow.facts.taint | flag_sources.awaited(flow, awaited) if awaited else flow.facts.taint
        if (attempt.request.format.has_body or awaited) and (fields := fields_of(taint)):
            keys = map(stored_conversation_key, (*stored.items, *stored.conversations))
            await self._store.add(flow, dict.fromkeys(keys, fields), RETENTION)

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        return Buffering.ALWAYS if flow.caller.context.session and self._is_relied_on else Buffering.NONE

    async def on_result(self, flow: Flow, attempt: Attempt, result: ResultContent) -> None:
        if flow.caller.context.session:
            await self._add_to_session(flow, flow.facts.result_taint)

    async def _add_to_session(self, flow: Flow, taint: Taint) -> None:
        state = flow.state[TaintState]
        if not state.in_session.includes(taint):
            whole = state.in_session | taint  # A flag keeps its first source.
            fields = fields_of(whole) | proposers.flag_fields(
                flow.caller, whole.flags - state.in_session.flags
            )
            await self._store.add(flow, {session_key(flow.caller): fields}, SESSION_KEPT_FOR)
            state.in_session = whole

    def on_record(self, flow: Flow, record: Record) -> None:
        taint, of_result = flow.facts.taint, flow.facts.result_taint
        for flag in taint.flags:
            self._flagged[flow.caller.agent or OTHER, flag] += 1
        if of_result.flags:
            record.trusted["result_flags"] = sorted(of_result.flags)
        if taint.sources or of_result.sources:  # Each was scrubbed when it was found.
            in_full = {each.withheld(): each for each in flow.state[TaintState].withheld_sources}
            record.trusted["flag_sources"] = [
                in_full.get(each, each)._asdict() for each in (*taint.sources, *of_result.sources)
            ]


def _first_untrusted(catalog: Catalog, request: ModelRequest) -> str | None:
    """Returns the name of the first `untrusted` tool that the request has read from.

    A tool that the provider runs counts when it is offered, since its result comes inside the response.
    """
    results = request.format.results_in(request.document)
    names = dict.fromkeys(
        (*request.summary.history.tools_used, *request.hosted_tools, *(each.name for each in results))
    )
    return next((name for name in names if catalog.is_untrusted(catalog.named(name[:MAX_NAME_LENGTH]))), None)


def _is_of_a_session(flow: Flow, request: ModelRequest) -> bool:
    return bool(flow.caller.context.session) and request.format.purpose in (
        "generate",
        "conversation",
        "fetch",
    )


FEATURE = TaintFeature
