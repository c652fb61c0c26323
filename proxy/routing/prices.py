"""What a call cost."""

from adapters.formats.contract import Usage
from proxy.config.schema import Price


def cost(usage: Usage, price: Price) -> str:
    """Exact, and so a string. Each token has one price; one that is not given is that of input."""
    fresh = max(0, usage.input - usage.cached - usage.cache_write)
    parts = [
        (fresh, price.input),
        (usage.output, price.output),
        (usage.cached, price.cached),
        (usage.cache_write, price.cache_write),
    ]
    total = sum(
        (count * (price.input if each is None else each) for count, each in parts), start=0 * price.input
    )
    return f"{total.scaleb(-6).normalize():f}"
