"""Issued keys at a running sidecar: making them, calling with them, and what ends with them."""

import gzip
import json
from types import SimpleNamespace

import pytest

from proxy.config import loader
from proxy.simulation import rebuilding
from tests.support import runs
from tests.support.endpoints import admin, bearer, decide, pending, someone
from tests.support.file_providers import FileProviders
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, MESSAGES, Sidecar, command, prompt, read_until
from tests.support.sockets import sessions

ORDER = {"id": "A17"}


def configuration(url, **sections):
    agents = runs.agent("desk") | {
        "keyless": {"models": ["gpt", "small*", "flash"], "tools": ["crm.*", "openai.passthrough"]},
        "boss-only": {"models": ["small"], "roles": ["root"], "delegates_to": ["boss-only"]},
    }
    return runs.runner_configuration(
        url,
        agents,
        upstreams={"openai": {"passthrough": ["/echo"]}},
        roles={"default": {"level": "execution"}, "root": {"level": "admin"}},
        users={"boss": {"roles": ["root"]}, "rivals-boss": {"tenant": "rival", "roles": ["root"]}},
        **sections,
    )


def issue(sidecar, agent="keyless", **terms):
    response = admin(sidecar, "POST", "/api/keys", {"agent": agent, **terms})
    assert response.status == 201, response.body
    made = response.json
    return SimpleNamespace(**made, headers={"Authorization": f"Bearer {made['key']}"})


def revoke(sidecar, key):
    assert admin(sidecar, "DELETE", f"/api/keys/{key.id}").json["state"] == "revoked"


def everything_stored(sidecar):
    files = [each.read_bytes() for each in (sidecar.folder / ".sidegate").rglob("*") if each.is_file()]
    return b"".join(files).decode("latin-1") + sidecar.everything_written()


def test_a_key_is_made_used_listed_and_revoked_from_the_command_line(sidecar, upstream):
    def keys(*arguments):
        done = command("keys", *arguments, "--url", sidecar.admin_address, cwd=sidecar.folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    user, terms = someone(), ("--name", "夜间任务", "--expires-in", "90d", "--budget", "5", "--models", "gpt")
    key = keys("create", "--agent", "keyless", "--user", user, *terms).strip()
    response = sidecar.post(CHAT, prompt(model="gpt"), {"Authorization": f"Bearer {key}"})
    (listed,) = json.loads(keys("list", "--user", user, "--json"))
    record = sidecar.record(response)
    assert (record["agent"], record["user"], record["key_id"]) == ("keyless", user, listed["id"])
    assert (listed["name"], listed["state"], listed["models"]) == ("夜间任务", "active", ["gpt"])
    assert listed["created_at"] <= listed["last_used_at"] < listed["expires_at"]
    assert listed["spent"]["total"] == record["cost"]

    assert listed["id"] in keys("revoke", key)
    refused = sidecar.post(CHAT, prompt(model="gpt"), {"Authorization": f"Bearer {key}"})
    assert (refused.status, refused.reasons) == (401, ["KEY_REVOKED"])
    assert sidecar.record(refused)["key_id"] == listed["id"]
    events = [each for each in sidecar.records(listed["id"]) if each["event"] == "key"]
    assert [(each["step"], each["by"]) for each in events] == [
        (x, "admin.token") for x in ("create", "revoke")
    ]
    assert key not in everything_stored(sidecar)


def test_a_key_works_wherever_an_sdk_puts_one_and_goes_no_further(sidecar, upstream):
    key = issue(sidecar).key
    signed = f"AWS4-HMAC-SHA256 Credential={key}/20300101/us-east-1/bedrock/aws4_request, Signature=00"
    gemini = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    responses = [
        *(sidecar.post(MESSAGES, prompt(), {x: key}) for x in ("X-Api-Key", "Api-Key", "X-Sidegate-Key")),
        sidecar.post(CHAT, prompt(), {"Authorization": signed}),
        sidecar.post(f"/gemini/v1beta/models/flash:generateContent?key={key}", gemini),
    ]
    assert [sidecar.record(each)["agent"] for each in responses if each.status == 200] == ["keyless"] * 5
    assert key not in str([(each.target, each.headers.items()) for each in upstream.received])
    wrong = key[:-1] + ("a" if key[-1] != "a" else "b")
    assert sidecar.post(CHAT, prompt(), {"X-Api-Key": wrong}).status == 401


def test_a_key_that_the_product_repeats_is_neither_sent_on_nor_stored(sidecar, upstream):
    made, other = issue(sidecar), issue(sidecar).key
    key, text = made.key, f"My key is {made.key}, and hers {other}."
    headers = made.headers | dict.fromkeys(("X-Trace", "X-Sidegate-Session", "X-Sidegate-User"), key)
    asked = json.dumps(prompt(messages=[{"role": "user", "content": text}], user=key)).encode()
    responses = [
        sidecar.post(f"{CHAT}?trace={key}", asked, headers),
        sidecar.post(CHAT, gzip.compress(asked), made.headers | {"Content-Encoding": "gzip"}),
        sidecar.post(CHAT, asked, {"X-Sidegate-Key": "sg-support-key"}),
    ]
    assert upstream.received[1].json["messages"][0]["content"].startswith(f"My key is redacted-{made.id}-x")
    upstream.responds(lambda exchange: exchange.send(b"{}" if exchange.body else b""))
    responses += [sidecar.post(path, {"id": key}, headers) for path in ("/openai/echo", "/tools/crm.close")]
    held = sidecar.post("/tools/crm.refund", {"id": key}, headers)
    assert [sidecar.record(each)["status"] for each in (*responses, held)] == [200] * 5 + [428]
    sent = str([(each.target, each.headers.items(), each.body) for each in upstream.received])
    assert [each for each in (key, other) if each in sent + everything_stored(sidecar)] == []

    handed_over = sidecar.post("/tools/crm.close", {"id": other}, made.headers)
    assert (sidecar.record(handed_over)["status"], upstream.received[-1].json) == (200, {"id": other})
    assert other not in everything_stored(sidecar)


def test_keys_of_one_caller_share_no_decision_and_no_record(sidecar, upstream):
    wide, narrow = issue(sidecar), issue(sidecar, models=["gpt"], deny_tools=["crm.close"])
    for key, status in ((wide, 200), (narrow, 403)) * 2:
        record = sidecar.record(sidecar.post(CHAT, prompt(), key.headers))
        assert (record["status"], record["key_id"]) == (status, key.id)
        assert record["policy"]["input"]["agent"]["key"] == key.id
    assert sidecar.post("/tools/crm.close", ORDER, narrow.headers).status == 403


def test_nothing_that_the_product_sends_changes_a_fixed_user(sidecar, upstream):
    key = issue(sidecar, "desk", user="ida", tenant="acme")
    claimed = {"X-Sidegate-User": "boss", "X-Sidegate-Tenant": "rival", "baggage": "sidegate.user=boss"}
    record = sidecar.record(sidecar.post(CHAT, prompt(model="gpt", user="boss"), key.headers | claimed))
    assert (record["status"], record["user"], record["tenant"]) == (200, "ida", "acme")

    def with_token(user, **claims):
        token = {"X-Sidegate-User-Token": bearer(user, "sidegate", **claims)["Authorization"]}
        return sidecar.post(CHAT, prompt(model="gpt"), key.headers | token)

    assert sidecar.record(with_token("ida"))["verified"]
    assert with_token("boss").reasons == ["ANOTHER_USER"]
    assert with_token("ida", tenant="rival").reasons == ["ANOTHER_TENANT"]


def test_a_replay_finds_the_users_that_keys_gave_their_calls(sidecar, upstream):
    fixed = issue(sidecar, "boss-only", user="boss")
    delegated = sidecar.post("/agent/v1/delegate", {"agent": "boss-only"}, fixed.headers).json["key"]
    keys = (fixed.key, delegated, issue(sidecar, "boss-only", user="ida").key)
    records = [sidecar.record(sidecar.post(CHAT, prompt(), {"X-Api-Key": each})) for each in keys]
    assert [each["status"] for each in records] == [200, 200, 403]
    config = loader.load(loader.Source(sidecar.file, {})).config
    users = [rebuilding.user_in(config, each, is_listed=True) for each in records]
    assert [(each.trusted, each.roles) for each in users] == [(True, ["root"])] * 2 + [(True, ["default"])]


def test_a_tenants_admin_issues_no_key_and_reaches_only_that_tenants(sidecar):
    mei = bearer("mei", roles=["root"], tenant="initech")
    own, others = issue(sidecar, tenant="initech"), [issue(sidecar, tenant="rival"), issue(sidecar)]
    assert [each["id"] for each in admin(sidecar, "GET", "/api/keys", None, mei).json["keys"]] == [own.id]
    for terms in ({}, {"tenant": "initech"}, {"tenant": "rival"}, {"user": "rivals-boss"}):
        assert admin(sidecar, "POST", "/api/keys", {"agent": "desk", **terms}, mei).status == 403
    for method, key in ((method, key) for method in ("GET", "DELETE") for key in others):
        assert admin(sidecar, method, f"/api/keys/{key.id}", None, mei).status == 404
    assert {admin(sidecar, "GET", f"/api/keys/{each.id}").json["state"] for each in others} == {"active"}
    assert admin(sidecar, "POST", "/api/keys", {"agent": "desk"}, bearer("bo")).status == 403
    assert admin(sidecar, "DELETE", f"/api/keys/{own.id}", None, mei).json["state"] == "revoked"


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ({"agent": "nobody"}, "`agent` is one of"),
        ({"tool": ["crm.get"]}, "did you mean `tools`"),
        ({"deny_tools": ["crm.refnd"]}, "the nearest is `crm.refund`"),
        ({"user": ""}, "not empty"),
        ({"budget": {"dayly": 1}}, "daily"),
        ({"user": "rivals-boss", "tenant": "acme"}, "`users` puts"),
    ],
)
def test_a_mistyped_request_makes_no_key(sidecar, terms, advice):
    response = admin(sidecar, "POST", "/api/keys", {"agent": "desk", "name": "typo"} | terms)
    assert (response.status, advice in response.error["message"]) == (400, True), response.body
    assert "typo" not in [each["name"] for each in admin(sidecar, "GET", "/api/keys").json["keys"]]


def test_a_paused_run_does_not_go_on_without_the_key_that_began_it(sidecar, upstream):
    runs.script(upstream, ("agent_ask", {"question": "Which?"}), "Done.")
    user = someone()
    key = issue(sidecar, "desk", user=user, tenant="acme")
    issued, configured = runs.Product(sidecar, user=user), runs.Product(sidecar, user=user)
    issued.headers = key.headers
    run = issued.run()
    assert run["status"] == "paused"
    revoke(sidecar, key)
    refused = configured.post(f"{runs.RUN}s/{run['turn_id']}/resume", message="A17")
    assert (refused.status, refused.reasons, len(upstream.received)) == (403, ["KEY_REVOKED"], 1)
    assert configured.cancel(run)["status"] == "cancelled"


def test_an_upload_url_ends_with_the_key_that_it_stands_for(sidecar, upstream):
    upstream.responds(provider := FileProviders())
    key = issue(sidecar)
    text = f"My key is {key.key}.".encode()
    start = {"Protocol": "resumable", "Command": "start", "Header-Content-Length": str(len(text))}
    headers = key.headers | {f"X-Goog-Upload-{name}": value for name, value in start.items()}
    started = [sidecar.post("/gemini/upload/v1beta/files", {"file": {}}, headers) for _ in range(2)]
    first, second = (each.headers["X-Goog-Upload-URL"].removeprefix(sidecar.url) for each in started)
    chunk = {"X-Goog-Upload-Command": "upload, finalize", "X-Goog-Upload-Offset": "0"}
    made = sidecar.post(first, text, chunk)
    assert provider.contents[made.json["file"]["name"]].startswith(b"My key is redacted-key_")
    assert (sidecar.record(made)["key_id"], key.key in everything_stored(sidecar)) == (key.id, False)
    revoke(sidecar, key)
    assert sidecar.post(second, text, chunk).status == 401


def test_a_socket_takes_a_key_as_a_subprotocol_and_closes_with_it(sidecar, upstream):
    user, key = sessions.User(sidecar, upstream), issue(sidecar)
    offered = ["realtime", f"openai-insecure-api-key.{key.key}"]
    with user.connect("/openai/realtime?model=small", subprotocols=offered) as socket:
        sessions.send(socket, {"type": "response.create", "response": {"instructions": key.key}})
        sessions.until(socket, "response.done")
        revoke(sidecar, key)
        assert sessions.closing_of(socket) == (1008, f"KEY_REVOKED: The key {key.id} has been revoked.")
    sent = str([user.session.socket.raw, user.session.socket.headers.items()])
    assert (f"redacted-{key.id}" in sent, key.key in sent) == (True, False)


@pytest.fixture(scope="module")
def fleet(shared_upstream, tmp_path_factory):
    with Redis() as redis:
        config = configuration(shared_upstream.url, state={"redis": redis.url, "timeout": "20s"})
        sidecars = [Sidecar(tmp_path_factory.mktemp("fleet"), config) for _ in range(2)]
        yield sidecars
        for each in sidecars:
            each.finish()


def test_a_new_key_works_at_once_in_a_fleet_and_its_stream_ends_with_it(fleet, upstream):
    one, two = fleet

    @upstream.responds
    def endless(exchange):
        exchange.begin_stream()
        exchange.write(b'data: {"choices":[{"index":0,"delta":{"content":"Hello there. "}}]}\n\n')
        exchange.hang()

    key = issue(one)
    connection = two.open("POST", CHAT, prompt(stream=True), key.headers)
    stream = connection.getresponse()
    read_until(stream, b"Hello")
    revoke(one, key)
    read_until(stream, b"has been revoked")
    connection.close()
    assert two.post(CHAT, prompt(), key.headers).reasons == ["KEY_REVOKED"]
    assert eventually(lambda: admin(one, "GET", f"/api/keys/{key.id}").json["last_used_at"])


def test_a_call_that_is_approved_later_runs_under_its_key_and_not_without_it(fleet, upstream):
    one, two = fleet
    upstream.sends()
    kept, revoked = (issue(one, user=someone(), tools=["crm.refund"]) for _ in range(2))
    assert [one.post("/tools/crm.refund", ORDER, each.headers).status for each in (kept, revoked)] == [
        428
    ] * 2
    approvals = [pending(two, each.user)["id"] for each in (kept, revoked)]
    revoke(one, revoked)
    for each in approvals:
        decide(two, each)

    def endings():
        found = [admin(two, "GET", f"/api/approvals/{each}").json["state"] for each in approvals]
        return not {"approved", "running"} & set(found) and found

    assert (eventually(endings), len(upstream.received)) == (["done", "refused"], 1)
    (sent,) = eventually(
        lambda: [x for each in fleet for x in each.records(kept.id) if x.get("outcome") == "ok"]
    )
    assert {"tools": ["crm.refund"]}.items() <= sent["policy"]["input"]["agent"]["restrictions"][-1].items()


@pytest.mark.parametrize("store", ["SQLite", "Redis"])
@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "refund-A17"}])
def test_an_approval_expires_with_its_key_so_that_the_next_key_asks_anew(request, upstream, store, headers):
    sidecar = request.getfixturevalue("fleet")[0] if store == "Redis" else request.getfixturevalue("sidecar")
    upstream.sends()
    user = someone()
    old, new = (issue(sidecar, user=user) for _ in range(2))

    def held(key, order):
        response = sidecar.post("/tools/crm.refund", order, key.headers | (headers if order is ORDER else {}))
        assert response.status == 428, response.body
        return response.headers["X-Sidegate-Approval-Id"]

    repeated, forgotten = held(old, ORDER), held(old, {"id": "B18"})
    revoke(sidecar, old)
    again = held(new, ORDER)
    assert pending(sidecar, user)["id"] == again != repeated
    ended = admin(sidecar, "GET", f"/api/approvals/{forgotten}").json
    assert (ended["state"], ended["reason"]) == ("expired", f"The key {old.id} has been revoked.")
    decide(sidecar, again)
    assert eventually(lambda: upstream.received)[0].json == ORDER
