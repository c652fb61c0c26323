"""The emergency stop on one sidecar. `test_feature_coverage.py` sees it refuse at every ingress."""

import json
from http.client import IncompleteRead

import anyio
import pytest
from mcp.server.mcpserver import MCPServer

from tests.support import endpoints, runs
from tests.support.batch_provider import BatchProvider
from tests.support.batch_sdks import MessageBatches
from tests.support.endpoints import ENDPOINTS, bearer, decide, executions, in_background, pending, someone
from tests.support.mcp_server import mcp_server
from tests.support.model_responses import Reply
from tests.support.programs import eventually
from tests.support.sdks import EVERY_API, SDK_ERRORS
from tests.support.sidecar import CHAT, command, merged, prompt, read_until, routed_configuration
from tests.support.sockets.sessions import User, closing_of, send, until
from tests.support.suspensions import lift, listed, suspend, suspended
from tests.support.upstream import TIMEOUT, Exchange

PRICE = {"input": 1000, "output": 1000}
each_endpoint = pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=ENDPOINTS)


def configuration(url):
    tools = {
        "look": {"permission": "read_only", "cache": "1m"},
        "refund": {},
        "pay": {"requires_confirmation": True},
    }
    grants = {"models": ["small*", "gpt*", "claude", "twin", "fast"], "tools": ["crm.*", "files.*", "stock"]}
    grants["tools"] += ["mail", "web_search", "notes.work"]
    config = endpoints.tools_configuration(
        url,
        tools,
        upstreams={
            "crm": {"passthrough": ["/raw"]},
            "paced": {"kind": "http", "url": url, "pace": {"requests": "1/50s", "wait": "1m"}},
        },
        models={
            "gpt": {"upstream": "openai", "id": "gpt-1", "price": PRICE},
            "claude": {"price": {"input": 1, "output": 1}},
            "twin": {"upstream": "openai", "id": "gpt-1"},
            "gpt-safe": {"upstream": "openai", "id": "safe-1", "fallback": ["gpt"]},
        },
        routes=[{"when": {"model": "fast"}, "model": "gpt"}],
        agents={
            "support": grants | {"delegates_to": ["research"]},
            "research": grants,
            "watched": grants | {"key": "sg-watched", "mode": "observe"},
            "narrow": grants | {"key": "sg-narrow", "bulkhead": {"concurrent": 1, "queue": 1, "wait": "1m"}},
            **merged(runs.agent("desk"), {"desk": {"delegates_to": ["clerk"]}}),
            **merged(runs.agent("clerk"), {"clerk": {"delegates_to": ["clerk"]}}),
        },
        roles={"default": {"level": "execution"}, "root": {"level": "admin"}},
        approvals={"wait": "1m"},
        budgets=[
            {
                "only": {"tenant": "thrifty"},
                "per": ["tenant"],
                "monthly": 1,
                "downgrade": {"at": 0.001, "to": "claude"},
            }
        ],
    )
    config["tools"]["crm.refund"]["aliases"] = ["give_back"]
    config["tools"]["crm.paced"] = {"upstream": "paced", "request": "POST /paced"}
    config["tools"]["mail"] = {"requires_confirmation": True}
    return merged(routed_configuration(url), config)


def server_with_an_endless_tool(steps):
    server = MCPServer("notes", log_level=None)

    @server.tool()
    async def work() -> None:
        steps.append("began")
        try:
            await anyio.sleep_forever()
        finally:
            steps.append("cancelled")

    return server


@pytest.fixture(scope="module")
def notes():
    with mcp_server(server_with_an_endless_tool, legacy_only=True) as running:
        yield running


@pytest.fixture(scope="module")
def sidecar(shared_upstream, module_sidecar, notes):
    more = {
        "upstreams": {"notes": {"kind": "mcp", "url": notes.url}},
        "tools": {"notes.work": {"upstream": "notes"}},
    }
    return module_sidecar(merged(configuration(shared_upstream.url), more))


@pytest.fixture
def user():
    return someone()


def named(user, **others):
    return {"X-Sidegate-User": user} | {f"X-Sidegate-{name.title()}": each for name, each in others.items()}


def ending_of(sidecar, user):
    (record,) = eventually(lambda: [each for each in sidecar.records(user) if each["event"] == "call"])
    return record


# New calls


def test_the_commands_suspend_list_and_lift_and_each_step_is_audited(sidecar, upstream):
    def run(*words):
        return command("suspend", *words, "--url", sidecar.admin_address, cwd=sidecar.folder)

    done = run("--agent", "support", "--reason", "退款循环", "--expires-in", "1h")
    assert (done.returncode, done.stderr) == (0, "")
    name = done.stdout.split()[-1]
    refused = sidecar.post(CHAT, prompt())
    assert (refused.status, refused.code, refused.headers["X-Should-Retry"]) == (403, "SUSPENDED", "false")
    assert "退款循环" in refused.error["message"]
    assert sidecar.record(refused)["suspension_id"] == name
    assert sidecar.post(CHAT, prompt(), {"X-Sidegate-Key": "sg-watched"}).status == 200
    assert sidecar.metric("sidegate_suspensions", kind="agent") == 1
    assert name in run("list").stdout
    assert run("lift", name).returncode == 0
    assert (sidecar.post(CHAT, prompt()).status, lift(sidecar, name).status) == (200, 404)
    steps = [each for each in sidecar.records(name) if each["event"] == "suspension"]
    assert [(each["step"], each["agent"], each["by"], each["reason"]) for each in steps] == [
        (step, "support", "admin.token", "退款循环") for step in ("set", "lifted")
    ]


@pytest.mark.parametrize(
    ("members", "advice"),
    [
        ({"agent": "suport"}, "support"),
        ({"tool": "crm.refnd"}, "crm.refund"),
        ({"tool": "crm"}, "crm.*"),
        ({"tool": "billing.*"}, "no tool"),
        ({"model": "llama"}, "no model"),
        ({"user": "ann, bo"}, "comma"),
        ({"user": "138****8000"}, "masked"),
        ({"agent": "support", "sesion": "one"}, "session"),
        ({"agent": "support", "user": ""}, "not empty"),
        ({"agent": ["support"]}, "text"),
        ({"agent": "support", "reason": " "}, "reason"),
        ({"agent": "support", "expires_in": -1}, "expires_in"),
        ({}, "name an"),
    ],
    ids=str,
)
def test_what_would_stop_nothing_or_too_much_is_an_error(sidecar, members, advice):
    response = suspend(sidecar, **members)
    assert (response.status, listed(sidecar)) == (400, [])
    assert advice in response.error["message"]


@pytest.mark.parametrize(
    "members", [{"user": "nobody"}, {"model": "smallish"}, {"agent": "x", "force": True}]
)
def test_a_name_that_cannot_be_checked_gets_a_warning(sidecar, members):
    made = suspend(sidecar, **members).json
    assert (len(made["warnings"]), lift(sidecar, made["id"]).status) == (1, 200)


def test_a_user_is_matched_however_named_and_members_narrow_each_other(sidecar, upstream, user):
    token = bearer(user, "sidegate", tenant="acme")["Authorization"].removeprefix("Bearer ")
    with suspended(sidecar, user=user, tenant="acme"):
        codes = [
            sidecar.post(CHAT, body, headers).code
            for body, headers in (
                (prompt(), named(user.upper(), tenant="acme")),
                (prompt(), named(user, tenant="acme", key="sg-watched")),
                (prompt(user=user), {"X-Sidegate-Tenant": "acme"}),
                (prompt(), {"X-Sidegate-User-Token": token}),
                (prompt(), named(user, tenant="rival")),
                (prompt(), named("another", tenant="acme")),
            )
        ]
    assert codes == ["SUSPENDED"] * 4 + [None] * 2


def test_a_tenants_admin_reaches_only_that_tenant(sidecar, upstream):
    own, other = (bearer("boss", roles=["root"], tenant=each) for each in ("acme", "rival"))
    assert suspend(sidecar, bearer("clerk"), agent="support").status == 403
    assert suspend(sidecar, own, agent="support", tenant="rival").status == 403
    name = suspend(sidecar, own, agent="support").json["id"]
    codes = [sidecar.post(CHAT, prompt(), named("ann", tenant=each)).code for each in ("acme", "rival")]
    assert codes == ["SUSPENDED", None]
    assert (listed(sidecar, own), listed(sidecar, other)) == ([name], [])
    assert [lift(sidecar, name, each).status for each in (other, own)] == [403, 200]


@pytest.mark.parametrize("kind", ["agent", "session"])
def test_an_agent_or_a_session_takes_along_what_it_delegated(sidecar, upstream, user, kind):
    key = sidecar.post("/agent/v1/delegate", {"agent": "research"}, named(user, session=user)).json["key"]
    upstream.responds(Exchange.hang)
    waiting = sidecar.open("POST", CHAT, prompt(), {"X-Sidegate-Key": key})
    eventually(lambda: upstream.received)
    with suspended(sidecar, **{kind: "support" if kind == "agent" else user}):
        assert waiting.getresponse().headers["X-Sidegate-Error"] == "SUSPENDED"
        assert sidecar.post(CHAT, prompt(), {"X-Sidegate-Key": key}).code == "SUSPENDED"


# Tools and models


@each_endpoint
def test_a_tool_is_refused_at_every_endpoint_and_from_the_cache(sidecar, upstream, endpoint, user):
    endpoints.serve(upstream, lambda exchange, respond: respond({"total": 5}))
    assert endpoint.call(sidecar, "look", {}, named(user)).data == {"total": 5}
    with suspended(sidecar, tool=f"{endpoint.domain}_look"):
        ending = endpoint.call(sidecar, "look", {}, named(user))
        assert endpoint.call(sidecar, "refund", {}, named(user)).data == {"total": 5}
    # An MCP client gets a result that its model can read.
    assert (ending.code, ending.response.status) == (
        "SUSPENDED",
        403 if endpoint.path in ("/crm", "/tools") else 200,
    )


@pytest.mark.parametrize("key", ["sg-support-key", "sg-watched"])
def test_a_tool_is_neither_offered_nor_proposed_under_any_name(sidecar, upstream, key):
    names = ["crm_refund", "give_back", "stock"]
    upstream.replies(calls=[(each, {}) for each in names])
    offers = [{"type": "function", "function": {"name": each}} for each in names]
    with suspended(sidecar, tool="give_back"):
        message = sidecar.post(CHAT, prompt(tools=offers), {"X-Sidegate-Key": key}).json["choices"][0][
            "message"
        ]
    assert [each["function"]["name"] for each in upstream.only.json["tools"]] == ["stock"]
    assert [each["function"]["name"] for each in message["tool_calls"]] == ["stock"]
    assert message["content"].count("is suspended") == 2


def test_a_model_is_refused_under_every_name_and_skipped_as_a_fallback(sidecar, upstream):
    upstream.sends(status=500)
    with suspended(sidecar, model="gpt"):
        codes = {sidecar.post(CHAT, prompt(model=each)).code for each in ("gpt", "gpt-1", "twin", "fast")}
        assert sidecar.post(CHAT, prompt(model="gpt-safe")).status == 500
    assert (codes, upstream.only.json["model"]) == ({"SUSPENDED"}, "safe-1")


def test_a_fallback_serves_in_place_of_a_suspended_model(sidecar, upstream):
    with suspended(sidecar, model="safe-1"):
        response = sidecar.post(CHAT, prompt(model="gpt-safe"))
    assert (response.status, upstream.only.json["model"]) == (200, "gpt-1")
    assert "is suspended" in sidecar.record(response)["route"]["attempts"][0]["why"]


def test_a_budget_does_not_downgrade_to_a_suspended_model(sidecar, upstream):
    def served():
        return sidecar.post(CHAT, prompt(model="gpt"), named("ann", tenant="thrifty")).headers[
            "X-Sidegate-Model"
        ]

    eventually(lambda: served() == "claude")
    with suspended(sidecar, model="claude"):
        assert served() == "gpt"


def test_a_batch_neither_runs_a_suspended_model_nor_delivers_a_suspended_call(sidecar, upstream, user):
    provider, way = BatchProvider(upstream), MessageBatches(sidecar.url, user)
    with suspended(sidecar, model="small"), pytest.raises(SDK_ERRORS, match=r"line 1.*is suspended"):
        way.create(way.request())
    provider.replies(calls=[("stock", {})])
    batch = way.create(way.request(tools=["stock"]))
    way.get(batch)
    with suspended(sidecar, tool="stock"):
        assert "The call to stock was not made" in str(way.results(batch))


# Calls in flight


@pytest.mark.parametrize("api", EVERY_API, ids=str)
def test_an_open_stream_ends_in_an_error_that_the_sdk_raises(sidecar, upstream, api, user):
    @upstream.responds
    def begin(exchange):
        events = list(api.events(Reply(["Hello there, my friend. "] * 20)))
        exchange.begin_stream()
        exchange.write(*events[:8])
        exchange.hang()

    client = api.client(sidecar.url)
    asking = in_background(lambda: api.ask(client, stream=True))
    eventually(lambda: upstream.received and sidecar.metric("sidegate_calls_in_flight"))
    with suspended(sidecar, agent="support"), pytest.raises(SDK_ERRORS, match="is suspended"):
        asking.result(TIMEOUT)
    assert upstream.only.closed_by_sidecar.wait(TIMEOUT)


@pytest.mark.parametrize("kind", ["user", "session", "model"])
def test_a_stopped_stream_is_charged_and_recorded_once(sidecar, upstream, user, kind):
    @upstream.responds
    def begin(exchange):
        exchange.begin_stream()
        exchange.write(*list(EVERY_API[0].events(Reply(["Hello there, my friend. "] * 20)))[:8])
        exchange.hang()

    response = sidecar.open(
        "POST", CHAT, prompt(model="gpt", stream=True), named(user, session=user)
    ).getresponse()
    read_until(response, b"friend")
    with suspended(sidecar, **{kind: "gpt-1" if kind == "model" else user}) as name:
        rest = response.read()
    assert (b'"code":"SUSPENDED"' in rest, b"[DONE]" in rest) == (True, False)
    record = ending_of(sidecar, user)
    assert (record["outcome"], record["suspension_id"]) == ("truncated", name)
    assert record["usage"]["output"] > 0 < float(record["cost"])


@each_endpoint
@pytest.mark.parametrize(
    ("action", "key", "code"),
    [("look", None, "SUSPENDED"), ("refund", None, "OUTCOME_UNKNOWN"), ("refund", "once", "OUTCOME_UNKNOWN")],
)
def test_a_write_that_was_sent_ends_as_unknown(sidecar, upstream, endpoint, user, action, key, code):
    endpoints.serve(upstream, lambda exchange, respond: exchange.hang())
    headers = named(user) | ({"Idempotency-Key": key} if key else {})
    calling = in_background(lambda: endpoint.call(sidecar, action, {}, headers))
    eventually(lambda: executions(upstream))
    with suspended(sidecar, tool=f"{endpoint.domain}.{action}"):
        ending = calling.result(TIMEOUT)
        assert (ending.code, ending.reasons) == (code, ["SUSPENDED"])
        assert (ending_of(sidecar, user)["outcome"] == "unknown") == (action == "refund")
        assert not key or endpoint.call(sidecar, action, {}, headers).code == "OUTCOME_UNKNOWN"
    assert not key or endpoint.call(sidecar, action, {}, headers).code == "OUTCOME_UNKNOWN"
    assert upstream.received[-1].closed_by_sidecar.wait(TIMEOUT)
    assert len(executions(upstream)) == 1


@pytest.mark.parametrize("path", ["/tools/notes.work", "/notes"])
def test_a_tool_in_an_mcp_session_is_cancelled_at_its_server(sidecar, notes, user, path):
    body, headers = {}, named(user)
    if path == "/notes":
        offer = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "a", "version": "1"},
        }
        begun = endpoints.rpc(sidecar, path, "initialize", offer, headers, modern=False)
        body, accepted = endpoints.rpc_request("tools/call", {"name": "work"}, modern=False)
        headers |= accepted | {"Mcp-Session-Id": begun.headers["Mcp-Session-Id"]}
        sidecar.post(path, {"jsonrpc": "2.0", "method": "notifications/initialized"}, headers)
    notes.calls.clear()
    calling = in_background(lambda: sidecar.post(path, body, headers))
    eventually(lambda: notes.calls)
    with suspended(sidecar, user=user):
        assert b"OUTCOME_UNKNOWN" in calling.result(TIMEOUT).body
        eventually(lambda: notes.calls == ["began", "cancelled"])


def test_a_write_that_waits_for_its_pace_is_not_sent(sidecar, upstream, user):
    assert sidecar.post("/tools/crm.paced", {}).status == 200
    waiting = in_background(
        lambda: sidecar.post("/tools/crm.paced", {}, named(user) | {"Idempotency-Key": "a"})
    )
    eventually(lambda: sidecar.metric("sidegate_calls_in_flight"))
    with suspended(sidecar, user=user):
        assert waiting.result(TIMEOUT).code == "SUSPENDED"
    assert (ending_of(sidecar, user)["outcome"], len(upstream.received)) == ("refused", 1)


def test_a_download_is_cut_off_and_so_are_an_upload_and_a_queued_call(sidecar, upstream, user):
    @upstream.responds
    def begin(exchange):
        exchange.begin_stream({"Content-Type": "application/zip"})
        exchange.write(b"The start")
        exchange.hang()

    narrow = named(user, key="sg-narrow")
    download = sidecar.open("GET", "/crm/raw", None, narrow).getresponse()
    queued = sidecar.open("POST", CHAT, prompt(), narrow)
    upload = sidecar.open("POST", CHAT, b"{", named(user) | {"Content-Length": "1000"})
    token = {"X-Sidegate-User-Token": bearer(user, "sidegate")["Authorization"]}
    with_jwt = sidecar.open("POST", CHAT, b"{", token | {"Content-Length": "1000"})
    eventually(lambda: sidecar.metric("sidegate_calls_in_flight") == 4)
    with suspended(sidecar, user=user):
        assert [each.getresponse().status for each in (queued, upload, with_jwt)] == [403] * 3
        with pytest.raises(IncompleteRead):
            download.read()
    assert upstream.only.closed_by_sidecar.wait(TIMEOUT)


@pytest.mark.parametrize(
    ("path", "wire", "first"),
    [
        ("/openai/realtime?model=small", "openai.realtime", {"type": "response.create"}),
        (
            "/openai/responses",
            "openai.responses",
            {"type": "response.create", "model": "small", "input": "Hi"},
        ),
    ],
)
def test_a_websocket_gets_an_error_and_is_closed(sidecar, upstream, path, wire, first):
    caller = User(sidecar, upstream)
    upstream.responds(lambda response: None)
    with caller.connect(path) as socket:
        send(socket, first)
        eventually(lambda: upstream.received)
        with suspended(sidecar, user=caller.id):
            assert "is suspended" in json.dumps(until(socket, '"error"')[-1])
            code, reason = closing_of(socket)
    assert (code, reason.partition(":")[0]) == (1008, "SUSPENDED")
    assert eventually(lambda: caller.session.socket.close_code) == 1000
    (response,) = caller.records(wire, 1)
    assert (response["code"], response["usage"]["estimated"]) == ("SUSPENDED", True)


def test_a_live_session_ends_with_the_model_that_its_setup_named(sidecar, upstream):
    path = "/gemini/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
    with User(sidecar, upstream).connect(path) as socket:
        send(socket, {"setup": {"model": "models/small"}})
        until(socket, "setupComplete")
        with suspended(sidecar, model="small"):
            assert closing_of(socket)[0] == 1008


# Held calls and runs


@pytest.mark.parametrize("path", ["/tools/crm.pay", "/crm/pay", CHAT])
def test_a_held_call_ends_and_cannot_be_approved_later(sidecar, upstream, user, path):
    upstream.replies(calls=[("mail", {})])
    calling = in_background(lambda: sidecar.post(path, prompt() if path == CHAT else {}, named(user)))
    approval = pending(sidecar, user)
    with suspended(sidecar, tool=approval["tool"]):
        assert calling.result(TIMEOUT).code == "SUSPENDED"
    assert "rejected" in decide(sidecar, approval["id"]).error["message"]
    assert [each for each in upstream.received if not each.format] == []


@pytest.mark.parametrize("path", ["/tools/crm.pay", "/crm/pay"])
def test_a_call_that_is_approved_during_a_suspension_is_never_sent(sidecar, upstream, user, path):
    left = sidecar.open("POST", path, {}, named(user))
    approval = pending(sidecar, user)
    left.close()
    ending_of(sidecar, user)
    with suspended(sidecar, user=user):
        decided = decide(sidecar, approval["id"]).json
    assert (decided["state"], "is suspended" in decided["reason"]) == ("rejected", True)
    assert (sidecar.post(path, {}, named(user)).status, upstream.received) == (403, [])


def test_an_approved_call_that_is_under_way_without_its_caller_ends_as_unknown(sidecar, upstream, user):
    upstream.responds(Exchange.hang)
    left = sidecar.open("POST", "/tools/crm.pay", {}, named(user))
    approval = pending(sidecar, user)["id"]
    left.close()
    ending_of(sidecar, user)
    decide(sidecar, approval)
    eventually(lambda: upstream.received)
    with suspended(sidecar, user=user):
        assert upstream.only.closed_by_sidecar.wait(TIMEOUT)
        assert sidecar.post("/tools/crm.pay", {}, named(user)).code == "OUTCOME_UNKNOWN"
    eventually(
        lambda: endpoints.admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"] == "unknown"
    )


@pytest.mark.parametrize(
    ("turn", "code"), [(Exchange.hang, "SUSPENDED"), (("crm_refund", {}), "OUTCOME_UNKNOWN")]
)
def test_a_run_is_paused_and_goes_on_after_the_lift(sidecar, upstream, turn, code):
    product = runs.Product(sidecar, session_id=(session := someone()))
    runs.script(upstream, turn, "Done.", tools={"refund": Exchange.hang})
    running = in_background(lambda: product.post(runs.RUN, message="Settle it."))
    eventually(lambda: len(upstream.received) == (1 if code == "SUSPENDED" else 2))
    with suspended(sidecar, session=session):
        error = running.result(TIMEOUT).error
        assert error["code"] == code
        del product.who["session_id"]
        assert runs.ending(product.resume(error)) == ("paused", "SUSPENDED")
    run = product.resume(error)
    assert (run["status"], runs.calls(upstream)) == ("completed", ["refund"] * (code != "SUSPENDED"))
    assert (("crm.refund", "OUTCOME_UNKNOWN") in runs.steps(run)) == (code != "SUSPENDED")


@pytest.mark.parametrize("depth", [0, 1])
def test_a_run_takes_along_the_held_call_of_a_run_that_it_handed_on(sidecar, upstream, user, depth):
    hand_over = ("agent_delegate", {"agent": "clerk", "message": "Pay it."})
    runs.script(upstream, hand_over, hand_over, ("crm_pay", {}), "Done.")
    product = runs.Product(sidecar, user=user, session_id=someone())
    running = in_background(lambda: product.post(runs.RUN, message="Settle it."))
    approval = pending(sidecar, user)["id"]
    turns = [each["turn_id"] for each in sidecar.records(user) if "delegated" in each]
    with suspended(sidecar, session=turns[depth]):
        decided = decide(sidecar, approval).json
        running.result(TIMEOUT)
    assert (decided["state"], runs.calls(upstream)) == ("rejected", [])
