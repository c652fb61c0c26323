"""`runaway.failures` counts consecutive turns in which every call failed."""

import threading

import pytest

from tests.support import endpoints
from tests.support.endpoints import ENDPOINTS, at_once, someone
from tests.support.sdks import EVERY_API, OPENAI
from tests.support.sidecar import CHAT, merged, prompt, routed_configuration

API = ENDPOINTS["tool API to HTTP"]
F, S = "Error: no such file", "Found."


def configuration(url, **sections):
    config = merged(
        routed_configuration(url), endpoints.tools_configuration(url, {"read": {"permission": "read_only"}})
    )
    return merged(config, {"agents": {"support": {"tools": ["*"]}}, "runaway": {"failures": 3}} | sections)


def in_chat(ids, results):
    calls = [{"id": id, "type": "function", "function": {"name": "cat", "arguments": "{}"}} for id in ids]
    outputs = [{"role": "tool", "tool_call_id": id, "content": r} for id, r in zip(ids, results, strict=True)]
    return [{"role": "assistant", "tool_calls": calls}, *outputs]


def in_messages(ids, results):
    calls = [{"type": "tool_use", "id": id, "name": "cat", "input": {}} for id in ids]
    pairs = zip(ids, results, strict=True)
    outputs = [
        {"type": "tool_result", "tool_use_id": id, "content": r, "is_error": r == F} for id, r in pairs
    ]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": outputs}]


def in_responses(ids, results):
    calls = [{"type": "function_call", "call_id": id, "name": "cat", "arguments": "{}"} for id in ids]
    pairs = zip(ids, results, strict=True)
    return calls + [{"type": "function_call_output", "call_id": id, "output": r} for id, r in pairs]


def in_gemini(_, results):
    calls = [{"functionCall": {"name": "cat", "args": {}}} for _ in results]
    outputs = [
        {"functionResponse": {"name": "cat", "response": {"error" if r == F else "output": r}}}
        for r in results
    ]
    return [{"role": "model", "parts": calls}, {"role": "user", "parts": outputs}]


def request_of(api, turns):
    write = {"chat": in_chat, "messages": in_messages, "responses": in_responses, "gemini": in_gemini}[
        repr(api)
    ]
    items = [
        item for n, turn in enumerate(turns) for item in write([f"c{n}-{i}" for i in range(len(turn))], turn)
    ]
    if write is in_gemini:
        return api.path, {"contents": items}
    return api.path, {"model": "small", "input": items} if write is in_responses else prompt(messages=items)


@pytest.mark.parametrize("api", EVERY_API, ids=repr)
@pytest.mark.parametrize(
    ("turns", "status"),
    [
        ([[F] * 8], 200),
        ([[F], [F], [S]] * 4 + [[F], [F]], 200),
        ([[F], [F], [F, S], [F], [F]], 200),
        ([[F], [F], [F], [S]], 200),
        ([[S], [F] * 8, [F], [F, F]], 428),
    ],
)
def test_in_a_history(sidecar, upstream, api, turns, status):
    response = sidecar.post(*request_of(api, turns), {"X-Sidegate-User": someone()})
    failures = sidecar.record(response)["policy"]["input"]["context"]["failures"]
    assert (response.status, failures) == (status, sum(each.count(F) for each in turns))


def caller():
    return {"X-Sidegate-User": someone(), "X-Sidegate-Session": "s"}


def is_held_after(sidecar, upstream, turns, *, is_proposed):
    """Makes each turn's calls one after another, and says whether the session must then wait."""
    headers = caller()
    for turn in turns:
        if is_proposed:
            upstream.replies(calls=[("crm_read", {"n": n}) for n in range(len(turn))])
            assert sidecar.post(CHAT, prompt(), headers).status == 200
        for n, result in enumerate(turn):
            upstream.sends(b"{}", 404 if result == F else 200)
            assert API.call(sidecar, "read", {"n": n}, headers).code != "APPROVAL_PENDING"
    upstream.reset()
    return sidecar.post(CHAT, prompt(), headers).status == 428


@pytest.mark.parametrize(
    ("turns", "is_proposed", "is_held"),
    [
        ([[F] * 8], True, False),
        ([[F], [F], [F, F, S], [F], [F]], True, False),
        ([[S, F], [F], [F]], True, False),
        ([[F, F], [F], [F, F]], True, True),
        ([[F], [F], [S], [F], [F]], False, False),
        ([[S], [F], [F], [F]], False, True),
    ],
)
def test_at_the_endpoints(stored, upstream, turns, is_proposed, is_held):
    assert is_held_after(stored, upstream, turns, is_proposed=is_proposed) == is_held


def test_a_proposed_call_that_is_tried_again_is_a_new_turn(stored, upstream):
    headers = caller()
    upstream.replies(calls=[("crm_read", {})])
    stored.post(CHAT, prompt(), headers)
    upstream.sends(b"{}", 404)
    codes = [API.call(stored, "read", {}, headers).code for _ in range(4)]
    assert codes == ["TOOL_FAILED"] * 3 + ["APPROVAL_PENDING"]


def test_parallel_calls_are_one_turn_without_a_proposal(stored, upstream):
    headers, together = caller(), threading.Barrier(8)
    upstream.responds(lambda exchange: (together.wait(30), exchange.send(b"{}", 404)))
    codes = []
    for _ in range(4):
        codes.append(
            {each.code for each in at_once(8, lambda: API.call(stored, "read", {"n": someone()}, headers))}
        )
    assert codes == [{"TOOL_FAILED"}] * 3 + [{"APPROVAL_PENDING"}]


def test_a_success_of_the_products_own_tool_ends_the_count_at_the_endpoints(stored, upstream):
    headers = caller()
    for _ in range(4):
        upstream.sends(b"{}", 404)
        assert API.call(stored, "read", {}, headers).code == "TOOL_FAILED"
        upstream.reset()
        assert stored.post(*request_of(OPENAI, [[S]]), headers).status == 200


def with_responses(api, turns, *, is_final):
    """Returns a request in which the model's text ends each turn, or else stands before its calls."""
    key = {"gemini": "contents", "responses": "input"}.get(repr(api), "messages")
    if key == "contents":
        text, user = ({"role": role, "parts": [{"text": "Hm."}]} for role in ("model", "user"))
    else:
        text, user = ({"role": role, "content": "Hm."} for role in ("assistant", "user"))
    path, body = request_of(api, [[F]] * turns)
    pairs = zip(body[key][::2], body[key][1::2], strict=True)
    items = [each for pair in pairs for each in ((*pair, text, user) if is_final else (text, *pair))]
    return path, body | {key: items}


@pytest.mark.parametrize("api", EVERY_API, ids=repr)
@pytest.mark.parametrize(("is_final", "status"), [(True, 200), (False, 428)])
def test_a_response_without_calls_ends_the_count(sidecar, upstream, api, is_final, status):
    assert (
        sidecar.post(*with_responses(api, 4, is_final=is_final), {"X-Sidegate-User": someone()}).status
        == status
    )


def test_a_response_without_calls_ends_the_count_at_the_endpoints(stored, upstream):
    headers = caller()
    for _ in range(4):
        upstream.sends(b"{}", 404)
        assert API.call(stored, "read", {}, headers).code == "TOOL_FAILED"
        upstream.reset()
        assert stored.post(*with_responses(OPENAI, 1, is_final=True), headers).status == 200
