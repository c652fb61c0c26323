"""Reads a request to the runner as far as the pipeline needs it: its route, and whom it names."""

import re
from dataclasses import dataclass

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed, TooLarge
from adapters.framing import sse
from adapters.json_text import JsonObject
from proxy.apps.runner.store.base import Runs
from proxy.core.caller import Caller
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.ingress import TOOL_ERRORS, Ingress
from proxy.core.permit import Permit
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.features.approvals.approvals import Approvals
from proxy.identity.caller import checked
from proxy.ingress.bodies import json_object_in, read_body
from proxy.ingress.tool_api import local_request
from proxy.metrics import Counts

MAX_BODY_BYTES = 256 * 1024
_DELEGATE = "/v1/delegate"
_ROUTE = re.compile(
    r"POST /v1/run|GET /v1/runs/(?P<read>\w+)|POST /v1/runs/(?P<id>\w+)/(?P<verb>resume|cancel)", re.ASCII
)


@dataclass(slots=True)
class RunCommand:
    """The command that a request gives the runner."""

    verb: str
    turn_id: str | None
    body: JsonObject
    status: str | None = None
    """The run's status when the response was sent."""


@dataclass
class RunIngress(Ingress):
    """The endpoint `/agent`, with what the runner needs of one revision of the configuration."""

    name = "agent"

    context: BuildContext
    runs: Runs
    approvals: Approvals
    endings: Counts

    async def read(self, flow: Flow) -> Request:
        (_, body), target = await read_body(flow), flow.route.target
        if (flow.inbound.method, target.path, target.query) == ("POST", _DELEGATE, ""):
            from proxy.features.delegation import endpoint

            return endpoint.read(flow, body)
        found = _ROUTE.fullmatch(f"{flow.inbound.method} {target.path}")
        if found is None or target.query:
            known = "POST /agent/v1/run, GET /agent/v1/runs/<id>, and POST to its /resume and /cancel"
            message = f"The runner has {known}. An agent delegates with POST /agent{_DELEGATE}."
            raise ProxyError("NOT_FOUND", f"{message} They take no query.")
        if len(body) > MAX_BODY_BYTES:
            raise TooLarge(f"the body of a run is over {MAX_BODY_BYTES} bytes")
        verb = found["verb"] or ("read" if found["read"] else "start")
        flow.state[RunCommand] = command = RunCommand(
            verb, found["id"] or found["read"], json_object_in(body)
        )
        _take_names(flow.caller, command.body)
        request = local_request(flow, body)
        assert request.action.details is not None
        request.action.details["path"] = target.path.replace(command.turn_id or "{id}", "{id}")
        return request

    async def execute(self, flow: Flow, permit: Permit[Request]) -> web.StreamResponse:
        if flow.route.target.path == _DELEGATE:
            from proxy.features.delegation import endpoint

            return await endpoint.serve(self.context, flow, permit)
        from proxy.apps.runner.api import serve

        return await serve(self, flow, permit, flow.state[RunCommand])

    def error_event(self, flow: Flow, error: ProxyError) -> bytes:
        return sse.encode(json_text.dump(TOOL_ERRORS.error_body(error, flow.id)), "error")


def _take_names(caller: Caller, body: JsonObject) -> None:
    """Adds the user, the tenant and the session that the body names to what the headers state."""
    is_delegated = len(caller.agents) > 1  # Its key has fixed all three.
    for name in () if is_delegated else ("user", "tenant", "session"):
        if (given := body.get(f"{name}_id")) is None:
            continue
        if type(given) not in (str, int):
            raise Malformed(f"`{name}_id` must be a string")
        if value := checked(str(given).strip(), f"`{name}_id`"):
            if getattr(caller.context, name) not in (None, value):
                raise Malformed(f"`{name}_id` contradicts X-Sidegate-{name.title()}")
            setattr(caller.context, name, value)
    if (named := body.get("product_code", caller.agent)) != caller.agent:
        message = (
            f"`product_code` is {json_text.quote(str(named))}, but the caller is agent '{caller.agent}'."
        )
        raise ProxyError.denied("agent", "ANOTHER_PRODUCT", message)
