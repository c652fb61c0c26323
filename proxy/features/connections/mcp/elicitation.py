"""Gives an MCP client the link as a URL elicitation, in the form of its revision of the protocol.

In 2025 that is an error. In 2026 it is a result that asks for input, after which the client repeats its
request at once, so the repeat waits for the user.
"""

import asyncio
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from aiohttp import web

from adapters import json_text
from adapters.framing import sse
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.mcp.messages import Message
from proxy.core.flow import Flow
from proxy.core.request import Request
from proxy.errors import ProxyError
from proxy.features.connections.connections import Connections
from proxy.features.connections.links import Links, digest_of
from proxy.forwarding.responses import json_response
from proxy.ingress.json_rpc import message_of
from proxy.upstream.auth.oauth.user import ConsentRequired, Owner

URL_ELICITATION_REQUIRED = -32042
WAIT = 25.0
"""The seconds that one repeat waits for the user. Clients give up on a request after a minute."""
MAX_ROUNDS = 8
"""The repeats that wait. The official clients give up after ten, without showing why."""
_POLL_EVERY = 0.25
_MAY_ASK_FOR_INPUT = ("tools/call", "prompts/get", "resources/read")
_INPUT = "sidegate_connect"
_STATE = re.compile(r"sidegate_connect ([0-9]) (\w{0,64})", re.ASCII)


class UrlCapability:
    """The mark in `flow.state` of a client that declared URL elicitation in its handshake."""


class _Repeat(NamedTuple):
    """A request that answers Sidegate's own elicitation. A client that forges one only makes itself wait."""

    number: int
    lacking: str
    is_waiting: bool


def takes_urls(capabilities: object) -> bool:
    elicitation = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(elicitation, dict) and isinstance(elicitation.get("url"), dict)


def take_answer(flow: Flow, message: Message) -> bool:
    """Removes the answer to Sidegate's own elicitation from a message. Returns whether it had one."""
    state = message.params.get("requestState")
    if not (found := _STATE.fullmatch(state) if isinstance(state, str) else None):
        return False
    del message.params["requestState"]
    answers, number = message.params.pop("inputResponses", None), int(found[1])
    answer = answers.get(_INPUT) if isinstance(answers, dict) else None
    is_accepted = number > 1 or (isinstance(answer, dict) and answer.get("action") == "accept")
    flow.state[_Repeat] = _Repeat(number, found[2], is_accepted)
    return True


def goes_on_waiting(flow: Flow) -> bool:
    """Returns whether the client is to repeat its request again, without another question to its user."""
    repeat = flow.state.get(_Repeat)
    return repeat is not None and repeat.is_waiting and repeat.number < MAX_ROUNDS


class Waiting:
    """Holds a repeated request until its user has finished in the browser."""

    def __init__(self, connections: Connections, links: Links, with_own_page: Collection[str]) -> None:
        """`with_own_page` has the agents whose products confirm a consent without the user."""
        self._with_own_page = with_own_page
        self._connections, self._links = connections, links

    async def for_the_user(self, flow: Flow, request: Request) -> None:
        repeat, name = flow.state.get(_Repeat), request.action.upstream or ""
        if not (repeat and repeat.is_waiting and name in flow.plan.catalog.connect_tools):
            return
        owner, deadline = Owner.of(name, flow.caller), time.monotonic() + WAIT
        with flow.waiting():
            while time.monotonic() < deadline and not flow.plan.host.draining.is_set():
                if await self._is_over(owner, repeat.lacking):
                    flow.state[_Repeat] = repeat._replace(is_waiting=False)
                    return
                await asyncio.sleep(_POLL_EVERY)

    async def _is_over(self, owner: Owner, lacking: str) -> bool:
        if await self._connections.id_of(owner) not in (None, lacking):
            return True
        is_typed = owner.agent not in self._with_own_page
        return (is_typed and await self._connections.is_pending(owner)) or await self._links.has_failed(owner)


def as_elicitation(flow: Flow, error: ProxyError, usual: tuple[int, JsonObject]) -> tuple[int, JsonObject]:
    """Returns the status and the body that report an error, which are `usual` unless it asks for consent."""
    mcp = flow.route.mcp
    if not (isinstance(error, ConsentRequired) and mcp and mcp.message.is_request):
        return usual
    message, url, repeat = mcp.message, error.details.get("connect_url"), flow.state.get(_Repeat)
    state = f"{_INPUT} {repeat.number + 1 if repeat else 1} {error.lacking}"
    if url is None:
        return 200, _input_required(message, {"requestState": state}) if repeat else usual[1]
    text = f"Connect your account at {error.owner.upstream}, so that {error.owner.agent} can use it for you."
    asked = {"mode": "url", "url": url, "message": text}
    may_ask = not (repeat or error.details.get("needs_code"))
    if may_ask and mcp.is_sessionless and _may_ask_for_input(message):
        inputs = {_INPUT: {"method": "elicitation/create", "params": asked}}
        return 200, _input_required(message, {"inputRequests": inputs, "requestState": state})
    if may_ask and not mcp.is_sessionless and flow.state.get(UrlCapability) is not None:
        data = {"elicitations": [asked | {"elicitationId": digest_of(f"elicitation {url}")[:32]}]}
        return 200, messages.error(message.id, URL_ELICITATION_REQUIRED, error.message, data)
    body = usual[1]
    if "result" in body:
        for_a_person = {"type": "text", "text": error.message, "annotations": {"audience": ["user"]}}
        body["result"]["content"].append(for_a_person)
    return 200, body  # A client would take a 403 for a challenge of its own, and not show the message.


def _may_ask_for_input(message: Message) -> bool:
    # A request that answers the server's own question would lose that answer in a repeat.
    is_an_answer = "requestState" in message.params or "inputResponses" in message.params
    capabilities = json_text.object_at(message.params, "_meta").get(messages.CAPABILITIES_KEY)
    return message.method in _MAY_ASK_FOR_INPUT and takes_urls(capabilities) and not is_an_answer


def _input_required(message: Message, members: JsonObject) -> JsonObject:
    return messages.result(message.id, {"resultType": "input_required", **members}, is_sessionless=True)


def connected(flow: Flow, envelope: JsonObject) -> web.Response:
    """Returns the connect tool's result. A client with a session first hears that there are more tools."""
    message, session, is_sessionless = message_of(flow)
    reply = messages.result(message.id, messages.tool_result(envelope), is_sessionless=is_sessionless)
    response = json_response(flow, reply)
    if session and "text/event-stream" in flow.inbound.headers.get("Accept", ""):
        notice = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
        response.body = b"".join(sse.encode(json_text.dump(each)) for each in (notice, reply))
        response.content_type = "text/event-stream"
    return response
