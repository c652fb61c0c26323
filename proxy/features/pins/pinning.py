"""Tells policy how each MCP tool stands to the pins, and finds that out anew before a call is sent."""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache
from multidict import CIMultiDict

from adapters import json_text
from adapters.mcp import definitions
from adapters.mcp.definitions import INSTRUCTIONS, Definitions
from proxy.authorization.authorize import permit_if_allowed
from proxy.authorization.evaluate import enforce, evaluate, subject_of
from proxy.authorization.lists import usable_entries
from proxy.core.attempt import Attempt, ToolAttempt
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import McpRequest, ModelRequest, Request, ToolRequest
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.features.pins import asking
from proxy.features.pins.history import View
from proxy.features.pins.recent import Seen
from proxy.features.pins.viewers import Viewer, viewer_of
from proxy.features.pins.watching import ShownTools, Watching, is_replaying
from proxy.forwarding.mcp.actions import session_action
from proxy.forwarding.mcp.errors import ForTheClient
from proxy.forwarding.mcp.listing import LISTING_TIMEOUT
from proxy.forwarding.tools.requests import callers_keys
from proxy.policy.inputs import MAX_TOOLS, Action, with_context
from proxy.policy.pins import pin_of, with_pin, without_pin
from proxy.tools.catalog import Tool
from proxy.upstream.client import UpstreamError

log = logging.getLogger(__name__)

OFFERS_RECHECK = 60.0
"""The seconds for which a list vouches for a tool that is only offered to a model."""
_LONGEST_WAIT = 2.0
"""The seconds that a call may wait between its check and its sending. After that it is checked again."""
_MAX_ASKED = 4096


@dataclass(slots=True)
class _Check:
    """What came of asking a server for its tools, for one call. It is in `flow.state`."""

    ended_at: float
    view: View | None = None
    failure: ProxyError | UpstreamError | None = None


class Pinning(Watching):
    """The feature with a pin file."""

    def __init__(self, context: BuildContext, previous: Watching | None) -> None:
        super().__init__(context, previous)
        self._pins = context.config.pins
        self._asked: TTLCache[tuple[str, str], float] = TTLCache(
            _MAX_ASKED, max(OFFERS_RECHECK, self._pins.recheck)
        )
        """The time at which each server was last asked for the sake of a caller's offers."""
        self._instructions: dict[str, bool] = {}
        """Whether the instructions that each server last gave were accepted."""

    def is_pinned(self, server: Upstream) -> bool:
        return self._pins.of_server(server.name) is not None

    def with_pin(self, flow: Flow, action: Action) -> Action:
        tool, request = action.tool, flow.request
        if not (tool and tool.remote_name) or "pin" in (action.details or ()):
            return action
        server, name = tool.settings.upstream or "", tool.remote_name
        # A later page and a status are about a call that has been made.
        is_no_call = isinstance(request, ToolRequest) and (request.page or request.is_status_query)
        if (pinned := self._pins.of_server(server)) is None or is_no_call:
            return action
        if action.stage == "execute" and (check := flow.state.get(_Check)) and check.view:
            listed: frozenset[str] | None = check.view.tools.get(name, frozenset())
        else:
            shown = (flow.state.get(ShownTools) or ShownTools()).get(server, {})
            listed = shown.get(name) or self.recent.last_seen(server, flow.caller.digest, name)
        return with_pin(action, pin_of(_accepted(flow, pinned, name), listed))

    async def allows_instructions(self, flow: Flow, server: Upstream, instructions: Any) -> bool:
        await super().allows_instructions(flow, server, instructions)
        if (pinned := self._pins.of_server(server.name)) is None:
            return True
        given = definitions.of_instructions(instructions).get(INSTRUCTIONS)
        pin = pin_of(_accepted(flow, pinned, INSTRUCTIONS), given)
        is_accepted = not given or pin["state"] == "pinned"
        if not is_accepted and self._instructions.get(server.name, True):
            log.warning("The instructions of '%s' are not pinned; see `sidegate tools diff`.", server.name)
        self._instructions[server.name] = is_accepted
        action = with_pin(session_action(flow.plan.catalog, server.name, "instructions"), pin)
        return not given or (await usable_entries(flow, [action]))[0]

    def unaccepted(self) -> dict[str, int]:
        found: dict[str, set[str]] = {
            name: set() if self._instructions.get(name, True) else {INSTRUCTIONS}
            for name, each in self.context.config.upstreams.items()
            if each.kind == "mcp" and name not in self._pins.exempt
        }
        lists = {
            (server, id(seen.view.tools)): seen.view.tools for (server, _), seen in self.recent.latest.items()
        }
        for (server, _), tools in lists.items():
            if server in found and (pinned := self._pins.of_server(server)) is not None:
                found[server].update(
                    name for name, each in tools.items() if not each.issubset(pinned.get(name, ()))
                )
        return {server: len(names) for server, names in found.items()}

    # Calls

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        if isinstance(request, ModelRequest):
            if request.summary.tools:
                await self._check_offers(flow, request)
        elif isinstance(request, ToolRequest) and request.runs_the_tool:
            await self._check_before_policy(flow, request)

    async def on_approved(self, flow: Flow, request: ToolRequest) -> None:
        flow.state[_Check] = _Check(-math.inf)
        with suppress(ForTheClient):  # The approval must not be used up by a token that has expired.
            await self._check_before_policy(flow, request)

    async def _check_before_policy(self, flow: Flow, request: ToolRequest) -> None:
        """Checks the call. A failure is raised later, as the call may be denied or need no server."""
        server = self._pinned_server(flow, request.tool)
        # A client's session with a server that its user has connected is found only on the way to sending.
        if server is None or (request.ingress.is_transparent and server.credentials.is_per_user):
            return
        if (permit := await _permit_to_list(flow, server)) is None:
            return
        try:
            for before_guardrails in flow.hooks.before_guardrails:
                await before_guardrails(flow)
        except ProxyError:  # A caller past its limit must not reach the server, and is refused further on.
            return
        check = flow.state[_Check] = await self._check(flow, request, server, permit)
        if isinstance(check.failure, ForTheClient) and not flow.caller.is_observed:
            raise check.failure

    async def on_reserve(self, flow: Flow, attempt: Attempt) -> None:
        """Lets no call leave without a fresh check. It comes after the breaker, which learns of a failure."""
        if not isinstance(attempt, ToolAttempt) or flow.caller.is_observed:
            return
        if (server := self._pinned_server(flow, attempt.request.tool)) is None:
            return
        check = flow.state.get(_Check)
        if check is None or time.monotonic() - check.ended_at > _LONGEST_WAIT:
            check = flow.state[_Check] = await self._check(flow, attempt.request, server, attempt.permit)
        if check.failure:
            check.ended_at = -math.inf  # A retry asks again.
            attempt.progress.is_reached = isinstance(check.failure, UpstreamError)
            raise check.failure
        allowed = attempt.evaluation.action
        action = self.with_pin(flow, without_pin(allowed))
        if (action.details or {})["pin"]["state"] != (allowed.details or {}).get("pin", {}).get("state"):
            enforce(flow, await evaluate(flow, action))

    def _pinned_server(self, flow: Flow, tool: Tool) -> Upstream | None:
        server = flow.plan.upstreams.get(tool.settings.upstream or "") if tool.remote_name else None
        return server if server and self.is_pinned(server) else None

    async def _check(self, flow: Flow, request: ToolRequest, server: Upstream, permit: Permit[Any]) -> _Check:
        """Returns a list that is no older than `recheck`. Calls that wait together share one."""
        keys, is_relayed = callers_keys(flow, request), request.ingress.is_transparent
        arrived = time.monotonic()
        viewer = viewer_of(flow, server, is_relayed=is_relayed, keys=keys)
        key, seconds = (server.name, viewer.session), server.settings.timeouts.first_byte
        try:
            with flow.waiting():
                async with self.recent.lock_of(key):
                    seen = self.recent.checked.get(key)
                    oldest = self._oldest_usable(server.name, arrived - self._pins.recheck)
                    if (
                        seen is None
                        or seen.at <= oldest
                        or (seen.at < arrived and not self._vouches(seen, request.tool, viewer))
                    ):
                        left = arrived + seconds - time.monotonic()
                        seen = await self._ask(
                            flow, permit, viewer, keys, left, request if is_relayed else None
                        )
                        self.recent.checked[key] = seen
        except (ProxyError, UpstreamError) as error:
            # A recording from before the pins lacks such lists, and a replay sends nothing.
            return _Check(time.monotonic(), failure=None if is_replaying(flow) else error)
        return _Check(time.monotonic(), seen.view)

    def _oldest_usable(self, server: str, by_age: float) -> float:
        """Returns the time after which a list must have been asked for, if it is to count."""
        return max(by_age, self.recent.changed_at.get(server, -math.inf))

    def _vouches(self, seen: Seen, tool: Tool, viewer: Viewer) -> bool:
        """Returns whether an earlier list has the tool as it is pinned, and no later one says otherwise."""
        server, name = tool.settings.upstream or "", tool.remote_name or ""
        listed, accepted = seen.view.tools.get(name), (self._pins.of_server(server) or {}).get(name, ())
        later = self.recent.last_seen(server, viewer.caller, name) or ()
        return listed is not None and listed.union(later).issubset(accepted)

    async def _ask(
        self,
        flow: Flow,
        permit: Permit[Any],
        viewer: Viewer,
        keys: list[tuple[str, str]],
        seconds: float,
        relayed: Request | None,
    ) -> Seen:
        server, asked_at = permit.request.upstream, time.monotonic()
        entries = await asking.list_tools(flow, permit, keys, seconds, relayed)
        source = json_text.dump(entries)
        seen = Seen(View(await self.recent.digests_of(entries, source), is_whole=True), asked_at)
        await self.take_in(flow, server, viewer, seen, source)
        return seen

    # Offers to a model

    async def _check_offers(self, flow: Flow, request: ModelRequest) -> None:
        """Lists the offered tools' servers if they are due. One that cannot be asked stops no model call."""
        if due := list(self._due_for_offers(flow, request)):
            with flow.waiting():
                await asyncio.gather(*(self._list_for_offers(flow, *each) for each in due))

    def _due_for_offers(self, flow: Flow, request: ModelRequest) -> Iterator[tuple[Upstream, Viewer]]:
        tools = map(flow.plan.catalog.named, request.summary.tools[:MAX_TOOLS])
        servers = {each.name: each for tool in tools if (each := self._pinned_server(flow, tool))}
        for name, server in servers.items():
            viewer = viewer_of(flow, server, is_relayed=False)
            seen = self.recent.latest.get((name, viewer.caller))
            last = self._asked.get((name, viewer.caller), -math.inf)
            if seen and seen.view.is_whole:
                last = max(last, seen.at)
            if last <= self._oldest_usable(name, time.monotonic() - self._asked.ttl):
                yield server, viewer

    async def _list_for_offers(self, flow: Flow, server: Upstream, viewer: Viewer) -> None:
        if permit := await _permit_to_list(flow, server):
            self._asked[server.name, viewer.caller] = time.monotonic()
            with suppress(ProxyError, UpstreamError):
                await self._ask(flow, permit, viewer, [], LISTING_TIMEOUT, None)


def _accepted(flow: Flow, pinned: Definitions, name: str) -> Collection[str]:
    """Returns a tool's accepted digests. A recorded list is masked, so a replay masks the pins too."""
    accepted, recorder = pinned.get(name, {}), flow.plan.interceptor
    if not (recorder and recorder.is_replaying):
        return accepted
    masked = (definitions.by_digest(recorder.as_recorded(flow, each)) for each in accepted.values())
    return set(accepted).union(*masked)


async def _permit_to_list(flow: Flow, server: Upstream) -> Permit[Any] | None:
    """Returns the permit to ask a server for its tools, unless policy denies that or the server is paused."""
    if any(is_paused(server, None) for is_paused in flow.hooks.is_paused):
        return None
    # A list repeats no write, so it lacks the flag `duplicate`. Authorization builds the subject again.
    flow.decisions.subject = with_context(subject_of(flow), {"flags": sorted(flow.facts.taint.flags)})
    action = session_action(flow.plan.catalog, server.name, "tools/list")
    return await permit_if_allowed(flow, McpRequest(action, server, b"", CIMultiDict()))
