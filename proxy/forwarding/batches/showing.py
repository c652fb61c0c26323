"""Gives a caller what the provider says of a batch, and acts on what that shows of its state."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, closing
from typing import NamedTuple

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text
from adapters.formats.batches import ANY_MODEL, BatchApi
from adapters.formats.other_text import mask_rest
from adapters.framing.json_items import around_items, lists_in
from adapters.json_text import JsonObject
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.batches import OWNED_FOR, Batch
from proxy.core.flow import Flow
from proxy.core.own_url import mount_url
from proxy.forwarding import resources
from proxy.forwarding.batches import follower
from proxy.forwarding.batches.lines import batch_api_of
from proxy.forwarding.batches.results import GuardedResults
from proxy.forwarding.batches.spooled import SpooledItems, body_of, in_pieces
from proxy.forwarding.batches.stored_files import BATCH, IS_BILLED
from proxy.forwarding.models.addressing import model_response_headers
from proxy.forwarding.models.response_filter import GuardedResponse
from proxy.forwarding.relay import commit
from proxy.http.headers import forget_old_body
from proxy.storage.resource_store import Resource
from proxy.upstream.client import Exchange

_RESULTS_AT_ONCE, _BYTES_AT_ONCE = 64, 64 * 1024


class Shown(NamedTuple):
    """A response that shows one batch. Any results in it are apart from its text."""

    text: bytes
    document: JsonObject
    results: SpooledItems


async def read(flow: Flow, exchange: Exchange, api: BatchApi) -> Shown:
    results, limit = SpooledItems(flow), flow.plan.bounds.body
    text = await results.fill(body_of(exchange, limit), api.inline_results, limit)
    return Shown(text, json_text.parse_object(text) if text.strip() else {}, results)


def batch_of(
    flow: Flow,
    attempt: Attempt,
    api: BatchApi,
    resource: Resource | None,
    shown: JsonObject,
    batch_id: str,
) -> Batch:
    """Returns what is stored of a batch, or what can be told of one that was not created through Sidegate."""
    if resource and BATCH in resource.details:
        return Batch(**resource.details[BATCH])
    upstream, agent = attempt.server.name, flow.caller.agent
    return Batch("", batch_id, upstream, agent, api.endpoint_in(shown), model=[ANY_MODEL] * 3)


async def relay(
    flow: Flow,
    attempt: ModelAttempt,
    exchange: Exchange,
    api: BatchApi,
    shown: Shown,
    resource: Resource | None,
) -> web.StreamResponse:
    """Returns the response that shows one batch."""
    (text, document, results), ledger = shown, flow.plan.accounts.batches
    state = api.state_of(document)
    batch = batch_of(flow, attempt, api, resource, document, state.id)
    with closing(results):
        is_edited = mask_rest(document, GuardedResponse(flow, attempt).for_errors())
        is_edited |= await _take_note(flow, attempt, api, document, batch, resource)
        # A parameter may have chosen which members are shown, and then their absence proves nothing.
        is_whole = api.is_plain_query(attempt.target.query)
        is_due = state.has_ended and not await ledger.is_settled(batch)
        has_results = results.count or state.results_file or state.has_results_url
        if is_due and is_whole and not has_results and state.succeeded == 0:
            await asyncio.wait([ledger.settle(batch, 0)])
        elif is_due:
            follower.settle_soon(flow, attempt.upstream, batch)
        if not any(lists_in(document, api.inline_results)):
            body = json_text.dump(document) if is_edited else text
            return web.Response(status=exchange.status, headers=_headers(flow, attempt, exchange), body=body)
        guarded = GuardedResults(flow, attempt.upstream, api, batch)
        guarded.is_on = is_due and is_whole and results.count > 0
        async with aclosing(_with_results(flow, guarded, api, document, results)) as pieces:
            return await stream(flow, attempt, exchange, pieces)


async def edit_listed(flow: Flow, attempt: Attempt, entries: list[JsonObject]) -> None:
    """Does to each of the caller's batches in a list what is done to one that is shown by itself."""
    api, ledger = batch_api_of(attempt.server), flow.plan.accounts.batches
    assert api is not None
    states = [api.state_of(each) for each in entries]
    records = await flow.plan.resources.look_up([each.id for each in states])
    for shown, state in zip(entries, states, strict=True):
        batch = batch_of(flow, attempt, api, records.get(state.id), shown, state.id)
        await _take_note(flow, attempt, api, shown, batch, records.get(state.id))
        if state.has_ended and not await ledger.is_settled(batch):
            follower.settle_soon(flow, attempt.server, batch)
        for results in lists_in(shown, api.inline_results):
            guarded = GuardedResults(flow, attempt.server, api, batch)
            guarded.is_on = False
            for position, result in enumerate(results):
                (text,) = await guarded.shown([json_text.dump(result)])
                results[position] = json_text.parse_own(text)
    flow.facts.batch = None


async def _take_note(
    flow: Flow, attempt: Attempt, api: BatchApi, shown: JsonObject, batch: Batch, resource: Resource | None
) -> bool:
    """Records the files of a batch as its owner's, points its link here, and returns whether it has one."""
    state = api.state_of(shown)
    files = {state.errors_file: False, state.results_file: state.has_ended}
    known = await flow.plan.resources.look_up([each for each in files if each])
    for name in [each for each in files if each and each not in known]:
        details = {BATCH: batch._asdict(), IS_BILLED: files[name]}
        await resources.record(
            flow, attempt.server, name, "file", details=details, lifetime=OWNED_FOR, like=resource
        )
    if state.has_ended and (results := known.get(state.results_file)) and not results.details.get(IS_BILLED):
        await flow.plan.resources.note(results, {IS_BILLED: True})  # It was first seen while it still grew.
    return api.redirect_results(shown, lambda path: _own_url(flow) + path)


def _own_url(flow: Flow) -> str:
    """Returns the URL under which the caller reached this API."""
    assert flow.route.upstream is not None
    return mount_url(flow, flow.route.upstream.name) + flow.route.api[1].layout.prefix


async def _with_results(
    flow: Flow, guarded: GuardedResults, api: BatchApi, document: JsonObject, results: SpooledItems
) -> AsyncGenerator[bytes, None]:
    """Yields the batch with its results back in their lists, and settles it after the first of these."""
    items = results.items()
    upcoming = await anext(items, None)
    with follower.being_read(guarded.batch):
        for piece in around_items(document, api.inline_results):
            if isinstance(piece, bytes):
                yield piece
                continue
            guarded.position = 0
            while upcoming and upcoming[0] == piece:
                texts, size, comma = list[bytes](), 0, b"," * bool(guarded.position)
                while (
                    upcoming
                    and upcoming[0] == piece
                    and len(texts) < _RESULTS_AT_ONCE
                    and size < _BYTES_AT_ONCE
                ):
                    texts.append(upcoming[1])
                    size, upcoming = size + len(upcoming[1]), await anext(items, None)
                yield comma
                for part in in_pieces(b",".join(await guarded.shown(texts))):
                    yield part
            if guarded.is_on and guarded.position:
                guarded.is_on = False
                await asyncio.wait([flow.plan.accounts.batches.settle(guarded.batch, guarded.tally)])


def _headers(flow: Flow, attempt: ModelAttempt, exchange: Exchange) -> CIMultiDict[str]:
    forget_old_body(outgoing := model_response_headers(flow, attempt, exchange.headers))
    outgoing.popall("Accept-Ranges", None)
    return outgoing


async def stream(
    flow: Flow, attempt: ModelAttempt, exchange: Exchange, pieces: AsyncIterator[bytes]
) -> web.StreamResponse:
    """Returns a response that is sent as it is made. An error before its first piece still has a status."""
    piece = await anext(pieces, None)
    response = await commit(flow, attempt, _headers(flow, attempt, exchange))
    while piece is not None:
        if piece:
            await flow.downstream.write(piece, attempt.upstream.settings.timeouts.idle)
        piece = await anext(pieces, None)
    return response
