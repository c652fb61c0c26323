"""A state file that has lost data stops the start, and one that is damaged later is never read as empty."""

import asyncio
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from proxy.config.overlay import Change
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.registry.base import Registry
from proxy.storage.hash_store import HashStore
from proxy.storage.ownership_store import Ownership, OwnershipStore
from proxy.storage.sqlite import files
from proxy.storage.sqlite.damage import DamagedFile
from proxy.storage.ttl_store import Item, TtlStore
from proxy.stores import required_files
from tests.support.programs import ROOT

pytestmark = pytest.mark.anyio
KEPT = ROOT / "tests/fixtures/kept/ec5791c/state"
KEYED = Entry("keyed", "ida", "k-1", "print")


def another_database(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as other:
        other.executescript("CREATE TABLE orders (id); PRAGMA user_version = 1")


def edit(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


DAMAGE = {
    "emptied": edit(lambda _: b""),
    "cut to one page": edit(lambda content: content[:4096]),
    "last byte cut": edit(lambda content: content[:-1]),
    "zeroed": edit(lambda content: bytes(len(content))),
    "second half overwritten": edit(lambda content: content[: len(content) // 2].ljust(len(content), b"x")),
    "replaced": another_database,
    "deleted": Path.unlink,
}


def check(folder):
    config = Config.model_validate({"state": {"dir": folder}, "knowledge": {"enabled": True}})
    files.require_whole(required_files(config))


@pytest.mark.parametrize("how", DAMAGE)
def test_each_damaged_file_is_named_at_every_start_until_it_is_given_up(tmp_path, how):
    folder = shutil.copytree(KEPT, tmp_path / "state")
    check(folder)
    paths = sorted(folder.glob("*.db"))
    assert len(paths) == 9
    for path in paths:
        DAMAGE[how](path)
        for _ in range(2):
            with pytest.raises(DamagedFile, match=f"{path.name} is (damaged|missing).*Restore it"):
                check(folder)
        (path if path.exists() else folder / f"{path.name}.created").unlink()
        check(folder)


@pytest.mark.parametrize("share", [0, 0.5, 1])
async def test_the_log_of_a_killed_sidecar_is_checked_too(opened, tmp_path, tmp_path_factory, share):
    await (await opened()).get(Ledger).open(KEYED, expires=60, keep_for=60, rejoin=0)
    left = tmp_path_factory.mktemp("killed")
    await (await asyncio.create_subprocess_exec("cp", *tmp_path.glob("ledger.db*"), left)).wait()
    edit(lambda content: content[: int(len(content) * share)])(left / "ledger.db-wal")
    if share == 1:
        check(left)
    else:
        with pytest.raises(DamagedFile, match=r"ledger\.db-wal"):
            check(left)


@pytest.mark.parametrize("how", ["emptied", "deleted", "replaced"])
async def test_damage_under_a_running_sidecar_refuses_calls_until_the_file_is_restored(opened, tmp_path, how):
    stores, path = await opened(), tmp_path / "ledger.db"
    entry, _ = await stores.get(Ledger).open(KEYED, expires=60, keep_for=60, rejoin=0)
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(tmp_path / "saved")) as saved:
        live.backup(saved)
        live.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    DAMAGE[how](path)
    for _ in range(2):
        await stores.files.check(stores.config)
        assert stores.fault == "The state file ledger.db cannot be used."
        with pytest.raises(ProxyError, match="cannot read or write"):
            await stores.get(Ledger).open(KEYED, expires=60, keep_for=60, rejoin=0)
    (tmp_path / "saved").replace(path)
    await stores.files.check(stores.config)
    assert (stores.fault, (await stores.get(Ledger).get(entry.id)).id) == (None, entry.id)


async def test_no_store_runs_a_statement_on_the_event_loop(opened, monkeypatch):
    statements, connect = [], sqlite3.connect

    def is_on_the_loop():
        return asyncio._get_running_loop() is not None

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda statement: statements.append((is_on_the_loop(), statement)))
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    stores = await opened()
    await stores.get(TtlStore).put("page", "p", "ida", Item(b"rows", time.time() + 60))
    assert await stores.get(TtlStore).get("page", "p", "ida") == await stores.get(TtlStore).take(
        "page", "p", "ida"
    )
    await stores.get(TtlStore).end_write(1, await stores.get(TtlStore).begin_write(1, 60), 0)
    await stores.get(TtlStore).keep_mark(1, 60)
    await stores.get(TtlStore).maintain()
    await stores.get(OwnershipStore).keep("a", Ownership("ida", "ida", "openai", "small"))
    await stores.get(OwnershipStore).note_estimate("a", 3, 4)
    assert (
        await stores.get(OwnershipStore).take_estimate("a"),
        len(await stores.get(OwnershipStore).look_up(["a"])),
    ) == ((3, 4), 1)
    await stores.get(HashStore).add({"session:a": {"by": ""}}, 60)
    await stores.get(Registry).put(Change("crm.export", {}, ""))
    stores.expire()
    await stores.get(OwnershipStore).forget("a")
    assert all(
        [
            await stores.get(HashStore).read(["session:a"]),
            await stores.get(HashStore).secret(),
            await stores.get(Registry).changes(),
        ]
    )
    assert len(statements) > 20
    assert [statement for was_on_the_loop, statement in statements if was_on_the_loop] == []
