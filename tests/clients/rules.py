"""What the providers reject, as far as a tool loop can run into it."""

import re
from types import SimpleNamespace

from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic.alias_generators import to_camel

from tests.clients.model_responses import signature_of
from tests.support import strict

KEYS = {"openai": "made-up-openai-key", "anthropic": "made-up-anthropic-key", "gemini": "made-up-gemini-key"}
_TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"
_GEMINI_TOOL_NAME = r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"
# Codex sends members that the SDK's types do not list.
_ONLY_FROM_CODEX = ("client_metadata", "internal_chat_message_metadata_passthrough")


def has_the_key(exchange):
    if exchange.format == "gemini":
        return exchange.headers["x-goog-api-key"] == KEYS["gemini"]
    bearer = (exchange.headers["Authorization"] or "").removeprefix("Bearer ")
    if exchange.format == "messages":
        return (exchange.headers["x-api-key"] or bearer) == KEYS["anthropic"]
    return bearer == KEYS["openai"]


def tool_names(body):
    """Returns the names of the tools that a request offers. One in a namespace is `namespace/name`."""
    items = body["input"] if isinstance(body.get("input"), list) else []
    names = []
    for tool in [*body.get("tools", []), *(each for item in items for each in item.get("tools", []))]:
        prefix = f"{tool['name']}/" if tool.get("type") == "namespace" else ""
        members = tool.get("tools") or tool.get("functionDeclarations") or [tool.get("function", tool)]
        names += [prefix + each["name"] for each in members if "name" in each]
    return names


def rejection(exchange):
    """Returns why the provider would respond to this request with 400, or None."""
    body = exchange.json
    pattern = _GEMINI_TOOL_NAME if exchange.format == "gemini" else f"({_TOOL_NAME}/)?{_TOOL_NAME}"
    try:
        names = tool_names(body)
        assert len(names) == len(set(names)), "tools' names must be unique"
        for name in names:
            assert re.fullmatch(pattern, name), f"the tool name {name} does not match {pattern}"
        _CHECKS[exchange.format](exchange, body)
    except AssertionError as error:
        return str(error)
    return None


def _require(why_not):
    assert not why_not, why_not


def _chat(exchange, body):
    _require(strict.rejection(exchange))


def _gemini(exchange, body):
    # Google takes a member's name in either spelling, and LiteLLM writes `system_instruction`.
    respelled = {to_camel(key): value for key, value in body.items()}
    _require(strict.rejection(SimpleNamespace(format="gemini", json=respelled, headers=exchange.headers)))
    for part in (part for content in body["contents"] for part in content["parts"]):
        if "functionCall" in part and "thoughtSignature" in part:
            signature = part["thoughtSignature"].replace("-", "+").replace("_", "/")
            assert signature == signature_of(part["functionCall"]["name"]), "corrupted thought signature"


def _messages(exchange, body):
    _require(strict.misfit(body, MessageCreateParamsBase))
    assert exchange.headers["anthropic-version"], "anthropic-version is missing"
    unanswered = []
    for message in body["messages"]:
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert sorted(results) == sorted(unanswered), "each tool_use needs its result in the next message"
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            assert block["type"] != "text" or block["text"].strip(), "text blocks must not be empty"
            if block["type"] == "thinking":
                assert block["signature"] == signature_of(block["thinking"]), "invalid signature in thinking"
    assert not unanswered, "a tool_use has no result"


def _responses(exchange, body):
    def as_typed(value):
        return {key: each for key, each in value.items() if key not in _ONLY_FROM_CODEX}

    items = [as_typed(each) for each in body["input"]] if isinstance(body["input"], list) else []
    _require(strict.misfit(as_typed(body) | {"input": []}, ResponseCreateParamsBase))
    calls = [each["call_id"] for each in items if each.get("type", "").endswith("_call")]
    outputs = [each["call_id"] for each in items if each.get("type", "").endswith("_call_output")]
    assert sorted(calls) == sorted(outputs), "each call needs one output, and each output its call"


_CHECKS = {"chat": _chat, "messages": _messages, "responses": _responses, "gemini": _gemini}
