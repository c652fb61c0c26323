"""The admin routes that set, list and lift suspensions, and the gauge of those in force."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric

from proxy.admin_support.api import GenerationView
from proxy.admin_support.gauges import gauge
from proxy.admin_support.routes import Role, Route, TenantScope, lazy
from proxy.features.suspensions.feature import SuspensionFeature
from proxy.features.suspensions.suspension import Target

_IN = "proxy.features.suspensions.admin.handlers:"
_OWN = TenantScope.OWN
ROUTES = (
    Route("GET", "/api/suspensions", "suspensions", Role.ADMIN_OR_AUDITOR, _OWN, lazy(_IN + "list_all")),
    Route("POST", "/api/suspensions", "suspend", Role.ADMIN, _OWN, lazy(_IN + "suspend")),
    Route("DELETE", "/api/suspensions/([^/]+)", "lift", Role.ADMIN, _OWN, lazy(_IN + "lift")),
)


def gauges(generation: GenerationView) -> Iterator[Metric]:
    """Yields the number of suspensions in force. No label names a user, a session or a tenant."""
    counts = Counter({(kind, ""): 0 for kind in Target._fields})
    for each in generation.feature(SuspensionFeature).suspensions.in_force():
        target = each.target
        is_named = target.kind in ("agent", "tool", "model") and target.tenant is None
        counts[target.kind, target.given[target.kind] if is_named else ""] += 1
    yield gauge("suspensions", "In force, by their narrowest member.", ["kind", "name"], counts)
