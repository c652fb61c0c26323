"""The base class of every feature, with the hooks that the pipeline calls, in the order of a request."""

from __future__ import annotations

import enum
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from aiohttp import web
from multidict import CIMultiDict

from adapters.json_text import JsonObject
from proxy.core.attempt import Attempt, ModelAttempt, StoredId, ToolAttempt
from proxy.core.decisions import Evaluation, Query
from proxy.core.outcome import Outcome
from proxy.core.permit import Permit
from proxy.core.ports import BuiltInTool, ToolCallProposal
from proxy.core.public_pages import PublicPage
from proxy.core.request import ModelRequest, Request, ToolRequest
from proxy.core.upstream import Routing, Upstream
from proxy.errors import ProxyError
from proxy.policy.inputs import Action
from proxy.tools.catalog import Tool

if TYPE_CHECKING:
    from proxy.core.context import BuildContext, Live
    from proxy.core.flow import Flow
    from proxy.core.ingress import Ingress
    from proxy.core.record import Record

ToolHandler = Callable[["Flow", Permit[ToolRequest]], Awaitable[web.StreamResponse]]
Decide = Callable[[Query], Awaitable[Evaluation]]


class Buffering(enum.IntEnum):
    """The degree to which a feature needs a tool's result to be buffered before it is passed on."""

    NONE = 0
    IF_SHORT = 1
    """The result is buffered only if it is short, so a download or a stream still flows."""
    ALWAYS = 2


class Reroute(Exception):
    """Raised by `on_reserve` to have a model request routed and authorized once more. Nothing was sent."""


class Feature:
    """A guard or a service that hooks into the pipeline.

    A feature is built for each revision of the configuration. Only the hooks that it overrides are called,
    and each is called at every ingress. A hook refuses a request by raising a `ProxyError`. State for one
    request goes in `flow.state`, and for one attempt in `attempt.state`.
    """

    holds_in_observe_mode: ClassVar[bool] = False
    """Whether the feature's refusals apply in observe mode. If not, they are only recorded."""

    @property
    def is_dormant(self) -> bool:
        """Whether no hook of the feature is called for now. It calls `Host.refresh_hooks` after a change."""
        return False

    # The life of the feature

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        """Returns the feature, or None if it has nothing to do under this configuration.

        `previous` is the instance in force. It must not be changed, since the new revision may yet fail.
        """
        return cls()

    async def prepare(self) -> None:
        """Called after `build`, to read what the first request will need from a store."""

    def activate(self) -> None:
        """Called when this revision takes effect."""

    async def start(self) -> None:
        """Called once, on the first revision, before any port is opened."""

    @classmethod
    async def run(cls, live: Live[Self]) -> None:
        """Does the feature's background work, across reloads, until the sidecar stops and cancels it."""

    async def close(self, still_used: Sequence[Self]) -> None:
        """Frees the resources that `still_used` does not share, after this revision's last request."""

    def endpoints(self) -> Mapping[str, Ingress]:
        """Returns the endpoints that the feature adds, by the first segment of their paths."""
        return {}

    def public_pages(self) -> Mapping[str, PublicPage]:
        """Returns the pages that need no agent, such as those of a sign-in, by the start of their paths."""
        return {}

    def tools(self) -> Mapping[str, BuiltInTool]:
        """Returns the built-in tools that the feature serves, by name."""
        return {}

    # The request

    async def on_route(self, flow: Flow) -> None:
        """Called when the route is known, before the agent is. A refusal here holds in observe mode too."""

    async def on_admit(self, flow: Flow) -> None:
        """Called when the agent is known, before the body is read."""

    async def on_request(self, flow: Flow, request: Request) -> None:
        """Called when the user is known, before routing, which may depend on what this adds to the facts."""

    async def on_routing(self, flow: Flow, request: ModelRequest, routing: Routing) -> Routing:
        """Returns the models that may serve a model request, given those that the rules chose."""
        return routing

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        """Called with the request as it would be sent, just before policy is asked about it."""

    def policy_context(self, flow: Flow, action: Action) -> JsonObject:
        """Returns members for `input.context`. It is called for every action, offered tools included."""
        return {}

    async def listed_tools(self, flow: Flow) -> list[Tool]:
        """Returns tools of the feature's own for this caller's list. Policy still decides which are shown."""
        return []

    async def around_decision(self, flow: Flow, query: Query, proceed: Decide) -> Evaluation:
        """Wraps policy's decision about one action, for a fact that must change together with the decision.

        It may call `proceed` more than once. It is not called for the tools that are offered or listed.
        """
        return await proceed(query)

    async def on_permit(self, flow: Flow, permit: Permit[Request]) -> None:
        """Called once policy has allowed the request, before anything is sent."""

    async def check_tool_call(self, flow: Flow, tool: Tool, arguments: JsonObject) -> None:
        """Called whenever policy has allowed a tool call, whether Sidegate or the product is to run it.

        It comes before a person is asked, and again after they approve. It must therefore only check.
        """

    async def around_tool(
        self, flow: Flow, permit: Permit[ToolRequest], proceed: ToolHandler
    ) -> web.StreamResponse:
        """Wraps all attempts at a tool call. It may delay them, or respond without calling `proceed`."""
        return await proceed(flow, permit)

    async def on_approved(self, flow: Flow, request: ToolRequest) -> None:
        """Called when an approved call is about to be authorized again and sent."""

    async def on_waited(self, flow: Flow) -> None:
        """Called after an approval, of a call or a proposal, to read again the facts that may have moved."""

    async def on_unsent(self, flow: Flow, permit: Permit[Request]) -> None:
        """Called in place of `on_reserve` for a request that may be served without an upstream."""

    async def before_guardrails(self, flow: Flow) -> None:
        """Called before a request's own text goes to a guardrail, to refuse what would be refused later.

        It must only check, since the request may yet be denied.
        """

    # Each attempt

    def is_paused(self, upstream: Upstream, name: str | None) -> bool:
        """Returns whether the feature would now refuse an attempt at this upstream, model or tool."""
        return False

    async def on_upstream_request(self, flow: Flow, attempt: Attempt) -> None:
        """Edits what the attempt sends. A model request is still in the caller's format."""

    async def on_reserve(self, flow: Flow, attempt: Attempt) -> None:
        """Reserves what the attempt needs. It comes last, so a request refused earlier spends nothing."""

    def on_send(self, flow: Flow, attempt: Attempt) -> None:
        """Called just before the attempt connects."""

    def on_commit(self, flow: Flow, attempt: Attempt) -> None:
        """Called when a streamed response begins to reach the caller."""

    async def on_proposal(self, flow: Flow, attempt: ModelAttempt, call: ToolCallProposal) -> None:
        """Called for each tool call in a model's response that has passed `check_tool_call`.

        It may wait. A denial removes the call from the response.
        """

    async def on_tool_call(self, flow: Flow, attempt: ModelAttempt, call: DeliveredToolCall) -> None:
        """Called with each tool call that stays in the response, before the product gets it."""

    async def on_stored_ids(self, flow: Flow, attempt: ModelAttempt, stored: StoredIds) -> None:
        """Called with ids that the provider stores, before the caller sees them."""

    async def on_resource_written(self, flow: Flow, resource_id: str) -> None:
        """Called when a provider has put a request's content into a file or a store, before it is shown."""

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        """Returns whether the feature needs the tool's result to be buffered.

        A feature with `on_result` does unless it overrides this, because a streamed result would pass it by.
        """
        return Buffering.ALWAYS

    def on_mcp_response(self, flow: Flow, status: int, headers: CIMultiDict[str]) -> None:
        """Called with a proxied MCP server's response. An error has not been sent yet, and may be changed."""

    def challenge(self, flow: Flow) -> str | None:
        """Returns the WWW-Authenticate header for a 401 of Sidegate's own, or None for the usual one."""
        return None

    async def on_result(self, flow: Flow, attempt: Attempt, result: ResultContent) -> None:
        """Called with a tool's result or an MCP message before it is masked, in reverse order of features."""

    async def on_unread_result(self, flow: Flow, attempt: ToolAttempt) -> None:
        """Called before a tool's result begins to pass at a mount without having been read whole."""

    async def on_model_response(self, flow: Flow, attempt: ModelAttempt) -> None:
        """Called when the reading of a model's response has ended, for whatever reason."""

    async def on_disconnect(self, flow: Flow, attempt: ModelAttempt) -> None:
        """Called when the caller has left during an attempt at a model, which the provider still bills."""

    def on_attempt_end(self, flow: Flow, attempt: Attempt, is_last: bool) -> None:
        """Releases what the attempt held. It is called once, whether or not `on_reserve` was reached."""

    # The end

    async def on_error(self, flow: Flow, error: ProxyError) -> ProxyError:
        """Returns the error that the caller gets, to which it may add the way out. It must not raise."""
        return error

    def on_tool_record(self, flow: Flow, record: Record) -> None:
        """Adds fields to every audit record of a tool call, including the `sending` record."""

    def on_record(self, flow: Flow, record: Record) -> None:
        """Adds fields to the audit record that ends a request."""

    def on_finish(self, flow: Flow, outcome: Outcome) -> None:
        """Called last for every request, however it ended. It cannot await, as the task may be cancelled."""


class DeliveredToolCall(NamedTuple):
    """A tool call in a model's response, as the product will get it."""

    name: str
    arguments: Any
    """The arguments as they are delivered, which may be JSON text."""
    action: Action
    """The action that policy allowed."""


class StoredIds(NamedTuple):
    """The ids in a model's response by which a later request can go on without its history."""

    all: Sequence[StoredId]
    conversations: Sequence[str]
    """The ids of whole responses and conversations."""
    items: Sequence[str]
    """The ids of single items in them."""


class MadeResources(dict[str, tuple[str, float | None]]):
    """The kind and the lifetime of each stored id that is a resource, such as a file that the model wrote."""


class ResultBody(NamedTuple):
    """The content of a tool's result, or of a message from an MCP server."""

    content: Any
    size: int
    is_mcp: bool
    """Whether `content` is a parsed message of MCP. If not, it is text."""
    is_unread: bool = False
    """Whether `content` is empty only because the body, which may hold text, could not be read as such."""


ResultContent = Callable[[], ResultBody | None]
"""A function that decodes a result on demand, since that has a cost. It returns None if decoding fails."""
