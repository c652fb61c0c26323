"""No value of the wrong type, in any format or translation, in either direction, gives a 500."""

import copy
import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.model_responses import Reply
from tests.support.sdks import ANTHROPIC, GEMINI, OPENAI, RESPONSES
from tests.support.sidecar import routed_configuration

JUNK = st.sampled_from(
    [None, True, 0, -1, 1.5, 10**30, "", "\ud83e", "x" * 300, [], [None], [[]], [{}], {}, {"": {}}]
)
PATH = st.lists(st.integers(0, 40), min_size=1, max_size=8)
SCHEMA = {"type": "json_schema", "name": "a", "schema": {"type": "object"}}
PICTURE = "data:image/png;base64,AAAA"
CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}}

REQUESTS = {
    OPENAI: {
        "messages": [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]},
            {"role": "assistant", "content": "a", "reasoning_content": "b", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": [{"type": "text", "text": "c"}]},
        ],
        "tools": OPENAI.tools("wipe", "stock"),
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto", "tools": OPENAI.tools("stock")},
        },
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}, "description": "d"}},
        "stream_options": {"include_usage": False},
        "max_tokens": 99,
        "stop": ["e"],
        "temperature": 1,
        "reasoning_effort": "low",
        "user": "ida",
    },
    ANTHROPIC: {
        "system": [{"type": "text", "text": "a"}],
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "thinking", "thinking": "b", "signature": "_sg_local"}],
            },
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c.1", "name": "stock", "input": {}}],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c.1", "content": [{"type": "text", "text": "c"}]}
                ],
            },
        ],
        "tools": ANTHROPIC.tools("wipe", "stock"),
        "tool_choice": {"type": "tool", "name": "wipe"},
        "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}},
        "max_tokens": 99,
        "thinking": {"budget_tokens": 2000},
        "metadata": {"user_id": "ida"},
    },
    RESPONSES: {
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": PICTURE}]},
            {"type": "reasoning", "id": "rs_sg_1_local", "summary": [{"type": "summary_text", "text": "a"}]},
            {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "stock", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "b"},
        ],
        "tools": [
            *RESPONSES.tools("stock"),
            {"type": "namespace", "name": "n", "tools": RESPONSES.tools("wipe")},
        ],
        "tool_choice": {"type": "allowed_tools", "tools": RESPONSES.tools("stock")},
        "text": {"format": SCHEMA},
        "reasoning": {"effort": "low"},
        "conversation": None,
        "instructions": "c",
    },
    GEMINI: {
        "contents": [
            {"parts": [{"functionCall": {"name": "stock"}, "thoughtSignature": "a"}]},
            {"parts": [{"functionResponse": {"response": {"error": "b"}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "wipe"}, {"name": "stock"}], "googleSearch": {}}],
        "toolConfig": {"functionCallingConfig": {"allowedFunctionNames": ["wipe"]}},
        "generationConfig": {"maxOutputTokens": 99, "responseMimeType": "application/json"},
    },
}
SPEAKS = {"claude": ANTHROPIC, "flash": GEMINI, "qwen": OPENAI}
each_way = pytest.mark.parametrize(
    ("api", "model"),
    [(api, "small") for api in REQUESTS]
    + [(OPENAI, "claude"), (ANTHROPIC, "qwen"), (RESPONSES, "flash"), (RESPONSES, "qwen")],
    ids=str,
)


def configuration(url):
    return routed_configuration(url, agents={"support": {"max_tokens": 50}})


def damaged(document, steps, junk):
    """Returns a copy in which one member, at the depth that `steps` reach, is replaced."""
    parent = document = copy.deepcopy(document)
    for position, step in enumerate(steps, start=1):
        key = (list(parent) if isinstance(parent, dict) else range(len(parent)))[step % len(parent)]
        if position == len(steps) or not isinstance(parent[key], dict | list) or not parent[key]:
            parent[key] = junk
            break
        parent = parent[key]
    return document


@each_way
def test_in_a_request(sidecar, upstream, api, model):
    request = REQUESTS[api] | {"model": model, "stream": False}
    upstream.sends(SPEAKS.get(model, api).whole(Reply(["Hi"])))
    response = sidecar.post(api.path, request)
    assert response.status == 200, response.body

    @settings(max_examples=400)
    @given(PATH, JUNK)
    def check(steps, junk):
        body = damaged(request, steps, junk)
        assume(body["stream"] is not True)  # The mock would not stream.
        assert sidecar.post(api.path, body).status in (200, 400, 403)

    check()


@each_way
def test_in_a_response(sidecar, upstream, api, model):
    reply, source = (
        Reply(["Call 1380013", "8000"], [("wipe", {"a": 1}), ("stock", {"b": 2})]),
        SPEAKS.get(model, api),
    )
    events = [json.loads(event.partition(b"data: ")[2]) for event in source.events(reply) if b"{" in event]
    stream_path = api.path.replace(":generateContent", ":streamGenerateContent?alt=sse")
    question = REQUESTS[api] | {"model": model}

    @settings(max_examples=250)
    @given(PATH, JUNK)
    def check(steps, junk):
        upstream.sends(json.dumps(damaged(json.loads(source.whole(reply)), steps, junk)).encode())
        assert sidecar.post(api.path, question).status in (200, 502)
        upstream.streams(
            [b"data: %b\n\n" % json.dumps(each).encode() for each in damaged(events, steps, junk)]
        )
        assert b"INTERNAL_ERROR" not in sidecar.post(stream_path, question | {"stream": True}).body

    check()
