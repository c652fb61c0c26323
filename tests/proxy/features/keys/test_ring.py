"""Issued keys on every kind of store, as several sidecars see them."""

import asyncio
import time
from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from proxy.errors import ProxyError
from proxy.features.keys import index, ring
from proxy.features.keys.index import CURRENT_FOR, KeyIndex
from proxy.features.keys.ring import KeyRing
from proxy.features.keys.store import base, redis, sqlite
from proxy.features.keys.store.base import KeyStore
from proxy.identity import key_text
from proxy.identity.issued_key import IssuedKey
from proxy.storage.redis import connection, recovery
from tests.support.redis_servers import Redis

pytestmark = pytest.mark.anyio
TERMS = IssuedKey("", "support", user="张三", grants={"tools": ["crm.*"]})


@pytest.fixture(scope="module")
def server():
    with Redis() as running:
        yield running


@pytest.fixture(params=["embedded", "redis"])
async def stores(request, opened, server):
    return await opened(server.url if request.param == "redis" else None, key="4be1c07d93f25a68" * 4)


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    monkeypatch.setattr(index, "READ_AT_MOST_EVERY", 0)
    monkeypatch.setattr(connection, "_HEARTBEAT_EVERY", 600)
    monkeypatch.setattr(connection, "_PROBE_EVERY", 0.02)
    monkeypatch.setattr(recovery, "GRACE", 0.05)


def ring_on(stores):
    return KeyRing(stores.get(KeyStore), stores.cipher)


def child_of(parent, **terms):
    terms = {"expires_at": time.time() + 600} | terms
    return IssuedKey("", "research", delegator=parent.agent, parent=parent, **terms)


async def state_at(keys, secret):
    await keys.index.catch_up()
    key = await keys.find(secret, most_waiting=1)
    refusal = key and keys.refusal_of(key)
    return refusal.reasons[0]["code"] if refusal else key and "valid"


async def test_a_revocation_reaches_every_descendant_and_nothing_else(stores):
    one, two = ring_on(stores), ring_on(stores)
    root, root_secret = await one.issue(TERMS)
    child, child_secret = await one.issue(child_of(root, claims={"email": "ida@example.org"}))
    grandchild, secret = await one.issue(child_of(child))
    found = await two.find(secret, most_waiting=1)
    assert [each.id for each in found.lineage()] == [grandchild.id, child.id, root.id]
    assert (found.parent.claims, found.parent.parent.user) == (child.claims, "张三")
    stored = str(await stores.get(KeyStore).get([root.id, child.id]))
    assert [each for each in (root_secret, child_secret, "ida@example.org") if each in stored] == []

    first = await one.revoke(child.id, "mei")
    assert await two.revoke(child.id, "bo") == first
    states = [await state_at(two, each) for each in (root_secret, child_secret, secret, key_text.new_key())]
    assert states == ["valid", "KEY_REVOKED", "KEY_REVOKED", None]


async def test_a_key_expires_no_later_than_its_parent(stores, monkeypatch):
    keys = ring_on(stores)
    root, _ = await keys.issue(replace(TERMS, expires_at=time.time() + 60))
    child, secret = await keys.issue(child_of(root))
    assert (child.expires_at, await state_at(keys, secret)) == (root.expires_at, "valid")
    monkeypatch.setattr(time, "time", lambda: root.expires_at)
    assert keys.refusal_of(child).reasons[0]["code"] == "KEY_EXPIRED"


async def test_a_sidecar_that_starts_later_reads_every_page(stores, monkeypatch):
    for module in (base, index, redis, sqlite):
        monkeypatch.setattr(module, "PAGE", 3)
    issued = await asyncio.gather(*(ring_on(stores).issue(TERMS) for _ in range(9)))
    await (late := ring_on(stores)).index.catch_up()
    assert late.index.kept_until.keys() == {key.id for key, _ in issued}


async def test_one_tenant_cannot_use_up_the_keys_of_all(stores, monkeypatch):
    monkeypatch.setattr(ring, "MAX_OF_OWNER", 2)
    monkeypatch.setattr(ring, "MAX_IN_POOL", 3)
    keys = ring_on(stores)

    async def issued_of_five(tenant):
        tries = (keys.issue(replace(TERMS, tenant=tenant)) for _ in range(5))
        return [each for each in await asyncio.gather(*tries, return_exceptions=True) if type(each) is tuple]

    greedy, other = await issued_of_five("acme"), await issued_of_five("rival")
    assert (len(greedy), len(other)) == (2, 1)
    await keys.issue(child_of(greedy[0][0]))  # Delegated keys have a pool of their own.


async def test_calls_and_wrong_keys_cost_the_store_next_to_nothing(stores):
    _, secret = await ring_on(stores).issue(TERMS)
    keys = KeyRing(store := AsyncMock(wraps=stores.get(KeyStore)), stores.cipher)
    first_uses = await asyncio.gather(*(keys.find(secret, most_waiting=20) for _ in range(20)))
    assert (len(set(first_uses)), store.get.await_count, store.changes.await_count) == (1, 1, 1)

    tries = [*(key_text.new_key() for _ in range(300)), secret]
    *wrong, right = await asyncio.gather(*(keys.find(each, 200) for each in tries), return_exceptions=True)
    assert [each and each.code for each in wrong] == [None] * 200 + ["BUSY"] * 100
    assert (right, store.get.await_count, store.changes.await_count) == (first_uses[0], 1, 2)

    for _ in range(3):
        keys.note_use(right)
        await keys.write_uses()
    first = (await store.get([right.id]))[right.id].last_used_at
    await keys.write_uses(is_urgent=True)
    assert store.note_uses.await_count == 2
    assert (await store.get([right.id]))[right.id].last_used_at > first


async def test_a_key_is_refused_while_the_store_cannot_say_whether_it_was_revoked(stores):
    now, store = [0.0], AsyncMock(wraps=stores.get(KeyStore))
    keys = KeyRing(store, stores.cipher)
    keys.index = KeyIndex(store, lambda: now[0])
    key, _ = await keys.issue(TERMS)
    await keys.require_current(key)
    store.changes.side_effect = ProxyError("STATE_UNAVAILABLE", "It is down.")
    now[0] += CURRENT_FOR
    await keys.require_current(key)
    now[0] += 0.1
    with pytest.raises(ProxyError, match="not known whether this key is valid"):
        await keys.require_current(key)
    store.changes.side_effect = None
    await keys.require_current(key)


@pytest.mark.parametrize("order", [1, -1], ids=["the issuer restores first", "the revoker restores first"])
async def test_a_loss_in_redis_keeps_the_keys_and_revives_none(server, opened, tmp_path, order):
    issuer, revoker = [ring_on(await opened(server.url, dir=tmp_path / name)) for name in "ab"]
    (_, kept), (key, revoked) = await issuer.issue(TERMS), await issuer.issue(TERMS)
    await revoker.revoke(key.id, "mei")
    server.client.flushall()
    for each in (issuer, revoker)[::order]:
        await each.index.catch_up()
    newcomer = ring_on(await opened(server.url, dir=tmp_path / "c"))
    for each in (issuer, revoker, newcomer):
        assert [await state_at(each, kept), await state_at(each, revoked)] == ["valid", "KEY_REVOKED"]


async def test_a_key_outlives_both_its_issuers_folder_and_a_loss(server, opened, tmp_path):
    issuer, bystander = [ring_on(await opened(server.url, dir=tmp_path / name)) for name in "ab"]
    _, secret = await issuer.issue(TERMS)
    await bystander.index.catch_up()
    server.client.flushall()
    assert await state_at(bystander, secret) == "valid"


async def test_keys_and_revocations_move_to_redis(server, opened):
    embedded = await opened()
    before = ring_on(embedded)
    (_, kept), (key, revoked) = await before.issue(TERMS), await before.issue(TERMS)
    await before.revoke(key.id, "mei")
    await (fleet := await opened(server.url)).move_in()
    assert [await state_at(ring_on(fleet), each) for each in (kept, revoked)] == ["valid", "KEY_REVOKED"]
