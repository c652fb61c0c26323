"""The type of an admin route, with who may use it and what a tenant's token gets from it."""

import pkgutil
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from aiohttp import web

from adapters.json_text import JsonObject


class Role(Enum):
    """The operators who may use a route."""

    ANYONE = auto()
    """Any operator who has signed in."""
    ADMIN = auto()
    AUDITOR = auto()
    ADMIN_OR_AUDITOR = auto()


class TenantScope(Enum):
    """The way in which a route treats a token that names a tenant."""

    SHARED = auto()
    """The route shows only configuration that every tenant shares."""
    OWN = auto()
    """The route's handler keeps to `Access.tenant`, and to what `Access.covers`."""
    OWN_RECORDS = auto()
    """The same as OWN, for the audit log, which may hold a tenant's name only as a mask."""
    ALL_TENANTS = auto()
    """The route's data cannot be divided by tenant, so such a token is refused."""


class Recorded(Enum):
    """Which requests get an `access` record. A request that reaches for another tenant always does."""

    NEVER = auto()
    ALWAYS = auto()
    PERIODICALLY = auto()
    """One record stands for a period of watching, because the charts ask every few seconds."""


class WorkerMerge(NamedTuple):
    """The way to merge the workers' responses for a route with per-process state. Each gets the request."""

    combine: Callable[[dict[int, JsonObject]], JsonObject]
    """Makes one response body from the body of each worker, by the worker's number."""
    action: str = "make the change"
    """Completes "Worker 2 did not ...", the error for a POST that one worker missed."""


@dataclass(frozen=True)
class Route:
    """One route of the admin API. It cannot be made without a role and a tenant scope."""

    method: str
    path: str
    """A regular expression for the path, whose groups are the handler's last arguments."""
    name: str
    """The route's name, which its `access` records give as `read`."""
    role: Role
    scope: TenantScope
    handler: Callable[..., Awaitable[web.Response]]
    """An async function of the `Process`, the `Access` and the request, and then the path's groups."""
    recorded: Recorded = Recorded.NEVER
    across_workers: WorkerMerge | None = None

    def arguments_in(self, request: web.BaseRequest) -> tuple[str, ...] | None:
        """Returns the groups of the request's path, or None if the request is for another route."""
        match = re.fullmatch(self.path, request.path) if request.method == self.method else None
        return match.groups() if match else None


def lazy(function: str) -> Callable[..., Awaitable[web.Response]]:
    """Returns a handler that imports `package.module:name` at its first request, and costs nothing before."""

    async def handle(*arguments: Any) -> web.Response:
        response: web.Response = await pkgutil.resolve_name(function)(*arguments)
        return response

    return handle
