"""What is erased or removed leaves no copy in any file, nor in Redis."""

import asyncio
import os

import pytest
import redis

from proxy.config.schema import Config
from proxy.core.caller import digest_of
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.stores import open_storage
from tests.support import runs
from tests.support.ciphertexts import KEY, revealed, revealed_file
from tests.support.endpoints import Endpoint, admin, decide, pending, someone
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import Sidecar, command, merged

API = Endpoint("/tools", "memory")
NOTE = {"kind": "long_term", "key": "note"}
RULES = """package sidegate

confirm if input.context.task == "held"
"""


def state_of(redis_url):
    return {"redis": redis_url, "timeout": "20s", "key": redis_url and KEY}


def configuration(url, redis_url):
    agents = runs.agent("desk") | runs.agent("reports")
    agents["desk"]["knowledge"] = {"collections": ["handbook"]}
    own = {"knowledge": {"enabled": True}, "memory": {"shared": {"desk": ["reports"]}}}
    own |= {"state": state_of(redis_url), "policy": {"dir": "rules"}}
    return merged(runs.runner_configuration(url, agents), own)


@pytest.fixture(scope="module", params=["embedded", "redis"])
def sidecar(request, shared_upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("erasure")
    (folder / "rules").mkdir()
    (folder / "rules/mine.rego").write_text(RULES)
    with Redis("rdbcompression no") as server:
        url = server.url if request.param == "redis" else None
        running = Sidecar(folder, configuration(shared_upstream.url, url))
        running.redis, running.redis_url = redis.Redis.from_url(server.url), url
        yield running
        running.finish()
        running.redis.close()


def places_with(sidecar, text):
    files = {
        each.name: revealed_file(each) for each in (sidecar.folder / ".sidegate").rglob("*") if each.is_file()
    }
    keys = {key.decode(): revealed(sidecar.redis.dump(key) or b"", KEY) for key in sidecar.redis.scan_iter()}
    return sorted(name for name, content in (files | keys).items() if text.encode() in content)


def caller(user, agent="desk", **more):
    named = {"Key": f"sg-{agent}", "User": user, "Tenant": "acme"} | more
    return {f"X-Sidegate-{name}": value for name, value in named.items()}


def approved(sidecar, tool, arguments, user, agent="desk"):
    """Makes a keyed call that a person approves, and returns a function that repeats it."""
    headers = caller(user, agent, Task="held") | {"Idempotency-Key": someone()}

    def again():
        return API.call(sidecar, tool, arguments, headers)

    assert again().code == "APPROVAL_PENDING"
    decide(sidecar, pending(sidecar, user)["id"])
    eventually(lambda: again().code is None)
    return again


def word():
    return f"zq{os.urandom(8).hex().translate(str.maketrans('0123456789', 'ghijklmnop'))}"


@pytest.mark.parametrize("how", ["erase", "erase one agent's", "delete"])
def test_an_erased_memory_leaves_no_copy(sidecar, upstream, how):
    user, other, secret, kept = someone(), someone(), word(), word()
    put = approved(sidecar, "put", NOTE | {"value": secret}, user)
    approved(sidecar, "put", NOTE | {"value": kept}, other)
    others_get = approved(sidecar, "get", NOTE, other)
    shared_get = approved(sidecar, "get", NOTE | {"agent": "desk"}, user, "reports")
    keyed = caller(user) | {"Idempotency-Key": "k-1"}
    assert API.call(sidecar, "get", NOTE, keyed).data["value"] == shared_get().data["value"] == secret
    for agent in ("desk", "reports"):
        asked = ("memory_get", NOTE | {"agent": "desk"})
        runs.script(upstream, asked, ("agent_read", {"step": 1}), f"It is {secret}.")
        assert secret in runs.Product(sidecar, agent, user, session_id="s").run("Read my note.")["answer"]
    assert len(places_with(sidecar, secret)) >= 3

    if how == "delete":
        assert API.call(sidecar, "delete", NOTE, caller(user)).data == {"deleted": True}
    else:
        only = "&agent=desk" * (how != "erase")
        assert admin(sidecar, "DELETE", f"/api/memory?user={user}&tenant=acme{only}").json["erased"] == 1
    assert places_with(sidecar, secret) == []
    assert (put().data, shared_get().code) == ({"stored": True}, "NOT_FOUND")
    assert API.call(sidecar, "get", NOTE, keyed).data["value"] is None
    assert others_get().data["value"] == kept


def test_a_write_that_waits_for_approval_is_erased_with_its_user(sidecar):
    user, secret = someone(), word()
    held = caller(user, Task="held")
    assert API.call(sidecar, "put", NOTE | {"value": secret}, held).code == "APPROVAL_PENDING"
    approval = pending(sidecar, user)["id"]
    assert admin(sidecar, "DELETE", f"/api/memory?user={user}&tenant=acme").status == 200
    assert admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"] == "rejected"
    assert places_with(sidecar, secret) == []


def test_a_result_that_an_earlier_release_stored_under_a_key_is_erased(sidecar):
    user, secret = someone(), word()

    async def store_it():
        state = state_of(sidecar.redis_url) | {"dir": sidecar.folder / ".sidegate"}
        stores = await open_storage(Config.model_validate({"state": state}))
        draft = Entry("keyed", digest_of("desk", "acme", user, True), "k-1", "print")
        entry, _ = await stores.get(Ledger).open(draft, expires=60, keep_for=60, rejoin=0)
        await stores.get(Ledger).claim(entry.id)
        ending = b'[200,[]]\n{"value":"%b","updated_at":"2026-01-01T00:00:00Z"}' % secret.encode()
        await stores.get(Ledger).finish(entry.id, ending, "ok", is_delivered=True)
        await stores.close()

    asyncio.run(store_it())
    assert places_with(sidecar, secret) != []
    assert admin(sidecar, "DELETE", f"/api/memory?user={user}&tenant=acme").status == 200
    assert places_with(sidecar, secret) == []


def test_a_run_that_deletes_a_memory_ends_without_it(sidecar, upstream):
    user, secret = someone(), word()
    API.call(sidecar, "put", NOTE | {"value": secret}, caller(user))
    runs.script(upstream, ("memory_get", NOTE), ("memory_delete", NOTE), "It is forgotten.")
    assert runs.ending(runs.Product(sidecar, "desk", user).run("Forget my note.")) == ("completed", None)
    assert places_with(sidecar, secret) == []


@pytest.mark.parametrize("reading", ["recalled", "shared", "shared and erased"])
def test_a_run_at_work_goes_on_without_what_another_call_erases(sidecar, upstream, reading):
    user, secret = someone(), word()
    API.call(sidecar, "put", NOTE | {"value": secret}, caller(user))

    def erase_while_the_model_writes(exchange):
        if reading == "shared and erased":
            admin(sidecar, "DELETE", f"/api/memory?user={user}&tenant=acme&agent=desk")
        else:
            API.call(sidecar, "delete", NOTE, caller(user))
        return f"It is {secret}."

    agent, before = (
        ("desk", []) if reading == "recalled" else ("reports", [("memory_get", NOTE | {"agent": "desk"})])
    )
    runs.script(upstream, *before, erase_while_the_model_writes)
    run = runs.Product(sidecar, agent, user, session_id="s").run("Read my note.")
    assert secret in str(runs.prompts(upstream)[-1])
    assert (run["status"], run["answer"], places_with(sidecar, secret)) == (
        "completed",
        "It is (erased).",
        [],
    )


def test_a_run_can_still_use_what_it_has_deleted_itself(sidecar, upstream):
    user, secret = someone(), word()
    API.call(sidecar, "put", NOTE | {"value": secret}, caller(user))
    runs.script(upstream, ("memory_get", NOTE), ("memory_delete", NOTE), "It is moved.")
    runs.Product(sidecar, "desk", user).run("Move my note.")
    assert secret in str(runs.prompts(upstream)[-1])


def test_a_removed_document_leaves_no_copy(sidecar, upstream):
    user, secret, kept = someone(), word(), word()
    for name, text in (("gone.md", secret), ("kept.md", kept)):
        (sidecar.folder / name).write_text(f"# Refunds\n\nThe code is {text}.\n")

    def knowledge(*arguments):
        done = command("knowledge", *arguments, "--collection", "handbook", cwd=sidecar.folder)
        assert done.returncode == 0, done.stderr

    knowledge("add", "gone.md", "kept.md")
    search = approved(sidecar, "search", {"query": "refunds"}, user)
    keyed = caller(user) | {"Idempotency-Key": "k-1"}
    assert len(API.call(sidecar, "search", {"query": "refunds"}, keyed).data["results"]) == 2
    runs.script(upstream, ("memory_search", {"query": "refunds"}), ("agent_read", {"step": 1}), "Found.")
    runs.Product(sidecar, "desk", user).run()
    assert len(places_with(sidecar, secret)) >= 3
    knowledge("remove", "gone.md")
    assert places_with(sidecar, secret[4:]) == []  # The index of words shortens their common beginnings.
    assert [each["source"] for each in search().data["results"]] == ["kept.md"]
