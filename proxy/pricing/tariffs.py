"""What a call cost, and the most that it can."""

from dataclasses import dataclass
from decimal import Decimal

from adapters.formats.contract import Usage
from proxy.config.schema import Price
from proxy.limits import money


@dataclass(frozen=True, slots=True)
class Rates:
    """Money for one token."""

    input: int
    output: int
    cached: int
    cache_write: int
    cache_write_1h: int
    above: int = -1
    """They hold for a prompt of more tokens than this."""

    @classmethod
    def of(cls, prices: list[Decimal | None], above: int = -1) -> "Rates":
        """From prices for a million. A price for the cache that is not given is that of input."""
        fresh, output, cached, written, kept = (
            None if each is None else money.of(each, 10**6) for each in prices
        )
        fresh = fresh or 0
        cached, written = (fresh if each is None else each for each in (cached, written))
        return cls(fresh, output or 0, cached, written, written if kept is None else kept, above)


class Tariff:
    def __init__(self, tiers: list[Rates]) -> None:
        """The dearest tier first. The last holds for any prompt."""
        self._tiers = tiers
        self._only = tiers[0] if len(tiers) == 1 else None
        self.is_dearer_for_1h = any(each.cache_write_1h > max(each.input, each.cache_write) for each in tiers)

    @classmethod
    def of(cls, price: Price) -> "Tariff":
        return cls(
            [Rates.of([price.input, price.output, price.cached, price.cache_write, price.cache_write_1h])]
        )

    def cost(self, usage: Usage) -> int:
        """Each token has one price."""
        rates = self._only or self._rates(usage.input)
        fresh = max(0, usage.input - usage.cached - usage.cache_write)
        cache = usage.cached * rates.cached + usage.cache_write * rates.cache_write
        cache += usage.cache_write_1h * (rates.cache_write_1h - rates.cache_write)
        return fresh * rates.input + cache + usage.output * rates.output

    def most(self, input_tokens: int, output_tokens: int, *, may_cache_for_1h: bool = False) -> int:
        rates = self._only or self._rates(input_tokens)
        dearest = max(rates.input, rates.cached, rates.cache_write, rates.cache_write_1h * may_cache_for_1h)
        return input_tokens * dearest + output_tokens * rates.output

    def _rates(self, input_tokens: int) -> Rates:
        return next(each for each in self._tiers if input_tokens > each.above)
