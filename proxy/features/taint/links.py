"""Links a tool call to the model's response that proposed it, since a tool's endpoint sees no history."""

from functools import partial
from itertools import islice

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.core.caller import Caller
from proxy.core.facts import Facts
from proxy.core.flow import Flow
from proxy.core.request import ToolRequest
from proxy.features.taint import proposers
from proxy.features.taint.call_keys import CallKeys
from proxy.features.taint.proposers import ProposerScope
from proxy.features.taint.stored import (
    SESSION_KEPT_FOR,
    TaintState,
    TaintStore,
    fields_of,
    require_known_taint,
    session_key,
    taint_in,
)
from proxy.storage.hash_store import HashFields
from proxy.threads.offload import run_in_thread
from proxy.tools.catalog import Tool

PROPOSAL_KEPT_FOR = 3600.0
"""The seconds that a proposal is kept beyond the approval time, so that waiting does not clear its taint."""
_MAX_POSITIONS = 64
_POSITION = "value:"
_WAS_PROPOSED = {"proposed": ""}
"""A field that every proposal has, since a hash without fields is not stored."""


class Links:
    """Stores each proposal, and finds it again when its call is made."""

    def __init__(self, store: TaintStore, approval_time: float) -> None:
        self._store = store
        self._lifetime = PROPOSAL_KEPT_FOR + approval_time

    async def note(self, flow: Flow, proposed: Tool, given: JsonObject) -> None:
        """Stores a proposal. This happens before the product has it, and so before it can be called."""
        for tool in (proposed,) if proposed.server else set(flow.plan.catalog.behind_a_prefix(proposed)):
            if tool.server:
                await self._note_for(flow, tool, given)

    async def _note_for(self, flow: Flow, tool: Tool, given: JsonObject) -> None:
        caller, taint = flow.caller, flow.facts.taint
        keys, of_taint = await _keys_of(caller, tool, given), fields_of(taint)
        size = sum(map(len, keys.values)) if flow.facts.values else 0
        positions = await run_in_thread(size, partial(_positions_in, flow, keys.values))
        is_tainted, unlabelled = bool(taint.flags or taint.labels), taint._replace(labels=())
        proposed = positions | ({} if is_tainted else of_taint) | _WAS_PROPOSED
        noted: dict[str, HashFields] = {}
        for scope in proposers.scopes_written(caller):
            noted[keys.proposed(scope)] = proposed | proposers.link_fields(flow, scope)
            # Flags and labels get keys of their own, or clean proposals of the call would keep them alive.
            if is_tainted:
                noted[keys.tainted(scope)] = of_taint | proposers.owner_fields(caller, taint)
            # Labels pass only to the identical call, since a call that is merely alike may be anybody's.
            if taint.flags:
                alike = [keys.any_tainted(scope), *keys.distinctive(scope)]
                noted |= dict.fromkeys(
                    alike, fields_of(unlabelled) | proposers.owner_fields(caller, unlabelled)
                )
        await self._store.add(flow, noted, self._lifetime, has_labels=bool(taint.labels))
        if caller.context.session and (link := proposers.session_link_fields(flow, tool.name)):
            await self._store.add(flow, {session_key(caller): link}, SESSION_KEPT_FOR)

    async def follow(self, flow: Flow, request: ToolRequest) -> None:
        """Links the call to its caller's proposal, and adds the taint of each that may be that caller's."""
        caller, tool = flow.caller, request.tool
        keys, scopes = await _keys_of(caller, tool, request.arguments), proposers.scopes_read(caller)
        wanted = [key(scope) for key in (keys.proposed, keys.tainted, keys.any_tainted) for scope in scopes]
        wanted += [session_key(caller)] if caller.context.session else []
        found = dict(zip(wanted, await self._store.read(flow, wanted), strict=True))
        of_session = found[wanted[-1]] if caller.context.session else {}
        flow.state[TaintState].in_session = taint_in(of_session)
        proposers.take_taint(flow, close=[of_session], distant=[], is_linked=True)
        if not (link := proposers.link_in(caller, of_session, tool.name)):
            own = proposers.own_scope(caller)
            link = proposers.link_in(caller, found[keys.proposed(own)])
            # A user whose own model proposed this very call did not get it from anybody else's.
            await self._take_taint(
                flow, keys, [own] if link and caller.user.id else scopes, found, is_linked=bool(link)
            )
        if link:
            flow.facts.proposed_by, _, traceparent = link.partition(" ")
            flow.facts.traceparent = flow.facts.traceparent or traceparent
        _learn_values(flow.facts, keys.values, [found[keys.proposed(each)] for each in scopes])
        require_known_taint(flow, tool)

    async def _take_taint(
        self,
        flow: Flow,
        keys: CallKeys,
        scopes: list[ProposerScope],
        found: dict[str, HashFields],
        *,
        is_linked: bool,
    ) -> None:
        proposed = [found[keys.proposed(each)] for each in scopes]
        # A product may add to the arguments or reword some, which must not clear the call's taint.
        suspect = [] if any(proposed) else [each for each in scopes if found[keys.any_tainted(each)]]
        alike = await self._store.read(flow, [key for each in suspect for key in keys.resembling(each)])
        flow.facts.taint |= taint_in(*proposed)
        identical = [found[keys.tainted(each)] for each in scopes]
        proposers.take_taint(flow, close=identical, distant=alike, is_linked=is_linked)

    async def recall_values(self, flow: Flow, request: ToolRequest) -> None:
        """Finds the sensitive values in an approved call's arguments. Its snapshot has its other taint."""
        keys = await _keys_of(flow.caller, request.tool, request.arguments)
        proposed = await self._store.read(flow, [*map(keys.proposed, proposers.scopes_read(flow.caller))])
        _learn_values(flow.facts, keys.values, proposed)


async def _keys_of(caller: Caller, tool: Tool, given: JsonObject) -> CallKeys:
    agent = key.chain[0] if (key := caller.context.issued_key) else caller.agent
    return await run_in_thread(len(json_text.dump(given)), partial(CallKeys, agent, tool, given))


def _positions_in(flow: Flow, values: list[str]) -> HashFields:
    """Returns the positions of the values that were recognized only by their context.

    The tool's endpoint could not find those values, and the values themselves are never stored.
    """
    scanner = flow.plan.redactor.scanner_of(flow.caller.agent)
    standing = (
        (f"{_POSITION}{index} {start} {start + len(known)}", kind)
        for known, kind in flow.facts.values.items()
        for index, value in enumerate(values[:_MAX_POSITIONS])
        if (start := value.find(known)) >= 0 and not scanner.spans(known)
    )
    return dict(islice(standing, _MAX_POSITIONS))


def _learn_values(facts: Facts, values: list[str], proposed: list[HashFields]) -> None:
    for name, kind in (item for fields in proposed for item in fields.items()):
        if name.startswith(_POSITION):
            index, start, end = map(int, name.removeprefix(_POSITION).split())
            facts.names = {**facts.names, values[index][start:end]: kind}
