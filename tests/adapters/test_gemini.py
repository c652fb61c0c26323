import json

import pytest

from adapters import providers
from adapters.errors import Malformed
from tests.support.model_responses import Reply, gemini_frame
from tests.support.sdks import GEMINI
from tests.support.streams import Editing, format_of, guarded_whole


def read(body, path="/v1beta/models/small:generateContent", query=""):
    wire_format, params = providers.find("gemini", "POST", path, query)
    return wire_format.read_request(body, params)


@pytest.mark.parametrize(
    ("declarations", "config", "calling", "allowed"),
    [
        ("functionDeclarations", "toolConfig", "functionCallingConfig", "allowedFunctionNames"),
        ("function_declarations", "tool_config", "function_calling_config", "allowed_function_names"),
    ],
)
def test_tools_are_found_and_hidden_in_both_spellings(declarations, config, calling, allowed):
    tool = {
        declarations: [{"name": "wipe"}, {"name": "stock"}],
        "googleSearch": {},
        "mcp_servers": {"name": "bank"},
    }
    body = {"tools": tool, config: {calling: {"mode": "ANY", allowed: ["wipe"]}}}
    assert set(read(body).tools) == {"wipe", "stock", "google_search", "mcp.bank"}
    format_of(GEMINI).hide_tools(body, {"wipe", "google_search", "mcp.bank"})
    assert body == {"tools": [{declarations: [{"name": "stock"}]}], config: {calling: {"mode": "AUTO"}}}
    format_of(GEMINI).hide_tools(body, {"stock"})
    assert body == {}


def test_wrapped_requests_and_cached_content_are_seen():
    inner = {"model": "models/large", "tools": [{"codeExecution": {}}], "cached_content": "cachedContents/1"}
    request = read({"generateContentRequest": inner}, "/v1/models/small:countTokens")
    assert (request.models, request.tools, request.pinned_tools) == (
        ["small", "large"],
        ["code_execution"],
        ["cached_content"],
    )
    assert read({"requests": [{"model": "models/large"}]}, "/v1/models/small:batchEmbedContents").models == [
        "small",
        "large",
    ]


@pytest.mark.parametrize(
    ("body", "path", "cause"),
    [
        (
            {"tools": [{"functionDeclarations": [], "function_declarations": []}]},
            ":generateContent",
            "given once",
        ),
        ({"Tools": []}, ":generateContent", "'tools'"),
        ({}, ":streamGenerateContent", "alt=sse"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused(body, path, cause):
    with pytest.raises(Malformed, match=cause):
        read(body, f"/v1/models/small{path}")


def test_thoughts_code_and_grounding_are_masked():
    phone = "13800138000"
    parts = [{"text": phone, "thought": True}, {"text": "1380013"}, {"text": "8000"}]
    parts += [{"executableCode": {"code": phone}}, {"codeExecutionResult": {"output": phone}}]
    repeats = {
        "groundingMetadata": {"groundingSupports": [{"segment": {"text": phone}}]},
        "logprobsResult": {"a": phone},
    }
    assert b"1380013" not in guarded_whole(
        GEMINI, json.dumps(gemini_frame(parts, "STOP", **repeats)).encode()
    )


def test_the_signature_of_a_removed_call_passes_to_the_next():
    reply = Reply([], [("wipe", {}), ("stock", {})])
    for result in (guarded_whole(GEMINI, GEMINI.whole(reply)), Editing(GEMINI).all(GEMINI.events(reply))):
        assert b'{"functionCall":{"name":"stock","args":{}},"thoughtSignature":"c2lnbmVk"}' in result


def test_a_blocked_prompt_is_a_complete_response_and_an_early_end_is_not():
    blocked = b'data: {"promptFeedback": {"blockReason": "SAFETY"}}\n\n'
    assert Editing(GEMINI).all([blocked]) == blocked
    with pytest.raises(Malformed, match="before the answer was complete"):
        Editing(GEMINI).all(list(GEMINI.events(Reply(["The total is"])))[:-1])
