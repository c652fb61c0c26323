"""The price of a model: the one that the configuration gives it, else the list's."""

import asyncio

from proxy.config.schema import Config
from proxy.pricing import source
from proxy.pricing.price_list import PriceList
from proxy.pricing.tariffs import Tariff


class SharedList:
    """One for the process, loaded beside the loop."""

    _loading: "asyncio.Future[PriceList] | None" = None

    def loading(self) -> "asyncio.Future[PriceList]":
        if self._loading is None:
            self._loading = asyncio.get_running_loop().run_in_executor(None, source.load)
        return self._loading


class PriceBook:
    def __init__(self, config: Config, shared: SharedList) -> None:
        self._typed = {name: Tariff.of(each.price) for name, each in config.models.items() if each.price}
        has_providers = any(each.is_provider for each in config.upstreams.values())
        self._shared = shared if config.spend.list_prices and has_providers else None
        self._urls = {name: each.url for name, each in config.upstreams.items()}
        self._listed = PriceList()
        self.is_loaded = self._shared is None

    def prepare(self) -> None:
        """So that the first call need not wait for the list."""
        if self._shared:
            self._shared.loading()

    async def load(self) -> None:
        if self._shared and not self.is_loaded:
            self._listed, self.is_loaded = await asyncio.shield(self._shared.loading()), True

    def tariff(self, name: str, upstream: str, model_id: str, now: float) -> Tariff | None:
        return self._typed.get(name) or self._listed.tariff(self._urls[upstream], model_id, now)
