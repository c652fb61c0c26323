"""Authorizes a request, and returns its permit."""

from collections.abc import Awaitable
from typing import TypeVar, cast

from adapters.json_text import JsonObject
from proxy.authorization.evaluate import enforce, evaluate, require_registry, subject_of, with_findings
from proxy.authorization.models import authorize_model_request
from proxy.authorization.permits import IssuedPermit
from proxy.core.decisions import Evaluation
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import McpRequest, ModelRequest, Request, ToolRequest
from proxy.policy.inputs import Action

R = TypeVar("R", bound=Request)


def authorize(flow: Flow, request: R) -> Awaitable[Permit[R]]:
    """Returns the permit for a request, or raises policy's refusal."""
    if isinstance(request, ModelRequest):
        return cast(Awaitable[Permit[R]], authorize_model_request(flow, request))
    return _authorize(flow, request)


async def _authorize(flow: Flow, request: R) -> Permit[R]:
    require_registry(flow)
    flow.decisions.subject = subject_of(flow)
    if isinstance(request, ToolRequest) and request.fault:
        # Rules never see invalid arguments, and only a caller who may use a tool learns its schema.
        _issue(flow, request, await evaluate(flow, Action.of_tool(request.tool, "offer")))
        raise request.fault
    permit = _issue(flow, request, await evaluate(flow, with_findings(flow, request), purpose="send"))
    for action in request.items if isinstance(request, McpRequest) else ():
        enforce(flow, await evaluate(flow, action))
    await _check_tool_call(flow, request)
    flow.permit = permit
    return permit


async def authorize_again(flow: Flow, request: R, subject: JsonObject) -> Permit[R]:
    """Returns a new permit for a request that has waited, by the policy in force now."""
    flow.decisions.subject = subject
    permit = _issue(
        flow, request, await evaluate(flow, with_findings(flow, request), subject, purpose="approved")
    )
    await _check_tool_call(flow, request)
    flow.permit, flow.request = permit, request
    return permit


async def permit_if_allowed(flow: Flow, request: R) -> Permit[R] | None:
    """Returns the permit for a request that Sidegate sends beside the caller's own, or None if it is denied.

    The decision is not recorded, and a denial does not refuse the caller's request.
    """
    evaluation = await evaluate(flow, request.action)
    return _permit_of(request, evaluation) if evaluation.decision.allow else None


async def _check_tool_call(flow: Flow, request: Request) -> None:
    if isinstance(request, ToolRequest) and request.runs_the_tool:
        for check_tool_call in flow.hooks.check_tool_call:
            await check_tool_call(flow, request.tool, request.arguments)


def _issue(flow: Flow, request: R, evaluation: Evaluation) -> Permit[R]:
    flow.decisions.evaluation = evaluation
    enforce(flow, evaluation)
    return _permit_of(request, evaluation)


def _permit_of(request: R, evaluation: Evaluation) -> Permit[R]:
    return IssuedPermit(
        request, evaluation, evaluation.decision.redaction_actions, evaluation.decision.fields
    )
