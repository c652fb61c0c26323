"""What the real APIs reject: whatever does not fit their SDKs' types, and the rules that types cannot say."""

import re
import types
import typing
from collections import abc
from functools import cache

import typing_extensions as extensions
from anthropic.types.message_create_params import MessageCreateParamsBase
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

# Compatible servers take reasoning back in these, and Anthropic's older models take sampling.
_BEYOND_THE_TYPES = r"body\.(stream|temperature|top_p|messages\[\d+\]\.reasoning_content)"
_NOT_ENFORCED_BY_ANTHROPIC = r"'(minimum|maximum|minLength|maxLength|maxItems|multipleOf|oneOf)':"


@cache
def _members(kind):
    return extensions.get_type_hints(kind, include_extras=True)


def misfit(value, kind, at="body"):
    """Returns where the value departs from the type, or None."""
    origin, arguments = extensions.get_origin(kind), extensions.get_args(kind)
    if origin in (extensions.Required, extensions.Annotated):
        return misfit(value, arguments[0], at)
    if origin in (typing.Union, types.UnionType):
        misfits = [misfit(value, each, at) for each in arguments]
        return max(misfits, key=len) if all(misfits) else None
    if origin in (typing.Literal, extensions.Literal):
        return None if value in arguments else f"{at} is {value!r}"
    if extensions.is_typeddict(kind):
        return _object_misfit(value, _members(kind), at) if isinstance(value, dict) else f"{at} is no object"
    if origin in (list, abc.Iterable, abc.Sequence):
        if not isinstance(value, list):
            return f"{at} is no list"
        return next(
            filter(None, (misfit(each, arguments[0], f"{at}[{n}]") for n, each in enumerate(value))), None
        )
    kind = int | float if kind is float else origin or kind
    return None if isinstance(value, kind) else f"{at} is a {type(value).__name__}"


def _object_misfit(value, members, at):
    required = {key for key, kind in members.items() if extensions.get_origin(kind) is extensions.Required}
    unknown = {
        key for key in value.keys() - members.keys() if not re.fullmatch(_BEYOND_THE_TYPES, f"{at}.{key}")
    }
    if wrong := unknown | (required - value.keys()):
        return f"{at} has or lacks {sorted(wrong)}"
    known = [key for key in value if key in members]
    return next(filter(None, (misfit(value[key], members[key], f"{at}.{key}") for key in known)), None)


def _chat(body, headers):
    assert not (why := misfit(body, CompletionCreateParamsBase)), why
    assert body.get("tools") or not body.keys() & {"tools", "tool_choice", "parallel_tool_calls"}
    assert body["messages"]
    assert isinstance(body.get("stop"), str) or len(body.get("stop") or []) <= 4
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
        else:
            assert not unanswered, "each call's result must come straight after it"
            assert message.get("content") is not None or message.get("tool_calls")
            unanswered = [call["id"] for call in message.get("tool_calls") or []]
    assert not unanswered


def _messages(body, headers):
    assert not (why := misfit(body, MessageCreateParamsBase)), why
    assert headers["anthropic-version"]
    assert body.get("tools") or "tool_choice" not in body
    assert body["messages"]
    assert 0 <= body.get("temperature", 1) <= 1
    assert all(map(str.strip, body.get("stop_sequences", [])))
    if body.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        assert body.get("temperature", 1) == 1
        assert body.get("tool_choice", {}).get("type") not in ("any", "tool")
    enforced = [body.get("output_config"), [tool for tool in body.get("tools", []) if tool.get("strict")]]
    assert not re.search(_NOT_ENFORCED_BY_ANTHROPIC, str(enforced))
    unanswered, used = [], []
    for message in body["messages"]:
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        assert blocks
        results = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
        assert sorted(map(str, results)) == sorted(unanswered), "results must come first in the next turn"
        assert sum(block["type"] == "tool_result" for block in blocks) == len(unanswered)
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert all(block["signature"].startswith("signed") for block in blocks if block["type"] == "thinking")
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        used += unanswered
    assert not unanswered
    assert len(used) == len(set(used))
    assert all(re.fullmatch(r"[A-Za-z0-9_-]+", each) for each in used)


def _responses(body, headers):
    assert not (why := misfit(body, ResponseCreateParamsBase)), why


_GEMINI = {
    "contents": gemini.Content,
    "systemInstruction": gemini.Content,
    "tools": gemini.Tool,
    "toolConfig": gemini.ToolConfig,
    "generationConfig": gemini.GenerationConfig,
}


def _gemini(body, headers):
    for key, given in body.items():
        for each in given if isinstance(given, list) else [given]:
            _GEMINI[key].model_validate(each)
    assert body["contents"]
    assert len(body.get("generationConfig", {}).get("stopSequences", [])) <= 5
    unanswered = []
    for content in body["contents"]:
        assert content["role"] in ("user", "model")
        assert content["parts"]
        results = [
            part["functionResponse"]["name"] for part in content["parts"] if "functionResponse" in part
        ]
        assert results == unanswered, "each call needs its response, in order, in the next turn"
        calls = [part for part in content["parts"] if "functionCall" in part]
        assert not calls or calls[0].get("thoughtSignature"), "the first call must be signed"
        unanswered = [part["functionCall"]["name"] for part in calls]


_CHECKS = {"chat": _chat, "messages": _messages, "responses": _responses, "gemini": _gemini}


def rejection(exchange):
    if exchange.format is None:
        return None
    try:
        _CHECKS[exchange.format](exchange.json, exchange.headers)
    except (AssertionError, KeyError, ValueError) as error:
        return f"The strict stand-in rejects this: {error!r}"
    return None
