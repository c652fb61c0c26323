"""The helpers of every admin handler, for the process, the operator, the body and the response."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from aiohttp import web

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.audit.writer import AuditWriter
from proxy.config.schema import Config
from proxy.core.context import BuildContext
from proxy.core.plan import Plan
from proxy.errors import ProxyError
from proxy.http import downstream
from proxy.identity.caller import User
from proxy.policy.compiler import Files
from proxy.policy.decision import Engine
from proxy.storage.base import Storage
from proxy.tools.catalog import Catalog

if TYPE_CHECKING:
    from proxy.identity.tokens import TokenVerifier

F = TypeVar("F")

MAX_BODY_BYTES = 256 * 1024
TOKEN_HOLDER = "admin.token"


class GenerationView(Protocol):
    """The parts of the `Generation` in force that routes and gauges use. That class lies above features."""

    config: Config
    context: BuildContext
    plan: Plan
    storage: Storage
    audit: AuditWriter
    catalog: Catalog
    engine: Engine
    policy_files: Files
    admin_verifier: "TokenVerifier | None"

    def feature(self, kind: Callable[..., F]) -> F:
        """Returns the feature of this class, which must be one that is always on."""

    def optional_feature(self, kind: Callable[..., F]) -> F | None:
        """Returns the feature of this class, or None if the configuration leaves it off."""


class Process(Protocol):
    """The running sidecar, as the admin API sees it."""

    is_config_valid: bool
    is_leaving: bool
    changing: asyncio.Lock
    """The lock that is held while the configuration in force is being replaced."""

    @property
    def generation(self) -> GenerationView: ...

    @property
    def calls_in_flight(self) -> int: ...

    @property
    def audit_lag(self) -> dict[str, int]: ...

    @property
    def file_config(self) -> Config: ...

    async def follow_registry(self, *, is_changed: bool = False) -> None: ...


class Operator(NamedTuple):
    """The person or program behind a request to the admin API."""

    user: User | None
    """The verified user, or None for whoever holds the admin token."""

    @property
    def name(self) -> str:
        return (self.user.id or "") if self.user else TOKEN_HOLDER

    @property
    def tenant(self) -> str | None:
        return self.user.tenant if self.user else None

    @property
    def is_admin(self) -> bool:
        return self.user is None or self.user.level == "admin"


async def body_of(request: web.BaseRequest) -> JsonObject:
    """Returns the request's JSON object, which is empty if there is no body."""
    body = await downstream.read_body(request, MAX_BODY_BYTES)
    return json_text.parse_object(body) if body.strip() else {}


def require_audit(generation: GenerationView) -> None:
    """Raises AUDIT_UNAVAILABLE if the audit log cannot be written, so that no change goes unrecorded."""
    if not generation.audit.log.healthy:
        raise ProxyError("AUDIT_UNAVAILABLE", "The audit log cannot be written, so nothing is changed.")


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    """Returns a JSON response that is never cached. A body of bytes is JSON that is already encoded."""
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **(headers or {})}
    written = body if isinstance(body, bytes) else json_text.dump(body)
    return web.Response(status=status, headers=headers, body=written, content_type="application/json")
