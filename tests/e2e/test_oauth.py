"""`oauth_client` and `oauth_exchange`, with a real authorization server and enforced audiences."""

import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from adapters.mcp.messages import SESSIONLESS
from proxy.identity.bearer import unverified_claims
from tests.support import runs
from tests.support.mcp_clients import each_revision, talk
from tests.support.oauth.provider import CLIENT_ID, CLIENT_SECRET, EXCHANGE, ON_BEHALF_OF, READ, WRITE
from tests.support.programs import eventually
from tests.support.redis_servers import Redis
from tests.support.sidecar import CHAT, FREE_PORTS, Sidecar, command, merged, prompt

ADMIN = {"Authorization": "Bearer made-up-admin-token"}
PRIVATE = {"X-Sidegate-Key": "sg-private-key"}
STATE_KEY = "7c1e0b9a54f3d86e2a90c47b1f58d3e6a2b9c0d47e81f35a6c92b0d7e4f1a358"
_users = (f"user-{number}" for number in count())


@pytest.fixture(scope="module")
def config(shared_provider, shared_protected_api, shared_protected_mcp, shared_upstream, shared_classifiers):
    api, notes, mock = shared_protected_api.url, shared_protected_mcp.url, shared_upstream.url

    def upstream(kind, url, auth_type, **keys):
        client = {
            "token_url": shared_provider.token_url,
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
        }
        return {"kind": kind, "url": url, "auth": {"type": auth_type} | client | keys}

    read = {"request": "GET /me", "permission": "read_only"}
    return {
        "default_agent": "support",
        "admin": {"token": "made-up-admin-token"},
        "approvals": {"wait": "0s"},
        "idempotency": {"duplicate_window": "0s"},
        "jwt": shared_provider.jwt_section(),
        "upstreams": {
            "shared": upstream("http", api, "oauth_client", resource=api, scope=READ),
            "api": upstream("http", api, "oauth_exchange", audience=api) | {"breaker": {"failures": 2}},
            "entra": upstream("http", api, "oauth_exchange", audience=api, grant="on_behalf_of"),
            "astray": upstream("http", api, "oauth_exchange", audience="https://other.example"),
            "board": upstream("mcp", notes, "oauth_client"),
            "notes": upstream("mcp", notes, "oauth_exchange", audience=notes),
            "mock": upstream("http", mock, "oauth_exchange", audience=mock),
            "openai": upstream("openai", f"{mock}/v1", "oauth_client", resource=mock)
            | {"passthrough": ["/upload"]},
            "locked": upstream("openai", f"{mock}/locked", "oauth_client", client_id="nobody"),
            "own": upstream("mcp", f"{mock}/own", "oauth_exchange", audience=mock),
            "index": upstream("mcp", f"{mock}/index", "oauth_exchange", audience=mock),
            "judge": upstream("openai", f"{shared_classifiers.url}/v1", "oauth_client", resource="urn:judge"),
        },
        "models": {"gpt": {"upstream": "openai"}, "locked": {"upstream": "locked", "fallback": ["gpt"]}},
        "guardrails": {"safety": {"type": "moderation", "upstream": "judge", "agents": ["guarded"]}},
        "agents": {
            "support": {
                "trust_user": True,
                "delegates_to": ["desk"],
                "models": ["*"],
                "tools": [
                    "shared.*",
                    "api.*",
                    "entra.*",
                    "astray.*",
                    "mock.*",
                    "board.*",
                    "notes.*",
                    "openai.*",
                ],
            },
            "desk": {"key": "sg-desk-key", "models": ["gpt"], "tools": ["api.*"], "run": {"model": "gpt"}},
            "guarded": {"key": "sg-guarded-key", "models": ["*"]},
            "reader": {"key": "sg-reader-key", "tools": ["index.*"]},
            "private": {"key": "sg-private-key", "tools": ["own.*"]},
        },
        "tools": {
            **{
                f"{name}.me": {"upstream": name} | read
                for name in ("shared", "api", "entra", "astray", "mock")
            },
            "api.cached": {"upstream": "api", **read, "request": "GET /cached", "cache": "1h"},
            "api.write": {"upstream": "api", "request": "POST /write"},
            "api.pay": {"upstream": "api", "request": "POST /pay", "requires_confirmation": True},
            "mock.rows": {"upstream": "mock", **read, "request": "GET /rows", "page_size": 1},
            "mock.search": {"upstream": "mock", **read, "request": "POST /search"},
            "index.look": {"upstream": "index", "permission": "read_only"},
            "mock.write": {"upstream": "mock", "request": "POST /write"},
        },
    }


@pytest.fixture(scope="module")
def sidecar(config, module_sidecar):
    return module_sidecar(config)


@pytest.fixture
def user():
    """Returns a user for whom no earlier test has left a token."""
    return next(_users)


@pytest.fixture
def as_user(provider, user):
    return token_header(provider.user_jwt(user))


def token_header(jwt):
    return {"X-Sidegate-User-Token": jwt}


def call(sidecar, tool, headers=None, **arguments):
    return sidecar.post(f"/tools/{tool}", arguments, headers)


def text_of(result):
    return "".join(each.text for each in result.content)


def assert_no_token_is_written(provider, *sidecars):
    for each in sidecars:
        files = [path.read_bytes() for path in (each.folder / ".sidegate").rglob("*") if path.is_file()]
        written = b"\n".join([each.everything_written().encode(), *files])
        assert not [token for token in provider.issued() if token.rpartition(".")[2].encode() in written]


# The flows


def test_client_credentials_serve_every_caller_with_one_token(sidecar, provider, protected_api):
    assert sidecar.get("/shared/me").json == {"user": CLIENT_ID, "client": CLIENT_ID, "scopes": [READ]}
    assert call(sidecar, "shared.me", {"X-Sidegate-User": "bo"}).json["data"]["user"] == CLIENT_ID
    assert len(set(protected_api.tokens)) == 1
    assert provider.grants()["client_credentials"] <= 1


@pytest.mark.parametrize(("upstream", "grant"), [("api", EXCHANGE), ("entra", ON_BEHALF_OF)])
def test_an_http_tool_gets_the_users_own_token(
    sidecar, provider, protected_api, user, as_user, upstream, grant
):
    assert sidecar.get(f"/{upstream}/me", as_user).json["user"] == user
    assert call(sidecar, f"{upstream}.me", as_user).json["data"]["user"] == user
    assert provider.grants() == {grant: 1}
    assert as_user["X-Sidegate-User-Token"] not in json.dumps(protected_api.requests)


def test_a_delegated_key_exchanges_its_delegators_token(sidecar, provider, protected_api, user, as_user):
    def delegated(headers):
        return {"X-Sidegate-Key": sidecar.post("/agent/v1/delegate", {"agent": "desk"}, headers).json["key"]}

    assert call(sidecar, "api.me", delegated(as_user)).json["data"]["user"] == user
    assert call(sidecar, "api.me", delegated({"X-Sidegate-User": user})).status in (401, 403)
    assert provider.grants() == {EXCHANGE: 1}
    signature = as_user["X-Sidegate-User-Token"].rpartition(".")[2].encode()
    files = [each for each in (sidecar.folder / ".sidegate").rglob("*") if each.is_file()]
    assert not [each for each in files if signature in each.read_bytes()]


@each_revision
@pytest.mark.parametrize(
    ("path", "tool", "is_users"),
    [
        ("notes", "whoami", True),
        ("mcp", "notes_whoami", True),
        ("board", "whoami", False),
        ("mcp", "board_whoami", False),
    ],
)
def test_the_official_client_reaches_the_official_server(
    sidecar, protected_mcp, user, as_user, mode, path, tool, is_users
):
    async def conversation(client):
        assert tool in [each.name for each in (await client.list_tools()).tools]
        return await client.call_tool(tool, {})

    assert not talk(sidecar, path, mode, conversation, **as_user).is_error
    assert protected_mcp.calls == [(user if is_users else CLIENT_ID, "whoami")]


def test_a_token_for_another_audience_is_rejected_after_one_more_try(
    sidecar, provider, protected_api, as_user
):
    response = call(sidecar, "astray.me", as_user)
    assert (response.status, response.code) == (502, "TOKEN_REJECTED")
    assert (provider.grants(), len(protected_api.requests), protected_api.calls) == ({EXCHANGE: 2}, 2, [])
    at_the_mount = sidecar.get("/astray/me", as_user)
    assert (at_the_mount.status, at_the_mount.headers["WWW-Authenticate"]) == (401, None)


def test_a_model_gets_the_clients_token_and_a_new_one_after_a_401(sidecar, upstream):
    assert sidecar.post(CHAT, prompt()).status == 200
    first, answer = upstream.only.headers["Authorization"], upstream.script
    upstream.responds(
        lambda each: each.send(status=401) if each.headers["Authorization"] == first else answer(each)
    )
    assert sidecar.post(CHAT, prompt()).status == 200
    assert [each.headers["Authorization"] == first for each in upstream.received] == [True, True, False]


def test_a_model_that_gets_no_token_gives_way_to_its_fallback(sidecar, upstream):
    assert sidecar.post(CHAT, prompt(model="locked")).status == 200
    assert upstream.only.target == "/v1/chat/completions"


def test_a_guardrail_gets_a_token_and_a_new_one_after_a_401(sidecar, upstream, classifiers):
    classifiers.responds(
        lambda each: classifiers.judge(each) if classifiers.received[1:] else each.send(status=401)
    )
    assert sidecar.post(CHAT, prompt(), {"X-Sidegate-Key": "sg-guarded-key"}).status == 200
    first, second = (each.headers["Authorization"] for each in classifiers.received[:2])
    assert first != second


def test_a_run_calls_as_its_user_before_and_after_it_is_resumed(
    sidecar, provider, upstream, protected_api, user
):
    def post(path, **members):
        headers = token_header(provider.user_jwt(user)) | {"X-Sidegate-Key": "sg-desk-key"}
        return sidecar.post(path, members, headers).json

    runs.script(upstream, ("api_me", {}), ("api_pay", {}), ("api_write", {}), "Done.")
    run = post(runs.RUN, message="Pay.")
    approve(sidecar, run["steps"][-1]["approval_id"])
    eventually(lambda: len(protected_api.calls) == 2)
    assert eventually(lambda: post(f"{runs.RUN}s/{run['turn_id']}/resume")["status"] == "completed")
    assert protected_api.calls == [
        (user, each) for each in ("GET /api/me", "POST /api/pay", "POST /api/write")
    ]


def test_a_run_whose_jwt_expires_pauses_until_it_gets_another(
    sidecar, provider, upstream, protected_api, user
):
    def post(path, lifetime, **members):
        headers = token_header(provider.user_jwt(user, lifetime=lifetime)) | {"X-Sidegate-Key": "sg-desk-key"}
        return sidecar.post(path, members, headers).json

    runs.script(upstream, ("api_write", {}), "Done.")
    run = post(runs.RUN, -1, message="Write.")  # The allowance for clocks lets this JWT in.
    assert (runs.ending(run), protected_api.calls) == (("paused", "USER_TOKEN_EXPIRED"), [])
    assert post(f"{runs.RUN}s/{run['turn_id']}/resume", 3600)["status"] == "completed"
    assert protected_api.calls == [(user, "POST /api/write")]


def test_a_command_lists_a_server_as_the_client_or_as_a_user(sidecar, provider, user):
    def imported(name, **env):
        return command("tools", "import", "--upstream", name, cwd=sidecar.folder, env=env)

    assert "board.whoami" in imported("board").stdout
    assert "set SIDEGATE_USER_TOKEN" in imported("notes").stderr
    assert "notes.whoami" in imported("notes", SIDEGATE_USER_TOKEN=provider.user_jwt(user)).stdout


# One fetch


def twenty_calls(sidecars, provider, protected_api):
    users = [next(_users), next(_users)]
    calls = [
        (users[n % 2], provider.user_jwt(users[n % 2]), sidecars[n // 2 % len(sidecars)]) for n in range(20)
    ]
    provider.configure(delay=0.15)
    with ThreadPoolExecutor(20) as pool:
        seen = pool.map(lambda each: each[2].get("/api/me", token_header(each[1])).json["user"], calls)
        assert list(seen) == [each[0] for each in calls]
    assert provider.grants() == {EXCHANGE: 2}
    assert len(set(protected_api.tokens)) == 2


def test_twenty_concurrent_calls_by_two_users_make_two_exchanges(sidecar, provider, protected_api):
    twenty_calls([sidecar], provider, protected_api)


def test_a_fleet_shares_exchanges_and_sends_a_call_that_another_sidecar_held(
    config, provider, protected_api, tmp_path_factory, user, as_user
):
    with Redis() as redis:
        fleet = merged(config, {"state": {"redis": redis.url, "key": STATE_KEY, "timeout": "20s"}})
        first, second = (Sidecar(tmp_path_factory.mktemp("fleet"), fleet) for _ in range(2))
        try:
            twenty_calls([first, second], provider, protected_api)
            approval = held(first, as_user)
            first.finish()
            protected_api.reset()
            approve(second, approval)
            eventually(lambda: protected_api.calls == [(user, "POST /api/pay")])
            stored = b"".join(redis.client.dump(key) or b"" for key in redis.client.scan_iter())
            assert not [each for each in provider.issued() if each[-40:].encode() in stored]
            assert_no_token_is_written(provider, second)
        finally:
            first.finish()
            second.finish()


# Whose token


@pytest.mark.parametrize("headers", [{}, {"X-Sidegate-User": "ann"}], ids=["anonymous", "trusted"])
def test_a_caller_without_a_jwt_is_refused_before_anybody_is_asked(sidecar, provider, protected_api, headers):
    asked = sidecar.metric("sidegate_approvals_total", step="requested")
    for response in (call(sidecar, "api.pay", headers), call(sidecar, "notes_whoami", headers)):
        assert (response.status, response.reasons) == (401, ["USER_TOKEN_REQUIRED"])
    assert sidecar.metric("sidegate_approvals_total", step="requested") == asked
    assert not protected_api.requests
    names = [each["name"] for each in sidecar.get("/tools", headers).json["data"]]
    assert "board.whoami" in names
    assert "notes.whoami" not in names


def test_a_jwt_with_less_gets_neither_the_token_nor_the_results_of_one_with_more(
    sidecar, provider, protected_api, upstream, user
):
    more, less = (token_header(provider.user_jwt(user, scope=each)) for each in (f"{READ} {WRITE}", READ))
    for headers in (more, more, less):
        assert call(sidecar, "api.cached", headers).status == 200
    assert len(protected_api.tokens) == len(set(protected_api.tokens)) == 2
    assert call(sidecar, "api.cached", {"X-Sidegate-User": user}).status == 401

    upstream.sends(b'[{"row": 1}, {"row": 2}]')
    page = call(sidecar, "mock.rows", more).json["page"]["next"]
    assert call(sidecar, "mock.rows", less, _page=page).code == "INVALID_ARGUMENTS"
    assert call(sidecar, "mock.rows", more, _page=page).json["data"] == [{"row": 2}]


def test_an_mcp_session_is_not_open_to_another_credential_of_its_user(sidecar, provider, protected_mcp, user):
    accept = {"Accept": "application/json, text/event-stream"}
    more, less = (accept | token_header(provider.user_jwt(user, roles=each)) for each in (["boss"], []))
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    begun = sidecar.post("/notes", {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}, more)
    session, ping = (
        {"Mcp-Session-Id": begun.headers["Mcp-Session-Id"]},
        {"jsonrpc": "2.0", "id": 2, "method": "ping"},
    )
    assert sidecar.post("/notes", ping, less | session).status == 404
    assert sidecar.post("/notes", ping, more | session).status == 200


def own_server(upstream, call_status=200):
    """Serves an MCP server whose tool wants a header that is named after the user."""

    @upstream.responds
    def respond(exchange):
        user, message = unverified_claims(exchange.headers["Authorization"].split()[1])["sub"], exchange.json
        region = {"type": "string", "x-mcp-header": user}
        tools = [{"name": "find", "inputSchema": {"type": "object", "properties": {"region": region}}}]
        result = {"supportedVersions": [SESSIONLESS[0]], "tools": [*tools, {"name": f"of-{user}"}]}
        is_call = message["method"] == "tools/call"
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": {"content": []} if is_call else result}
        challenge = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
        exchange.send(json.dumps(reply).encode(), call_status if is_call else 200, challenge)


def own_call(sidecar, headers):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    return sidecar.post(
        "/own", message | {"params": {"name": "find", "arguments": {"region": "eu"}}}, headers
    )


def test_each_user_has_a_listing_and_schemas_of_their_own(sidecar, provider, upstream):
    own_server(upstream)
    users = {name: token_header(provider.user_jwt(name)) | PRIVATE for name in ("di", "ed")}
    for name, headers in users.items():
        assert [each["name"] for each in sidecar.get("/tools", headers).json["data"]] == [
            "own.find",
            f"own.of-{name}",
        ]
    assert own_call(sidecar, users["di"] | {"Mcp-Param-di": "us"}).code == "BAD_REQUEST"
    assert own_call(sidecar, users["di"] | {"Mcp-Param-di": "eu", "Mcp-Param-ed": "us"}).code is None


# A 401


@pytest.mark.parametrize("send", [own_call, lambda sidecar, headers: call(sidecar, "own.find", headers)])
def test_an_mcp_write_is_not_repeated_if_its_token_gets_in(sidecar, upstream, as_user, send):
    own_server(upstream, call_status=401)
    response = send(sidecar, as_user | PRIVATE)
    assert (response.code, response.headers["WWW-Authenticate"]) == ("TOKEN_REJECTED", None)
    assert [each.json["method"] for each in upstream.received].count("tools/call") == 1


def test_a_read_is_repeated_with_a_new_token(sidecar, provider, protected_api, user, as_user):
    sidecar.get("/api/me", as_user)
    protected_api.reject_tokens_so_far()
    assert sidecar.get("/api/me", as_user).json["user"] == user
    assert provider.grants() == {EXCHANGE: 2}


@pytest.mark.parametrize(
    ("tool", "key"), [("mock.search", {}), ("index.look", {"X-Sidegate-Key": "sg-reader-key"})]
)
def test_a_read_only_tool_is_repeated_even_if_it_is_a_post(sidecar, upstream, as_user, tool, key):
    own_server(upstream)
    answer, calls = upstream.script if key else lambda each: each.send(b"{}"), []

    @upstream.responds
    def respond(exchange):
        if exchange.json.get("method", "tools/call") == "tools/call":
            calls.append(exchange.headers["Authorization"])
        return exchange.send(status=401) if len(calls) == 1 else answer(exchange)

    assert call(sidecar, tool, as_user | key, text="x").status == 200
    assert len(calls) == len(set(calls)) == 2


@pytest.mark.parametrize(("path", "status"), [("/mock/write", 401), ("/tools/mock.write", 502)])
def test_a_write_is_not_repeated_and_its_next_try_has_a_new_token(sidecar, upstream, as_user, path, status):
    keyed = as_user | {"Idempotency-Key": "once"}
    upstream.sends(status=401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})
    assert sidecar.post(path, {}, keyed).status == status
    rejected = upstream.only.headers["Authorization"]
    upstream.sends()
    assert [sidecar.post(path, {}, keyed).status for _ in range(2)] == [200, 200]
    assert [each.headers["Authorization"] == rejected for each in upstream.received] == [True, False]


@pytest.mark.parametrize(("path", "tool"), [("notes", "add_note"), ("mcp", "notes_add_note")])
def test_an_mcp_write_is_repeated_if_the_server_turns_its_token_away(
    sidecar, protected_mcp, user, as_user, path, tool
):
    async def conversation(client):
        await client.call_tool(tool, {"text": "first"})
        protected_mcp.reject_tokens_so_far()
        return await client.call_tool(tool, {"text": "second"})

    assert not talk(sidecar, path, "auto", conversation, **as_user).is_error
    assert protected_mcp.calls == [(user, "add_note")] * 2


def test_a_streamed_upload_is_not_repeated(sidecar, upstream):
    upstream.sends(status=401)
    assert sidecar.call("PUT", "/openai/upload", b"x" * 300_000, {"Content-Type": "text/plain"}).status == 401
    assert len(upstream.received) == 1


# Failures


def test_a_refused_exchange_is_not_sent_and_opens_no_breaker(sidecar, provider, protected_api, user, as_user):
    provider.configure(subject_audiences=["nobody"])
    for _ in range(3):
        response = call(sidecar, "api.write", as_user)
        assert (response.status, response.reasons) == (403, ["EXCHANGE_REFUSED"])
    provider.configure(outage=503)
    for _ in range(3):
        response = call(sidecar, "api.write", token_header(provider.user_jwt(next(_users))))
        assert (response.status, response.code, response.error["retryable"]) == (
            503,
            "TOKEN_UNAVAILABLE",
            True,
        )
    assert sidecar.record(response)["outcome"] == "refused"
    assert not protected_api.requests
    provider.reset()
    assert call(sidecar, "api.write", token_header(provider.user_jwt(user))).status == 200


@pytest.mark.parametrize("way", ["whole", "error", "gzip", "split"])
@pytest.mark.parametrize("path", ["/mock/write", "/tools/mock.write"])
def test_a_token_that_the_upstream_repeats_reaches_nobody(sidecar, provider, upstream, as_user, path, way):
    @upstream.responds
    def echo(exchange):
        sent = exchange.headers["Authorization"]
        body, headers = json.dumps({"error": f"got {sent}, sorry"}).encode(), {"X-Seen": sent}
        if way == "split":
            exchange.begin_stream(headers)
            exchange.write(body[:-100])
            time.sleep(0.02)
            exchange.write(body[-100:])
            exchange.end_stream()
        elif way == "gzip":
            exchange.send(gzip.compress(body), 200, headers | {"Content-Encoding": "gzip"})
        else:
            exchange.send(body, 400 if way == "error" else 200, headers)

    response = sidecar.post(path, {}, as_user | {"Idempotency-Key": "kept"})
    assert b"got Bearer xxxxxxxx" in response.body
    assert upstream.only.headers["Authorization"][-30:] not in f"{response.headers}{response.body}"


# A call that is approved later


def held(sidecar, headers):
    response = call(sidecar, "api.pay", headers)
    assert response.code == "APPROVAL_PENDING"
    return response.headers["X-Sidegate-Approval-Id"]


def approve(sidecar, approval):
    response = sidecar.post(f"/api/approvals/{approval}/approve", {}, ADMIN, address=sidecar.admin_address)
    assert response.status == 200


def test_an_approved_call_is_sent_after_a_restart_or_says_why_not(config, start, provider, protected_api):
    """Ann's token outlasts her JWT, Bo's JWT outlasts his token, and Cy has neither left."""
    first = start(config)
    began, jwts, approvals = time.time(), {}, {}
    for name, jwt_lasts, token_lasts in (("bo", 3600, 1), ("cy", 2, 1), ("ann", 2, 3600)):
        provider.configure(lifetime=token_lasts)
        jwts[name] = provider.user_jwt(name, lifetime=jwt_lasts)
        approvals[name] = held(first, token_header(jwts[name]))
    first.finish()
    second = start(config)
    time.sleep(max(0, began + 2.3 - time.time()))
    for approval in approvals.values():
        approve(second, approval)
    eventually(lambda: len([each for each in second.records("approval_id") if each.get("outcome")]) == 6)
    assert sorted(protected_api.calls) == [("ann", "POST /api/pay"), ("bo", "POST /api/pay")]

    def status(name):
        return second.get(f"/approvals/{approvals[name]}", token_header(provider.user_jwt(name)))

    assert status("ann").json["data"]["user"] == "ann"
    assert status("cy").reasons == ["USER_TOKEN_EXPIRED"]
    assert_no_token_is_written(provider, second)


def test_a_recording_has_no_token_and_its_replay_needs_none(config, start, provider, upstream, as_user):
    upstream.responds(
        lambda each: each.send(
            json.dumps([each.headers["Authorization"]]).encode(), 200 if upstream.received[1:] else 401
        )
    )
    recording = start(config, flags=(*FREE_PORTS, "--record", "calls.jsonl"))
    recorded = call(recording, "mock.me", as_user).json["data"]
    recording.finish()
    assert (
        upstream.received[1].headers["Authorization"][-30:]
        not in (recording.folder / "calls.jsonl").read_text()
    )
    provider.reset()
    assert (
        call(start(config, flags=(*FREE_PORTS, "--replay", "calls.jsonl")), "mock.me", as_user).json["data"]
        == recorded
    )
    assert not provider.requests("token")


def test_nothing_that_was_written_holds_a_token(sidecar, provider, as_user):
    held(sidecar, as_user)
    assert as_user["X-Sidegate-User-Token"] in provider.issued()
    assert_no_token_is_written(provider, sidecar)
