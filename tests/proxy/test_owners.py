import sqlite3
import time

import pytest

from proxy.refusals import Refusal
from proxy.state import owners
from proxy.state.owners import Holding, Owners

IDA = Holding("ida", "ida", "openai", "small", [])


@pytest.fixture
def store(tmp_path):
    opened = Owners(tmp_path)
    yield opened
    opened.close()


def test_the_first_owner_stays_and_any_id_can_be_stored(store):
    for stored_id in ("resp_1", "\ud83e'; --\x00橘"):
        store.keep(stored_id, IDA)
        store.keep(stored_id, IDA._replace(owner="bo", owed=[{"call_id": "c1"}]))
        assert store.look_up([stored_id, "unknown"]) == {stored_id: IDA}


def test_the_ids_unused_longest_go_first(store, monkeypatch):
    clock = iter(range(int(time.time()), 2**40))
    monkeypatch.setattr(owners.time, "time", lambda: next(clock))
    monkeypatch.setattr(owners, "MAX_IDS", 2)
    for stored_id in "abc":
        store.keep(stored_id, IDA)
    store.look_up(["a"])
    store.expire()
    assert store.look_up(list("abc")).keys() == {"a", "c"}
    monkeypatch.setattr(owners, "RETENTION", 0)
    store.expire()
    assert store.look_up(list("abc")) == {}


def test_a_newer_or_damaged_file_refuses_and_is_left_alone(store):
    newer = sqlite3.connect(store.path)
    newer.execute("PRAGMA user_version = 2")
    newer.close()
    for content in (store.path.read_bytes(), b"not a database" * 100):
        store.path.write_bytes(content)
        with pytest.raises(Refusal, match="cannot read or write"):
            store.look_up(["a"])
        assert store.path.read_bytes() == content
