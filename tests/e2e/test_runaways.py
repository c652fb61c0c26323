"""A session that goes too far waits for a person."""

import json

import pytest

from tests.support import endpoints
from tests.support.endpoints import ENDPOINTS, admin, decide, in_background, pending, someone
from tests.support.sidecar import CHAT, MESSAGES, command, prompt

API = ENDPOINTS["tool API to HTTP"]
GUARDS = {"steps": {"steps": 6}, "tokens": {"tokens": 30}, "repeats": {"repeats": 3}, "free": {"failures": 0}}
ERROR = "Error: no stock for 13800138000"


def configuration(url, **sections):
    grants = {"models": ["small*"], "tools": ["*"]}
    return endpoints.tools_configuration(
        url,
        {
            "read": {"permission": "read_only"},
            "flaky": {"permission": "read_only", "breaker": {"failures": 2}},
        },
        upstreams={"gemini": {"kind": "gemini", "url": url}},
        agents={name: grants | {"key": f"sg-{name}", "runaway": guards} for name, guards in GUARDS.items()},
        **sections,
    )


def caller(agent="support-key", **more):
    return {"X-Sidegate-Key": f"sg-{agent}", "X-Sidegate-User": someone(), "X-Sidegate-Session": "s1"} | more


def held(sidecar, headers):
    return pending(sidecar, headers["X-Sidegate-User"])


@pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=list(ENDPOINTS))
def test_after_eight_failures_of_tools_a_person_decides(sidecar, upstream, endpoint):
    headers = caller()
    endpoints.serve(
        upstream, lambda exchange, _: exchange.send(b'{"status": "failed", "data": null, "error": {}}', 500)
    )
    for _ in range(8):
        sidecar.post(*endpoint.request("read", {}, headers))
    assert len(endpoints.executions(upstream)) == 8
    endpoints.serve(upstream, lambda _, respond: respond({}), as_events=endpoint.as_events)
    assert endpoint.call(sidecar, "read", {}, headers).code == "APPROVAL_PENDING"
    assert sidecar.post(CHAT, prompt(), headers).status == 428
    assert endpoint.call(sidecar, "read", {}, headers | {"X-Sidegate-Session": "s2"}).code is None
    approval = held(sidecar, headers)
    progress = approval["progress"]
    assert (approval["kind"], progress["reached"], progress["steps"]) == ("session", ["failures"], 8)
    assert [each["tool"] for each in progress["last_failures"]] == [f"{endpoint.domain}.read"] * 8
    assert decide(sidecar, approval["id"]).status == 200
    assert endpoint.call(sidecar, "read", {}, headers).code is None


def test_calls_to_a_paused_tool_count_and_a_rejection_stops_the_session(sidecar, upstream):
    headers = caller()
    upstream.sends(status=500)
    codes = [API.call(sidecar, "flaky", {}, headers).code for _ in range(9)]
    assert codes == ["UPSTREAM_FAILED"] * 2 + ["CIRCUIT_OPEN"] * 6 + ["APPROVAL_PENDING"]
    approval = held(sidecar, headers)["id"]
    assert sidecar.get(f"/approvals/{approval}", headers).status == 428
    flags = ["--url", sidecar.admin_address]
    assert "(runaway: failures)" in command("approvals", *flags, cwd=sidecar.folder).stdout
    assert (
        "crm.flaky CIRCUIT_OPEN req_"
        in command("approvals", "show", approval, *flags, cwd=sidecar.folder).stdout
    )
    decide(sidecar, approval, "reject", reason="It is stuck.")
    for _ in range(2):
        response = sidecar.post(CHAT, prompt(), headers)
        assert (response.reasons, "It is stuck." in response.error["message"]) == (
            ["APPROVAL_REJECTED"],
            True,
        )


@pytest.mark.parametrize(("guard", "allowed"), [("steps", 6), ("tokens", 2), ("repeats", 3)])
def test_each_approval_gives_one_more_allowance(sidecar, upstream, guard, allowed):
    headers = caller(guard)
    for _ in range(2):
        assert [sidecar.post(CHAT, prompt(), headers).status for _ in range(allowed + 2)] == [
            200
        ] * allowed + [428] * 2
        approval = held(sidecar, headers)
        assert approval["progress"]["reached"] == [guard]
        decide(sidecar, approval["id"])
        assert sidecar.get(f"/approvals/{approval['id']}", headers).json["data"]["state"] == "approved"


def test_calls_that_differ_are_no_repeats_and_a_loop_of_two_is(sidecar, upstream):
    headers = caller("repeats")
    numbers = [1, 2, 3, 4, 1, 2, 1, 2]
    assert [API.call(sidecar, "read", {"n": n}, headers).code for n in numbers] == [None] * 7 + [
        "APPROVAL_PENDING"
    ]


def test_callers_that_wait_go_on_when_it_is_approved(start, upstream):
    sidecar, headers = start(configuration(upstream.url, approvals={"wait": "25s"})), caller("tokens")
    sidecar.post(CHAT, prompt(), headers), sidecar.post(CHAT, prompt(), headers)
    waiting = in_background(lambda: sidecar.post(CHAT, prompt(stream=True), headers))
    approval = held(sidecar, headers)["id"]
    assert len(upstream.received) == 2
    decide(sidecar, approval)
    assert sidecar.record(waiting.result())["runaway_approval_id"] == approval
    assert (waiting.result().status, admin(sidecar, "GET", f"/api/approvals/{approval}").json["state"]) == (
        200,
        "done",
    )


def chat(turns):
    messages = [{"role": "user", "content": "Hi"}]
    for number, (given, result) in enumerate(turns):
        call = {
            "id": f"c{number}",
            "type": "function",
            "function": {"name": "stock", "arguments": json.dumps(given)},
        }
        messages += [{"role": "assistant", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": f"c{number}", "content": result}]
    return CHAT, prompt(messages=messages)


def messages(turns):
    history = [{"role": "user", "content": "Hi"}]
    for number, (given, result) in enumerate(turns):
        call = {"type": "tool_use", "id": f"c{number}", "name": "stock", "input": given}
        response = {
            "type": "tool_result",
            "tool_use_id": f"c{number}",
            "content": result,
            "is_error": result == ERROR,
        }
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [response]}]
    return MESSAGES, prompt(messages=history)


def responses(turns):
    items = [{"role": "user", "content": "Hi"}]
    for number, (given, result) in enumerate(turns):
        items += [
            {
                "type": "function_call",
                "call_id": f"c{number}",
                "name": "stock",
                "arguments": json.dumps(given),
            }
        ]
        items += [{"type": "function_call_output", "call_id": f"c{number}", "output": result}]
    return "/openai/responses", {"model": "small", "input": items}


def gemini(turns):
    contents = [{"role": "user", "parts": [{"text": "Hi"}]}]
    for given, result in turns:
        response = {
            "name": "stock",
            "response": {"data": result, "error": result if result == ERROR else None},
        }
        contents += [{"role": "model", "parts": [{"functionCall": {"name": "stock", "args": given}}]}]
        contents += [{"role": "user", "parts": [{"functionResponse": response}]}]
    return "/gemini/v1beta/models/small:generateContent", {"contents": contents}


@pytest.mark.parametrize("session", ["", "s1"], ids=["without a session", "in a session"])
@pytest.mark.parametrize("request_of", [chat, messages, responses, gemini])
def test_failures_are_counted_from_the_history(sidecar, upstream, request_of, session):
    headers = caller(**{"X-Sidegate-Session": session})

    def status(failures, headers=headers):
        turns = [({"n": -1}, "Errors are rare: 3 in stock")] * 3 + [
            ({"n": n}, ERROR) for n in range(failures)
        ]
        return sidecar.post(*request_of(turns), headers).status

    assert [status(7), status(8), status(8), status(8, caller("free"))] == [200, 428, 428, 200]
    approval = held(sidecar, headers)
    assert (
        approval["progress"]["last_failures"]
        == [{"tool": "stock", "error": "Error: no stock for *******8000"}] * 8
    )
    assert approval["progress"]["tools_used"] == {"stock": 11}
    decide(sidecar, approval["id"])
    assert [status(8), status(15), status(16)] == [200, 200, 428]


@pytest.mark.parametrize("request_of", [chat, messages, responses, gemini])
def test_steps_tokens_and_repeats_are_counted_from_the_history(sidecar, upstream, request_of):
    def status(agent, arguments):
        headers = caller(agent, **{"X-Sidegate-Session": ""})
        return sidecar.post(*request_of([(each, "ok") for each in arguments]), headers).status

    same, other = [{"a": 1, "b": 2}, {"b": 2, "a": 1}], [{"a": 2}]
    assert [status("steps", same), status("steps", same + other)] == [200, 428]
    assert [status("tokens", []), status("tokens", same)] == [200, 428]
    assert [status("repeats", same + other), status("repeats", same + other + same[:1])] == [200, 428]


def test_failures_that_were_approved_once_do_not_ask_again_from_the_history(sidecar, upstream):
    headers = caller()
    upstream.sends(status=500)
    for _ in range(9):
        API.call(sidecar, "read", {}, headers)
    decide(sidecar, held(sidecar, headers)["id"])
    upstream.reset()
    assert API.call(sidecar, "read", {}, headers).code is None
    assert sidecar.post(*chat([({}, ERROR)] * 8), headers).status == 200
