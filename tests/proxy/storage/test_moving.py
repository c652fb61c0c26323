"""A sidecar that gets `state.redis` takes along what its SQLite files hold."""

import json
import shutil

import pytest
import yaml

from proxy.apps.memory.store.base import Memories, Space
from proxy.apps.runner.store.base import Runs, Slot
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.features.quotas.store import bills
from proxy.features.quotas.store.base import QuotaStore
from proxy.storage.hash_store import HashStore
from proxy.storage.journal import Journal
from proxy.storage.redis import recovery
from proxy.storage.redis.moving import move
from proxy.storage.sqlite.damage import DamagedFile
from proxy.storage.ttl_store import TtlStore
from proxy.stores import open_storage
from tests.fixtures import world
from tests.fixtures.world import IDA
from tests.support import redis_servers, runs
from tests.support.ciphertexts import revealed_file
from tests.support.endpoints import decide
from tests.support.programs import eventually
from tests.support.stores import DAY, bill_of, quota, settled, soon

KEYED, HELD = Entry("keyed", "ida", "k-1", "print"), Entry("call", "ida", None, "other", b"whole")
SPACE, RUN = Space("ida", "support", "long_term"), Slot("ida", "support", "run")
BUDGET = quota(budgets=[{"per": "agent", "monthly": 10}])
KEPT = world.KEPT / "ec5791c"
STAYING = {"knowledge", "registry"}


@pytest.fixture(scope="module")
def server():
    with redis_servers.Redis() as running:
        yield running


async def embedded(folder):
    """Returns stores without Redis that have spent 3, sent a keyed call, and hold a memory and a run."""
    stores = await open_storage(Config.model_validate({"state": {"dir": folder}}))
    await settled(stores.get(QuotaStore), None, bill_of(BUDGET, cost=3))
    await stores.get(QuotaStore).rows(DAY)
    entry = await entered(stores, KEYED)
    assert await stores.get(Ledger).claim(entry.id)
    await stores.get(Ledger).finish(entry.id, b"result", "ok", is_delivered=True)
    await stores.get(Memories).put(SPACE, "name", folder.name, None)
    await stores.get(Runs).save(RUN, 0, b"steps", 600)
    return stores


async def entered(stores, draft):
    return (await stores.get(Ledger).open(draft, expires=600, keep_for=600, rejoin=0))[0]


async def spent(stores):
    return await stores.get(QuotaStore).spent(BUDGET.spending), [
        each.totals.cost for each in await stores.get(QuotaStore).rows(DAY)
    ]


def files_in(folder):
    return [each.name for each in folder.glob("*.db*") if not each.name.startswith(("fleet", "buckets"))]


@pytest.fixture
def moved(server, opened, monkeypatch):
    monkeypatch.setattr(recovery, "GRACE", 0.05)

    async def move_folder(folder):
        await (stores := await opened(server.url, dir=folder)).move_in()
        return stores

    return move_folder


@pytest.mark.anyio
async def test_each_folder_adds_its_spend_once_and_overwrites_nothing(server, moved, tmp_path):
    secrets = []
    for name in "ab":
        secrets.append(await (stores := await embedded(tmp_path / name)).get(HashStore).secret())
        await stores.close()
    for name in "aab":
        fleet = await moved(tmp_path / name)
    assert (await spent(fleet), files_in(tmp_path / "a")) == (([6], [6]), [])
    assert ((await fleet.get(Memories).get(SPACE, "name")).value, await fleet.get(HashStore).secret()) == (
        "a",
        secrets[0],
    )
    assert await fleet.get(Ledger).ending((await entered(fleet, KEYED)).id) == b"result"
    server.client.flushall()
    assert (await fleet.get(QuotaStore).spent(BUDGET.spending), (await entered(fleet, KEYED)).state) == (
        [6],
        "unknown",
    )


@pytest.mark.anyio
@pytest.mark.parametrize("is_lost", [False, True])
async def test_an_interrupted_move_resumes(server, moved, tmp_path, monkeypatch, is_lost):
    await (await embedded(tmp_path)).close()
    with monkeypatch.context() as patch:
        patch.setattr(move, "_delete", lambda path: path.rmdir())
        await moved(tmp_path)
    if is_lost:
        server.client.flushall()
    fleet = await moved(tmp_path)
    assert (await fleet.get(QuotaStore).spent(BUDGET.spending), files_in(tmp_path)) == ([3], [])
    assert await fleet.get(Runs).get(RUN) == (1, b"steps")


@pytest.mark.anyio
async def test_a_folder_that_comes_later_brings_back_nothing_that_was_erased(moved, tmp_path):
    await (await embedded(tmp_path / "late")).close()
    fleet = await moved(tmp_path / "first")
    await fleet.get(Memories).erase("ida", None)
    await fleet.get(Runs).erase("ida", None)
    await moved(tmp_path / "late")
    assert (await fleet.get(Memories).all_of("ida"), await fleet.get(Runs).get(RUN)) == ([], None)
    assert (await spent(fleet), files_in(tmp_path / "late")) == (([3], [3]), [])


@pytest.mark.anyio
async def test_what_calls_in_flight_store_follows_when_they_have_ended(moved, tmp_path):
    old = await embedded(tmp_path)
    held, running = await entered(old, HELD), await entered(old, KEYED._replace(key="k-2"))
    await old.get(Ledger).claim(running.id)
    fleet = await moved(tmp_path)
    assert [await fleet.get(Ledger).get(held.id), (await fleet.get(Ledger).get(running.id)).state] == [
        None,
        "running",
    ]
    with pytest.raises(ProxyError, match="not sent"):  # Its retry goes to Redis, which does not know the key.
        await old.get(Ledger).claim((await entered(old, KEYED._replace(key="k-3"))).id)
    await old.get(Ledger).finish(running.id, b"late", "ok", is_delivered=True)
    await settled(old.get(QuotaStore), None, bill_of(BUDGET, cost=2))
    await old.get(Memories).delete(SPACE, "name")
    await old.get(Runs).save(RUN, 1, b"more steps", 600)
    await old.close()

    async def is_over():
        return not files_in(tmp_path)

    await soon(is_over)
    assert (await spent(fleet), await fleet.get(Ledger).ending(running.id)) == (([5], [5]), b"late")
    assert (await fleet.get(Memories).all_of("ida"), await fleet.get(Runs).get(RUN)) == (
        [],
        (2, b"more steps"),
    )
    assert [each.id for each in await fleet.get(Ledger).approvals("pending")] == [held.id]


@pytest.mark.anyio
@pytest.mark.parametrize("shown_by", ["redis", "audit log"])
async def test_files_that_an_earlier_move_left_stay_out(server, opened, moved, tmp_path, caplog, shown_by):
    await (await embedded(tmp_path)).close()
    for marker in tmp_path.glob("*.created"):
        marker.unlink()
    if shown_by == "redis":
        await (await opened(server.url)).get(TtlStore).keep_mark(1, 600)
    else:
        shutil.copytree(world.KEPT / "ec5791c-redis" / "audit", tmp_path / "audit")
    assert await (await moved(tmp_path)).get(Memories).all_of("ida") == []
    server.client.flushall()
    fleet = await moved(tmp_path)
    assert (await fleet.get(Memories).all_of("ida"), "are not moved" in caplog.text) == ([], True)

    def copies():
        stored = b"".join(map(revealed_file, [*tmp_path.glob("*.db*")]))
        return [each in stored for each in (tmp_path.name.encode(), b"steps")]

    assert copies() == [True, True]
    await fleet.get(Memories).erase("ida", None)
    await fleet.get(Runs).erase("ida", None)
    await fleet.wipe_erased(is_command=True)
    assert copies() == [False, False]


@pytest.mark.anyio
@pytest.mark.parametrize("first", ["start without an answer", "command"])
async def test_an_earlier_release_s_files_wait_for_their_move(server, opened, moved, tmp_path, first):
    await (await embedded(tmp_path)).close()
    for marker in tmp_path.glob("*.created"):
        marker.unlink()
    if first == "command":
        await (stores := await opened(server.url, dir=tmp_path)).plan_move()
        await stores.get(TtlStore).keep_mark(1, 600)
    else:
        await (await opened(server.url.replace("made-up", "wrong"), dir=tmp_path)).move_in()
    shutil.copytree(world.KEPT / "ec5791c-redis" / "audit", tmp_path / "audit")
    assert (await spent(await moved(tmp_path)), files_in(tmp_path)) == (([3], [3]), [])


@pytest.mark.anyio
async def test_a_call_in_flight_at_a_kill_is_charged_and_left_to_be_recorded(moved, tmp_path):
    bill, journal = bill_of(BUDGET, cost=4), Journal(tmp_path / "journal" / "embedded")
    journal.write({"unsent:req": bills.encode(bill.line, bill.totals), "call:req": b"[1]"})
    journal.close()
    fleet = await moved(tmp_path)
    (left,) = fleet.get(QuotaStore).journal.abandoned()
    left.close()
    assert (await spent(fleet), left.entries) == (([4], [4]), {"call:req": [1]})


@pytest.mark.anyio
async def test_a_damaged_file_is_not_passed_over(moved, tmp_path):
    await (await embedded(tmp_path)).close()
    (tmp_path / "spend.db").write_bytes(b"")
    for _ in range(2):
        with pytest.raises(DamagedFile, match=r"spend\.db"):
            await moved(tmp_path)


@pytest.mark.parametrize("by", ["restart", "reload"])
def test_what_the_last_release_stored_is_moved(server, upstream, by):
    expected = json.loads((KEPT / "expected.json").read_bytes())
    config = yaml.safe_load((KEPT / "sidegate.yaml").read_bytes())
    config["state"] |= {"redis": server.url, "namespace": by, "timeout": "20s"}
    world.script(upstream, "Refunded.")
    with world.copy_of(KEPT) as folder:
        if by == "restart":
            (folder / "sidegate.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        with world.serving(folder, upstream) as sidecar:
            if by == "reload":
                sidecar.reload(config)
            closed = sidecar.post("/tools/crm.close", {"id": "订单7"}, IDA | {"Idempotency-Key": "close-7"})
            assert (closed.json["data"], upstream.received) == ({"done": True}, [])
            recalled = sidecar.post("/tools/memory.get", {"kind": "long_term", "key": "称呼"}, IDA)
            assert recalled.json["data"]["value"] == "long_term 王女士"
            assert server.client.keys(f"{{{by}}}:1:spent:2026-12") != []
            tainted = sidecar.post("/tools/crm.mail", {}, IDA | {"X-Sidegate-Session": "tainted"})
            assert tainted.code == "APPROVAL_PENDING"
            eventually(lambda: {each.split(".")[0] for each in files_in(folder / "state")} == STAYING)
            assert sidecar.post("/tools/crm.rows", {"_page": expected["page"]}, IDA).json["data"] == [3]
            decide(sidecar, expected["run"]["steps"][-1]["approval_id"])
            reply = runs.Product(sidecar, user="ida", session_id="run").resume(expected["run"])["answer"]
            assert (reply, runs.calls(upstream)) == ("Refunded.", ["refund"])
            continued = {"model": "small", "input": "Go on.", "previous_response_id": "resp_1"}
            assert sidecar.post("/openai/responses", continued, IDA).status == 200
            assert (sidecar.admin("/readyz").status, "ERROR" in sidecar.log) == (200, False)
