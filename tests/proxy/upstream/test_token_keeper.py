"""The keeper of tokens on each kind of store. Two keepers on one store stand for two sidecars."""

import asyncio
import time

import pytest

from proxy.errors import ProxyError
from proxy.storage import token_store
from proxy.storage.redis import connection, recovery
from proxy.storage.token_store import Slot, StoreFull, TokenStore
from proxy.upstream.auth.oauth import keeper
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.auth.oauth.keeper import Grant, TokenKeeper
from proxy.upstream.auth.oauth.token import Token
from tests.proxy.storage.test_lost_state import reconnected, snapshot_of
from tests.support.redis_servers import Redis
from tests.support.stores import soon

pytestmark = pytest.mark.anyio
KEY = "7c1e0b9a54f3d86e2a90c47b1f58d3e6a2b9c0d47e81f35a6c92b0d7e4f1a358"
SLOT = Slot("connection", "team:support", "ida")


def token(number, lifetime=3600, age=0):
    began = time.time() - age
    return Token(f"access-{number}", began, began + lifetime, f"refresh-{number}")


class Refresh(Grant):
    """A grant whose refresh token rotates, and whose server answers once `may_answer` is set."""

    slot, needs_store, needs_token = SLOT, True, True

    def __init__(self):
        self.used, self.may_answer = [], asyncio.Event()
        self.may_answer.set()

    async def renew(self, old):
        self.used.append(old and old.refresh)
        await self.may_answer.wait()
        return token(len(self.used))

    async def asked(self):
        while not self.used:
            await asyncio.sleep(0.001)


class Fetch(Refresh):
    needs_store = needs_token = False


@pytest.fixture(scope="module")
def server():
    with Redis() as running:
        yield running


@pytest.fixture(params=["embedded", "redis"])
async def pair(request, opened, server, monkeypatch):
    """Returns two keepers that share a store, whose token has expired."""
    monkeypatch.setattr(keeper, "_POLL_EVERY", 0.002)
    url = server.url if request.param == "redis" else None
    both = [TokenKeeper(await opened(url, key=KEY)) for _ in range(2)]
    await both[0].put(SLOT, token(0, age=7200))
    return both


async def test_concurrent_calls_on_two_sidecars_use_a_refresh_token_once(pair):
    grant = Refresh()
    got = await asyncio.gather(*(each.current(grant) for each in pair * 10))
    assert ({each.access for each in got}, grant.used) == ({"access-1"}, ["refresh-0"])
    got = await asyncio.gather(*(each.current(grant, "access-1") for each in pair * 10))
    assert ({each.access for each in got}, grant.used) == ({"access-2"}, ["refresh-0", "refresh-1"])
    assert got[0].replaced == "access-1"


async def test_a_token_whose_key_is_lost_locks_nobody_out_and_stays_until_it_is_replaced(opened):
    right, wrong = [TokenKeeper(await opened(key=each)) for each in (KEY, KEY[::-1])]
    await right.put(SLOT, token(0))
    grant = Refresh()
    assert await wrong.current(grant) is None
    grant.waits_for_key = True
    with pytest.raises(ProxyError, match="encrypted with the key"):
        await wrong.current(grant)
    assert (await right.get(SLOT)).access == "access-0"
    (registration := Fetch()).needs_store = True
    assert (await wrong.current(registration)).access == "access-1"


async def test_a_caller_that_hangs_up_loses_no_refresh_token(pair):
    (grant := Refresh()).may_answer.clear()
    call = asyncio.create_task(pair[0].current(grant))
    await grant.asked()
    call.cancel()
    grant.may_answer.set()
    assert ((await pair[1].current(grant)).refresh, grant.used) == ("refresh-1", ["refresh-0"])


@pytest.mark.parametrize("instead", [None, token(9)], ids=["revoked", "replaced"])
async def test_a_change_wins_over_a_refresh_in_flight(pair, instead):
    (grant := Refresh()).may_answer.clear()
    call = asyncio.create_task(pair[0].current(grant))
    await grant.asked()
    await (pair[1].put(SLOT, instead) if instead else pair[1].delete(SLOT))
    grant.may_answer.set()
    for found in (await call, await pair[1].get(SLOT)):
        assert (found and found.access) == (instead and instead.access)
    assert [slot for slot, _ in await pair[0].all_of("connection")] == [SLOT] * bool(instead)


async def test_a_rotated_token_that_the_store_refuses_serves_and_is_stored_later(pair, monkeypatch):
    async def refuse(*_):
        raise ProxyError("STATE_UNAVAILABLE", "It is down.")

    grant, store = Refresh(), pair[0]._store
    monkeypatch.setattr(keeper, "_SAVE_EVERY", 0.002)
    with monkeypatch.context() as outage:
        outage.setattr(store, "put", refuse)
        assert [(await pair[0].current(grant)).access for _ in range(2)] == ["access-1"] * 2
        other = asyncio.create_task(pair[1].current(grant))
        await asyncio.sleep(0.02)
    assert ((await other).refresh, grant.used) == ("refresh-1", ["refresh-0"])


async def test_a_shutdown_waits_for_a_refresh(opened):
    storage, grant = await opened(key=KEY), Refresh()
    await (first := TokenKeeper(storage)).put(SLOT, token(0, age=7200))
    grant.may_answer.clear()
    call = asyncio.create_task(first.current(grant))
    await grant.asked()
    call.cancel()
    asyncio.get_running_loop().call_later(0.01, grant.may_answer.set)
    await storage.background.finish()
    assert (await first.get(SLOT)).refresh == "refresh-1"


async def test_the_lease_of_a_sidecar_that_died_runs_out(pair):
    assert await pair[0]._store.lease(SLOT, "dead", 0.05)
    assert await pair[1]._store.lease(SLOT, "another", 60) is None
    assert (await pair[1].current(Refresh())).access == "access-1"


async def test_a_token_that_is_due_serves_while_it_is_renewed(pair):
    await pair[0].put(SLOT, token(0, age=3570))
    (grant := Refresh()).may_answer.clear()
    assert (await pair[0].current(grant)).access == "access-0"
    await grant.asked()
    grant.may_answer.set()
    assert (await pair[1].current(grant, "access-0")).access == "access-1"
    assert grant.used == ["refresh-0"]


async def test_an_agents_tokens_are_bounded(pair, monkeypatch):
    monkeypatch.setattr(token_store, "MAX_TOKENS", 1)
    with pytest.raises(StoreFull):
        await pair[0].put(SLOT._replace(id="bo"), token(1))
    await pair[0].put(SLOT._replace(agent="other"), token(1))
    await pair[0].delete(SLOT)
    await pair[0].put(SLOT._replace(id="bo"), token(1))


async def test_rejections_renew_a_slot_only_so_often():
    alone, grant = TokenKeeper(None), Fetch()
    for _ in range(20):
        await alone.current(grant, (await alone.current(grant)).access)
    assert len(grant.used) == 1 + keeper.MAX_REPLACEMENTS


async def test_a_failure_is_shared_only_by_calls_that_present_the_same():
    class Refused(Fetch):
        basis = "bad"

        async def renew(self, old):
            await super().renew(old)
            raise OAuthError("answered invalid_grant", status=400, error="invalid_grant")

    alone, bad = TokenKeeper(None), Refused()
    with pytest.raises(OAuthError):
        await alone.current(bad)
    *failures, good = await asyncio.gather(*map(alone.current, [bad, bad, Fetch()]), return_exceptions=True)
    assert ([each.error for each in failures], len(bad.used)) == (["invalid_grant"] * 2, 1)
    assert good.access == "access-1"


async def test_redis_that_falls_back_revives_no_revoked_or_used_token_and_an_outage_fails_closed(
    opened, monkeypatch
):
    monkeypatch.setattr(connection, "_PROBE_EVERY", 0.02)
    monkeypatch.setattr(recovery, "GRACE", 0.05)
    revoked, untouched = SLOT._replace(id="bo"), SLOT._replace(id="cy")
    with Redis() as server:
        own = TokenKeeper(storage := await opened(server.url, key=KEY))
        for slot in (SLOT, revoked, untouched):
            await own.put(slot, token(0, age=7200))
        go_back = snapshot_of(server)
        await own.current(Refresh())
        await own.delete(revoked)
        go_back()
        await reconnected(storage)
        assert [slot for slot, _ in await own.all_of("connection")] == [untouched]
    with pytest.raises(ProxyError, match="cannot be used"):
        await own.current(Refresh())
    assert (await own.current(Fetch())).access == "access-1"


async def test_tokens_and_deletions_move_to_redis(opened, server, tmp_path):
    before = TokenKeeper(storage := await opened(key=KEY))
    for name in ("ida", "bo"):
        await before.put(SLOT._replace(id=name), token(0))
    await before.delete(SLOT._replace(id="bo"))
    await storage.get(TokenStore).database.in_thread(storage.get(TokenStore).database.close)
    await (fleet := await opened(server.url, key=KEY)).move_in()
    found = await soon(lambda: TokenKeeper(fleet).all_of("connection"))
    assert [(slot, each.refresh) for slot, each in found] == [(SLOT, "refresh-0")]
