"""The WebSockets' part of the test that walks every pair of ingress and feature."""

import json
import re
from types import SimpleNamespace

from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from proxy.ingress.direct_access import DirectAccessIngress
from proxy.ingress.websocket.handshake import SocketIngress
from proxy.ingress.websocket.requests import RequestIngress
from proxy.ingress.websocket.turns import TurnIngress
from tests.support.sidecar import merged
from tests.support.sockets.provider import accept_sockets
from tests.support.upstream import TIMEOUT

_LIVE = "/gemini/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
_NO_SETUP = "a session must begin with its 'setup'"
_ENDING = re.compile(rb'response.completed|response.done|turnComplete|toolCall|"type": ?"error"')


def with_their_upstreams(config, url):
    gemini = config["upstreams"]["openai"] | {"kind": "gemini", "url": url}
    changes = {"upstreams": {"gemini": gemini}, "agents": {"support": {"direct_access": ["client_secrets"]}}}
    return merged(config, changes)


def _converse(pair, target, *messages):
    """Returns all that one session has brought, as a response with the id of its last request."""
    accept_sockets(pair.upstream)
    heard = []
    try:
        with connect(f"ws://{pair.sidecar.address}{target}", additional_headers=pair.headers) as socket:
            for each in messages:
                socket.send(json.dumps(each))
            while not (heard and _ENDING.search(heard[-1])):
                heard.append(socket.recv(TIMEOUT, decode=False))
    except InvalidStatus as refused:
        return refused.response
    except ConnectionClosed as closed:
        heard.append(str(closed).encode())
    session = pair.sidecar.record(socket.response)["request_id"]
    turns = [each for each in pair.sidecar.records(session) if each.get("made_for")]
    # A message that was sent behind a refused setup may be read before the socket closes, and is refused too.
    if any(each.get("code") for each in turns if _NO_SETUP not in each.get("message", "")):
        turns = [each for each in turns if _NO_SETUP not in each.get("message", "")]
    ids = [each["request_id"] for each in turns]
    return SimpleNamespace(headers={"X-Sidegate-Request-Id": [session, *ids][-1]}, body=b"\n".join(heard))


def at_responses(pair, tool, **members):
    request = {"type": "response.create", "model": "small", "input": "Hi"} | members
    return lambda: _converse(pair, "/openai/responses", request)


def at_realtime(pair, tool, query=""):
    return lambda: _converse(pair, f"/openai/realtime?model=small{query}", {"type": "response.create"})


def at_live(pair, tool, **settings):
    setup = {"setup": {"model": "models/small-live"} | settings}
    return lambda: _converse(pair, _LIVE, setup, {"clientContent": {"turnComplete": True}})


def at_client_secrets(pair, tool):
    return lambda: pair.post("/openai/realtime/client_secrets", {"session": {"type": "realtime"}})


def reasons_for_anothers_id(pair, another):
    stored = pair.post("/openai/responses", {"model": "small", "input": "Hello"}).json["id"]
    naming = {
        at_responses: {"previous_response_id": stored},
        at_realtime: {"query": f"&conversation_id={stored}"},
        at_live: {"sessionResumption": {"handle": stored}},
    }
    record = pair.sidecar.record(pair.prepare(another, None, **naming[pair.prepare])())
    return [each["code"] for each in record["reasons"]]


INGRESSES = {
    RequestIngress.__name__: at_responses,
    SocketIngress.__name__: at_realtime,
    TurnIngress.__name__: at_live,
    DirectAccessIngress.__name__: at_client_secrets,
}
WAYS = tuple(INGRESSES.values())
_SESSIONS, _SECRETS = ("RequestIngress", "SocketIngress", "TurnIngress"), ("DirectAccessIngress",)
EXEMPTIONS = [
    ("tool_cache", (*_SESSIONS, *_SECRETS), "These call no tool."),
    ("recording", ("SocketIngress", "TurnIngress"), "A conversation is no series of requests to replay."),
    ("recording", _SECRETS, "A secret must not be written down."),
    *(
        (
            each,
            _SECRETS,
            "No model answers, and nothing is stored. test_direct_access.py guards its settings.",
        )
        for each in ("redaction", "guardrails", "approvals", "transcripts", "ownership")
    ),
]
