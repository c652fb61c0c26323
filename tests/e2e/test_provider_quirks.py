"""Providers and clients as they really behave: usage, keys, paths, large responses and long calls."""

import gzip
import json
import threading
from decimal import Decimal

import pytest

from adapters.framing import sse
from tests.support.model_responses import Reply, chat_chunk, gemini_frame, response_event
from tests.support.sdks import ANTHROPIC, GEMINI, OPENAI, RESPONSES
from tests.support.sidecar import CHAT, MESSAGES, prompt, read_until, routed_configuration
from tests.support.upstream import TIMEOUT

PRICE = {"input": 100, "output": 100, "cached": 10, "image_input": 200, "image_output": 1000}


def configuration(url):
    return routed_configuration(
        url,
        upstreams={
            "frail": {"kind": "openai", "url": url, "breaker": {"failures": 1}},
            "newer": {"kind": "openai", "url": url, "max_tokens_key": "max_completion_tokens"},
            "versioned": {"kind": "anthropic", "url": f"{url}/v1"},
        },
        models={
            "small-priced": {"upstream": "openai", "price": PRICE},
            "small-painter": {"upstream": "gemini", "price": PRICE},
            "small-newer": {"upstream": "newer"},
        },
        agents={"support": {"models": ["*"]}},
    )


def cost_of(sidecar, response):
    return Decimal(str(sidecar.record(response)["cost"]))


COUNTS = {"prompt_tokens": 40, "completion_tokens": 10}
REASONING = {"completion_tokens_details": {"reasoning_tokens": 9000}}


@pytest.mark.parametrize(
    ("members", "cost"),
    [
        ({"usage": COUNTS | REASONING | {"total_tokens": 9050}}, "0.905"),
        ({"usage": COUNTS | REASONING}, "0.905"),
        ({"usage": COUNTS | {"total_tokens": 9050}}, "0.905"),
        ({"usage": COUNTS | REASONING | {"completion_tokens": 9010, "total_tokens": 9050}}, "0.905"),
        ({"usage": COUNTS | {"num_cached_tokens": 30}}, "0.0023"),
        ({"usage": COUNTS | {"prompt_cache_hit_tokens": 30}}, "0.0023"),
        ({"usage": COUNTS | {"cached_tokens": 30}}, "0.0023"),
        ({"usage": COUNTS | {"cache_read_input_tokens": 9000, "total_tokens": 9050}}, "0.095"),
        ({"usage": COUNTS | {"cache_read_input_tokens": 30, "total_tokens": 50}}, "0.0023"),
        ({"x_groq": {"usage": COUNTS}}, "0.005"),
        ({"usage": COUNTS | {"completion_tokens_details": {"image_tokens": 8}}}, "0.0122"),
        ({"usage": COUNTS | {"prompt_tokens_details": {"image_tokens": 30}}}, "0.008"),
    ],
)
def test_all_that_is_billed_is_charged(sidecar, upstream, members, cost):
    upstream.sends(json.dumps({"choices": []} | members).encode())
    assert cost_of(sidecar, sidecar.post(CHAT, prompt(model="small-priced"))) == Decimal(cost)
    upstream.streams([chat_chunk({"content": "Hi"}, "stop", **members)])
    assert cost_of(sidecar, sidecar.post(CHAT, prompt(model="small-priced", stream=True))) == Decimal(cost)


@pytest.mark.parametrize(
    ("model", "cost"), [("small-painter", "1.292"), ("gemini-2.5-flash-image", "0.038728")]
)
def test_geminis_images_have_their_own_price(sidecar, upstream, model, cost):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 1300}
    usage["candidatesTokensDetails"] = [{"modality": "IMAGE", "tokenCount": 1290}]
    upstream.sends(json.dumps(gemini_frame([{"text": "Here."}], "STOP") | {"usageMetadata": usage}).encode())
    assert cost_of(sidecar, sidecar.post(GEMINI.path.replace("small", model), {"contents": []})) == Decimal(
        cost
    )


@pytest.mark.parametrize(
    ("given", "user"),
    [
        ('{"device_id":"d1","account_uuid":"","session_id":"SESSION"}', "d1"),
        ('{"device_id":"d1","account_uuid":"a-1","session_id":"SESSION"}', "a-1"),
        ('{"team":"red","session_id":"SESSION"}', '{"team":"red"}'),
        ("user_d1_account__session_SESSION", "d1"),
        ("{mei}", "{mei}"),
    ],
)
def test_claude_codes_sessions_are_one_user(sidecar, upstream, given, user):
    for session in ("s-1", "s-2"):
        metadata = {"user_id": given.replace("SESSION", session)}
        assert sidecar.record(sidecar.post(MESSAGES, prompt(metadata=metadata)))["user"] == user
        assert upstream.received[-1].json["metadata"] == metadata


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/anthropic/messages", "/v1/messages"),
        ("/anthropic/messages?beta=true", "/v1/messages?beta=true"),
        ("/anthropic/messages/count_tokens", "/v1/messages/count_tokens"),
        ("/versioned/messages", "/v1/messages"),
        ("/versioned/v1/messages", "/v1/messages"),
        ("/openai/v1/chat/completions", "/v1/chat/completions"),
        ("/gemini/models/small:generateContent", "/v1beta/models/small:generateContent"),
    ],
)
def test_the_provider_gets_its_version_once(sidecar, upstream, path, sent):
    assert (sidecar.post(path, prompt()).status, upstream.only.target) == (200, sent)


@pytest.mark.parametrize(
    ("path", "model", "key"),
    [
        ("/newer/chat/completions", "small", "max_completion_tokens"),
        (CHAT, "small-newer", "max_completion_tokens"),
        (CHAT, "small", "max_tokens"),
    ],
)
def test_the_callers_own_cap_goes_where_the_upstream_reads_it(sidecar, upstream, path, model, key):
    sidecar.post(path, prompt(model=model))
    assert {name: value for name, value in upstream.only.json.items() if "max_" in name} == {key: 64}


@pytest.mark.parametrize(("path", "model"), [(CHAT, "small-older"), (MESSAGES, "qwen")])
def test_rejected_stream_options_are_left_out_from_then_on(sidecar, upstream, path, model):
    upstream.rejection = lambda exchange: "stream_options" in exchange.json and "Unknown: stream_options"
    for _ in range(2):
        response = sidecar.post(path, prompt(model=model, stream=True))
        assert (response.status, sidecar.record(response)["usage"]["estimated"]) == (200, True)
    assert ["stream_options" in each.json for each in upstream.received] == [True, False, False]


def test_the_callers_own_stream_options_are_not_removed(sidecar, upstream):
    upstream.rejection = lambda exchange: "stream_options" in exchange.json and "Unknown: stream_options"
    for options in ({"include_usage": True}, {"own": 1}):
        assert sidecar.post(CHAT, prompt(stream=True, stream_options=options)).status == 400
    upstream.reset()
    sidecar.post(CHAT, prompt(stream=True))
    assert upstream.only.json["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_2048_embeddings_of_3072_dimensions_pass(sidecar, upstream, coding):
    vector = b'{"embedding":[%b0.5]}' % (b"-0.0123456," * 3071)
    body = b'{"data":[%b],"usage":{"prompt_tokens":77,"total_tokens":77}}' % b",".join([vector] * 2048)
    sent = gzip.compress(body, 1) if coding == "gzip" else body
    upstream.sends(sent, headers={"Content-Encoding": coding})
    response = sidecar.post("/openai/embeddings", {"model": "small", "input": ["a"] * 2048})
    assert (response.body == sent, sidecar.record(response)["usage"]["input"]) == (True, 77)


def test_a_10_mb_image_in_one_event_passes(sidecar, upstream):
    image = "QUJD" * (10 * 1024**2 // 3)
    partial = response_event("image_generation_call.partial_image", partial_image_b64=image)
    upstream.streams(events := [partial, response_event("completed", response={})])
    response = sidecar.post(RESPONSES.path, {"model": "small", "input": "Draw", "stream": True})
    assert (len(response.body), sidecar.record(response)["outcome"]) == (len(b"".join(events)), "ok")


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_over_a_bound_leaves_the_breaker_closed(sidecar, upstream, stream):
    huge = json.dumps({"padding": " " * 33 * 1024**2}).encode()
    upstream.streams([sse.encode(huge)]) if stream else upstream.sends(huge)
    assert b"UPSTREAM_FAILED" in sidecar.post("/frail/chat/completions", prompt(stream=stream)).body
    upstream.reset()
    assert sidecar.post("/frail/chat/completions", prompt()).status == 200


@pytest.mark.parametrize(
    ("api", "served_by", "model", "event"),
    [
        (OPENAI, OPENAI, "small", b'"delta":{}'),
        (ANTHROPIC, ANTHROPIC, "small", b'{"type":"ping"}'),
        (RESPONSES, RESPONSES, "small", b'{"type":"keepalive"'),
        (RESPONSES, OPENAI, "qwen", b'{"type":"keepalive"'),
    ],
    ids=["chat", "messages", "responses", "translated"],
)
def test_a_client_gets_events_while_a_call_is_held(sidecar, upstream, api, served_by, model, event):
    events, is_heard = list(served_by.events(Reply([], [("stock", {"sku": "A1"})]))), threading.Event()

    @upstream.responds
    def _(exchange):
        exchange.begin_stream()
        exchange.write(*events[:3])
        is_heard.wait(TIMEOUT)
        exchange.write(*events[3:])
        exchange.end_stream()

    request = {"model": model, "input": "Hi"} if api is RESPONSES else prompt(model=model)
    response = sidecar.open("POST", api.path, request | {"stream": True}).getresponse()
    received = read_until(response, event)
    is_heard.set()
    assert b"stock" not in received
    assert api.read(received + response.read(), stream=True).calls == [("stock", {"sku": "A1"})]


def test_geminis_total_counts_as_output_beyond_the_prompt(sidecar, upstream):
    usage = {"promptTokenCount": 40, "candidatesTokenCount": 10, "totalTokenCount": 9050}
    upstream.sends(json.dumps({"candidates": [], "usageMetadata": usage}).encode())
    assert sidecar.record(sidecar.post(GEMINI.path, {"contents": []}))["usage"]["output"] == 9010


def test_blank_members_in_a_history_are_translated(sidecar, upstream):
    blank = {"name": "", "input": ""}
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}, "custom": blank}
    turn = {"role": "assistant", "tool_calls": [call], "function_call": {"name": "", "arguments": ""}}
    messages = [*OPENAI.question("Hi"), turn, {"role": "tool", "tool_call_id": "c1", "content": "3"}]
    assert sidecar.post(CHAT, prompt(model="claude", messages=messages)).status == 200
