"""The runs in every store, and whose they are."""

import asyncio
import itertools
import random

import pytest

from proxy.apps.memory.spaces import owner_for
from proxy.apps.runner.store.base import Runs, Slot
from proxy.identity.caller import User
from tests.support.ids import AWKWARD

pytestmark = pytest.mark.anyio
SLOT = Slot("ann", "desk", "turn_a")


async def test_of_those_who_save_one_version_one_succeeds(stores):
    store = stores.get(Runs)
    for version in range(2):
        saved = await asyncio.gather(*(store.save(SLOT, version, b"%d" % n, 60) for n in range(6)))
        assert sum(saved) == 1
        assert await store.get(SLOT) == (version + 1, b"%d" % saved.index(True))


async def test_a_run_that_expired_or_was_erased_cannot_be_saved_again_by_its_driver(stores):
    store, brief, other = stores.get(Runs), SLOT._replace(name="brief"), SLOT._replace(agent="知识")
    for slot, lifetime in ((SLOT, 60), (brief, 0.001), (other, 60), (SLOT._replace(owner="bo"), 60)):
        assert await store.save(slot, 0, b"{}", lifetime)
    await asyncio.sleep(0.02)
    assert (await store.get(brief), await store.save(brief, 1, b"{}", 60)) == (None, False)
    assert [await store.erase("ann", agent) for agent in ("知识", None, None)] == [1, 1, 0]
    assert (await store.save(SLOT, 1, b"{}", 60), await store.erase("bo", None)) == (False, 1)


async def test_no_caller_reaches_anothers_run(stores):
    chance, written = random.Random(9), {}
    pairs = [*itertools.product(AWKWARD, "a"), *chance.sample([*itertools.product(AWKWARD, AWKWARD)], 25)]
    pairs += [("a:", "b"), ("a", ":b")]
    identities = {(*"aa"[:at], *pair, *"aa"[at:]) for at in range(3) for pair in pairs}
    for tenant, agent, user, name in sorted(
        identities | {(None, "a", "a", "a"), ("a", "a", None, "a")}, key=repr
    ):
        for is_trusted in (True, False)[user is None :]:
            caller = User(user, tenant, tenant if is_trusted else None, is_trusted)
            slot, value = Slot(owner_for(agent, caller), agent, name), repr((caller, agent, name)).encode()
            assert await stores.get(Runs).save(slot, 0, value, 3600), value
            written[slot] = value
    assert len(written) > 200
    assert {slot: (await stores.get(Runs).get(slot)).value for slot in written} == written
