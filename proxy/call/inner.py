"""Calls that Sidegate makes of itself, and the requests that cause them."""

from dataclasses import dataclass
from typing import NamedTuple

from multidict import CIMultiDict, CIMultiDictProxy

from adapters.json_text import JsonObject
from proxy.identity.caller import ClientContext
from proxy.runtime import Upstream


@dataclass(slots=True)
class Tab:
    """What several calls to models have used."""

    input: int = 0
    output: int = 0
    cost: int | None = 0
    """None once a model had no price."""


class Principal(NamedTuple):
    """Whom Sidegate acts for, when it is a client of its own pipeline."""

    agent: str
    user: str | None
    claims: JsonObject | None
    """Those of a verified user."""
    stated: ClientContext
    tab: Tab
    request_id: str | None = None
    """Of the caller's own request."""
    traceparent: str = ""
    turn_id: str | None = None
    has_seat: bool = False
    """Its own request keeps one meanwhile, and must not wait for a second."""


class Inner(NamedTuple):
    """A request that Sidegate makes of itself. It stands where one from the wire would."""

    principal: Principal
    method: str
    raw_path: str
    body: bytes = b""
    headers: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())
    door: Upstream | None = None
    """For a model."""
    wants_all_rows: bool = False
    """Its result is not paged, since nothing would ask for the next page."""


@dataclass(slots=True)
class RunRequest:
    """What only a request to the runner has."""

    verb: str
    turn_id: str | None
    body: JsonObject
    status: str | None = None
    """The run's, when it was answered."""
