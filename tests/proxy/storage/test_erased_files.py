"""What SQLite keeps of deleted rows, beyond the rows themselves."""

import random
import re
import sqlite3
from contextlib import closing

import pytest

from proxy.apps.memory.store.base import Memories, Space
from proxy.errors import ProxyError
from proxy.storage.sqlite import database

pytestmark = pytest.mark.anyio


async def test_the_copies_that_sqlite_leaves_when_it_moves_rows_are_wiped(opened, tmp_path):
    stores, chance = await opened(), random.Random(1)
    await stores.get(Memories).put(Space("kept", "desk", "long_term"), "key", "value", None)
    rows = [
        (f"user{chance.randrange(2)}", f"key-of-{number}-{'.' * chance.randrange(200)}")
        for number in chance.sample(range(20_000), 20_000)
    ]
    with closing(sqlite3.connect(tmp_path / "memory.db")) as file, file:
        file.execute("PRAGMA secure_delete = ON")
        file.executemany("INSERT INTO memories VALUES (?, 'desk', 'long_term', '', ?, 0, NULL, '')", rows)

    def copies():
        return len(re.findall(b"user0", b"".join(each.read_bytes() for each in tmp_path.glob("memory.db*"))))

    await stores.get(Memories).erase("user0", None)
    assert copies() > 0
    await stores.wipe_erased(is_command=True)
    assert copies() == 0


async def test_an_erasure_fails_while_a_reader_keeps_the_log(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_ERASE_ATTEMPTS", 1)
    stores = await opened()
    await stores.get(Memories).put(Space("ida", "desk", "long_term"), "key", "tiger-lily", None)
    with closing(sqlite3.connect(tmp_path / "memory.db")) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM memories")
        await stores.get(Memories).erase("ida", None)
        with pytest.raises(ProxyError, match="a copy remains"):
            await stores.wipe_erased(is_command=True)
    await stores.wipe_erased(is_command=True)
    assert not any(b"tiger-lily" in each.read_bytes() for each in tmp_path.glob("memory.db*"))
