"""The gauges of each agent's bulkhead."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from proxy.admin_support.api import GenerationView
from proxy.admin_support.gauges import gauge
from proxy.features.bulkheads.feature import BulkheadFeature


def gauges(generation: GenerationView) -> Iterator[Metric]:
    lanes = [generation.feature(BulkheadFeature).bulkheads.lanes[name] for name in generation.config.agents]
    active = {(each.agent,): each.active for each in lanes}
    yield gauge("bulkhead_active", "Calls at work.", ["agent"], active)
    waiting = {(each.agent,): len(each.waiting) for each in lanes}
    yield gauge("queue_depth", "Calls that wait.", ["agent"], waiting)
