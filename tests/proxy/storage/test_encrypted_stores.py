"""The stores under a change of keys: a rotation, a missing key, and the move to Redis."""

import shutil
import time

import pytest

from proxy.apps.runner.store.base import Runs, Slot
from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.features.encryption import rotation
from proxy.storage import token_store
from proxy.storage.encryption.cipher import KeyUnavailable
from proxy.storage.encryption.envelope import key_id_in
from proxy.storage.token_store import TokenStore
from proxy.storage.ttl_store import Item, TtlStore
from proxy.stores import open_storage
from tests.fixtures import world
from tests.support import redis_servers
from tests.support.ciphertexts import KEY, OTHER_KEY, revealed_file
from tests.support.stores import soon

pytestmark = pytest.mark.anyio

KEYED = Entry("keyed", "ida", "k-1", "print")
HELD = Entry(
    "call", "ida", None, "held", b"lily whole", is_detached=True, summary=b"lily brief", tenant="acme"
)
RUN, TOKEN = Slot("ida", "desk", "运行:1"), token_store.Slot("user", "desk", "ida")
FILLED = [b"lily result", b"lily whole", b"lily brief", b"lily steps", b"lily page"]


@pytest.fixture(scope="module")
def server():
    with redis_servers.Redis("rdbcompression no") as running:
        yield running


@pytest.fixture(params=["embedded", "redis"])
def url(request):
    return request.getfixturevalue("server").url if request.param == "redis" else None


def use(stores, *keys):
    """Changes the keys in force, as a reload does."""
    given = Config.model_validate({"state": {"key": list(keys)}}).state.key
    stores.config = stores.config.model_copy(
        update={"state": stores.config.state.model_copy(update={"key": given})}
    )


async def entered(stores, draft):
    return (await stores.get(Ledger).open(draft, expires=600, keep_for=600, rejoin=0))[0]


async def fill(stores):
    ledger, sent = stores.get(Ledger), await entered(stores, KEYED)
    assert await ledger.claim(sent.id)
    await ledger.finish(sent.id, b"lily result", "ok", is_delivered=True)
    await stores.get(Runs).save(RUN, 0, b"lily steps", 600)
    await stores.get(TtlStore).put("page", "pg:1", "ida", Item(b"lily page", time.time() + 600, "desk"))
    await stores.get(TtlStore).increment("counter", "calls", 600)
    return sent.id, (await entered(stores, HELD)).id


async def read(stores, sent, held):
    ledger = stores.get(Ledger)
    return [
        await ledger.ending(sent),
        (await ledger.get(held)).snapshot,
        (await ledger.approvals("pending"))[0].snapshot,
        (await stores.get(Runs).get(RUN)).value,
        (await stores.get(TtlStore).get("page", "pg:1", "ida")).value,
    ]


async def counts(stores):
    found = await rotation.status(stores)
    return [(each["source"], each["values"], each["removable"]) for each in found["keys"]], found[
        "unencrypted"
    ]


def dump_of(server, stores):
    keys = server.client.scan_iter(f"{{{stores.config.state.namespace}}}*")
    return b"".join(server.client.execute_command("DUMP", key, NEVER_DECODE=True) or b"" for key in keys)


async def test_a_rotation_reaches_every_store_and_ends(url, opened, tmp_path):
    stores = await opened(url, key=KEY)
    ids = await fill(stores)
    await stores.get(TokenStore).put(TOKEN, stores.cipher.encrypt(b"lily token", "token"), 600)
    version = (await stores.get(TokenStore).get(TOKEN)).version
    use(stores, OTHER_KEY, KEY)
    assert await counts(stores) == ([("state.key[0]", 0, False), ("state.key[1]", 6, False)], 0)
    assert (await rotation.reencrypt(stores), await rotation.reencrypt(stores)) == (6, 0)
    assert await counts(stores) == ([("state.key[0]", 6, False), ("state.key[1]", 0, True)], 0)
    assert [each.name for each in tmp_path.glob("*.db*") if b"lily" in revealed_file(each, KEY)] == []
    use(stores, OTHER_KEY)
    token = await stores.get(TokenStore).get(TOKEN)
    assert (token.version, stores.cipher.decrypt(token.value, "token")) == (version, b"lily token")
    assert await read(stores, *ids) == FILLED
    assert (await stores.get(TtlStore).increment("counter", "calls", 600)).value == 2


async def test_a_rotation_goes_through_many_rows_and_large_ones(url, opened):
    stores, sizes = await opened(url, key=KEY), [3_000_000] * 3 + [10] * 110
    for number, size in enumerate(sizes):
        await stores.get(TtlStore).put("cache", str(number), "", Item(b"x" * size, time.time() + 600))
    use(stores, OTHER_KEY, KEY)
    assert await rotation.reencrypt(stores) == len(sizes)
    assert (await counts(stores))[0][1] == ("state.key[1]", 0, True)


async def test_a_missing_key_destroys_nothing_and_lets_no_call_run_again(url, opened):
    stores = await opened(url, key=KEY)
    ledger, (sent, held) = stores.get(Ledger), await fill(stores)
    use(stores, OTHER_KEY)
    again, is_new = await ledger.open(KEYED, expires=600, keep_for=600, rejoin=0)
    assert (again.id, again.state, is_new, await ledger.claim(sent)) == (sent, "done", False, False)
    for reading in (
        ledger.ending(sent),
        ledger.get(held),
        entered(stores, HELD),
        ledger.decide(held, "ready", "bo", None, snapshot=HELD.snapshot),
        stores.get(Runs).get(RUN),
        stores.get(TtlStore).take("page", "pg:1", "ida"),
    ):
        with pytest.raises(KeyUnavailable, match=r"the key \w{8}, which `state\.key` lacks"):
            await reading
    later = await entered(stores, HELD._replace(fingerprint="later"))
    listed = [
        (each.id, each.snapshot, each.is_unreadable) for each in await ledger.approvals("pending", "acme")
    ]
    assert listed == [(later.id, b"lily brief", False), (held, b"", True)]
    assert [each.id for each in await ledger.take_unannounced(0)] == [later.id]
    assert sorted(await ledger.ids_containing(b"rose")) == sorted([sent, held])
    assert await stores.get(Runs).slots_containing(None, [b"rose"]) == [RUN]
    assert await rotation.reencrypt(stores) == 0
    assert await counts(stores) == ([("state.key", 2, False), (None, 5, False)], 0)
    use(stores, OTHER_KEY, KEY)
    assert await read(stores, sent, held) == FILLED


async def test_an_approved_call_is_left_to_a_sidecar_that_has_its_key(url, opened):
    stores = await opened(url, key=KEY)
    ledger, held = stores.get(Ledger), await entered(stores, HELD)
    assert await ledger.decide(held.id, "ready", "bo", None, snapshot=b"another call") is None
    assert await ledger.decide(held.id, "ready", "bo", None, snapshot=HELD.snapshot)
    use(stores, OTHER_KEY)
    assert await ledger.unattended() == []
    use(stores, KEY)
    assert [each.snapshot for each in await ledger.unattended()] == [HELD.snapshot]


async def test_a_decision_survives_a_rotation_between_its_two_steps(url, opened, monkeypatch):
    stores = await opened(url, key=KEY)
    ledger, held = stores.get(Ledger), await entered(stores, HELD)
    use(stores, OTHER_KEY, KEY)
    decide = ledger._decide

    async def after_a_rotation(*arguments):
        await rotation.reencrypt(stores)
        return await decide(*arguments)

    monkeypatch.setattr(ledger, "_decide", after_a_rotation)
    assert (await ledger.decide(held.id, "ready", "bo", None, snapshot=HELD.snapshot)).state == "ready"


async def test_a_generated_key_gives_way_to_a_given_one(opened, tmp_path):
    ids = await fill(await opened())
    stores = await opened(key=KEY)
    assert await read(stores, *ids) == FILLED
    assert await counts(stores) == ([("state.key", 0, False), ("encryption.key", 5, False)], 0)
    assert await rotation.reencrypt(stores) == 5
    (tmp_path / "encryption.key").unlink()
    await stores.maintain_keys()
    assert await counts(stores) == ([("state.key", 5, False)], 0)
    assert await read(await opened(key=KEY), *ids) == FILLED


@pytest.mark.parametrize("key", [None, KEY])
async def test_no_key_is_generated_beside_values_whose_key_has_gone(opened, tmp_path, caplog, key):
    await fill(await opened(key=key))
    (tmp_path / "encryption.key").unlink(missing_ok=True)
    stores = await opened()
    new = await entered(stores, KEYED._replace(key="k-2"))
    with pytest.raises(KeyUnavailable):  # Its result could not be stored.
        await stores.get(Ledger).claim(new.id)
    assert "holds encrypted values, but `state.key` is not set" in caplog.text
    assert not (tmp_path / "encryption.key").exists()
    use(stores, OTHER_KEY)
    assert await stores.get(Ledger).claim(new.id)


async def test_what_holds_no_argument_or_result_needs_no_key(opened, tmp_path):
    stores = await opened()
    for kind, value in (("listing", b"{}"), ("definitions", b"{}"), ("estimate", b"1"), ("handed", b"")):
        await stores.get(TtlStore).put(kind, "name", "", Item(value, time.time() + 600))
    assert (await counts(stores), (tmp_path / "encryption.key").exists()) == (([], 0), False)


@pytest.mark.parametrize("key", [KEY, None])
async def test_the_whole_fleet_reads_what_a_generated_key_had_encrypted(server, opened, tmp_path, key):
    alone = await open_storage(Config.model_validate({"state": {"dir": tmp_path / "a"}}))
    ids = await fill(alone)
    await alone.get(TokenStore).put(TOKEN, alone.cipher.encrypt(b"rose token", "token"), 600)
    await alone.close()
    await (await opened(server.url, dir=tmp_path / "a", key=key)).move_in()
    other = await opened(server.url, dir=tmp_path / "b", key=key)
    assert await read(other, *ids) == FILLED
    assert (b"lily" in dump_of(server, other), b"rose" in dump_of(server, other)) == (key is None, False)
    if key:
        assert other.cipher.decrypt((await other.get(TokenStore).get(TOKEN)).value, "token") == b"rose token"


async def test_a_fleet_that_gets_its_first_key_encrypts_what_it_holds(server, opened):
    stores = await opened(server.url)
    ids = await fill(stores)
    with pytest.raises(ProxyError, match="no key until"):
        await rotation.require_shared_key(stores)
    use(stores, KEY)
    assert (await read(stores, *ids), await counts(stores)) == (FILLED, ([("state.key", 0, False)], 5))
    assert (await rotation.reencrypt(stores), await read(stores, *ids)) == (5, FILLED)
    assert b"lily" not in dump_of(server, stores)


async def test_what_the_release_stored_in_the_clear_is_encrypted(opened, tmp_path):
    folder = shutil.copytree(world.KEPT / "ec5791c/state", tmp_path / "state")

    def in_the_clear():
        files = (each for name in ("ledger", "runs", "shelf") for each in folder.glob(f"{name}.db*"))
        return sorted({each.stem for each in files if b'"arguments"' in each.read_bytes()})

    assert in_the_clear() == ["ledger", "runs", "shelf"]
    stores = await opened(dir=folder)
    before, (_, unencrypted) = await stores.get(Ledger).approvals(None), await counts(stores)
    assert await rotation.reencrypt(stores) == unencrypted > 0
    assert (in_the_clear(), await stores.get(Ledger).approvals(None)) == ([], before)
    assert await counts(stores) == ([("encryption.key", unencrypted, False)], 0)


async def test_a_key_stays_while_another_sidecar_uses_it_or_lacks_the_new_one(server, opened):
    ours, theirs = await opened(server.url, key=[OTHER_KEY, KEY]), await opened(server.url, key=KEY)
    await theirs.maintain_keys()
    with pytest.raises(ProxyError, match="1 of the fleet's other sidecars could not decrypt"):
        await rotation.require_shared_key(ours)
    for keys, is_removable in (((KEY, OTHER_KEY), False), ((OTHER_KEY, KEY), True)):
        use(theirs, *keys)
        await theirs.maintain_keys()
        await rotation.require_shared_key(ours)
        assert (await counts(ours))[0][1] == ("state.key[1]", 0, is_removable)


async def test_each_sidecar_encrypts_its_own_backup_again(server, opened):
    stores = await opened(server.url, key=KEY)
    backup, body = stores.connection.backup, stores.cipher.encrypt_text(b"lily", "row")
    chosen = body[:16] + "AAAA"  # A caller's idempotency key may look like a ciphertext.
    backup.keep("key", "one", {"body": body, "key": chosen}, 600)
    use(stores, OTHER_KEY, KEY)
    await stores.maintain_keys()

    async def rotated():
        (copy,) = await backup.look_up("key", ["one"])
        return key_id_in(copy.fields["body"]) == stores.cipher.encrypting_key_id and copy.fields

    fields = await soon(rotated)
    assert (stores.cipher.decrypt_text(fields["body"], "row"), fields["key"]) == (b"lily", chosen)
    assert await counts(stores) == ([("state.key[0]", 1, False), ("state.key[1]", 0, True)], 0)
