"""The admin port of several workers. Whichever takes a request asks the others for what each has alone."""

import asyncio
import re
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
from adapters.json_text import JsonObject
from proxy.admin import api
from proxy.admin.app import error_response
from proxy.errors import ProxyError
from proxy.features.breakers.group import STATES

_PATIENCE = 2.5
"""More than a worker waits for Redis, and less than a probe waits for us."""


class _Answer(NamedTuple):
    status: int
    body: bytes


_SILENT = _Answer(503, b"It does not answer.\n")
Answers = dict[int, _Answer]
"""By worker. One that is not running takes no calls, and is left out."""


class AllWorkers:
    def __init__(
        self,
        own: Callable[[web.BaseRequest], Awaitable[web.Response]],
        number: int,
        siblings: dict[int, Path],
    ) -> None:
        self._own, self._number, self._siblings = own, number, siblings

    async def handle(self, request: web.BaseRequest) -> web.Response:
        route = f"{request.method} {request.path}"
        if request.path in ("/healthz", "/readyz", "/metrics"):
            own, others = await asyncio.gather(self._own(request), self._ask_others("GET", request))
            answers = self._with_own(own, others)
            if request.path != "/metrics":
                return _first_fault(answers) or own
            body = await asyncio.to_thread(generate_latest, _Labelled(answers, len(self._siblings) + 1))
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        if route == "GET /api/status":
            return await self._api(request, _status)
        if route == "GET /api/breakers" or re.fullmatch("POST /api/breakers/.+/reset", route):
            return await asyncio.shield(self._api(request, _breakers))
        return await self._own(request)

    async def _api(
        self, request: web.BaseRequest, merge: Callable[[dict[int, JsonObject]], JsonObject]
    ) -> web.Response:
        own = await self._own(request)
        if own.status not in (200, 404):  # A model's breaker exists only where the model was called.
            return own
        answers = self._with_own(own, await self._ask_others(request.method, request))
        failed = [number for number, each in answers.items() if each.status not in (200, 404)]
        if failed and request.method == "POST":
            return error_response(
                ProxyError("BUSY", f"Worker {failed[0]} did not reset its breaker. Try again.")
            )
        found = {
            number: json_text.parse_object(body)
            for number, (status, body) in answers.items()
            if status == 200
        }
        return api.answer(merge(found)) if found else own

    def _with_own(self, own: web.Response, others: Answers) -> Answers:
        assert isinstance(own.body, bytes)
        return dict(sorted((others | {self._number: _Answer(own.status, own.body)}).items()))

    async def _ask_others(self, method: str, request: web.BaseRequest) -> Answers:
        answers = await asyncio.gather(*(_ask(path, method, request) for path in self._siblings.values()))
        return {number: each for number, each in zip(self._siblings, answers, strict=True) if each}


async def _ask(path: Path, method: str, request: web.BaseRequest) -> _Answer | None:
    """The other worker checks the operator's credentials for itself."""
    url = URL(f"http://worker{request.rel_url.raw_path}", encoded=True)
    headers = {"Authorization": request.headers.get("Authorization", "")} if "/api/" in request.path else {}
    try:
        async with (
            asyncio.timeout(_PATIENCE),
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(path))) as session,
            session.request(method, url, headers=headers) as response,
        ):
            return _Answer(response.status, await response.read())
    except aiohttp.ClientConnectorError as error:
        return None if isinstance(error.os_error, FileNotFoundError | ConnectionRefusedError) else _SILENT
    except (aiohttp.ClientError, OSError):
        return _SILENT


def _first_fault(answers: Answers) -> web.Response | None:
    for number, (status, body) in answers.items():
        if status != 200:
            return web.Response(status=503, text=f"Worker {number}: {body.decode()}")
    return None


class _Labelled(Collector):
    """Not summed: a sum would fall when one worker restarts, which Prometheus takes for a restart of all."""

    def __init__(self, answers: Answers, count: int) -> None:
        self._texts = {number: body.decode() for number, (status, body) in answers.items() if status == 200}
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


def _status(found: dict[int, JsonObject]) -> JsonObject:
    worst: dict[str, str] = {}
    for each in found.values():
        for name, state in each["breakers"].items():
            worst[name] = max(state, worst.get(name, state), key=STATES.index)
    shared = {"breakers": worst, "store_available": all(each["store_available"] for each in found.values())}
    workers = [{"worker": number, **each} for number, each in found.items()]
    return found[min(found)] | shared | {"workers": workers}


def _breakers(found: dict[int, JsonObject]) -> JsonObject:
    """Each in its worst state, with the calls of all workers."""
    merged: dict[str, JsonObject] = {}
    for answer in found.values():
        for breaker in answer["breakers"]:
            if (known := merged.setdefault(breaker["id"], breaker)) is not breaker:
                known["state"] = max(known["state"], breaker["state"], key=STATES.index)
                known["retry_after"] = max(known["retry_after"], breaker["retry_after"])
                known["calls"] += breaker["calls"]
                known["failures"] += breaker["failures"]
    return {"breakers": list(merged.values())}
