"""The admin routes that list and decide approvals, and the gauge of those that are pending."""

from prometheus_client.core import Metric

from proxy.admin_support.api import GenerationView
from proxy.admin_support.gauges import gauge
from proxy.admin_support.routes import Role, Route, TenantScope
from proxy.features.approvals.admin import handlers
from proxy.features.approvals.store.base import Ledger

# Anyone who has signed in may ask. The handlers decide which approvals each may see and decide.
_WHO = Role.ANYONE, TenantScope.OWN
ROUTES = (
    Route("GET", "/api/approvals", "approvals", *_WHO, handlers.list_all),
    Route("GET", "/api/approvals/([^/]+)", "approval", *_WHO, handlers.show),
    Route("POST", "/api/approvals/([^/]+)/(approve|reject)", "decide", *_WHO, handlers.decide),
    Route("GET", "/api/inbox", "inbox", *_WHO, handlers.list_inbox),
)


async def store_gauges(generation: GenerationView) -> list[Metric]:
    pending = {(generation.storage.name,): await generation.storage.get(Ledger).count_pending()}
    return [gauge("approvals_pending", "Waiting for a person.", ["store"], pending)]
