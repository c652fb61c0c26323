"""An evicted epoch, a folder that cannot be made, and Redis's own files after an erasure."""

import asyncio
from pathlib import Path

import pytest

from proxy.apps.memory.store.base import Memories, Space
from proxy.storage.redis import recovery
from tests.proxy.features.quotas.test_spend_durability import figures, spend
from tests.proxy.storage.test_lost_state import causes
from tests.support.redis_servers import Redis

pytestmark = pytest.mark.anyio


async def test_spend_is_not_doubled_when_the_epoch_is_among_the_evicted_keys(opened, monkeypatch):
    monkeypatch.setattr(recovery, "GRACE", 0.05)
    with Redis("maxmemory 16mb", "maxmemory-policy volatile-ttl") as server:
        stores = await opened(server.url)
        await spend(stores, 7)
        for number in range(200):
            server.client.set(f"filler:{number}", "x" * 100_000, ex=60)
        server.client.delete(*server.client.keys("filler:*"), *server.client.keys("*:epoch"))
        assert (await figures(stores), causes(stores)[-1]) == ([7] * 3, "evicted")


async def test_a_folder_that_cannot_be_made_is_a_fault_before_any_call(opened, tmp_path):
    (tmp_path / "volume").touch()
    stores = await opened(dir=tmp_path / "volume" / "state")
    await stores.files.check(stores.config)
    assert stores.fault == "The folder `state.dir` cannot be written."
    (tmp_path / "volume").unlink()
    await stores.files.check(stores.config)
    assert stores.fault is None


async def test_an_erasure_reaches_the_append_only_file_or_warns(opened, caplog):
    with Redis("appendonly yes", "rdbcompression no") as server:
        stores, folder = await opened(server.url), Path(server.client.config_get("dir")["dir"])

        def is_on_disk():
            server.client.ping()
            listed = next(folder.rglob("*.manifest")).read_text()  # Redis deletes the others in its own time.
            return any(b"tiger-lily" in it.read_bytes() for it in folder.rglob("*.aof*") if it.name in listed)

        await stores.get(Memories).put(Space("ida", "desk", "long_term"), "key", "tiger-lily", None)
        await stores.get(Memories).erase("ida", None)
        assert is_on_disk()
        await asyncio.gather(*(stores.wipe_erased(is_command=True) for _ in range(5)))
        assert not is_on_disk()
        assert server.client.info("persistence")["aof_rewrites"] <= 2

        server.client.execute_command("ACL", "SETUSER", "default", "-bgrewriteaof")
        await stores.wipe_erased(is_command=True)
        assert ("may keep what was erased" in caplog.text, stores.fault) == (True, None)
