"""The one access check of the admin API. It checks role and tenant, and records reads and refusals."""

import asyncio
from functools import cached_property

from aiohttp import web
from cachetools import TTLCache

from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.admin_support.api import GenerationView, Operator, Process
from proxy.admin_support.hidden import HiddenRecord
from proxy.admin_support.routes import Recorded, Role, Route, TenantScope
from proxy.errors import ProxyError
from proxy.identity.caller import MAX_VALUE_LENGTH

WATCH_RECORDED_EVERY = 900.0
_MAX_WATCHERS = 1024
_MAX_RECORDED_PARAMETERS = 16
_ANOTHER_TENANT = "ANOTHER_TENANT"


class Watchers(TTLCache[tuple[object, ...], bool]):
    """The operators whose polling of a `PERIODICALLY` recorded route has a recent `access` record."""

    def __init__(self) -> None:
        super().__init__(_MAX_WATCHERS, WATCH_RECORDED_EVERY)


def refusal_for(
    generation: GenerationView, operator: Operator, role: Role, scope: TenantScope
) -> ProxyError | None:
    """Returns why this operator may not use a route of this role and scope, or None if it may."""
    is_auditor = operator.user is None or not set(generation.config.audit.readers).isdisjoint(
        operator.user.roles
    )
    if role is Role.ADMIN and not operator.is_admin:
        return ProxyError.denied("user", "USER_LEVEL_TOO_LOW", "This needs a role of the level admin.")
    if not is_auditor and (role is Role.AUDITOR or (role is Role.ADMIN_OR_AUDITOR and not operator.is_admin)):
        return ProxyError.denied("user", "NOT_AN_AUDITOR", "This needs one of the roles in `audit.readers`.")
    if (tenant := operator.tenant) is None:
        return None
    if scope is TenantScope.ALL_TENANTS:
        return ProxyError.denied(
            "user", _ANOTHER_TENANT, "This concerns every tenant, and the token names one."
        )
    if scope is TenantScope.OWN_RECORDS and (
        generation.audit.recorded_name(tenant) != tenant or "*" in tenant
    ):
        message = (
            "The log masks this token's tenant, so its records cannot be untrusted from another tenant's."
        )
        return ProxyError.denied("user", "TENANT_MASKED", message)
    return None


class Access:
    """One operator's request to one route. Every handler runs through `serve`."""

    def __init__(
        self,
        process: Process,
        operator: Operator,
        route: Route,
        request: web.BaseRequest,
        watchers: Watchers,
    ) -> None:
        self.operator, self.tenant = operator, operator.tenant
        self._process, self._route, self._request, self._watchers = process, route, request, watchers
        self._is_recorded = False

    def covers(self, tenant: str | None) -> bool:
        """Returns whether this tenant's data is within reach. A tenant's token reaches no tenantless data."""
        return self.tenant in (None, tenant)

    def require(self, tenant: str | None) -> None:
        """Raises a denial unless this tenant's data is within reach."""
        if not self.covers(tenant):
            raise ProxyError.denied("user", _ANOTHER_TENANT, "This token reaches only its own tenant.")

    async def serve(self) -> web.Response:
        """Runs the route's handler if the operator may use it, and responds once the request is recorded."""
        route, generation = self._route, self._process.generation
        if route.recorded is not Recorded.NEVER:
            _require_log(generation)
        try:
            if refusal := refusal_for(generation, self.operator, route.role, route.scope):
                raise refusal
            for tenant in filter(None, self._request.query.getall("tenant", ())):
                self.require(tenant)
            response = await route.handler(self._process, self, self._request, *self._arguments)
        except Unreadable as error:
            self._record("refused", ProxyError.of_request(error).code)
            raise
        except ProxyError as error:
            code = error.reasons[0]["code"] if error.reasons else error.code
            outcome = "refused" if error.status < 500 else "failed"
            self._record(outcome, _ANOTHER_TENANT if isinstance(error, HiddenRecord) else code)
            raise
        except asyncio.CancelledError:
            self._record("abandoned")
            raise
        self.record_allowed()
        return response

    def record_allowed(self) -> None:
        """Records the request as allowed. A long search calls this itself, once nothing can refuse it."""
        self._record("ok")

    @cached_property
    def _arguments(self) -> tuple[str, ...]:
        return self._route.arguments_in(self._request) or ()

    def _record(self, outcome: str, code: str | None = None) -> None:
        if self._is_recorded or not self._is_due(code):
            return
        self._is_recorded, generation = True, self._process.generation
        trusted = {"event": "access", "read": self._route.name, "outcome": outcome}
        query = self._query()
        query |= {
            key: generation.audit.recorded_name(query[key]) for key in ("user", "tenant") if key in query
        }
        untrusted = {
            "by": self.operator.name,
            "tenant": generation.audit.recorded_name(self.tenant),
            "query": query,
        }
        generation.audit.write_event(trusted | ({"code": code} if code else {}), untrusted)
        if outcome != "abandoned":
            _require_log(generation)

    def _is_due(self, code: str | None) -> bool:
        if code == _ANOTHER_TENANT or self._route.recorded is Recorded.ALWAYS:
            return True
        if self._route.recorded is Recorded.NEVER:
            return False
        key = self.operator.user is None, self.operator.name, self.tenant, code
        if key in self._watchers:
            return False
        self._watchers[key] = True
        return True

    def _query(self) -> JsonObject:
        """Returns what was asked for, unchecked, since a refused attempt is recorded too."""
        pairs = list(self._request.query.items())[:_MAX_RECORDED_PARAMETERS]
        pairs += [("id", each) for each in self._arguments[:1]]
        return {_short(key): _short(value) for key, value in pairs if value}


def _short(text: str) -> str:
    """Returns the text for a record. What is too long is left out, since a cut value might not be masked."""
    return text if len(text) <= MAX_VALUE_LENGTH else "(too long)"


def _require_log(generation: GenerationView) -> None:
    if not generation.audit.log.healthy:
        raise ProxyError("AUDIT_UNAVAILABLE", "The audit log cannot be written, so it cannot be read here.")
