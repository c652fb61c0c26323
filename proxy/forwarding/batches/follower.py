"""Asks the provider about batches that are not settled, and settles those whose results nobody reads."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from urllib.parse import urljoin

from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.batches import BatchApi, BatchState
from adapters.framing.json_items import ItemSplitter
from proxy.core.batches import USABLE_FOR, Batch
from proxy.core.flow import Flow
from proxy.core.host import Host
from proxy.core.plan import Plan
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding.batches.lines import batch_api_of
from proxy.forwarding.batches.results import Meter
from proxy.forwarding.batches.spooled import body_of
from proxy.forwarding.callers_keys import key_for
from proxy.storage.hash_store import OPEN_BATCHES
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.client import Exchange, UpstreamError

log = logging.getLogger(__name__)

Keys = Sequence[tuple[str, str]]

_DAY = 86400
_LISTED_FOR = USABLE_FOR + 7 * _DAY
_CALLERS_TURN = 2.0
"""The seconds in which a caller that has seen its batch end may begin to read the results itself."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 20.0, 600.0
_MOST_SOON = 256
_being_read: Counter[str] = Counter()
_due: set[str] = set()
"""The batches that `settle_soon` is about to look at."""
_tasks: set[asyncio.Task[None]] = set()


class _Gone(Exception):
    """The provider no longer has the batch or its results."""


async def note_open(plan: Plan, batch: Batch, *, is_open: bool = True) -> None:
    """Lists a batch for every sidecar on this store to follow, or takes it off the list."""
    entry = {batch.key: json_text.dump_plain(batch._asdict()).decode() if is_open else ""}
    hashes = {_list_of(int(batch.created_at // _DAY)): entry} | (
        {OPEN_BATCHES: {"any": ""}} if is_open else {}
    )
    await plan.seals.store.add(hashes, _LISTED_FOR)


def _list_of(day: int) -> str:
    return f"{OPEN_BATCHES}:{day}"


async def follow_open_batches(host: Host) -> None:
    """Asks about each open batch whose turn it is. Of a fleet, one sidecar asks, and less often with age."""
    today = int(time.time() // _DAY)
    days = range(today - int(_LISTED_FOR // _DAY), today + 2)
    for listed in await host.plan.seals.store.read(list(map(_list_of, days))):
        for entry in filter(None, listed.values()):
            plan, batch = host.plan, Batch(**json_text.parse_own(entry.encode()))
            age, ledger = time.time() - batch.created_at, plan.accounts.batches
            pause = min(max(age / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            if (await plan.pages.increment("batch_turn", batch.key, pause)).value > 1:
                continue
            if batch.key not in _being_read:
                await settle_from_provider(plan, batch)
            if age > USABLE_FOR:
                await asyncio.wait([ledger.settle(batch, None)])
            if await ledger.is_settled(batch):
                await note_open(plan, batch, is_open=False)


def keys_of(flow: Flow, upstream: Upstream) -> Keys:
    """Returns the caller's own key, if the upstream takes that."""
    return list(key.headers) if (key := key_for(flow, upstream)) else []


def settle_soon(flow: Flow, upstream: Upstream, batch: Batch) -> None:
    """Settles a batch that has ended in a moment, unless its caller is then reading the results."""
    host, keys = flow.plan.host, keys_of(flow, upstream)

    async def settle() -> None:
        try:
            await asyncio.sleep(_CALLERS_TURN)
        finally:
            _due.discard(batch.key)
        if batch.key not in _being_read and not host.draining.is_set():
            with suppress(ProxyError):  # The store has logged why.
                await settle_from_provider(host.plan, batch, keys)

    if batch.key and batch.key not in _due and len(_tasks) < _MOST_SOON:
        _due.add(batch.key)
        _tasks.add(task := asyncio.create_task(settle()))
        task.add_done_callback(_tasks.discard)


@contextmanager
def being_read(batch: Batch) -> Iterator[None]:
    """Keeps this sidecar from fetching results that it is already reading."""
    _being_read[batch.key] += 1
    try:
        yield
    finally:
        _being_read[batch.key] -= 1
        if not _being_read[batch.key]:
            del _being_read[batch.key]


async def settle_from_provider(plan: Plan, batch: Batch, keys: Keys = ()) -> None:
    """Settles a batch if it has ended. If the provider cannot be asked, that is left for another time."""
    upstream, ledger = plan.upstreams.get(batch.upstream), plan.accounts.batches
    api = upstream and batch_api_of(upstream)
    if not (upstream and api) or plan.interceptor or (upstream.settings.takes_callers_key and not keys):
        return
    if await ledger.is_settled(batch):
        return
    meter, state = Meter(plan, upstream, api, batch), None
    try:
        with being_read(batch):
            state = await _read_state(plan, upstream, api, meter, keys)
            if not state.has_ended:
                return
            if has_file := bool(state.results_file or state.has_results_url):
                async with _fetched(upstream, batch, api.results_path(state), keys) as exchange:
                    async for _ in meter.take_file(body_of(exchange, plan.bounds.body), plan.bounds.body):
                        pass
            await asyncio.wait(
                [ledger.settle(batch, meter.tally if has_file or meter.position else state.succeeded)]
            )
    except _Gone:
        await asyncio.wait([ledger.settle(batch, state and state.succeeded)])
    except (UpstreamError, Unreadable, ProxyError) as error:
        why = plan.audit.scrubber.text(str(error))
        log.warning("A batch at the upstream '%s' cannot be settled yet: %s", upstream.name, why)


async def _read_state(plan: Plan, upstream: Upstream, api: BatchApi, meter: Meter, keys: Keys) -> BatchState:
    """Returns the batch's state, after counting any results that are inside it."""
    splitter, counted = ItemSplitter(api.inline_results, plan.bounds.body, plan.bounds.body), None
    async with _fetched(upstream, meter.batch, api.state_path(meter.batch.id), keys) as exchange:
        async for chunk in body_of(exchange, plan.bounds.body):
            items = list(splitter.feed(chunk))
            counted = items[0][0] if counted is None and items else counted
            await meter.take([item for number, item in items if number == counted])
    return api.state_of(json_text.parse_object(splitter.finish()))._replace(id=meter.batch.id)


@asynccontextmanager
async def _fetched(upstream: Upstream, batch: Batch, path: str, keys: Keys) -> AsyncIterator[Exchange]:
    """Yields the provider's successful response to a GET. It follows one redirect within the upstream."""
    destination, timeouts = upstream.handle.destination, upstream.settings.timeouts
    target = destination.base_path + batch.prefix + path
    target += ("&" if "?" in path else "?") + batch.query if batch.query else ""
    # Without the caller's own key, the names alone say which header the upstream's key goes in.
    keys = keys or [(name, "") for name in batch.key_headers]
    for _ in range(2):
        headers = CIMultiDict((name, value) for name, value in batch.headers)
        headers["User-Agent"] = "sidegate"
        request = OutgoingRequest("GET", destination.host, target, headers, b"")
        await upstream.credentials.apply(request, None, keys)
        exchange = await upstream.handle.connect(timeouts)
        try:
            await exchange.send("GET", request.target, request.headers, b"")
            if exchange.status == HTTPStatus.OK:
                yield exchange
                return
        finally:
            exchange.close()
        if exchange.status == HTTPStatus.UNAUTHORIZED and await upstream.credentials.replace_token(
            request, None
        ):
            continue
        if exchange.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise _Gone
        origin = destination.base.removesuffix(destination.base_path)
        moved = urljoin(origin + target, exchange.headers.get("Location", ""))
        if not (300 <= exchange.status < 400 and moved.startswith(f"{origin}/")):
            break
        target = moved.removeprefix(origin)
    raise UpstreamError(f"it answered {exchange.status}")
