"""Serves the admin port of several workers.

The worker that takes a request asks the others for their part.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from yarl import URL

from adapters import json_text
from proxy.admin.app import error_response
from proxy.admin.routes import route_of
from proxy.admin_support import api
from proxy.admin_support.routes import WorkerMerge
from proxy.errors import ProxyError

_TIMEOUT = 2.5
"""The seconds to wait for another worker: more than it waits for Redis, and less than a probe waits."""


class _Response(NamedTuple):
    status: int
    body: bytes


_NO_RESPONSE = _Response(503, b"It does not answer.\n")
Responses = dict[int, _Response]
"""The response of each worker, by number. A worker that is not running takes no calls, and is left out."""


class AllWorkers:
    """Wraps one worker's admin handler, so that health, metrics and local state cover every worker."""

    def __init__(
        self,
        own: Callable[[web.BaseRequest], Awaitable[web.Response]],
        number: int,
        siblings: dict[int, Path],
    ) -> None:
        self._own, self._number, self._siblings = own, number, siblings

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.path in ("/healthz", "/readyz", "/metrics"):
            own, others = await asyncio.gather(self._own(request), self._ask_others("GET", request))
            responses = self._with_own(own, others)
            if request.path != "/metrics":
                return _first_fault(responses) or own
            body = await asyncio.to_thread(generate_latest, _Labelled(responses, len(self._siblings) + 1))
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        if (route := route_of(request)) and route.across_workers:
            return await asyncio.shield(self._api(request, route.across_workers))
        return await self._own(request)

    async def _api(self, request: web.BaseRequest, merge: WorkerMerge) -> web.Response:
        own = await self._own(request)
        if own.status not in (200, 404):  # A model's breaker exists only where the model was called.
            return own
        responses = self._with_own(own, await self._ask_others(request.method, request))
        failed = [number for number, each in responses.items() if each.status not in (200, 404)]
        if failed and request.method == "POST":
            return error_response(
                ProxyError("BUSY", f"Worker {failed[0]} did not {merge.action}. Try again.")
            )
        found = {
            number: json_text.parse_object(body)
            for number, (status, body) in responses.items()
            if status == 200
        }
        return api.json_response(merge.combine(found)) if found else own

    def _with_own(self, own: web.Response, others: Responses) -> Responses:
        assert isinstance(own.body, bytes)
        return dict(sorted((others | {self._number: _Response(own.status, own.body)}).items()))

    async def _ask_others(self, method: str, request: web.BaseRequest) -> Responses:
        responses = await asyncio.gather(*(_ask(path, method, request) for path in self._siblings.values()))
        return {number: each for number, each in zip(self._siblings, responses, strict=True) if each}


async def _ask(path: Path, method: str, request: web.BaseRequest) -> _Response | None:
    """Returns another worker's response, or None if it is not running. It checks the credentials itself."""
    url = URL(f"http://worker{request.rel_url.raw_path}", encoded=True)
    headers = {"Authorization": request.headers.get("Authorization", "")} if "/api/" in request.path else {}
    try:
        async with (
            asyncio.timeout(_TIMEOUT),
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(path))) as session,
            session.request(method, url, headers=headers) as response,
        ):
            return _Response(response.status, await response.read())
    except aiohttp.ClientConnectorError as error:
        return (
            None if isinstance(error.os_error, FileNotFoundError | ConnectionRefusedError) else _NO_RESPONSE
        )
    except (aiohttp.ClientError, OSError):
        return _NO_RESPONSE


def _first_fault(responses: Responses) -> web.Response | None:
    for number, (status, body) in responses.items():
        if status != 200:
            return web.Response(status=503, text=f"Worker {number}: {body.decode()}")
    return None


class _Labelled(Collector):
    """The metrics of all workers, each with the label `worker`.

    They are not summed, because a sum would fall when one worker restarts, which Prometheus takes for a
    restart of all.
    """

    def __init__(self, responses: Responses, count: int) -> None:
        self._texts = {number: body.decode() for number, (status, body) in responses.items() if status == 200}
        self._count = count

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily("sidegate_worker_up", "0 while it is down or silent.", labels=["worker"])
        for number in range(1, self._count + 1):
            up.add_metric([str(number)], number in self._texts)
        families: dict[str, Metric] = {}
        for number, text in self._texts.items():
            for family in text_string_to_metric_families(text):
                merged = families.setdefault(
                    family.name, Metric(family.name, family.documentation, family.type)
                )
                for sample in family.samples:
                    merged.add_sample(sample.name, sample.labels | {"worker": str(number)}, sample.value)
        return [up, *families.values()]
