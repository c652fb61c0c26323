"""Computes the figures of the console's charts: calls, refusals, latency and tokens, by time and agent."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path

import orjson

from adapters.json_text import JsonObject
from proxy.admin.reading.tail import Tail
from proxy.audit import times
from proxy.audit.log import terms

WINDOWS = {"15m": (15, 60), "1h": (60, 60), "6h": (300, 72), "24h": (1200, 72)}
"""The seconds in a step and the number of steps, for each window that the charts offer."""
MAX_AGENTS = 100
OTHER = "(other)"
_MAX_VIEWS = 8
_MAX_REASONS = 50
_COMMONEST = 6
_LATENCY_STEP = math.log(1.1)
_COUNTS = ("calls", "refused", "held", "failed", "observed", "input_tokens", "output_tokens")


class _Counts:
    """The counts and the latency histogram of a set of calls."""

    def __init__(self) -> None:
        self.counts: defaultdict[str, float] = defaultdict(float)
        self.reasons: defaultdict[str, float] = defaultdict(float)
        self.latencies: defaultdict[int, float] = defaultdict(float)

    def add(self, record: JsonObject, weight: float) -> None:
        outcome, usage = record["outcome"], record.get("usage") or {}
        self.counts["calls"] += weight
        self.counts["input_tokens"] += weight * usage.get("input", 0)
        self.counts["output_tokens"] += weight * usage.get("output", 0)
        if any(map(terms.would_be_stopped, record.get("observed", ()))):
            self.counts["observed"] += weight
        if record.get("code") == terms.PENDING:
            self.counts["held"] += weight
            return
        if outcome == "refused":
            self.counts["refused"] += weight
            reason = str(terms.first_reason(record)["code"])
            has_room = reason in self.reasons or len(self.reasons) < _MAX_REASONS
            self.reasons[reason if has_room else OTHER] += weight
            return  # A refused call was never sent, so its short time would skew the latencies.
        if outcome not in ("ok", "abandoned"):
            self.counts["failed"] += weight
        self.latencies[round(math.log(max(0.1, record["duration_ms"])) / _LATENCY_STEP)] += weight

    @classmethod
    def of_all(cls, parts: Iterable["_Counts"]) -> "_Counts":
        total = cls()
        for each in parts:
            for name, count in each.counts.items():
                total.counts[name] += count
            for name, count in each.reasons.items():
                total.reasons[name] += count
            for size, count in each.latencies.items():
                total.latencies[size] += count
        return total

    def figures(self) -> JsonObject:
        counts = {name: round(self.counts[name]) for name in _COUNTS}
        return counts | {"p50_ms": self._percentile(0.5), "p95_ms": self._percentile(0.95)}

    def _percentile(self, share: float) -> float | None:
        wanted = share * sum(self.latencies.values())
        for size, count in sorted(self.latencies.items()):
            if (wanted := wanted - count) <= 0:
                return round(math.exp(size * _LATENCY_STEP), 1)
        return None


class _View:
    """The counts of one window, for every tenant or for one, which each request brings up to date."""

    def __init__(self, folder: Path, window: str, tenant: str | None) -> None:
        self._step, self._length = WINDOWS[window]
        self._tenant = tenant
        self._tail = Tail(folder)
        self._agents: dict[str, dict[int, _Counts]] = {}
        self._last_sampled_step = 0

    def totals(self, agent: str | None) -> JsonObject:
        last = int(time.time() // self._step)
        steps = range(last - self._length + 1, last + 1)
        self._catch_up(steps[0])
        chosen = [each for name, each in self._agents.items() if agent in (None, name)]
        by_step = [_Counts.of_all(each[step] for each in chosen if step in each) for step in steps]
        total = _Counts.of_all(by_step)
        commonest = sorted(total.reasons.items(), key=lambda each: (-each[1], each[0]))[:_COMMONEST]
        return {
            "step_seconds": self._step,
            "is_sampled": self._last_sampled_step >= steps[0],
            "is_partial": self._tail.misses_compressed,
            "total": total.figures(),
            "steps": [
                {"time": times.of_epoch(step * self._step)} | each.figures()
                for step, each in zip(steps, by_step, strict=True)
            ],
            "agents": [
                {
                    "agent": name or None,
                    "calls_by_step": [round(each[s].counts["calls"]) if s in each else 0 for s in steps],
                }
                | _Counts.of_all(each.values()).figures()
                for name, each in sorted(self._agents.items())
            ],
            "refusals": [{"code": code, "calls": round(count)} for code, count in commonest],
        }

    def _catch_up(self, first: int) -> None:
        for name, by_step in list(self._agents.items()):
            self._agents[name] = {step: each for step, each in by_step.items() if step >= first}
            if not self._agents[name]:
                del self._agents[name]
        for line, weight in self._tail.lines(times.of_epoch(first * self._step), first * self._step):
            if b'"event":"call"' in line:
                with suppress(ValueError, TypeError, LookupError, AttributeError):  # `verify` reports damage.
                    self._add(orjson.loads(line), weight, first)

    def _add(self, record: JsonObject, weight: float, first: int) -> None:
        step = int(datetime.fromisoformat(record["time"]).timestamp() // self._step)
        if record["event"] != "call" or step < first:
            return
        if weight > 1:
            self._last_sampled_step = max(step, self._last_sampled_step)
        if self._tenant in (None, record.get("tenant")):
            name = str(record.get("agent") or "")
            by_step = self._agents.setdefault(
                name if name in self._agents or len(self._agents) < MAX_AGENTS else OTHER, {}
            )
            if step not in by_step:
                by_step[step] = _Counts()
            by_step[step].add(record, weight)


_view = lru_cache(_MAX_VIEWS)(_View)


def totals(folder: Path, window: str, tenant: str | None, agent: str | None) -> JsonObject:
    """Returns the body of `GET /api/traffic`."""
    return _view(folder, window, tenant).totals(agent)
