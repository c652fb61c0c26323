"""What a write's response is taken to mean, and that one which may have run is not sent again unasked."""

import json

import pytest

from tests.support import endpoints, runs
from tests.support.endpoints import ENDPOINTS, decide, executions
from tests.support.programs import eventually, free_port
from tests.support.runs import Product, agent, calls, ending, script
from tests.support.sidecar import merged
from tests.support.upstream import Upstream

RETRY = {"retry": {"attempts": 3, "delay": "1ms"}}
TOOLS = {
    "write": RETRY,
    "risky": {"requires_confirmation": True},
    "put": {"idempotent": True} | RETRY,
    "promised": {"returns": {"type": "object", "required": ["total"]}},
    "search": {"permission": "read_only"},
}
API, OWN_MCP, TO_MCP = (
    ENDPOINTS[each] for each in ("tool API to HTTP", "own MCP 2025 to HTTP", "tool API to MCP")
)
PROXIED = ENDPOINTS["proxied MCP 2026, whole"]
SUCCESSES = [
    {"code": 20000, "message": "success"},
    {"code": 1, "msg": "成功"},
    {"code": "SAVE10", "message": "Coupon created"},
    {"code": 1000, "msg": "done", "data": {"id": 7}},
    {"status": "failed", "message": "The job that you asked about has failed."},
]
LOOK_LIKE_ERRORS = [
    {"success": False, "message": "No."},
    {"errcode": 7},
    {"error": "The receipt was not mailed."},
]
PAY = [{"tool": "crm.write", "otherwise": "again", "next": "end"}, {"id": "again", "tool": "crm.put"}]
COPY = [{"id": "found", "tool": "crm.search"}, {"tool": "crm.write", "arguments": {"rows": "{{found}}"}}]


def configuration(url, **sections):
    shaped = {"upstream": "crm", "request": "POST /shaped", "answer": {"code": "code", "ok": [20000]}}
    send = {"upstream": "crm", "request": "GET /send", "permission": "execution"}
    agents = agent("payer", planning="flow", flow=PAY) | agent("desk")
    agents |= agent("copier", planning="flow", flow=[*COPY, {"answer": "Copied."}], max_steps=100)
    for each in agents.values():
        each["models"] = ["gpt"]
    config = endpoints.tools_configuration(url, TOOLS, agents=agents, models={"gpt": {"upstream": "openai"}})
    return merged(config, merged({"tools": {"crm.shaped": shaped, "crm.send": send}}, sections))


@pytest.fixture
def user():
    return {"X-Sidegate-User": endpoints.someone()}


def sends(upstream, body, status=200):
    upstream.sends(body if isinstance(body, bytes) else json.dumps(body).encode(), status)


def resume(sidecar, ending, user):
    """Returns what the failure's record says of it, and the status that resuming it gets."""
    target = f"/resume/{ending.response.headers['X-Sidegate-Resume-Id']}"
    return sidecar.get(target, user).json["data"]["may_have_run"], sidecar.post(target, None, user).status


@pytest.mark.parametrize("endpoint", [API, OWN_MCP], ids=["API", "MCP"])
@pytest.mark.parametrize("body", SUCCESSES + LOOK_LIKE_ERRORS, ids=json.dumps)
def test_a_2xx_to_a_write_is_a_success_whatever_it_holds(stored, upstream, user, endpoint, body):
    sends(upstream, body)
    for action in ("write", "write", "put"):
        ending = endpoint.call(stored, action, {}, user | {"Idempotency-Key": action})
        assert (ending.data, ending.error) == (body, {})
    assert len(upstream.received) == 2


def test_a_get_that_is_guarded_like_a_write_is_not_guessed_to_have_failed(sidecar, upstream, user):
    sends(upstream, {"errcode": 7})
    assert API.call(sidecar, "send", {}, user).data == {"errcode": 7}


def test_a_write_that_is_approved_later_is_read_in_the_same_way(stored, upstream, user):
    sends(upstream, SUCCESSES[0])
    approval = API.call(stored, "risky", {}, user).data["approval_id"]
    decide(stored, approval)
    outcome = eventually(lambda: endpoints.admin(stored, "GET", f"/api/approvals/{approval}").json["outcome"])
    assert (outcome, stored.get(f"/approvals/{approval}", user).json["data"]) == ("ok", SUCCESSES[0])


@pytest.mark.parametrize(
    "body", [*SUCCESSES, {"code": 404, "msg": "Partly found.", "data": [1]}, {"errors": [1], "data": [1]}]
)
def test_a_read_fails_only_if_it_states_an_error_and_has_no_data(sidecar, upstream, user, body):
    sends(upstream, body)
    assert API.call(sidecar, "search", {}, user).data == body


@pytest.mark.parametrize(
    ("body", "code", "outcome", "resumed"),
    [
        ({"code": 20000}, None, "ok", None),
        (b"", None, "ok", None),
        ({"code": 40001}, "TOOL_FAILED", "failed", (False, 424)),
        ('{"code": 40001, "msg": "失败"}'.encode("gbk"), "TOOL_FAILED", "failed", (False, 424)),
        ({"id": 7}, "OUTCOME_UNKNOWN", "unknown", (True, 428)),
        (b"<title>Saved</title>", "OUTCOME_UNKNOWN", "unknown", (True, 428)),
    ],
)
def test_a_declared_envelope_fails_a_write_only_by_its_code(
    stored, upstream, user, body, code, outcome, resumed
):
    sends(upstream, body)
    ending = API.call(stored, "shaped", {}, user)
    assert (ending.code, stored.record(ending.response)["outcome"]) == (code, outcome)
    assert (code and resume(stored, ending, user)) == resumed


@pytest.mark.parametrize(
    ("endpoint", "status", "outcome"),
    [
        *((API, status, "unknown") for status in (302, 303, 408, 499, 524)),
        *((endpoint, status, "failed") for endpoint in (API, ENDPOINTS["mount"]) for status in (500, 503)),
        *((endpoint, 408, "unknown") for endpoint in (ENDPOINTS["mount"], TO_MCP, PROXIED)),
    ],
)
def test_a_status_that_can_follow_the_action_never_lets_it_run_again(
    stored, upstream, user, endpoint, status, outcome
):
    endpoints.serve(
        upstream, lambda exchange, _: exchange.send(b'{"jsonrpc": "2.0", "error": {"data": {}}}', status)
    )
    response = stored.post(*endpoint.request("write", {}, user))
    assert stored.record(response)["outcome"] == outcome
    assert resume(stored, endpoints.Ending(response, None, {}), user) == (True, 428)
    assert (stored.post(*endpoint.request("write", {}, user)).code, executions(upstream)) == (
        "APPROVAL_PENDING",
        [{}],
    )


@pytest.mark.parametrize("endpoint", [TO_MCP, PROXIED], ids=["API", "proxied"])
@pytest.mark.parametrize(
    ("reply", "status", "may_have_run"),
    [
        ({"result": {"isError": True, "content": [{"type": "text", "text": "Timed out."}]}}, 200, True),
        ({"error": {"code": -32603, "message": "Crashed."}}, 200, True),
        ({"error": {"code": -32603, "message": "Lost the backend."}}, 503, True),
        ({"error": {"code": -32602, "message": "No such order."}}, 200, False),
    ],
)
def test_an_mcp_error_is_resumed_unasked_only_if_it_is_about_the_request(
    stored, upstream, user, endpoint, reply, status, may_have_run
):
    def fail(exchange, _):
        exchange.send(json.dumps({"jsonrpc": "2.0", "id": exchange.json["id"]} | reply).encode(), status)

    endpoints.serve(upstream, fail)
    keyed = user | {"Idempotency-Key": "k"}
    _, repeat = (stored.post(*endpoint.request("write", {}, keyed)) for _ in range(2))
    said, resumed = resume(stored, endpoints.Ending(repeat, None, {}), user)
    assert (said, resumed == 428, len(executions(upstream))) == (may_have_run, may_have_run, 2 - may_have_run)


def test_a_write_that_started_a_task_is_not_repeated(stored, upstream, user):
    def start_task(exchange, _):
        result = {"resultType": "task", "taskId": "t"}
        exchange.send(json.dumps({"jsonrpc": "2.0", "id": exchange.json["id"], "result": result}).encode())

    endpoints.serve(upstream, start_task)
    assert resume(stored, TO_MCP.call(stored, "write", {}, user), user) == (True, 428)
    assert (TO_MCP.call(stored, "write", {}, user).code, len(executions(upstream))) == ("APPROVAL_PENDING", 1)


def test_a_failed_read_is_resumed_without_approval(sidecar, upstream, user):
    sends(upstream, {}, 500)
    assert resume(sidecar, API.call(sidecar, "search", {}, user), user) == (False, 502)


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_write_whose_result_is_withheld_is_not_recorded_as_failed(sidecar, upstream, user, endpoint):
    endpoints.serve(upstream, lambda _, respond: respond({"id": 7}))
    ending = ENDPOINTS[endpoint].call(sidecar, "promised", {}, user)
    assert (ending.reasons, sidecar.record(ending.response)["outcome"]) == (["INVALID_RESULT"], "unknown")


def test_an_idempotent_write_is_unknown_if_any_attempt_got_no_response(sidecar, upstream, user):
    upstream.responds(
        lambda exchange: exchange.send(b"{}", 409) if upstream.received[1:] else exchange.reset()
    )
    ending = API.call(sidecar, "put", {}, user)
    assert (ending.code, sidecar.record(ending.response)["outcome"]) == ("TOOL_FAILED", "unknown")


def test_a_caller_who_hangs_up_after_a_retry_was_delivered_leaves_it_unknown(start):
    port, patient = (
        free_port(),
        {"retry": {"attempts": 10, "backoff": "linear", "max_delay": "5s", "delay": "300ms"}},
    )
    tools = {"write": patient, "put": patient | {"idempotent": True}}
    sidecar = start(endpoints.tools_configuration(f"http://127.0.0.1:{port}", tools))
    users = {endpoints.someone(): (endpoint, action) for endpoint in ENDPOINTS.values() for action in tools}
    connections = [
        sidecar.open("POST", *endpoint.request(action, {}, {"X-Sidegate-User": name}))
        for name, (endpoint, action) in users.items()
    ]
    eventually(lambda: all(sidecar.records(name)[1:] for name in users))
    endpoints.serve(upstream := Upstream(port=port), lambda exchange, _: exchange.hang())
    with upstream:
        eventually(lambda: len(executions(upstream)) == len(users))
        for connection in connections:
            connection.close()
        eventually(lambda: len(sidecar.records('"outcome"')) == len(users))
    assert [each["outcome"] for each in sidecar.records('"outcome"')] == ["unknown"] * len(users)


def test_a_run_takes_a_writes_2xx_for_a_success(stored, upstream):
    script(upstream, ("crm_write", {}), "Done.", tools={"write": SUCCESSES[1]})
    assert runs.steps(Product(stored).run()) == [("crm.write", "ok"), ("model", "ok")]


def test_a_run_warns_its_model_that_a_failed_write_may_have_happened(sidecar, upstream):
    script(upstream, ("crm_write", {}), "Done.", tools={"write": lambda exchange: exchange.send(b"{}", 500)})
    Product(sidecar).run()
    assert "may have happened" in json.dumps(runs.prompts(upstream)[-1])


def test_a_flow_does_not_fall_back_from_a_write_that_may_have_run(stored, upstream):
    script(upstream, "Unused.", tools={"write": lambda exchange: exchange.reset()})
    assert (ending(Product(stored, "payer").run()), calls(upstream)) == (
        ("failed", "OUTCOME_UNKNOWN"),
        ["write"],
    )


def test_a_flow_passes_on_all_rows_or_none(sidecar, upstream):
    script(upstream, "Unused.", tools={"search": list(range(45))})
    assert ending(Product(sidecar, "copier").run()) == ("completed", None)
    assert upstream.received[-1].json == {"rows": list(range(45))}
    upstream.reset()
    script(upstream, "Unused.", tools={"search": list(range(10_000))})
    assert (ending(Product(sidecar, "copier").run()), calls(upstream)) == (
        ("failed", "TOO_LARGE"),
        ["search"],
    )


def test_parallel_lists_arrive_whole(stored, upstream, user):
    weather = {"days": list(range(30)), "temps": list(range(30))}
    sends(upstream, weather)
    assert [endpoint.call(stored, "search", {}, user)[1::2] for endpoint in (API, OWN_MCP)] == [
        (weather, None)
    ] * 2
