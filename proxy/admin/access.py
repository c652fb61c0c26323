"""Who may read the log through the API, and the record of each attempt."""

import time

from adapters.json_text import JsonObject
from proxy.admin.api import Operator
from proxy.refusals import Refusal
from proxy.runtime import Runtime

WATCH_RECORDED_EVERY = 900.0
_MAX_WATCHERS = 1024


def is_reader(runtime: Runtime, operator: Operator) -> bool:
    return operator.user is None or not set(runtime.config.audit.readers).isdisjoint(operator.user.roles)


def may_watch(runtime: Runtime, operator: Operator) -> bool:
    """Totals name no user and quote no call, so an admin may see them too."""
    return operator.is_admin or is_reader(runtime, operator)


def require_watcher(runtime: Runtime, operator: Operator) -> None:
    if not may_watch(runtime, operator):
        raise _not_a_reader()


def _not_a_reader() -> Refusal:
    return Refusal.denied("user", "NOT_AN_AUDITOR", "This needs one of the roles in `audit.readers`.")


def admit(
    runtime: Runtime, operator: Operator, read: str, query: JsonObject, *, is_for_all_tenants: bool = False
) -> None:
    """Returns once the read is allowed and on record."""
    refusal = _if_tenant_is_masked(runtime, operator) if is_reader(runtime, operator) else _not_a_reader()
    asks_for_others = is_for_all_tenants or query.get("tenant") not in (None, operator.tenant)
    if not refusal and operator.tenant and asks_for_others:
        refusal = Refusal.denied("user", "ANOTHER_TENANT", "This token reads only its own tenant's calls.")
    _note(runtime, operator, read, query, refusal)
    if refusal:
        raise refusal


class Watchers:
    """The charts ask every few seconds, so one record stands for a period of watching."""

    def __init__(self) -> None:
        self._recorded_at: dict[tuple[object, ...], float] = {}

    def admit(self, runtime: Runtime, operator: Operator, query: JsonObject) -> None:
        refusal = _if_tenant_is_masked(runtime, operator) if may_watch(runtime, operator) else _not_a_reader()
        key, now = (operator.user is None, operator.name, operator.tenant, not refusal), time.monotonic()
        if key not in self._recorded_at or now - self._recorded_at[key] >= WATCH_RECORDED_EVERY:
            _note(runtime, operator, "traffic", query, refusal)
            if len(self._recorded_at) >= _MAX_WATCHERS:
                self._recorded_at.clear()
            self._recorded_at[key] = now
        _require_log(runtime)
        if refusal:
            raise refusal


def _if_tenant_is_masked(runtime: Runtime, operator: Operator) -> Refusal | None:
    tenant = operator.tenant
    if not tenant or (runtime.recorded_name(tenant) == tenant and "*" not in tenant):
        return None
    message = "The log masks this token's tenant, so its records cannot be told from another tenant's."
    return Refusal.denied("user", "TENANT_MASKED", message)


def _note(
    runtime: Runtime, operator: Operator, read: str, query: JsonObject, refusal: Refusal | None
) -> None:
    _require_log(runtime)
    facts = {"event": "access", "read": read, "outcome": "refused" if refusal else "ok"}
    if refusal:
        facts["code"] = refusal.reasons[0]["code"]
    named = {key: runtime.recorded_name(query[key]) for key in ("user", "tenant") if key in query}
    runtime.note(
        facts, {"by": operator.name, "tenant": runtime.recorded_name(operator.tenant), "query": query | named}
    )
    _require_log(runtime)


def _require_log(runtime: Runtime) -> None:
    if not runtime.audit.healthy:
        raise Refusal("AUDIT_UNAVAILABLE", "The audit log cannot be written, so it cannot be read here.")
