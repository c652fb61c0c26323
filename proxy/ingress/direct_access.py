"""The endpoints that let a client go around the sidecar: client secrets, and calls over WebRTC or SIP."""

from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web

from adapters.formats.direct_access import Call, DirectAccessFormat
from proxy.authorization.evaluate import enforce_in_any_mode
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ModelRequest, PassthroughRequest, Request
from proxy.errors import ProxyError
from proxy.forwarding import resources
from proxy.forwarding.passthrough import pass_through
from proxy.ingress.bodies import read_body
from proxy.ingress.model import ModelIngress
from proxy.ingress.passthrough import request_action
from proxy.policy.inputs import Action
from proxy.upstream.client import Exchange

_LONGEST_CALL = 86400.0


class DirectAccessIngress(ModelIngress):
    """Asks policy for `direct_access`. A secret's settings are guarded, and a call is kept to its owner."""

    name = "direct_access"

    async def read(self, flow: Flow) -> Request:  # type: ignore[override]
        route, method = flow.route, flow.inbound.method
        if not isinstance(route.api[0], Call):
            return replace(await super().read(flow), action=_action_of(flow))
        body, headers = (await read_body(flow))[0], route.headers.end_to_end
        return PassthroughRequest(
            _action_of(flow), route.upstream, body, headers, method, is_websocket=method == "GET"
        )

    async def resolve(self, flow: Flow, request: Request) -> Request:  # type: ignore[override]
        return await super().resolve(flow, request) if isinstance(request, ModelRequest) else request

    async def execute(self, flow: Flow, permit: Permit[Any]) -> web.StreamResponse:
        upstream = permit.request.upstream
        assert upstream is not None
        # What is sent around the sidecar would miss the guards that hold in observe mode too.
        is_guarded = upstream.settings.barred or any(
            map(flow.plan.redactor.guards_prompts, flow.caller.agents)
        )
        if is_guarded:
            enforce_in_any_mode(flow, permit.evaluation)
        if isinstance(permit.request, ModelRequest):
            return await super().execute(flow, permit)
        wire, target = flow.route.api[0], flow.route.target
        assert isinstance(wire, Call)
        named = wire.ids_in(target.decoded_path, target.query)
        # An id without a record passes, since that of a telephone call reaches the product by a webhook.
        if not all(resources.is_own(flow, each) for each in (await resources.look_up(flow, named)).values()):
            raise ProxyError.denied("user", "NOT_OWNER", "The request names another caller's call.")
        return await pass_through(flow, permit, partial(_record_calls, flow, wire, named))


async def _record_calls(flow: Flow, wire: Call, named: list[str], answer: Exchange) -> None:
    """Records a call as belonging to the caller who has made it, or has first accepted or joined it."""
    assert flow.route.upstream is not None
    if answer.status < 400:
        for call_id in named or wire.ids_in(answer.headers.get("Location", "")):
            await resources.record(flow, flow.route.upstream, call_id, "call", lifetime=_LONGEST_CALL)


def _action_of(flow: Flow) -> Action:
    route = flow.route
    wire = route.api[0]
    assert isinstance(wire, DirectAccessFormat)
    assert route.upstream is not None
    action = request_action(flow, route.upstream, wire.grant, route.target.decoded_path, is_read=False)
    assert action.details is not None
    action.details["descriptor"]["direct_access"] = wire.grant
    return action


INGRESS = DirectAccessIngress()
