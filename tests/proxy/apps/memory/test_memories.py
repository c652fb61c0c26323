"""The memories in every store, and whose they are."""

import asyncio
import itertools
import random

import pytest

from proxy.apps.memory import spaces
from proxy.apps.memory.store import base as memories
from proxy.apps.memory.store.base import Memories, Space
from proxy.errors import ProxyError
from proxy.identity.caller import User
from tests.support.ids import AWKWARD

pytestmark = pytest.mark.anyio
KEPT, PASSING = Space("ann", "support", "long_term"), Space("ann", "support", "session", "s1")


async def test_a_value_is_kept_replaced_listed_and_deleted(stores):
    store = stores.get(Memories)
    assert (await store.get(KEPT, "k"), await store.keys(KEPT), await store.delete(KEPT, "k")) == (
        None,
        {},
        False,
    )
    for key, value in (("k", "first"), ("k\0", ""), ("k", "订单\0 7")):
        assert await store.put(KEPT, key, value, None)
    found = await store.get(KEPT, "k")
    assert (found.value, (await store.get(KEPT, "k\0")).value) == ("订单\0 7", "")
    assert (await store.keys(KEPT))["k"] == found.updated_at
    assert (await store.delete(KEPT, "k"), list(await store.keys(KEPT))) == (True, ["k\0"])


async def test_session_memory_expires_and_takes_nothing_else_with_it(stores):
    store = stores.get(Memories)
    await store.put(PASSING, "brief", "1", 0.001)
    await store.put(KEPT, "kept", "2", None)
    await store.put(PASSING, "also brief", "3", 0.001)
    await store.put(PASSING._replace(agent="other"), "longer", "4", 3600)
    await asyncio.sleep(0.02)
    assert (await store.get(PASSING, "brief"), await store.keys(PASSING)) == (None, {})
    assert sorted(each.key for each in await store.all_of("ann")) == ["kept", "longer"]


async def test_a_full_memory_refuses_a_new_key_and_drops_none(stores, monkeypatch):
    monkeypatch.setattr(memories, "MAX_ENTRIES", 3)
    store = stores.get(Memories)
    stored = await asyncio.gather(*(store.put(KEPT, str(n), "v", None) for n in range(9)))
    assert sum(stored) == len(keys := await store.keys(KEPT)) == 3
    assert await store.put(KEPT, min(keys), "again", None)
    for other in (PASSING, KEPT._replace(agent="other"), KEPT._replace(owner="bo")):
        assert await store.put(other, "new", "v", 60 if other.session else None)


async def test_erasing_takes_one_agents_or_all_of_one_owners(stores):
    store = stores.get(Memories)
    for space in (KEPT, PASSING, KEPT._replace(agent="知识"), KEPT._replace(owner="bo")):
        await store.put(space, "k", "v", 60 if space.session else None)
    assert await store.erase("ann", "知识") == 1
    assert {each.space for each in await store.all_of("ann")} == {KEPT, PASSING}
    assert (await store.erase("ann", None), await store.all_of("ann"), len(await store.all_of("bo"))) == (
        2,
        [],
        1,
    )


async def test_no_caller_and_no_key_reaches_anothers_value(stores):
    """Callers differ from a first one in one part or two neighbouring ones, where a typo would join them."""
    chance, base, written = random.Random(9), ["a"] * 5, {}
    identities = {
        (*base[:at], *pair, *base[at + 2 :])
        for at in range(4)
        for pair in [
            *itertools.product(AWKWARD, "a"),
            *chance.sample(list(itertools.product(AWKWARD, AWKWARD)), 30),
        ]
    } | {(*base[:at], *pair, *base[at + 2 :]) for at in range(4) for pair in (("a:", "b"), ("a", ":b"))}
    identities.add((None, *base[1:]))

    def space(kind, is_trusted, tenant, agent, user, session):
        caller = User(user, tenant, tenant if is_trusted else None, is_trusted)
        return spaces.space_of(agent, caller, session, {"kind": kind})

    for *who, key in sorted(identities, key=repr):
        for kind, is_trusted in (("long_term", True), ("session", True), ("session", False)):
            name = repr([kind, is_trusted, *(who if kind == "session" else who[:3]), key])
            written[name] = space(kind, is_trusted, *who), key
            assert await stores.get(Memories).put(*written[name], name, 3600 if kind == "session" else None)
    assert len(written) > 400
    assert [
        name for name, place in written.items() if (await stores.get(Memories).get(*place)).value != name
    ] == []


def test_the_stored_name_of_an_owner_never_changes():
    assert (
        spaces.owner_of("acme", "张伟") == "803c0ac17c4fcd951c7b437a59afd68a7e1d201c4127bff5b6210802490673ee"
    )


@pytest.mark.parametrize("user", [User(), User("ann", "acme"), User(None, "acme", "acme", trusted=True)])
def test_not_even_policy_gives_long_term_memory_to_a_user_whom_nobody_vouches_for(user):
    with pytest.raises(ProxyError, match="has no owner"):
        spaces.space_of("support", user, "s1", {"kind": "long_term"})
