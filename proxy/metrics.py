"""Prometheus metrics. Every label value comes from configuration or from a fixed list.

A call only adds to plain tables. The library's objects take a lock for each addition, so they
are made when somebody scrapes.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

OTHER = "other"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)

Counts = defaultdict[tuple[str, ...], int]
"""By label values."""


class Metrics:
    def __init__(self) -> None:
        self._counters: list[tuple[str, str, tuple[str, ...], Counts]] = []
        self.requests = self._counter("requests", "Calls, by ending.", "agent", "upstream", "kind", "outcome")
        self.refusals = self._counter("refusals", "Sidegate's own errors.", "agent", "upstream", "code")
        self.tokens = self._counter("tokens", "Tokens, reported or estimated.", "agent", "upstream", "type")
        self.tools_withheld = self._counter("tools_withheld", "Hidden, or a call removed.", "agent", "stage")
        self.redactions = self._counter("redactions", "Values masked in answers.", "agent", "kind")
        self.values = self._counter(
            "sensitive_values", "By what was done.", "agent", "direction", "kind", "action"
        )
        self.flags = self._counter("flagged_calls", "Calls with a flag of taint.", "agent", "flag")
        self.failed_attempts = self._counter(
            "failed_attempts", "Of calls with fallbacks.", "agent", "upstream"
        )
        self.approvals = self._counter("approvals", "Calls held, and what became of them.", "step")
        self.duplicates = self._counter("duplicate_calls", "Writes repeated without a key.", "agent", "tool")
        self.downgrades = self._counter("downgrades", "Calls served by a budget's cheaper model.", "agent")
        self.runaways = self._counter("runaways", "Sessions stopped for a person.", "agent", "guard")
        self.observed = self._counter("observed_calls", "Calls that observe mode let pass.", "agent", "would")
        self.shadowed = self._counter(
            "shadow_calls", "By what the candidate would change.", "agent", "change"
        )
        self.reloads = self._counter("reloads", "Changes of configuration or policy.", "result")
        self.reloads.update({("ok",): 0, ("failed",): 0})
        self.audit_lag: Callable[[], Mapping[str, int]] = dict
        self._durations: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_SECONDS) + 1))
        self._duration_sums: dict[str, float] = defaultdict(float)

    def _counter(self, name: str, text: str, *labels: str) -> Counts:
        counts: Counts = defaultdict(int)
        self._counters.append((f"sidegate_{name}", text, labels, counts))
        return counts

    def observe_duration(self, upstream: str, seconds: float) -> None:
        self._durations[upstream][bisect_left(_SECONDS, seconds)] += 1
        self._duration_sums[upstream] += seconds

    def collect(self) -> Iterator[Metric]:
        for name, text, labels, counts in self._counters:
            counter = CounterMetricFamily(name, text, labels=labels)
            for values, count in counts.items():
                counter.add_metric(values, count)
            yield counter
        durations = HistogramMetricFamily(
            "sidegate_request_duration_seconds", "From a call's arrival to its end.", labels=["upstream"]
        )
        for upstream, buckets in self._durations.items():
            bounded = zip([*map(str, _SECONDS), "+Inf"], accumulate(buckets), strict=True)
            durations.add_metric([upstream], list(bounded), self._duration_sums[upstream])
        yield durations
        lag = GaugeMetricFamily("sidegate_audit_lag_records", "Not yet at the sink.", labels=["sink"])
        for sink, records in self.audit_lag().items():
            lag.add_metric([sink], records)
        yield lag
