import random
from datetime import datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers

from adapters.formats.contract import Usage
from proxy import money
from proxy.features.quotas.config import Price
from proxy.features.quotas.pricing import source
from proxy.features.quotas.pricing.prices import ModelPrice

URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
    "deepseek": "https://api.deepseek.com",
    "azure": "https://acme.openai.azure.com",
    "zhipuai": "https://open.bigmodel.cn/api/paas/v4",
    "moonshotai": "https://api.moonshot.cn/v1",
}
MOMENTS = [datetime.fromisoformat(each) for each in ("2026-01-05T10:00:00Z", "2026-12-20T20:00:00Z")]


@pytest.fixture(scope="module")
def listed():
    return source.load()


@pytest.mark.parametrize(
    "provider", [each for each in providers if each.id in URLS], ids=lambda each: each.id
)
def test_a_listed_price_is_the_one_that_genai_prices_itself_works_out(listed, provider):
    url, compared = URLS[provider.id], 0
    for name in [each.id for each in provider.models] + ["gpt-4o-20240806", "Claude-Sonnet-4-5-20250929"]:
        for moment, size in zip(MOMENTS * 2, (1000, 1000, 200_001, 900_000), strict=True):
            price = listed.price_of(url, name, moment.timestamp())
            usage = genai_prices.Usage(
                input_tokens=size, cache_read_tokens=300, cache_write_tokens=200, output_tokens=77
            )
            try:
                theirs = genai_prices.calc_price(
                    usage, name, provider_api_url=url, genai_request_timestamp=moment
                )
            except LookupError:
                assert price is None, name
                continue
            if price:
                assert Decimal(money.text(price.cost(Usage(size, 77, 300, 200)))) == theirs.total_price, name
                compared += 1
    assert compared >= 2 * len(provider.models)


def test_behind_an_unknown_host_a_model_costs_what_its_maker_asks(listed):
    def cost(url, name):
        price = listed.price_of(url, name, MOMENTS[1].timestamp())
        return price and price.cost(Usage(1, 1))

    for name in ("gpt-4o", "text-embedding-3-small"):
        assert cost("http://gateway.internal", name) == cost(URLS["openai"], name) > 0
    assert [cost("http://gateway.internal", "our-own-model"), cost(URLS["openai"], "whisper-1")] == [
        None,
        None,
    ]


def test_the_list_is_exported_once_and_does_without_a_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for folder in ("file", "cache"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder))
        assert source.load().price_of(URLS["openai"], "gpt-4o", 0)
    monkeypatch.setattr(source.sys, "executable", str(tmp_path / "missing"))
    assert source.load().price_of(URLS["openai"], "gpt-4o", 0)


def test_no_mix_of_cached_tokens_costs_more_than_what_was_reserved():
    price, dice = (
        ModelPrice.of(Price(input="3", output="15", cached="0.3", cache_write="3.75")),
        random.Random(1),
    )
    for _ in range(200):
        cached, written, fresh, output = (dice.randrange(1000) for _ in range(4))
        size = cached + written + fresh
        assert price.cost(Usage(size, output, cached, written)) <= price.most(size, output)
