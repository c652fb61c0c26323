"""The endpoint `/connections`, at which a product lists, confirms and revokes its user's connections."""

import re
from dataclasses import dataclass

from aiohttp import web

from adapters import error_formats
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.features.connections.connections import Connections
from proxy.forwarding.attempts import respond_locally
from proxy.forwarding.responses import json_response
from proxy.ingress.bodies import json_object_in, read_body
from proxy.ingress.tool_api import local_request
from proxy.upstream.auth.oauth.user import Owner

_ROUTE = re.compile(r"GET /?|DELETE /(?P<revoked>[\w-]+)|POST /(?P<confirmed>[\w-]+)/confirm", re.ASCII)
_ROUTES = "GET /connections, DELETE /connections/<upstream>, and POST /connections/<upstream>/confirm"


@dataclass(slots=True)
class _Command:
    revoked: str | None
    confirmed: str | None
    code: str


class ConnectionsIngress(Ingress):
    name = "connections"

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def read(self, flow: Flow) -> Request:
        (_, body), target = await read_body(flow), flow.route.target
        found = _ROUTE.fullmatch(f"{flow.inbound.method} {target.path}")
        if found is None or target.query:
            raise ProxyError("NOT_FOUND", f"This endpoint has {_ROUTES}. They take no query.")
        code = json_object_in(body).get("code") if found["confirmed"] else ""
        if not isinstance(code, str):
            raise Malformed("send the `code` that the user's browser was given, as a string")
        flow.state[_Command] = _Command(found["revoked"], found["confirmed"], code)
        return local_request(flow, b"")

    async def execute(self, flow: Flow, permit: Permit[Request]) -> web.StreamResponse:
        async def respond(_: object) -> web.Response:
            return json_response(flow, error_formats.success(await self._serve(flow, flow.state[_Command])))

        return await respond_locally(flow, permit, respond)

    async def _serve(self, flow: Flow, command: _Command) -> JsonObject | list[JsonObject]:
        connections, changed = self._connections, command.revoked or command.confirmed
        owner = Owner.managed_by(changed, flow.caller) if changed else Owner.of("", flow.caller)
        if command.confirmed:
            return connections.described(await connections.confirm(owner, command.code))
        if command.revoked:
            if revoked := await connections.revoke_all([owner], request_id=flow.id):
                return revoked[0]
            raise ProxyError("NOT_FOUND", f"This user has no connection to '{owner.upstream}'.")
        slots = [owner._replace(upstream=name).slot() for name in flow.plan.catalog.connect_tools]
        return [
            connections.described(token) for slot in slots if (token := await connections.keeper.get(slot))
        ]
