"""Every way in which a tool call meets policy: at each endpoint, and as a model's proposal in each API."""

import json
import re

from tests.support import endpoints
from tests.support.model_responses import Reply
from tests.support.sidecar import CHAT, MESSAGES, prompt

_APIS = {
    "Chat": lambda stream: (CHAT, prompt(stream=stream)),
    "Messages": lambda stream: (MESSAGES, prompt(stream=stream)),
    "Responses": lambda stream: ("/openai/responses", {"model": "small", "input": "Hi", "stream": stream}),
}
PROPOSALS = [f"{api}{how}" for api in _APIS for how in ("", ", streamed")]
WAYS = [*endpoints.ENDPOINTS, *PROPOSALS]


def propose(sidecar, upstream, calls, headers, way="Chat", **members):
    """Has the model propose the calls. Returns the response, and the reasons for each call's removal."""
    before, api = upstream.script, way.partition(",")[0]
    upstream.responds(lambda each: each.reply(Reply([], calls)) if each.format else before(each))
    path, body = _APIS[api](way != api)
    response = sidecar.post(path, body | members, headers)
    upstream.responds(before)
    assert response.status == 200, response.body
    proposals = sidecar.record(response)["proposals"]
    assert len(proposals) == len(calls)
    removed = set(re.findall(r"The call to (\w+) was not made", response.body.decode()))
    assert removed == {name for (name, _), each in zip(calls, proposals, strict=True) if not each["allow"]}
    return response, [[reason["code"] for reason in each["reasons"]] for each in proposals]


def attempt(sidecar, upstream, way, action, arguments, headers):
    """Makes a call in one way, and returns the codes of its refusal, which are none if it went through."""
    if way in PROPOSALS:
        return propose(sidecar, upstream, [(f"crm_{action}", arguments)], headers, way)[1][0]
    before = len(endpoints.executions(upstream))
    ending = endpoints.ENDPOINTS[way].call(sidecar, action, arguments, headers)
    assert len(endpoints.executions(upstream)) - before == (0 if ending.error else 1), json.dumps(
        ending.error
    )
    return (ending.reasons if ending.error.get("reasons") else [ending.code]) if ending.error else []


def endpoint_of(way):
    """Returns the endpoint at which a product that calls in this way runs its tools."""
    return endpoints.ENDPOINTS.get(way, endpoints.ENDPOINTS["mount"])
