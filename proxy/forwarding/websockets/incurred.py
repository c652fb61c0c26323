"""Charges for work that a provider has done although Sidegate refused it, or that no response has shown."""

import asyncio
from contextlib import suppress
from copy import copy
from dataclasses import replace

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.base import WireFormat
from adapters.formats.contract import Usage
from adapters.formats.sockets import messages_in
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import STOP_WITHIN, Flow
from proxy.core.inbound import Inbound
from proxy.core.metering import Metering
from proxy.core.outcome import Progress
from proxy.core.state import State
from proxy.errors import ProxyError
from proxy.forwarding.attempts import finish, start_attempt
from proxy.forwarding.websockets.exchange import SocketExchange
from proxy.routing import prompt
from proxy.upstream.client import UpstreamError

WAIT_FOR_USAGE = 1.5
"""The seconds that a provider has to report the usage of a response which was stopped."""


async def reported_usage(flow: Flow, exchange: SocketExchange, wire: WireFormat) -> Usage | None:
    """Reads the rest of a response that nobody gets, and returns its usage if that comes in time."""
    with suppress(TimeoutError, Unreadable, UpstreamError):
        async with asyncio.timeout(STOP_WITHIN / 2 if flow.stopped_by else WAIT_FOR_USAGE):
            while events := await exchange.read():
                for message in messages_in(events):
                    event = json_text.parse_object(message, allow_non_finite=True)
                    if usage := wire.skim_event(event, None).usage:
                        return usage
    return None


async def charge(flow: Flow, like: ModelAttempt, wire: WireFormat, usage: Usage | None) -> ModelAttempt:
    """Gives the flow a last attempt that has this usage, or else an estimate of its input."""
    attempt = ModelAttempt(like.permit, like.permit.grants[0], Progress(), like.document)  # type: ignore[arg-type]
    attempt.request = replace(like.request, format=wire)
    start_attempt(flow, attempt)
    flow.state[Metering] = Metering(is_incurred=True)
    for on_reserve in flow.hooks.on_reserve:
        with suppress(ProxyError):  # An open breaker does not undo what was done.
            await on_reserve(flow, attempt)
    attempt.usage = usage or Usage(prompt.tokens_in(prompt.text_size(like.document)), 0, estimated=True)
    return attempt


async def charge_apart(earlier: Flow, inbound: Inbound, wire: WireFormat, usage: Usage | None) -> None:
    """Charges and records usage that has no permit of its own, under that of an earlier turn."""
    like = earlier.attempt
    assert isinstance(like, ModelAttempt)
    flow = copy(earlier)
    flow.id, flow.inbound, flow.state, flow.writes = inbound.id, inbound, State(), []
    flow.attempt = flow.response = flow.error = flow.cost = None
    flow.task, flow.waited = asyncio.current_task(), 0.0
    try:
        attempt = await charge(flow, like, wire, usage)
        flow.request, attempt.progress.content = attempt.request, "success"
    finally:
        finish(flow)
