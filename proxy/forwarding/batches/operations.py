"""Creates, shows, cancels and deletes batches, and streams their results."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from functools import partial
from http import HTTPStatus
from urllib.parse import unquote

from aiohttp import web

from adapters import json_text
from adapters.errors import Malformed, TooLarge
from adapters.formats.batches import BatchApi, BatchFormat
from adapters.framing.json_items import around_items
from proxy.core.attempt import ModelAttempt
from proxy.core.batches import OWNED_FOR, Batch
from proxy.core.flow import Flow
from proxy.core.outcome import Progress
from proxy.core.permit import Permit
from proxy.core.request import ModelRequest
from proxy.errors import ProxyError
from proxy.forwarding import resources
from proxy.forwarding.attempts import begin_sending, reserve, start_attempt
from proxy.forwarding.batches import follower, showing
from proxy.forwarding.batches.creation import authorize_and_reserve, new_batch, unchecked
from proxy.forwarding.batches.inputs import CheckedLines, InputChecker
from proxy.forwarding.batches.spooled import SpooledItems, body_of
from proxy.forwarding.batches.stored_files import BATCH, INPUT, guarded_file
from proxy.forwarding.callers_keys import require_key
from proxy.forwarding.files.spool import Spool
from proxy.forwarding.models.addressing import model_response_headers, outgoing_request
from proxy.forwarding.models.provider_errors import edited_error
from proxy.forwarding.models.rewrite import rewrite
from proxy.forwarding.relay import relay_unread
from proxy.forwarding.sending import send_once
from proxy.reporting.records import fields_of_key, require_audit_log, who_and_where
from proxy.storage.resource_store import Resource
from proxy.upstream.client import Exchange, Upload

_GATEWAY_TIMEOUTS = (504, 524)
"""The statuses after which the provider behind a gateway may have created the batch all the same."""


async def perform(flow: Flow, permit: Permit[ModelRequest]) -> web.StreamResponse:
    request, wire = permit.request, permit.request.format
    assert isinstance(wire, BatchFormat)
    require_key(flow, request.mount)
    progress = Progress(is_repeatable=wire.operation != "create")
    start_attempt(flow, attempt := ModelAttempt(permit, permit.grants[0], progress, request.document))
    await rewrite(flow, attempt)
    if wire.operation == "create":
        with closing(flow.state[SpooledItems]), closing(Spool(flow)) as lines:
            response = await _create(flow, attempt, wire.api, lines)
    else:
        response = await _act_on_one(flow, attempt, wire)
    progress.is_complete = True
    return response


async def _send(flow: Flow, attempt: ModelAttempt, body: Upload | None = None) -> Exchange:
    require_audit_log(flow)
    outgoing = outgoing_request(flow, attempt)
    if body and attempt.upstream.credentials.needs_body:
        if (body.length or 0) > (limit := flow.plan.bounds.body):
            raise TooLarge(f"it is over {limit} bytes, and is signed as a whole (bounds.body)")
        outgoing = outgoing._replace(body=b"".join([each async for each in body.chunks]))
    elif body:
        outgoing = outgoing._replace(body=body)
    begin_sending(flow, attempt)
    exchange = await send_once(flow, attempt, outgoing)
    attempt.progress.status = exchange.status
    return exchange


async def _refusal(flow: Flow, attempt: ModelAttempt, exchange: Exchange) -> web.StreamResponse:
    """Returns the provider's error. A redirect is not passed on, since it would lead around the guards."""
    if exchange.status < HTTPStatus.BAD_REQUEST:
        raise Malformed(f"it has the status {exchange.status}, and a batch is read only from 200")
    outgoing = model_response_headers(flow, attempt, exchange.headers)
    return await relay_unread(flow, attempt, exchange, outgoing, partial(edited_error, flow, attempt))


async def _own(flow: Flow, attempt: ModelAttempt, resource_id: str, kind: str) -> Resource | None:
    """Returns the caller's record of an id at this upstream, or None if the upstream takes unknown ids."""
    found = (await resources.require_own(flow, attempt.upstream, [resource_id])).get(resource_id)
    if found and found.kind != kind:
        raise resources.not_owner()
    if found and found.upstream != attempt.upstream.name:
        message = f"The upstream '{found.upstream}' holds this {kind}, so the request must go there."
        raise ProxyError("BAD_REQUEST", message)
    return found


async def _act_on_one(flow: Flow, attempt: ModelAttempt, wire: BatchFormat) -> web.StreamResponse:
    api, upstream, is_deleted = wire.api, attempt.upstream, flow.inbound.method == "DELETE"
    batch_id = api.id_in(attempt.request.path)
    resource = await _own(flow, attempt, batch_id, "batch")
    flow.facts.batch = {"id": batch_id}
    await reserve(flow, attempt)
    if is_deleted and resource and BATCH in resource.details:  # Its results are about to go with it.
        with flow.waiting():
            batch, keys = Batch(**resource.details[BATCH]), follower.keys_of(flow, upstream)
            await follower.settle_from_provider(flow.plan, batch, keys)
    exchange = await _send(flow, attempt)
    if exchange.status not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
        return await _refusal(flow, attempt, exchange)
    if is_deleted and resource:
        await flow.plan.resources.forget(resource)
    if wire.operation == "show":
        return await showing.relay(
            flow, attempt, exchange, api, await showing.read(flow, exchange, api), resource
        )
    batch = showing.batch_of(flow, attempt, api, resource, {}, batch_id)
    chunks = body_of(exchange, flow.plan.bounds.body)
    async with aclosing(guarded_file(flow, upstream, api, batch, chunks, is_billed=True)) as shown:
        return await showing.stream(flow, attempt, exchange, shown)


async def _create(flow: Flow, attempt: ModelAttempt, api: BatchApi, lines: Spool) -> web.StreamResponse:
    upstream, called, ledger = attempt.upstream, flow.route.api[1], flow.plan.accounts.batches
    endpoint, file = api.read_creation(attempt.document, called)
    await resources.require_room(flow, upstream, "batch")
    checked = await (_checked_file(flow, attempt, file) if file else _check_inline(flow, attempt, api, lines))
    batch = _addressed(flow, attempt, api, new_batch(flow, upstream, api, checked, endpoint))
    flow.facts.batch = {**(flow.facts.batch or {}), "lines": checked.lines}
    await reserve(flow, attempt)
    try:
        batch = await authorize_and_reserve(flow, upstream, api, batch, called.model)
        body = _written(attempt, api, batch, lines) if called.model or not file else None
        exchange = await _send(flow, attempt, body)
        if not HTTPStatus.OK <= exchange.status < HTTPStatus.MULTIPLE_CHOICES:
            return await _refusal(flow, attempt, exchange)
        shown = await showing.read(flow, exchange, api)
        if not (batch_id := api.state_of(shown.document).id):
            raise Malformed("it names no batch")
        await follower.note_open(flow.plan, named := batch._replace(id=batch_id))
        batch, flow.facts.batch = named, {"id": batch_id, **flow.facts.batch}
    finally:
        if not batch.id:
            status = attempt.progress.status
            may_exist = attempt.progress.is_sent and (status < 300 or status in _GATEWAY_TIMEOUTS)
            flow.writes.append(ledger.settle(batch, None) if may_exist else ledger.release(flow, batch))
    details = {BATCH: batch._asdict()}
    resource = await resources.record(
        flow, upstream, batch.id, "batch", details=details, lifetime=OWNED_FOR, is_new=True
    )
    return await showing.relay(flow, attempt, exchange, api, shown, resource)


async def _checked_file(flow: Flow, attempt: ModelAttempt, file_id: str) -> CheckedLines:
    found = await _own(flow, attempt, file_id, "file")
    if found is None or INPUT not in found.details:
        raise unchecked(
            "The file's lines were not checked when it was uploaded.",
            "Upload it through Sidegate as a batch: with the purpose 'batch' if its API has purposes, "
            "and otherwise with each request under 'request' in its line.",
        )
    return CheckedLines(**found.details[INPUT])


async def _check_inline(flow: Flow, attempt: ModelAttempt, api: BatchApi, lines: Spool) -> CheckedLines:
    """Checks the lines in the request itself, and writes them to `lines` as the items of a list."""
    for before_guardrails in flow.hooks.before_guardrails:
        await before_guardrails(flow)
    checker, number = InputChecker(flow, attempt.upstream, api, lines.write, flow.route.api[1].model, b","), 0
    with closing(items := flow.state[SpooledItems]):
        async for _, text in items.items():
            await checker.add(number := number + 1, text)
            await asyncio.sleep(0)
    checked = await checker.finish()
    for key, count in checker.redactions.items():
        attempt.redactions[key] += count
    return checked


def _addressed(flow: Flow, attempt: ModelAttempt, api: BatchApi, batch: Batch) -> Batch:
    """Returns the batch with what a sidecar needs to ask about it and to record its cost, by itself."""
    provider, plan, given = attempt.candidate.server.provider, flow.plan, attempt.headers
    below = flow.route.target.decoded_path.removeprefix(attempt.request.path.layout.prefix)
    names = (*provider.account_headers, *provider.portable_headers)
    headers = dict(provider.default_headers) | {
        name: ",".join(given.getall(name)) for name in names if name in given
    }
    who = json_text.parse_own(flow.scrubber.json(who_and_where(flow)))
    if key := flow.caller.context.issued_key:
        who |= fields_of_key(key)
    return batch._replace(
        prefix=unquote(attempt.target.path).removesuffix(below),
        query=api.version_query(attempt.target.query),
        headers=[list(each) for each in headers.items()],
        key_headers=[name for name, _ in flow.route.headers.api_keys],
        record=who
        | {
            "agent": flow.caller.agent,
            "verified": flow.caller.user.verified,
            "format": attempt.request.format.name,
            "stream": False,
            "made_for": flow.id,
            "trace_id": None,
            "config_revision": plan.audit.revision,
            "policy_revision": plan.engine.revision,
        },
    )


def _written(attempt: ModelAttempt, api: BatchApi, batch: Batch, lines: Spool) -> Upload:
    """Returns the body to send, with the checked lines in it, and addresses it to the batch's model."""
    path = api.name_model(attempt.document, batch.endpoint, batch.model[2])
    attempt.target, attempt.is_body_replaced = attempt.target._replace(path=batch.prefix + path), True
    pieces = around_items(attempt.document, api.inline_requests)

    async def chunks() -> AsyncIterator[bytes]:
        for piece in pieces:
            if isinstance(piece, bytes):
                yield piece
            else:
                async for chunk in lines.chunks():
                    yield chunk

    return Upload(sum(len(each) if isinstance(each, bytes) else lines.size for each in pieces), chunks())
