"""The budgets of issued keys, and of the agents that a delegated call passes through."""

import asyncio
import time
import uuid

import pytest

from adapters.errors import Malformed
from proxy import money
from proxy.config.schema import Config
from proxy.features.quotas import chains, key_budgets
from proxy.features.quotas.limit_errors import error_of
from proxy.features.quotas.rules import Quotas
from proxy.features.quotas.store.base import QuotaStore
from proxy.identity.issued_key import IssuedKey
from proxy.storage.redis import recovery
from proxy.stores import open_storage
from tests.support.redis_servers import Redis
from tests.support.stores import DAY, MODEL, admitted, bill_of, quota, reservation_of, settled, soon

pytestmark = pytest.mark.anyio
CENT = money.ONE // 100


@pytest.fixture(scope="module")
def server():
    with Redis() as running:
        yield running


@pytest.fixture(scope="module", params=["embedded", "redis"])
def place(request):
    if request.param == "embedded":
        return None, []
    server = request.getfixturevalue("server")
    return server.url, [server]


async def embedded(folder):
    return await open_storage(Config.model_validate({"state": {"dir": folder}}))


def key_of(agent="support", budget=None, *, lasts=3600, **members):
    stored = None if budget is None else key_budgets.checked(budget, Config())
    expires_at = lasts and time.time() + lasts
    return IssuedKey(f"key_{uuid.uuid4().hex}", agent, budget=stored, expires_at=expires_at, **members)


def quota_with(key, day=DAY, **sections):
    rules = Quotas(Config.model_validate(sections), str)
    who = key.agent, "acme", "acme", "ida"
    return chains.quota_of(key, day, who, lambda each: rules.quota(day, each, MODEL))


async def spend(store, its_quota, cents, day=DAY):
    """Returns the message of the refusal, or None once the cents are charged."""
    reservation = await admitted(store, reservation_of(its_quota, cost=cents * CENT))
    bill = bill_of(its_quota, cost=cents * CENT, day=day) if reservation.is_admitted else None
    await settled(store, reservation, bill)
    return None if bill else error_of(reservation).message


async def spent(store, key):
    await store.catch_up()
    counters = dict(key_budgets.reported(key, DAY))
    return dict(zip(counters, map(money.text, await store.spent([*counters.values()])), strict=True))


@pytest.mark.parametrize(
    ("given", "stored"),
    [(0.5, {"total": "0.5"}), ("2", {"total": "2"}), (0, {"total": "0"}), ({"daily": 1}, {"daily": "1"})],
)
def test_a_bare_amount_is_for_the_life_of_the_key(given, stored):
    assert key_budgets.checked(given, Config()) == stored


@pytest.mark.parametrize(
    "given",
    [-1, True, "NaN", "much", [], {}, {"dialy": 1}, "1e-999999999", {"daily": 1, "downgrade": {"to": "x"}}],
)
def test_a_budget_that_cannot_be_enforced_is_refused(given):
    with pytest.raises(Malformed, match="`budget"):
        key_budgets.checked(given, Config())


@pytest.mark.parametrize("lasts", [3600, None])
async def test_a_total_outlasts_the_month_and_a_daily_budget_begins_again(stores, lasts):
    store, key = stores.get(QuotaStore), key_of(budget={"total": 0.05, "daily": 0.03}, lasts=lasts)
    assert await spend(store, quota_with(key), 3) is None
    assert "daily budget of 0.03" in await spend(store, quota_with(key), 1)
    later = quota_with(key, "2026-04-02")
    assert await spend(store, later, 2, "2026-04-02") is None
    refusal = f"The total budget of 0.05 of the key {key.id} is used up: 0.05 is spent."
    assert await spend(store, later, 1, "2026-04-02") == refusal
    assert await spent(store, key) == {"total": "0.05", "daily": "0.03"}


async def test_siblings_share_the_budget_of_the_key_above_them(stores):
    store, root = stores.get(QuotaStore), key_of(budget=0.1)
    children = [key_of("research", 5, delegator="support", parent=root) for _ in range(4)]
    tries = [reservation_of(quota_with(each), cost=3 * CENT) for each in children * 5]
    await asyncio.gather(*(admitted(store, each) for each in tries))
    assert sum(each.is_admitted for each in tries) == 3


async def test_a_delegated_call_is_charged_to_each_agent_and_once_to_what_they_share(stores):
    store, key = stores.get(QuotaStore), key_of("research", delegator="support")
    sections = {
        "agents": {"support": {"budget": {"daily": "0.04"}}, "research": {"budget": {"daily": 1}}},
        "budgets": [{"daily": 1}, {"per": "user", "daily": 1}],
    }
    assert await spend(store, delegated := quota_with(key, **sections), 3) is None
    assert await store.spent(delegated.scope.budgets) == [3 * CENT] * 4
    assert "budget of 0.04" in await spend(store, quota(**sections), 2)
    assert "budget of 0.04" in await spend(store, delegated, 2)
    assert [(row.agent, row.totals.cost) for row in await store.rows(DAY)] == [("research", 3 * CENT)]
    assert await spent(store, key) == {"total": "0.03"}


async def test_a_delegated_call_takes_one_request_from_each_limit_of_its_chain(stores):
    limits = [{"per": "user", "requests": "3/day"}, {"only": {"agent": "support"}, "requests": "2/day"}]
    keys = [key_of("research", delegator="support") for _ in range(3)]
    refusals = [await spend(stores.get(QuotaStore), quota_with(each, limits=limits), 0) for each in keys]
    assert refusals == [None, None, "The limit of 2/day requests is used up."]


async def test_the_spend_of_a_key_is_deleted_only_after_its_life(opened, tmp_path):
    store = (stores := await embedded(tmp_path)).get(QuotaStore)
    keys = [key_of(lasts=lasts, delegator="support") for lasts in (-5 * 86400, 60, None)]
    for key in keys:
        await spend(store, quota_with(key), 1)
    await store.catch_up()
    store.expire()
    await stores.close()
    reopened = (await opened()).get(QuotaStore)
    assert [(await spent(reopened, each))["total"] for each in keys] == ["0", "0.01", "0.01"]


async def test_the_spend_of_a_key_moves_to_redis_and_is_put_back_after_a_loss(
    server, opened, monkeypatch, tmp_path
):
    monkeypatch.setattr(recovery, "GRACE", 0.05)
    key, alone = key_of(budget=1, lasts=None), await embedded(tmp_path)
    await spend(alone.get(QuotaStore), quota_with(key), 2)
    await alone.close()
    server.client.flushall()
    await (fleet := await opened(server.url)).move_in()
    await spend(store := fleet.get(QuotaStore), quota_with(key), 3)
    (life,) = server.client.keys("*:1:spent:until-9999-*")
    assert server.client.ttl(life) > 365 * 86400
    server.client.flushall()

    async def is_back():
        return fleet.is_available and await spent(store, key) == {"total": "0.05"}

    await soon(is_back)
