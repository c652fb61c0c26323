"""The price of a model: the one that the configuration gives it, else the list's."""

import asyncio
from functools import lru_cache

from proxy.config.schema import Config
from proxy.features.quotas.pricing import source, token_bounds
from proxy.features.quotas.pricing.price_list import PriceList
from proxy.features.quotas.pricing.prices import ModelPrice

_MAX_REMEMBERED = 1024


class SharedList:
    """One for the process, loaded beside the loop."""

    _loading: "asyncio.Future[PriceList] | None" = None

    def loading(self) -> "asyncio.Future[PriceList]":
        if self._loading is None:
            self._loading = asyncio.get_running_loop().run_in_executor(None, source.load)
        return self._loading


class PriceCatalog:
    def __init__(self, config: Config, shared: SharedList) -> None:
        self._typed = {name: ModelPrice.of(each.price) for name, each in config.models.items() if each.price}
        has_providers = any(each.is_provider for each in config.upstreams.values())
        self._shared = shared if config.spend.list_prices and has_providers else None
        self._urls = {name: each.url for name, each in config.upstreams.items()}
        self._listed = PriceList()
        self.is_loaded = self._shared is None
        self._published_output = lru_cache(_MAX_REMEMBERED)(token_bounds.output_bound)
        self._longer_answers: dict[tuple[str, str], int] = {}

    def prepare(self) -> None:
        """So that the first call need not wait for the list."""
        if self._shared:
            self._shared.loading()

    async def load(self) -> None:
        if self._shared and not self.is_loaded:
            self._listed, self.is_loaded = await asyncio.shield(self._shared.loading()), True

    def tariff(self, name: str, upstream: str, model_id: str, now: float) -> ModelPrice | None:
        return self._typed.get(name) or self._listed.tariff(self._urls[upstream], model_id, now)

    def input_bound(self, upstream: str, model_id: str) -> int:
        """Returns the most tokens that the model reads at once."""
        listed = self._listed.context_window(self._urls[upstream], model_id)
        return listed or token_bounds.LARGEST_COMMON_CONTEXT

    def output_bound(self, upstream: str, model_id: str) -> int:
        """Returns the most tokens in one answer of the model."""
        return self._longer_answers.get((upstream, model_id)) or self._published_output(
            model_id, self._listed.context_window(self._urls[upstream], model_id)
        )

    def note_output(self, upstream: str, model_id: str, tokens: int) -> None:
        """Raises the model's output bound if this answer has shown it to be too low."""
        if tokens > self.output_bound(upstream, model_id) and len(self._longer_answers) < _MAX_REMEMBERED:
            self._longer_answers[upstream, model_id] = tokens
