"""Prometheus metrics. Every label value comes from configuration or from a fixed list, or is bounded.

A call only adds to plain tables. The library's objects take a lock for each addition, so they
are made when somebody scrapes.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from proxy import money

OTHER = "other"
MAX_MODEL_NAMES = 64
"""Of one agent's models that the configuration does not name. Further ones are labelled by their grant."""
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)
_SHORT_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)

Counts = defaultdict[tuple[str, ...], int]
"""By label values."""


class Histogram:
    """Of seconds, by upstream."""

    def __init__(self, name: str, text: str, bounds: tuple[float, ...]) -> None:
        self._name, self._text, self._bounds = f"sidegate_{name}_seconds", text, bounds
        self._rows: dict[str, list[float]] = defaultdict(lambda: [0] * (len(bounds) + 2))
        """A count for each bound and for what is beyond them, and then the sum."""

    def observe(self, upstream: str, seconds: float) -> None:
        row = self._rows[upstream]
        row[bisect_left(self._bounds, seconds)] += 1
        row[-1] += seconds

    def family(self) -> Metric:
        family = HistogramMetricFamily(self._name, self._text, labels=["upstream"])
        for upstream, (*counts, total) in self._rows.items():
            buckets = zip([*map(str, self._bounds), "+Inf"], accumulate(counts), strict=True)
            family.add_metric([upstream], list(buckets), total)
        return family


class Metrics:
    def __init__(self) -> None:
        self._counters: list[tuple[str, str, tuple[str, ...], Counts]] = []
        self.requests = self._counter("requests", "Calls, by ending.", "agent", "upstream", "kind", "outcome")
        self.refusals = self._counter("refusals", "Sidegate's own errors.", "agent", "upstream", "code")
        self.reasons = self._counter("refusal_reasons", "The same, by the first reason.", "agent", "reason")
        self.cost = self._counter("cost", "In the currency of the prices.", "agent", "upstream", "model")
        self.model_names: defaultdict[str, set[str]] = defaultdict(set)
        self.unpriced = self._counter("unpriced_calls", "Calls whose model has no price.", "agent")
        self.fallbacks = self._counter("fallbacks", "Calls that a fallback served.", "agent")
        self.faults = self._counter("upstream_faults", "Attempts that count against a breaker.", "upstream")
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
        self.runs = self._counter("runs", "Times that a run ended or paused.", "agent", "status")
        self.observed = self._counter("observed_calls", "Calls that observe mode let pass.", "agent", "would")
        self.shadowed = self._counter(
            "shadow_calls", "By what the candidate would change.", "agent", "change"
        )
        self.reloads = self._counter("reloads", "Changes of configuration or policy.", "result")
        self.reloads.update({("ok",): 0, ("failed",): 0})
        self.approvals.update({(step,): 0 for step in ("requested", "approved", "rejected", "expired")})
        self.duration = Histogram("request_duration", "From a call's arrival to its end.", _SECONDS)
        self.upstream_duration = Histogram("upstream_duration", "Of each attempt.", _SECONDS)
        self.first_token = Histogram("time_to_first_token", "From a streamed call's arrival.", _SECONDS)
        self.overhead = Histogram("overhead", "A call's time, less its waits.", _SHORT_SECONDS)

    def expect(self, agents: Iterable[str], upstreams: Iterable[str]) -> None:
        """Prometheus sees no increase in a counter's first value, so the rare ones start at zero."""
        for upstream in upstreams:
            self.faults[(upstream,)] += 0
        for agent in agents:
            for counts in (self.downgrades, self.fallbacks, self.unpriced):
                counts[(agent,)] += 0
            for stage in ("offer", "propose"):
                self.tools_withheld[agent, stage] += 0

    def _counter(self, name: str, text: str, *labels: str) -> Counts:
        counts: Counts = defaultdict(int)
        self._counters.append((f"sidegate_{name}", text, labels, counts))
        return counts

    def collect(self) -> Iterator[Metric]:
        for name, text, labels, counts in self._counters:
            counter = CounterMetricFamily(name, text, labels=labels)
            for values, count in counts.items():
                counter.add_metric(values, count / money.ONE if counts is self.cost else count)
            yield counter
        for histogram in (self.duration, self.upstream_duration, self.first_token, self.overhead):
            yield histogram.family()
