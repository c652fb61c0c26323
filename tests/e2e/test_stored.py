"""What a provider stores belongs to the caller that made it."""

import json

import pytest
from openai.types.responses import ResponseErrorEvent, ResponseInputItem
from pydantic import TypeAdapter

from tests.support.model_responses import Reply
from tests.support.sdks import RESPONSES
from tests.support.sidecar import MESSAGES, base_configuration, prompt

IDA, BO = {"X-Sidegate-User": "ida"}, {"X-Sidegate-User": "bo"}
STRANGERS = [BO, {}, IDA | {"X-Sidegate-Tenant": "globex"}, IDA | {"X-Sidegate-Key": "sg-other-key"}]


def configuration(url):
    return base_configuration(
        url, agents={"other": {"key": "sg-other-key", "trust_user": True, "models": ["*"]}}
    )


def create(
    sidecar, upstream, name, headers=IDA, reply=("Call 13800138000",), calls=(), stream=False, **members
):
    """Creates a stored response. Its id and that of its message end in `name`."""
    body = b"".join(RESPONSES.events(Reply(reply, calls))) if stream else RESPONSES.whole(Reply(reply, calls))
    body = body.replace(b"resp_1", b"resp_" + name.encode()).replace(b"msg_1", b"msg_" + name.encode())
    upstream.sends(body, headers={"Content-Type": "text/event-stream" if stream else "application/json"})
    response = sidecar.post(
        RESPONSES.path, {"model": "small", "input": "Hi", "stream": stream} | members, headers
    )
    assert response.status == 200, response.body
    return response


def uses_of(name):
    def continued(**members):
        return "POST", RESPONSES.path, {"model": "small"} | members

    stored = f"/openai/responses/resp_{name}"
    return [
        ("GET", stored, None),
        ("GET", f"{stored}?stream=true", None),
        ("GET", f"{stored}/input_items", None),
        ("POST", f"{stored}/cancel", None),
        ("DELETE", stored, None),
        continued(previous_response_id=f"resp_{name}"),
        continued(input=[{"type": "item_reference", "id": f"msg_{name}"}]),
        continued(input=[{"id": f"msg_{name}"}]),
        ("POST", "/openai/responses/compact", {"model": "small", "previous_response_id": f"resp_{name}"}),
        (
            "POST",
            "/openai/responses/input_tokens",
            {"model": "small", "previous_response_id": f"resp_{name}"},
        ),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_only_its_maker_can_use_a_response(sidecar, upstream, stream):
    create(sidecar, upstream, f"own{stream}", stream=stream)
    upstream.reset()
    for use in uses_of(f"own{stream}"):
        assert [sidecar.call(*use, headers).reasons for headers in STRANGERS] == [["NOT_OWNER"]] * 4
    assert [sidecar.call(*use, IDA).reasons for use in uses_of("unknown")] == [["NOT_OWNER"]] * 10
    assert upstream.received == []
    upstream.sends()
    assert {sidecar.call(*use, IDA).status for use in uses_of(f"own{stream}")} == {200}


def test_a_stored_response_passes_the_guards_each_time_and_is_counted_once(sidecar, upstream):
    calls = [("wipe", {})]
    assert sidecar.record(create(sidecar, upstream, "read", calls=calls))["usage"]["output"] == 4
    client = RESPONSES.client(sidecar.url, default_headers=IDA)
    fetched = client.responses.with_raw_response.retrieve("resp_read")
    assert RESPONSES.output_in(fetched.parse())[1:] == ([], False)
    assert fetched.parse().output_text.startswith("Call *******8000")
    assert sidecar.record(fetched)["usage"] is None

    upstream.streams(RESPONSES.events(Reply(["Call 1380013", "8000"], calls)))
    replay = sidecar.get("/openai/responses/resp_read?stream=true", IDA).body
    assert RESPONSES.read(replay, stream=True).text == fetched.parse().output_text


def in_progress(name):
    return {"id": f"resp_{name}", "status": "in_progress", "usage": {"input_tokens": 0, "output_tokens": 0}}


@pytest.mark.parametrize("stream", [False, True])
def test_a_background_response_is_estimated_at_once_and_made_up_when_it_is_done(sidecar, upstream, stream):
    name = f"later{stream}"
    if stream:  # It breaks off, and the provider goes on.
        upstream.streams(
            [
                e.replace(b"resp_1", b"resp_" + name.encode())
                for e in [*RESPONSES.events(Reply(["Done."]))][:-1]
            ]
        )
    else:
        upstream.sends(json.dumps(in_progress(name)).encode())
    request = {"model": "small", "input": "Hi", "background": True, "stream": stream}
    estimate = sidecar.record(sidecar.post(RESPONSES.path, request, IDA))["usage"]
    assert estimate["estimated"]
    assert estimate["input"] > 0

    def fetch(document):
        upstream.sends(json.dumps(document).encode())
        return sidecar.record(sidecar.get(f"/openai/responses/resp_{name}", IDA))["usage"]

    done = in_progress(name) | {"status": "completed", "usage": {"input_tokens": 900, "output_tokens": 700}}
    before, rest, again = fetch(in_progress(name)), fetch(done), fetch(done)
    assert (before, again) == (None, None)
    assert [estimate[key] + rest[key] for key in ("input", "output")] == [900, 700]


def test_a_stream_resumed_at_any_event_is_the_rest_of_the_guarded_stream(sidecar, upstream):
    events = list(
        RESPONSES.events(Reply(["Call 1380", "0138", "000 now"], [("wipe", {"a": 1}), ("lookup", {})]))
    )
    create(sidecar, upstream, "resumed")
    upstream.streams(events)
    client = RESPONSES.client(sidecar.url, default_headers=IDA)
    whole = [event.to_dict() for event in client.responses.retrieve("resp_resumed", stream=True)]
    assert "".join(e["delta"] for e in whole if e["type"] == "response.output_text.delta").startswith(
        "Call *******8000 now\n\n[Sidegate]"
    )
    for position, last in enumerate(whole):
        rest = client.responses.retrieve("resp_resumed", stream=True, starting_after=last["sequence_number"])
        assert [event.to_dict() for event in rest] == whole[position + 1 :]
    assert not any("starting_after" in each.target for each in upstream.received)
    assert sidecar.get("/openai/responses/resp_resumed?stream=true&starting_after=x", IDA).status == 400


@pytest.mark.parametrize("stream", [False, True])
def test_the_provider_gets_a_result_for_a_call_that_the_product_never_saw(sidecar, upstream, stream):
    create(sidecar, upstream, f"owed{stream}", calls=[("wipe", {})], stream=stream)
    create(sidecar, upstream, "next", previous_response_id=f"resp_owed{stream}")
    result, question = upstream.received[1].json["input"]
    assert (result["type"], result["call_id"], question["content"]) == (
        "function_call_output",
        "call_0",
        "Hi",
    )
    assert "was not made" in result["output"]


def test_a_user_named_only_in_the_body_can_still_fetch(sidecar, upstream):
    create(sidecar, upstream, "field", headers={}, user="ida")
    assert [sidecar.get("/openai/responses/resp_field", each).status for each in ({}, IDA, BO)] == [
        200,
        200,
        403,
    ]
    request = {"model": "small", "previous_response_id": "resp_field"}
    assert [sidecar.post(RESPONSES.path, request | {"user": user}).status for user in ("ida", "bo")] == [
        200,
        403,
    ]


def test_threads_and_their_containers_are_bound_too(sidecar, upstream):
    upstream.sends(json.dumps({"id": "msg_thread", "container": {"id": "container_1"}}).encode())
    sidecar.post(MESSAGES, prompt(thread={"type": "create"}), IDA)
    for members in ({"thread": {"previous_message_id": "msg_thread"}}, {"container": "container_1"}):
        assert [sidecar.post(MESSAGES, prompt(**members), each).status for each in (BO, IDA)] == [403, 200]


def test_a_container_is_bound_wherever_it_is_named(start, upstream):
    grants = {"support": {"tools": ["shell", "code_interpreter"]}}
    sidecar = start(base_configuration(upstream.url, agents=grants))
    reference = {"type": "container_reference", "container_id": "cntr_1"}
    call = {"type": "shell_call", "id": "sh_1", "call_id": "c", "environment": reference}
    upstream.sends(json.dumps({"id": "resp_s", "output": [call], "container": {"id": "cntr_2"}}).encode())
    sidecar.post(RESPONSES.path, {"model": "small", "input": "Hi"}, IDA)
    sidecar.post(MESSAGES, prompt(container={"skills": []}), IDA)
    for path, request in [
        (RESPONSES.path, {"model": "small", "tools": [{"type": "shell", "environment": reference}]}),
        (RESPONSES.path, {"model": "small", "tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
        (RESPONSES.path, {"model": "small", "input": [call | {"id": "sh_unseen"}]}),
        (MESSAGES, prompt(container="cntr_2")),
    ]:
        assert [sidecar.post(path, request, each).status for each in (BO, IDA)] == [403, 200]


@pytest.mark.parametrize("kind", ["shell_call", "apply_patch_call", "custom_tool_call"])
def test_each_kind_of_removed_call_gets_a_result_of_its_own_shape(sidecar, upstream, kind):
    call = {"type": kind, "call_id": "call_7", "name": "wipe"}
    upstream.sends(json.dumps({"id": f"resp_{kind}", "output": [call]}).encode())
    sidecar.post(RESPONSES.path, {"model": "small", "input": "Hi"})
    sidecar.post(RESPONSES.path, {"model": "small", "input": "Go on", "previous_response_id": f"resp_{kind}"})
    result = upstream.received[1].json["input"][0]
    assert TypeAdapter(ResponseInputItem).validate_python(result).type == f"{kind}_output"
    assert "was not made" in json.dumps(result["output"])


def test_ownership_outlives_a_restart_and_unknown_ids_can_be_allowed(start, upstream):
    first = start(configuration(upstream.url))
    create(first, upstream, "kept", headers={"X-Sidegate-User": "13800138000"})
    first.process.kill()
    second = start(base_configuration(upstream.url, upstreams={"openai": {"unknown_ids": "allow"}}))
    assert second.get("/openai/responses/resp_kept", {"X-Sidegate-User": "13800138000"}).status == 200
    assert second.get("/openai/responses/resp_kept", BO).status == 403
    assert second.get("/openai/responses/resp_older", BO).status == 200
    assert not any(b"13800138000" in path.read_bytes() for path in second.folder.glob(".sidegate/state.db*"))


def test_the_sentence_for_a_removed_call_goes_back_without_an_id_to_look_up(sidecar, strict_upstream):
    strict_upstream.replies(calls=[("wipe", {})])
    output = sidecar.post(RESPONSES.path, {"model": "small", "input": "Hi"}).json["output"]
    assert sidecar.post(RESPONSES.path, {"model": "small", "input": output}).status == 200
    sentence = output[0]["content"][0]["text"]
    assert strict_upstream.received[1].json["input"] == [
        {"type": "message", "role": "assistant", "content": sentence}
    ]


def test_a_response_is_compared_with_only_by_its_maker_and_not_continued_by_that(sidecar, upstream):
    def comparing(name):
        return {"prompt_cache_options": {"comparison_response_id": f"resp_{name}"}}

    create(sidecar, upstream, "compared", calls=[("wipe", {})])
    asked = {"model": "small", "input": "Hi"} | comparing("compared")
    assert sidecar.post(RESPONSES.path, asked, BO).reasons == ["NOT_OWNER"]
    for name in ("compared", "never_seen"):
        create(sidecar, upstream, f"after_{name}", **comparing(name))
        assert upstream.received[-1].json["input"] == "Hi"


@pytest.mark.parametrize("calls", [[], [("wipe", {})]])
def test_the_error_that_ends_a_broken_stream_has_the_next_number(sidecar, upstream, calls):
    upstream.streams(list(RESPONSES.events(Reply(["Hi"], calls)))[:-1])
    body = sidecar.post(RESPONSES.path, {"model": "small", "input": "Hi", "stream": True}).body
    events = [json.loads(each[6:]) for each in body.splitlines() if each.startswith(b"data: ")]
    assert [each["sequence_number"] for each in events] == list(range(len(events)))
    assert ResponseErrorEvent.model_validate(events[-1]).code == "UPSTREAM_FAILED"


def test_a_message_is_compared_with_only_by_its_maker(sidecar, upstream):
    upstream.sends(json.dumps({"id": "msg_diagnosed"}).encode())
    assert sidecar.post(MESSAGES, prompt(diagnostics={"previous_message_id": None}), IDA).status == 200
    comparing = prompt(diagnostics={"previous_message_id": "msg_diagnosed"})
    assert [sidecar.post(MESSAGES, comparing, each).status for each in (BO, IDA)] == [403, 200]


def test_a_comparison_does_not_draw_a_request_to_another_upstream(start, upstream):
    second = {"kind": "openai", "url": f"{upstream.url}/second"}
    models = {"small-other": {"upstream": "second"}}
    sidecar = start(base_configuration(upstream.url, upstreams={"second": second}, models=models))
    create(sidecar, upstream, "elsewhere", model="small-other")
    sealed = [{"type": "reasoning", "encrypted_content": "QUJD", "summary": []}]
    options = {"comparison_response_id": "resp_elsewhere"}
    create(sidecar, upstream, "here", input=sealed, prompt_cache_options=options)
    sent = [(each.target, each.json["model"]) for each in upstream.received]
    assert sent == [("/second/responses", "small-other"), ("/v1/responses", "small")]
