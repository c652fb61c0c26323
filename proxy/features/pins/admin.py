"""The admin route that shows the definitions which the sidecar has seen, and the gauge of unaccepted ones."""

from collections.abc import Iterator

from aiohttp import web
from prometheus_client.core import Metric

from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import GenerationView, Process
from proxy.admin_support.gauges import gauge
from proxy.admin_support.routes import Recorded, Role, Route, TenantScope
from proxy.features.pins.feature import PinsFeature


async def show(process: Process, access: Access, request: web.BaseRequest) -> web.Response:
    feature = process.generation.optional_feature(PinsFeature)
    return api.json_response({"upstreams": await feature.served() if feature else {}})


# A server may show each tenant's users their own definitions.
ROUTES = (
    Route(
        "GET", "/api/definitions", "definitions", Role.ADMIN, TenantScope.ALL_TENANTS, show, Recorded.ALWAYS
    ),
)


def gauges(generation: GenerationView) -> Iterator[Metric]:
    feature = generation.optional_feature(PinsFeature)
    found, upstreams = feature.unaccepted() if feature else {}, generation.config.upstreams
    counts = {(name,): found.get(name, 0) for name, each in upstreams.items() if each.kind == "mcp"}
    yield gauge("unaccepted_definitions", "MCP tools that differ from their pins.", ["upstream"], counts)
