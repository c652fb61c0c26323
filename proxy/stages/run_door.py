"""Reads a request to the runner as far as the pipeline needs it: its route, and whom it names."""

import re

from adapters import json_text
from adapters.errors import Malformed, TooLarge
from proxy.call import Call, RunRequest
from proxy.errors import ProxyError
from proxy.identity.caller import checked
from proxy.stages.tools import doors

MAX_BODY_BYTES = 256 * 1024
_ROUTE = re.compile(
    r"POST /v1/run|GET /v1/runs/(?P<read>\w+)|POST /v1/runs/(?P<id>\w+)/(?P<verb>resume|cancel)", re.ASCII
)


def read(call: Call, body: bytes) -> None:
    route = _ROUTE.fullmatch(f"{call.method} {call.target.path}")
    if route is None or call.target.query:
        routes = "POST /agent/v1/run, GET /agent/v1/runs/<id>, and POST to its /resume and /cancel"
        raise ProxyError("NOT_FOUND", f"The runner has {routes}. They take no query.")
    if len(body) > MAX_BODY_BYTES:
        raise TooLarge(f"the body of a run is over {MAX_BODY_BYTES} bytes")
    verb = route["verb"] or ("read" if route["read"] else "start")
    call.run = asked = RunRequest(verb, route["id"] or route["read"], doors.given_in(body))
    call.action = doors.own_action(call)
    assert call.action.details is not None
    call.action.details["path"] = call.target.path.replace(asked.turn_id or "{id}", "{id}")
    for name in ("user", "tenant", "session"):
        if (given := asked.body.get(f"{name}_id")) is None:
            continue
        if type(given) not in (str, int):
            raise Malformed(f"`{name}_id` must be a string")
        if value := checked(str(given).strip(), f"`{name}_id`"):
            if getattr(call.stated, name) not in (None, value):
                raise Malformed(f"`{name}_id` contradicts X-Sidegate-{name.title()}")
            setattr(call.stated, name, value)
    if (product := asked.body.get("product_code", call.agent)) != call.agent:
        message = (
            f"`product_code` is {json_text.quote(str(product))}, but the caller is agent '{call.agent}'."
        )
        raise ProxyError.denied("agent", "ANOTHER_PRODUCT", message)
