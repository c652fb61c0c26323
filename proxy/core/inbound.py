"""A request as it arrived: from a listener, or from a client of the pipeline inside this process."""

from __future__ import annotations

import random
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams
from adapters.json_text import JsonObject
from proxy.core.taint import DataLabel
from proxy.core.upstream import Upstream
from proxy.identity.caller import ClientContext

if TYPE_CHECKING:
    from proxy.core.ingress import Ingress

_NO_HEADERS: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())


class Listener(NamedTuple):
    """The port that a request came through."""

    is_loopback: bool = False
    upstream: str | None = None
    """The upstream whose own port this is. Paths on such a port have no prefix."""


@dataclass(slots=True)
class UsageTotals:
    """The tokens and the money that several subrequests have used."""

    input: int = 0
    output: int = 0
    cost: int | None = 0
    """The total cost, or None once a model had no price."""


class Principal(NamedTuple):
    """The caller for whom Sidegate makes a subrequest."""

    agent: str
    user: str | None
    claims: JsonObject | None
    """The claims of the user's token, or None if the user was not verified."""
    context: ClientContext
    totals: UsageTotals
    request_id: str | None = None
    """The id of the caller's own request."""
    traceparent: str = ""
    job_id: str | None = None
    """The id of the longer piece of work that the subrequest is part of. Records show it as `turn_id`."""
    is_nested: bool = False
    """Whether the caller's own request is in flight meanwhile, and so has been admitted already."""
    data_labels: tuple[DataLabel, ...] = ()
    """The labels of the caller's own request, since the subrequest carries some of its data."""


class Subrequest(NamedTuple):
    """A request that Sidegate makes for a caller. It passes the whole pipeline, as the caller's own would."""

    principal: Principal
    method: str
    raw_path: str
    body: bytes = b""
    headers: CIMultiDictProxy[str] = _NO_HEADERS
    upstream: Upstream | None = None
    """The upstream that the subrequest is addressed to, if its path has no prefix that says so."""
    wants_all_rows: bool = False
    """Whether a tool's result must not be paged, because nothing would ask for the next page."""
    proposed_by: str = ""
    """The id of the model call that asked for a delegation, which joins the two in one trace."""


class Child(NamedTuple):
    """A part of a caller's request that passes the pipeline by itself, such as one response on a socket."""

    parent_id: str
    ingress: Ingress
    api: tuple[WireFormat, PathParams]
    body: bytes
    is_nested: bool
    """Whether the parent holds a place in the agent's bulkhead meanwhile, so that this takes none."""


class Inbound(NamedTuple):
    """The head of a request. Its body is read later, once the agent is known."""

    id: str
    started: float
    """The time of arrival, on the monotonic clock."""
    method: str
    raw_path: str
    headers: CIMultiDictProxy[str]
    listener: Listener
    subrequest: Subrequest | None = None
    is_deferred: bool = False
    """Whether the request is an approved call that is sent after its caller has stopped waiting."""
    child: Child | None = None

    @property
    def parent_id(self) -> str | None:
        """The id of the request that this one is a child or a subrequest of."""
        if self.child:
            return self.child.parent_id
        return self.subrequest.principal.request_id if self.subrequest else None

    @classmethod
    def from_http(cls, request: web.BaseRequest, listener: Listener) -> Inbound:
        return cls(_new_id(), time.monotonic(), request.method, request.raw_path, request.headers, listener)

    @classmethod
    def from_subrequest(cls, given: Subrequest) -> Inbound:
        listener = Listener(upstream=given.upstream.name if given.upstream else None)
        return cls(_new_id(), time.monotonic(), given.method, given.raw_path, given.headers, listener, given)

    @classmethod
    def of_child(
        cls, child: Child, method: str, raw_path: str, headers: CIMultiDictProxy[str], listener: Listener
    ) -> Inbound:
        return cls(_new_id(), time.monotonic(), method, raw_path, headers, listener, child=child)

    @classmethod
    def deferred(cls) -> Inbound:
        return cls(_new_id(), time.monotonic(), "POST", "", _NO_HEADERS, Listener(), is_deferred=True)


def _new_id() -> str:
    return f"req_{random.getrandbits(96):024x}"
