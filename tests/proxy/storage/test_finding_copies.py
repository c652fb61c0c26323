"""Erasure finds its copies in every kind of store, a Cluster too, and changes nothing else about them."""

import pytest

from proxy.apps.runner.store.base import Runs, Saved, Slot
from proxy.features.approvals.store.base import Entry, Ledger
from tests.support.stores import soon

pytestmark = pytest.mark.anyio


async def test_entries_are_found_by_what_they_hold_and_keep_their_state(stores):
    book, ids = stores.get(Ledger), []
    for draft in (Entry("keyed", "ida", "k", "a"), Entry("call", "bo", None, "b", b"\xff lily")):
        ids.append((await book.open(draft, expires=60, keep_for=60, rejoin=0))[0].id)
    await book.claim(ids[0])
    await book.finish(ids[0], b"\x00 lily", "ok", is_delivered=True)
    assert sorted(await book.ids_containing(b"lily")) == sorted(ids)
    assert await book.ids_containing(b"lily", ["ida"]) == ids[:1]
    assert await soon(lambda: book.held_ids(["ida", "bo"], b"lily")) == ids[1:]
    await book.overwrite(ids[0], ending=b"gone")
    assert (await book.ids_containing(b"lily"), (await book.get(ids[0])).state) == (ids[1:], "done")


async def test_runs_are_found_by_what_they_hold_and_overwritten_as_the_next_version(stores):
    slots = [Slot("ida", "desk", "a:1"), Slot("joe", "desk", "b"), Slot("ida", "desk", "c")]
    for slot, value in zip(slots, (b"lily", b"lily", b"rose"), strict=True):
        await stores.get(Runs).save(slot, 0, value, 60)
    assert sorted(await stores.get(Runs).slots_containing(None, [b"tulip", b"lily"])) == slots[:2]
    assert await stores.get(Runs).slots_containing("ida", [b"lily"]) == slots[:1]
    assert [await stores.get(Runs).overwrite(slots[0], version, b"") for version in (2, 1)] == [False, True]
    assert await stores.get(Runs).get(slots[0]) == Saved(2, b"")
