"""Prometheus metrics. Every label value comes from configuration or from a fixed list."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from adapters.formats.contract import Usage
from proxy.limits.breaker import Breaker

OTHER = "other"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self, breakers: Callable[[], Mapping[str, Breaker]]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_BreakerStates(breakers))

        # `labels()` costs more than the increment, so its results are kept.
        def counter(name: str, text: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(name, text, labels, namespace="sidegate", registry=registry).labels)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, namespace="sidegate", registry=registry)

        self.requests = counter(
            "requests", "Calls, by how they ended.", "agent", "upstream", "kind", "outcome"
        )
        self.refusals = counter(
            "refusals", "Errors that Sidegate answered with.", "agent", "upstream", "code"
        )
        self.tools_withheld = counter("tools_withheld", "Tools hidden and calls removed.", "agent", "stage")
        self.redactions = counter("redactions", "Values masked in answers.", "agent", "kind")
        self.reloads = counter("reloads", "Changes of configuration or policy.", "result")
        self._tokens = counter("tokens", "Tokens used, reported or estimated.", "agent", "upstream", "type")
        self.duration = cache(
            Histogram(
                "sidegate_request_duration_seconds",
                "From a call's arrival to its end.",
                ("upstream",),
                buckets=_SECONDS,
                registry=registry,
            ).labels
        )
        self.calls_in_flight = gauge("calls_in_flight", "Calls that have begun and not ended.")
        self.config_valid = gauge("config_valid", "0 while a bad change is being ignored.")
        self.audit_writable = gauge("audit_writable", "0 while the audit log cannot be written.")
        self.config_valid.set(1)
        for result in ("ok", "failed"):
            self.reloads(result)

    def count_tokens(self, agent: str, upstream: str, usage: Usage) -> None:
        self._tokens(agent, upstream, "input").inc(usage.input)
        self._tokens(agent, upstream, "output").inc(usage.output)


class _BreakerStates(Collector):
    def __init__(self, breakers: Callable[[], Mapping[str, Breaker]]) -> None:
        self._breakers = breakers

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(
            "sidegate_breaker_state", "0 closed, 1 half-open, 2 open.", labels=["upstream"]
        )
        for name, breaker in self._breakers().items():
            family.add_metric([name], ("closed", "half-open", "open").index(breaker.state))
        yield family
