"""Token buckets on requests. A call takes from all of its buckets, or from none."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence

from proxy.config.schema import Limit
from proxy.refusals import Refusal

MAX_BUCKETS = 100_000
"""For each limit. Past it, the bucket that was used longest ago is forgotten."""

_Table = OrderedDict[Hashable, tuple[float, float]]
"""For each key: the tokens in use, and when that was."""


class RateLimits:
    def __init__(self, limits: Sequence[Limit], previous: "RateLimits | None" = None) -> None:
        """A limit with the dimensions and period of one in `previous` goes on with its counters."""
        inherited = list(previous._rules) if previous else []
        self._rules: list[tuple[Limit, _Table]] = []
        for limit in limits:
            twins = [position for position, (old, _) in enumerate(inherited) if _shape(old) == _shape(limit)]
            self._rules.append((limit, inherited.pop(twins[0])[1] if twins else OrderedDict()))

    def take(self, subject: Mapping[str, Hashable], now: float, *, only: str | None = None) -> None:
        """`subject` has the call's value for each dimension. With `only`, limits without it are spared."""
        takes, wait, tightest = [], 0.0, None
        for limit, table in self._rules:
            if only and only not in limit.per:
                continue
            try:
                key = frozenset([(dimension, subject[dimension]) for dimension in limit.per])
            except KeyError:
                continue
            capacity = limit.burst or limit.requests.amount
            per_second = limit.requests.amount / limit.requests.seconds
            used, then = table.get(key, (0.0, now))
            used = max(0.0, min(used, capacity) - (now - then) * per_second) + 1
            if (shortfall := (used - capacity) / per_second) > wait + 1e-9:
                wait, tightest = shortfall, limit
                table.move_to_end(key)  # Being refused must not be the way to a fresh bucket.
            takes.append((table, key, used))
        if tightest:
            per = f" per {', '.join(tightest.per)}" if tightest.per else ""
            message = f"The limit of {tightest.requests.text} requests{per} is used up."
            raise Refusal("RATE_LIMITED", message, retry_after=wait)
        for table, key, used in takes:
            table[key] = used, now
            table.move_to_end(key)
            if len(table) > MAX_BUCKETS:
                table.popitem(last=False)


def _shape(limit: Limit) -> Hashable:
    return frozenset(limit.per), limit.requests.seconds
